"""Boxes in an array of any number of axes."""

import itertools
import math
from collections.abc import Iterator

Shape = tuple[int, ...]
Region = tuple[range, ...]


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def cut(span: range, step: int) -> list[range]:
    """The span, cut at every multiple of `step`."""
    edges = [span.start, *range((span.start // step + 1) * step, span.stop, step), span.stop]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def tiles(region: Region, step: Shape) -> Iterator[Region]:
    """The parts into which a grid of that step cuts the region, made one at a time."""
    return itertools.product(*map(cut, region, step))


def grid_shape(shape: Shape, step: Shape) -> Shape:
    return tuple(-(-length // side) for length, side in zip(shape, step, strict=True))


def tile_count(shape: Shape, step: Shape) -> int:
    return math.prod(grid_shape(shape, step))


def within(part: Region, region: Region) -> tuple[slice, ...]:
    """Where a part lies in an array that holds the region."""
    return tuple(slice(p.start - r.start, p.stop - r.start) for p, r in zip(part, region, strict=True))


def boxes_of_run(run: range, shape: Shape) -> Iterator[Region]:
    """The few regions that hold, one after the other, a run of an array's flat indices."""
    if not shape:
        yield ()
        return
    stride = math.prod(shape[1:])
    position = run.start
    while position < run.stop:
        index, offset = divmod(position, stride)
        if offset == 0 and (count := (run.stop - position) // stride):
            yield range(index, index + count), *whole(shape[1:])
            position += count * stride
        else:
            rest = range(offset, min(stride, offset + run.stop - position))
            yield from ((range(index, index + 1), *box) for box in boxes_of_run(rest, shape[1:]))
            position += len(rest)
