"""The chunks that are compressed in one launch, and where all their parts lie."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpufilt.backends.cuda.compression import nvcomp
from gpufilt.backends.cuda.compression.specs import PLACE_ITEMS, LayOut
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.specs import round_up
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.core.framing import MOST_AXES, Frames, Framing
from gpufilt.core.regions import Region

_ALIGNMENT = 256
_TABLES = len(nvcomp.Tables._fields)


class Batch:
    """Room for `count` chunks: nvCOMP's tables, the chunks' places, the frames, the chunks, nvCOMP's work.

    The first three come back to the host.
    """

    def __init__(self, loader: Loader, framing: Framing, count: int) -> None:
        self._loader, self._framing, self._lengths = loader, framing, framing.frame_lengths
        self._most_frames = count * len(self._lengths)
        self._frame_pitch = round_up(nvcomp.most_compressed_bytes(self._lengths[0]), _ALIGNMENT)
        self._chunk_pitch = round_up(framing.chunk_bytes, _ALIGNMENT)
        self._places = 8 * _TABLES * self._most_frames
        self._frames = round_up(self._places + 8 * PLACE_ITEMS * count, _ALIGNMENT)
        self._chunks = self.host_bytes = self._frames + self._most_frames * self._frame_pitch
        self._work = self._chunks + count * self._chunk_pitch
        self.device_bytes = self._work + nvcomp.work_bytes(self._most_frames, self._lengths[0])

    def run(
        self, block: DeviceView, chunks: Sequence[Region], scratch: int, buffer: np.ndarray, stream: int
    ) -> None:
        """Queues the work in `device_bytes` of `scratch`, and the way down to `host_bytes` of `buffer`."""
        device, count = self._loader.device, len(chunks) * len(self._lengths)
        tables, numbers = self._tables(buffer), np.arange(self._most_frames)
        chunk, in_chunk = np.divmod(numbers, len(self._lengths))
        tables.sources[:] = scratch + self._chunks + chunk * self._chunk_pitch + in_chunk * self._lengths[0]
        tables.source_lengths[:] = np.take(self._lengths, in_chunk)
        tables.targets[:] = scratch + self._frames + numbers * self._frame_pitch
        tables.statuses[:] = 0
        places = [number for chunk in chunks for number in self._place(block, chunk)]
        buffer[self._places : self._frames].view(np.int64)[: len(places)] = places

        device.upload(scratch, buffer[: self._frames], stream)
        self._lay_out(block, len(chunks), scratch, stream)
        addresses = nvcomp.Tables(*(scratch + 8 * self._most_frames * n for n in range(_TABLES)))
        nvcomp.compress(
            addresses, count, self._lengths[0], scratch + self._work, self.device_bytes - self._work, stream
        )
        device.download(buffer[: self._frames + count * self._frame_pitch], scratch, stream)

    def frames(self, buffer: np.ndarray, chunks: int) -> Iterator[Frames]:
        """Of each chunk, once they have come down."""
        tables, in_chunk, content = self._tables(buffer), len(self._lengths), buffer.data
        nvcomp.check(int(tables.statuses.view(np.uint32)[: chunks * in_chunk].max()))
        starts = self._frames + np.arange(self._most_frames) * self._frame_pitch
        spans = np.column_stack([starts, starts + tables.target_lengths]).reshape(-1, in_chunk, 2)
        for of_chunk in spans[:chunks]:
            yield [content[start:stop] for start, stop in of_chunk.tolist()]

    def _tables(self, buffer: np.ndarray) -> nvcomp.Tables:
        return nvcomp.Tables(*buffer[: self._places].view(np.int64).reshape(_TABLES, -1))

    def _by_long_axes(self, values: Sequence[int], filler: int) -> list[int]:
        """The kernel's axes are those along which a chunk is long, as stored, behind some that are spare."""
        kept = [values[axis] for axis in self._framing.order if self._framing.chunk[axis] > 1]
        return [filler] * (MOST_AXES - len(kept)) + kept

    def _place(self, block: DeviceView, chunk: Region) -> list[int]:
        offset = sum(span.start * stride for span, stride in zip(chunk, block.strides, strict=True))
        return [offset, *self._by_long_axes([len(span) for span in chunk], 1)]

    def _lay_out(self, block: DeviceView, chunks: int, scratch: int, stream: int) -> None:
        spec, voxels = LayOut(self._framing.voxel_bytes), math.prod(self._framing.chunk)
        arguments = (
            *(block.address, *self._by_long_axes(block.strides, 0), scratch + self._places),
            *(*self._by_long_axes(self._framing.chunk, 1), voxels, self._lengths[0] // spec.voxel_bytes),
            *(scratch + self._chunks, self._chunk_pitch),
        )
        grid = -(-voxels // spec.threads), chunks, 1
        self._loader.launch(self._loader.kernel(spec), grid, (spec.threads, 1, 1), arguments, stream)
