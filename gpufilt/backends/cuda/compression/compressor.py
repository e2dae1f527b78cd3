"""A block goes up to the GPU once. Batches of its chunks are then laid out, compressed and brought down."""

import contextlib
import math
import queue
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpufilt.backends.cuda.compression import nvcomp
from gpufilt.backends.cuda.compression.specs import PLACE_ITEMS, LayOut
from gpufilt.backends.cuda.driver import OutOfDeviceMemoryError
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.specs import round_up
from gpufilt.backends.cuda.staging import Staging
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.core.framing import MOST_AXES, MOST_CHUNK_BYTES, Frames, Framing
from gpufilt.core.regions import Block, Region

BATCH_BYTES = MOST_CHUNK_BYTES
_MOST_IN_BATCH = 4096  # chunks, which is well within a grid's Y
_ALIGNMENT = 256


@dataclass
class _Channel:
    """What one call has to itself."""

    stream: int
    buffer: np.ndarray  # pinned, for a batch's frames


class Compressor:
    def __init__(self, loader: Loader, staging: Staging) -> None:
        self._loader, self._device, self._staging = loader, loader.device, staging
        self._spare: queue.LifoQueue[_Channel] = queue.LifoQueue()

    @property
    def is_usable(self) -> bool:
        return self._device.capacity.capability >= nvcomp.LEAST_CAPABILITY and nvcomp.library() is not None

    def load(self, dtype: np.dtype) -> None:
        """Its kernel is compiled with any others that are waiting."""
        self._loader.kernel(LayOut(dtype.itemsize))

    def scratch(self, block_bytes: int) -> int:
        """Frames may be a little longer than what they hold."""
        return min(block_bytes, BATCH_BYTES) * 9 // 8

    def compress(
        self, voxels: np.ndarray, chunks: Sequence[Region], framing: Framing
    ) -> Generator[Frames | None]:
        """A `Compress`. If the GPU has not the memory, the chunks are left to the caller."""
        device, given = self._device, 0
        chunk_bytes = math.prod(framing.chunk) * voxels.itemsize
        count = min(BATCH_BYTES // chunk_bytes, _MOST_IN_BATCH, len(chunks))
        with contextlib.suppress(OutOfDeviceMemoryError), contextlib.ExitStack() as held:
            # The context is never left current at a `yield`, since another thread may ask for the next chunk.
            with device.active():
                batch = _Batch(self._loader, framing, voxels.dtype, count)
                channel = held.enter_context(self._channel(batch.target_bytes))
                scratch = held.enter_context(self._allocated(batch.size + voxels.nbytes, channel.stream))
                block = DeviceView.contiguous(scratch + batch.size, voxels.shape, voxels.dtype)
                source = Block.of_whole(voxels)
                self._staging.upload(block.address, source, source.region, channel.stream)
            while given < len(chunks):
                with device.active():
                    compressed = batch.run(block, chunks[given : given + count], scratch, channel)
                given += len(compressed)
                yield from compressed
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
        address = self._device.allocate(size, stream)
        try:
            yield address
        finally:
            with self._device.active():
                self._device.free(address, stream)
                self._device.synchronize(stream)  # no copy may outlive the caller's array


class _Batch:
    """Up to `count` chunks. On the GPU it takes `size` bytes: the chunks, the frames, tables and work."""

    def __init__(self, loader: Loader, framing: Framing, dtype: np.dtype, count: int) -> None:
        self._loader, self._framing, self._dtype = loader, framing, dtype
        self._lengths = framing.frame_lengths(dtype)
        self._chunk_pitch = round_up(sum(self._lengths), _ALIGNMENT)
        self._frame_pitch = round_up(nvcomp.most_compressed_bytes(self._lengths[0]), _ALIGNMENT)
        frames = count * len(self._lengths)
        self.target_bytes = frames * self._frame_pitch
        table_bytes = round_up(8 * (len(nvcomp.Tables._fields) * frames + PLACE_ITEMS * count), _ALIGNMENT)
        self._targets = count * self._chunk_pitch
        self._tables = self._targets + self.target_bytes
        self._work = self._tables + table_bytes
        self.size = self._work + round_up(nvcomp.work_bytes(frames, self._lengths[0]), _ALIGNMENT)

    def run(self, block: DeviceView, chunks: Sequence[Region], start: int, channel: _Channel) -> list[Frames]:
        """In the memory from `start` on. The frames lie in the channel's buffer."""
        device, stream, framing = self._loader.device, channel.stream, self._framing
        in_chunk = len(self._lengths)
        frames = len(chunks) * in_chunk
        chunk_number, frame_number = np.divmod(np.arange(frames), in_chunk)
        given = np.concatenate(
            [
                start + chunk_number * self._chunk_pitch + frame_number * framing.frame_bytes,
                np.take(self._lengths, frame_number),
                start + self._targets + np.arange(frames) * self._frame_pitch,
                np.zeros(2 * frames, np.int64),
                self._places(block, chunks),
            ]
        )
        *addresses, places = (start + self._tables + 8 * frames * n for n in range(6))
        tables = nvcomp.Tables(*addresses)

        device.upload(tables.sources, given, stream)
        self._lay_out(block, places, len(chunks), start, stream)
        nvcomp.compress(tables, frames, self._lengths[0], start + self._work, stream)
        device.download(channel.buffer[: frames * self._frame_pitch], start + self._targets, stream)
        device.download(found := np.empty((2, frames), np.int64), tables.target_lengths, stream)
        device.synchronize(stream)

        nvcomp.check(int(found[1].view(np.int32).max()))
        buffer, pitch = channel.buffer.data, self._frame_pitch
        flat = [buffer[n * pitch : n * pitch + length] for n, length in enumerate(found[0].tolist())]
        return [flat[first : first + in_chunk] for first in range(0, frames, in_chunk)]

    def _by_long_axes(self, values: Sequence[int], filler: int) -> list[int]:
        """The kernel's axes are those along which a chunk is long, as stored, behind some that are spare."""
        framing = self._framing
        kept = [values[axis] for axis in framing.order if framing.chunk[axis] > 1]
        return [filler] * (MOST_AXES - len(kept)) + kept

    def _places(self, block: DeviceView, chunks: Sequence[Region]) -> list[int]:
        places = []
        for chunk in chunks:
            places.append(sum(span.start * stride for span, stride in zip(chunk, block.strides, strict=True)))
            places += self._by_long_axes([len(span) for span in chunk], 1)
        return places

    def _lay_out(self, block: DeviceView, places: int, count: int, target: int, stream: int) -> None:
        spec, framing = LayOut(self._dtype.itemsize), self._framing
        voxels = math.prod(framing.chunk)
        run = self._lengths[0] // spec.voxel_bytes if framing.shuffles else 1
        arguments = (
            *(block.address, *self._by_long_axes(block.strides, 0), places),
            *(*self._by_long_axes(framing.chunk, 1), voxels, run, target, self._chunk_pitch),
        )
        grid = -(-voxels // spec.threads), count, 1
        self._loader.launch(self._loader.kernel(spec), grid, (spec.threads, 1, 1), arguments, stream)
