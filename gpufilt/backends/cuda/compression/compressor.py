"""A block goes up to the GPU once. Batches of its chunks are then laid out, compressed and brought down."""

import contextlib
import queue
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpufilt.backends.cuda.compression import nvcomp
from gpufilt.backends.cuda.compression.batches import Batch
from gpufilt.backends.cuda.compression.specs import LayOut
from gpufilt.backends.cuda.driver import OutOfDeviceMemoryError
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.staging import Staging
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.core.framing import MOST_CHUNK_BYTES, Frames, Framing
from gpufilt.core.regions import Block, Region

_BATCH_BYTES = MOST_CHUNK_BYTES
_MOST_IN_BATCH = 4096  # chunks, which is well within a grid's Y
BATCHES_AT_ONCE = 3  # nvCOMP's work takes a gigabyte for each on an H100, however few the frames


@dataclass
class _Channel:
    """What one call has to itself."""

    stream: int
    buffer: np.ndarray  # pinned, for what a batch brings down


class Compressor:
    def __init__(self, loader: Loader, staging: Staging) -> None:
        self._loader, self._device, self._staging = loader, loader.device, staging
        self._spare: queue.LifoQueue[_Channel] = queue.LifoQueue()
        self._running = threading.Semaphore(BATCHES_AT_ONCE)

    @property
    def is_usable(self) -> bool:
        return self._device.capacity.capability >= nvcomp.LEAST_CAPABILITY and nvcomp.library() is not None

    def load(self, dtype: np.dtype) -> None:
        """Its kernel is compiled with any others that are waiting."""
        self._loader.kernel(LayOut(dtype.itemsize))

    def scratch(self, block_bytes: int) -> int:
        """Frames may be a little longer than what they hold."""
        return min(block_bytes, _BATCH_BYTES) * 9 // 8

    def compress(
        self, voxels: np.ndarray, chunks: Sequence[Region], framing: Framing
    ) -> Generator[Frames | None]:
        """A `Compress`. If the GPU has not the memory, the chunks are left to the caller."""
        count = min(_BATCH_BYTES // framing.chunk_bytes, _MOST_IN_BATCH, len(chunks))
        given, source = 0, Block.of_whole(voxels)
        with contextlib.suppress(OutOfDeviceMemoryError), contextlib.ExitStack() as held:
            # The context is never left current at a `yield`, since another thread may ask for the next chunk.
            with self._device.active():
                batch = Batch(self._loader, framing, count)
                channel = held.enter_context(self._channel(batch.host_bytes))
                address = held.enter_context(self._allocated(voxels.nbytes, channel.stream))
                self._staging.upload(address, source, source.region, channel.stream)
            block = DeviceView.contiguous(address, voxels.shape, voxels.dtype)
            while given < len(chunks):
                some = chunks[given : given + count]
                with (
                    self._running,
                    self._device.active(),
                    self._allocated(batch.device_bytes, channel.stream) as scratch,
                ):
                    batch.run(block, some, scratch, channel.buffer, channel.stream)
                given += len(some)
                yield from batch.frames(channel.buffer, len(some))
        yield from [None] * (len(chunks) - given)

    @contextlib.contextmanager
    def _channel(self, size: int) -> Iterator[_Channel]:
        try:
            channel = self._spare.get_nowait()
        except queue.Empty:
            channel = _Channel(self._device.new_stream(), np.empty(0, np.uint8))
        try:
            if channel.buffer.size < size:
                channel.buffer = self._device.pinned(size)
            yield channel
        finally:
            self._spare.put(channel)

    @contextlib.contextmanager
    def _allocated(self, size: int, stream: int) -> Iterator[int]:
        """At its end, all that was queued meanwhile is done."""
        address = self._device.allocate(size, stream)
        try:
            yield address
        finally:
            with self._device.active():
                self._device.free(address, stream)
                self._device.sleep_until_done(stream)
