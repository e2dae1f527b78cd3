"""The two ways in which voxels are stored: raw, or in chunks that must be decoded.

A format's reader returns a StoredImage made of RawVoxels or ChunkedVoxels. If its file holds the axes in
another order, or in several pieces, it adds a view from `arranging`.
"""

import bisect
import copy
import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from gpufilt.core.regions import Region, Shape, cut, grid_shape, shape_of, tiles, trailing_box, whole, within
from gpufilt.errors import InputError
from gpufilt.formats.shared.image import ImageInfo
from gpufilt.formats.shared.parallel import Task
from gpufilt.formats.shared.stored import StoredFile

DIRECT_BYTES = 4 << 20  # one task's share of a read that goes straight into the caller's buffer
_STAGED_BYTES = 1 << 19  # and of one that is copied on the way, small enough to stay in the CPU's cache
_GAP_BYTES = 1 << 14  # reading through a gap of this size costs about as much as a second read
_LEAST_BYTES = 1 << 10  # what it costs to keep even the smallest array

_Key = TypeVar("_Key", bound=Hashable)


class ChunkCache:
    """Keeps decoded chunks, so that regions which overlap do not decode them again.

    It holds up to `capacity` bytes, and drops what was used least recently. For any number of threads.
    """

    def __init__(self, capacity: int = 0) -> None:
        self.capacity = capacity
        self._kept: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._kept_bytes = 0
        self._decoding: dict[Hashable, Future[np.ndarray]] = {}
        self._turn = threading.Lock()

    @staticmethod
    def cost(chunk_bytes: int) -> int:
        return max(chunk_bytes, _LEAST_BYTES)

    def kept(self, key: Hashable) -> np.ndarray | None:
        with self._turn:
            if (values := self._kept.get(key)) is not None:
                self._kept.move_to_end(key)
        return values

    def has_or_awaits(self, key: Hashable) -> bool:
        # A chunk is kept before it leaves `_decoding`, so asking in this order needs no lock.
        return key in self._decoding or key in self._kept

    def idle_first(self, keys: Iterable[_Key]) -> Iterator[_Key]:
        """Last what another thread is decoding."""
        busy = []
        for key in keys:
            if key in self._decoding:
                busy.append(key)
            else:
                yield key
        yield from busy

    def get(self, key: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
        with self._turn:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            own: Future[np.ndarray] = Future()
            pending = self._decoding.setdefault(key, own)
        if pending is own:
            try:
                own.set_result(self._keep(key, decode()))
            except BaseException as failure:  # it is raised below, in every thread that waits
                own.set_exception(failure)
            del self._decoding[key]
        return pending.result()

    def _keep(self, key: Hashable, values: np.ndarray) -> np.ndarray:
        with self._turn:
            self._kept[key] = values
            self._kept_bytes += self.cost(values.nbytes)
            while self._kept_bytes > self.capacity:
                self._kept_bytes -= self.cost(self._kept.popitem(last=False)[1].nbytes)
        return values


class Voxels(ABC):
    """An array in storage."""

    shape: Shape
    chunk_shape: Shape | None  # the box that is decoded as one; None if nothing is decoded
    task_memory: int  # the most bytes that one running task holds
    warnings: Sequence[str] = ()  # may grow while it is read

    @abstractmethod
    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        """Independent jobs that together fill `out` with the region."""

    def expect(self, region: Region, cache: ChunkCache) -> None:  # noqa: B027 - only a server needs notice
        """That region will be read soon, with that cache. It does not wait for anything."""

    def read(self, region: Region, out: np.ndarray) -> None:
        """On this thread alone, and keeping nothing."""
        for task in self.tasks(region, out, ChunkCache()):
            task()


class StoredImage(NamedTuple):
    """What a format's reader finds, before the user's options apply."""

    info: ImageInfo
    voxels: Voxels  # in C order along `info.axes`, in that shape or another of the same size


def delivered_dtype(stored: np.dtype, name: object) -> np.dtype:
    """The type in which stored values are handed on."""
    if stored.kind not in "buif" or stored.itemsize > 8:
        raise InputError(f"{name} holds {stored} values", "Convert it to integers or floats of up to 64 bits")
    if stored.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(f"={stored.kind}{max(stored.itemsize, 4) if stored.kind == 'f' else stored.itemsize}")


def deliver(stored: np.ndarray, out: np.ndarray) -> None:
    """Copy stored values into `out`, which has their `delivered_dtype`."""
    if stored.shape != out.shape:  # NumPy would repeat a lone row
        raise ValueError("a chunk holds too few values")
    if stored.dtype.kind == "b":
        np.multiply(stored, np.uint8(255), out=out)
    else:
        np.copyto(out, stored)


def tile_at(index: Shape, step: Shape, shape: Shape) -> Region:
    """The box that the chunk with that index holds."""
    return tuple(
        range(n)[at * side : (at + 1) * side] for at, side, n in zip(index, step, shape, strict=True)
    )


def by_chunk(values: np.ndarray, chunk: Shape) -> np.ndarray:
    """A view of whole chunks, in which the grid's axes come first, and then a chunk's."""
    grid = grid_shape(values.shape, chunk)
    split = values.reshape([side for sides in zip(grid, chunk, strict=True) for side in sides])
    return split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2))


def run_starts(region: Region, shape: Shape, run_axis: int) -> list[int]:
    """The flat index of each run of a region that is unbroken from `run_axis` on."""
    starts = [0]
    for axis, (span, length) in enumerate(zip(region, shape, strict=True)):
        starts = [start * length + at for start in starts for at in (span if axis < run_axis else span[:1])]
    return starts


class RawVoxels(Voxels):
    """Uncompressed values in C order, in one run or several: value `firsts[i]` is at byte `offsets[i]`."""

    chunk_shape = None
    task_memory = _STAGED_BYTES + _GAP_BYTES

    def __init__(
        self,
        file: StoredFile,
        dtype: np.dtype,
        shape: Shape,
        offsets: Sequence[int],
        firsts: Sequence[int] = (0,),
    ) -> None:
        self.shape = shape
        self.file, self._dtype, self._offsets = file, dtype, offsets
        self._bounds = [*firsts, math.prod(shape)]
        lengths = (stop - start for start, stop in itertools.pairwise(self._bounds))
        end = max(offset + length * dtype.itemsize for offset, length in zip(offsets, lengths, strict=True))
        file.require(end, "the pixels that its header declares")

    def with_shape(self, shape: Shape) -> "RawVoxels":
        twin = copy.copy(self)
        twin.shape = shape
        return twin

    def in_file(self, file: StoredFile) -> "RawVoxels":
        """Those at the same places in another file of the same size."""
        twin = copy.copy(self)
        twin.file = file
        return twin

    def other_bytes(self) -> list[range]:
        """The parts of the file that are not these voxels."""
        lengths = (stop - start for start, stop in itertools.pairwise(self._bounds))
        parts, end = [], 0
        for offset, length in sorted(zip(self._offsets, lengths, strict=True)):
            parts.append(range(end, offset))
            end = max(end, offset + length * self._dtype.itemsize)
        return list(filter(None, [*parts, range(end, self.file.size)]))

    def offset_of_whole(self, out: np.ndarray) -> int | None:
        """The byte at which the voxels start, if one small read can put them all into `out`."""
        is_one_run = len(self._offsets) == 1 and out.shape == self.shape
        return (
            self._offsets[0] if is_one_run and out.nbytes <= DIRECT_BYTES and self._takes_bytes(out) else None
        )

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        if self.offset_of_whole(out) is not None:  # one of many small files
            yield partial(self._read_whole, out)
            return
        covered, _ = self._covered(region)
        size = DIRECT_BYTES if covered == region and self._takes_bytes(out) else _STAGED_BYTES
        if math.prod(shape_of(covered)) * self._dtype.itemsize <= size:
            yield partial(self._read, region, out)
            return
        for part in tiles(whole(out.shape), trailing_box(shape_of(covered), size // self._dtype.itemsize)):
            place = within(part, whole(out.shape))
            yield partial(self._read, tuple(map(range.__getitem__, region, place)), out[place])

    def _read_whole(self, out: np.ndarray) -> None:
        with self.file.open() as handle:
            self.file.fill(handle, self._offsets[0], out.reshape(-1).view(np.uint8))

    def _read(self, region: Region, out: np.ndarray) -> None:
        covered, run_axis = self._covered(region)
        is_direct = covered == region and self._takes_bytes(out)
        stored = out if is_direct else np.empty(shape_of(covered), self._dtype)
        starts = run_starts(covered, self.shape, run_axis)
        with self.file.borrow() as handle:
            for start, rest in zip(starts, stored.reshape(len(starts), -1), strict=True):
                while rest.size:  # more than once only where the file has something else between two planes
                    run = bisect.bisect_right(self._bounds, start) - 1
                    count = self._bounds[run + 1] - start
                    offset = self._offsets[run] + (start - self._bounds[run]) * stored.itemsize
                    self.file.fill(handle, offset, rest[:count].view(np.uint8))
                    start, rest = start + count, rest[count:]
        if not is_direct:
            deliver(stored[within(region, covered)], out)

    def _takes_bytes(self, out: np.ndarray) -> bool:
        return out.dtype == self._dtype and out.flags.c_contiguous

    def _covered(self, region: Region) -> tuple[Region, int]:
        """The region with the small gaps between its rows, and the axis from which on that is unbroken."""
        axis, stride = len(region) - 1, self._dtype.itemsize
        outermost = next((axis for axis, span in enumerate(region) if len(span) > 1), axis)
        while axis > outermost and (self.shape[axis] - len(region[axis])) * stride <= _GAP_BYTES:
            axis, stride = axis - 1, stride * self.shape[axis]
        return (*region[: axis + 1], *whole(self.shape[axis + 1 :])), axis


class ChunkedVoxels(Voxels):
    """A grid of chunks. `decode` is called, from any thread, with a chunk's index along each axis.

    It returns the values in their stored type. At the array's far edges they may be padded.
    """

    chunk_shape: Shape

    def __init__(
        self, shape: Shape, chunk: Shape, decode: Callable[[Shape], np.ndarray], task_memory: int
    ) -> None:
        self.shape, self.chunk_shape, self.task_memory = shape, tuple(map(min, chunk, shape)), task_memory
        self._decode = decode

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        """Halos make these many, so little Python is spent on each: on many cores the GIL sets the pace."""
        columns = zip(*map(_overlaps, region, self.chunk_shape), strict=True)
        missing = {}
        for index, in_chunk, in_out in zip(*itertools.starmap(itertools.product, columns), strict=True):
            if (values := cache.kept(key := (self, index))) is None:
                missing[key] = in_chunk, out[in_out]
            else:  # first, before anything pushes it out
                yield partial(deliver, values[in_chunk], out[in_out])
        values = None  # or it could outlive its place in the cache
        for key in cache.idle_first(missing):
            yield partial(self._read, key[1], *missing[key], cache)

    def chunks_under(self, region: Region) -> Iterator[Shape]:
        """The indices of the chunks that a region touches."""
        return itertools.product(*(indices for indices, _, _ in map(_overlaps, region, self.chunk_shape)))

    def _read(self, index: Shape, in_chunk: tuple[slice, ...], out: np.ndarray, cache: ChunkCache) -> None:
        deliver(cache.get((self, index), partial(self._at_most_a_chunk, index, cache))[in_chunk], out)

    def _decoded_for(self, index: Shape, cache: ChunkCache) -> np.ndarray:
        """A chunk for that cache. A remote array overrides this, to use what it has fetched ahead."""
        return self._decode(index)

    def _at_most_a_chunk(self, index: Shape, cache: ChunkCache) -> np.ndarray:
        values = self._decoded_for(index, cache)
        return (
            values[tuple(map(slice, self.chunk_shape))].copy()
            if values.size > math.prod(self.chunk_shape)
            else values
        )


def _overlaps(span: range, side: int) -> tuple[list[int], list[slice], list[slice]]:
    """Along one axis: the chunks that a span touches, and where each overlap lies in it and in the span."""
    parts = cut(span, side)
    return (
        [part.start // side for part in parts],
        [slice(part.start % side, part.start % side + len(part)) for part in parts],
        [slice(part.start - span.start, part.stop - span.start) for part in parts],
    )
