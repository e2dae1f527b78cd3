"""Views of stored voxels: transposed, reshaped and joined, as NumPy does it with arrays."""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from gpufilt.core.regions import Region, Shape, shape_of, trailing_box, whole
from gpufilt.formats.shared.parallel import Task
from gpufilt.formats.shared.voxels import (
    ChunkCache,
    ChunkedVoxels,
    RawVoxels,
    Voxels,
    run_starts,
    tile_at,
)

_PIECE_BYTES = 1 << 19

_Place = tuple[int | slice, ...]  # in an array


def in_pieces(
    stored: Voxels, dtype: DTypeLike, convert: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Voxels:
    """For voxels that are costly to reach: pieces are read as `dtype`, converted, and kept like chunks."""
    piece = trailing_box(stored.shape, _PIECE_BYTES // np.dtype(dtype).itemsize)

    def load(index: Shape) -> np.ndarray:
        box = tile_at(index, piece, stored.shape)
        stored.read(box, values := np.empty(shape_of(box), dtype))
        return convert(values)

    return ChunkedVoxels(stored.shape, piece, load, 3 * _PIECE_BYTES)


class TransposedVoxels(Voxels):
    """Axis `i` is the stored axis `order[i]`."""

    def __init__(self, stored: Voxels, order: Sequence[int]) -> None:
        self._stored, self._back = stored, [order.index(axis) for axis in range(len(order))]
        self.shape = tuple(stored.shape[axis] for axis in order)
        self.chunk_shape = stored.chunk_shape and tuple(stored.chunk_shape[axis] for axis in order)
        self.task_memory, self.warnings = stored.task_memory, stored.warnings

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        return self._stored.tasks(self._as_stored(region), out.transpose(self._back), cache)

    def expect(self, region: Region, cache: ChunkCache) -> None:
        self._stored.expect(self._as_stored(region), cache)

    def _as_stored(self, region: Region) -> Region:
        return tuple(region[axis] for axis in self._back)


def stack_order(axes: str) -> tuple[int, ...]:
    """The order for `TransposedVoxels` that puts Y, X and S last, and keeps that of the others."""
    return tuple(sorted(range(len(axes)), key=lambda axis: "YXS".find(axes[axis])))


def in_stack_order(axes: str, shape: Shape) -> tuple[str, Shape]:
    order = stack_order(axes)
    return "".join(axes[axis] for axis in order), tuple(shape[axis] for axis in order)


def reshaped_voxels(stored: Voxels, shape: Shape) -> Voxels:
    if stored.shape == shape:
        return stored
    return stored.with_shape(shape) if isinstance(stored, RawVoxels) else _ReshapedVoxels(stored, shape)


class _ReshapedVoxels(Voxels):
    """The axes fall into groups that hold equally many voxels on both sides, such as TZC and the pages."""

    def __init__(self, stored: Voxels, shape: Shape) -> None:
        self._stored, self.shape = stored, shape
        self.task_memory, self.warnings = stored.task_memory, stored.warnings
        sizes = [list(itertools.accumulate(lengths, operator.mul)) for lengths in (shape, stored.shape)]
        shared = sorted(set(sizes[0]) & set(sizes[1]))
        ends = ([0, *(bisect.bisect_right(side, size) for size in shared)] for side in sizes)
        self._groups = list(
            zip(*(itertools.starmap(slice, itertools.pairwise(e)) for e in ends), strict=True)
        )
        self.chunk_shape = stored.chunk_shape and tuple(
            side
            for own, theirs in self._groups
            for side in trailing_box(shape[own], math.prod(stored.chunk_shape[theirs]))
        )

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        for place, box in self._stored_boxes(region):
            # This only splits axes, so it gives a view whatever the strides.
            yield from self._stored.tasks(box, out[place].reshape(shape_of(box)), cache)

    def expect(self, region: Region, cache: ChunkCache) -> None:
        for _, box in self._stored_boxes(region):
            self._stored.expect(box, cache)

    def _stored_boxes(self, region: Region) -> Iterator[tuple[_Place, Region]]:
        groups = (
            _pieces(region[own], self.shape[own], self._stored.shape[theirs]) for own, theirs in self._groups
        )
        for pieces in itertools.product(*groups):
            place, box = (sum(parts, ()) for parts in zip(*pieces, strict=True))
            yield place, box


def _pieces(region: Region, shape: Shape, stored: Shape) -> Iterator[tuple[_Place, Region]]:
    """The stored boxes that make up a region, each with its place in an array that holds the region."""
    last = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    starts = run_starts(region[: last + 1], shape[: last + 1], last)
    for index, start in zip(itertools.product(*whole(shape_of(region[:last]))), starts, strict=True):
        done = 0
        for box in _boxes_in_order(range(start, start + len(region[last])), stored):
            count = math.prod(shape_of(box))
            yield (*index, slice(done, done + count), *[0] * len(shape[last + 1 :])), box
            done += count


def _boxes_in_order(run: range, shape: Shape) -> Iterator[Region]:
    """The few boxes that hold, one after the other, a run of an array's flat indices."""
    stride = math.prod(shape[1:])
    while run:
        index, offset = divmod(run.start, stride)
        if offset == 0 and (count := len(run) // stride):
            yield range(index, index + count), *whole(shape[1:])
            run = run[count * stride :]
        else:
            rest = range(offset, stride)[: len(run)]
            yield from ((range(index, index + 1), *box) for box in _boxes_in_order(rest, shape[1:]))
            run = run[len(rest) :]


def sliced_voxels(stored: Voxels, span: range) -> Voxels:
    """Only that much of their first axis."""
    return stored if len(span) == stored.shape[0] else _SlicedVoxels(stored, span)


class _SlicedVoxels(Voxels):
    def __init__(self, stored: Voxels, span: range) -> None:
        self._stored, self._span, self.shape = stored, span, (len(span), *stored.shape[1:])
        self.chunk_shape = stored.chunk_shape and tuple(map(min, stored.chunk_shape, self.shape))
        self.task_memory, self.warnings = stored.task_memory, stored.warnings

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        return self._stored.tasks((self._span[region[0].start : region[0].stop], *region[1:]), out, cache)


def joined_voxels(parts: Sequence[Voxels]) -> Voxels:
    """One after the other along their first axis."""
    return parts[0] if len(parts) == 1 else _JoinedVoxels(parts)


class _JoinedVoxels(Voxels):
    def __init__(self, parts: Sequence[Voxels]) -> None:
        if len({part.shape[1:] for part in parts}) > 1:
            raise ValueError("its planes differ in shape")
        self._parts = parts
        self._firsts = [0, *itertools.accumulate(part.shape[0] for part in parts)]
        self.shape = (self._firsts[-1], *parts[0].shape[1:])
        self.chunk_shape = max(
            (part.chunk_shape for part in parts if part.chunk_shape), key=math.prod, default=None
        )
        self.task_memory = max(part.task_memory for part in parts)

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        for part, box, start in self._parts_under(region):
            yield from part.tasks(box, out[start : start + len(box[0])], cache)

    def expect(self, region: Region, cache: ChunkCache) -> None:
        for part, box, _ in self._parts_under(region):
            part.expect(box, cache)

    def _parts_under(self, region: Region) -> Iterator[tuple[Voxels, Region, int]]:
        """Each with its box, and how far into the region that starts."""
        index = bisect.bisect_right(self._firsts, region[0].start) - 1
        skip, done = region[0].start - self._firsts[index], 0
        while done < len(region[0]):
            span = range(skip, self._parts[index].shape[0])[: len(region[0]) - done]
            yield self._parts[index], (span, *region[1:]), done
            index, skip, done = index + 1, 0, done + len(span)
