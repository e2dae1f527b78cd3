"""The axes of arrays that are walked through together, in the order and the number that suit their memory."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpufilt.core.types import Triple

ZYX = (0, 1, 2)
YZX = (1, 0, 2)  # in which a flat window marches down each plane


def along(values: tuple[int, ...], axes: Triple) -> Triple:
    """The values for Z, Y and X, in that order of the axes."""
    return values[axes[0]], values[axes[1]], values[axes[2]]


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # of each array


def axes_of(arrays: Sequence[Any]) -> list[Axis]:
    """With the lengths of the first array."""
    strides = zip(*(array.strides for array in arrays), strict=True)
    return list(map(Axis, arrays[0].shape, strides))


def joined(axes: Iterable[Axis]) -> list[Axis]:
    """The same voxels in as few axes as all arrays allow, in the order of the first array's memory.

    >>> joined([Axis(3, (1, 0)), Axis(1, (9, 9)), Axis(20, (150, 50)), Axis(50, (3, 1))])
    [Axis(length=1000, strides=(3, 1)), Axis(length=3, strides=(1, 0))]
    """
    result: list[Axis] = []
    for axis in sorted((each for each in axes if each.length > 1), key=lambda each: -abs(each.strides[0])):
        if result and result[-1].strides == tuple(axis.length * stride for stride in axis.strides):
            axis = Axis(result.pop().length * axis.length, axis.strides)
        result.append(axis)
    return result


def padded(axes: list[Axis], count: int, arrays: int) -> list[Axis]:
    """That many axes: new ones of one voxel come first."""
    return [Axis(1, (0,) * arrays)] * (count - len(axes)) + axes
