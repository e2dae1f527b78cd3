"""Bins are made row by row: first the extreme or the sum of each column of a box, and then of its columns."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.compiler.task import key_type
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.walks.stage import AXES, Walk, part_shape, with_long_rows
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.backends.layouts import Axis, axes_of, joined, padded
from gpufilt.core.regridding import WHOLE_AXIS, Binning
from gpufilt.core.stages import Extremum
from gpufilt.core.types import FLOAT64, Triple, exact_sum_type

LIST_BYTES = 512
"""The scratch has a short list of rows or of results, and then the columns."""

_COLUMNS_BYTES = 16 << 10  # so that the columns of a strip stay in the first cache
_SHUFFLED_WIDTH = 8  # boxes up to this wide are taken apart within vectors


class Reduction(NamedTuple):
    """How a box's voxels become one. They are read as `tiles.copies.READINGS` says, into the type `work`."""

    op: str  # add, min or max
    reading: str
    work: np.dtype
    divides: bool = False
    in_any_order: bool = True

    @classmethod
    def of(cls, stage: Binning, voxel: np.dtype, count: int) -> "Reduction":
        """For boxes of at most `count` voxels."""
        if stage.by in ("max", "min"):
            alike = Extremum(np.ones((1, 1, 1), bool), (0, 0, 0), stage.by == "max", omit_nan=stage.omit_nan)
            op, negates = alike.on_keys(voxel)
            return cls(op, "negated key" if negates else "key", key_type(voxel))
        if voxel.kind == "f":
            return cls("add", stage.reads, FLOAT64, stage.by == "mean", stage.in_any_order)
        return cls("add", stage.reads, exact_sum_type(voxel, count), stage.by == "mean")


class _BoxAxis(NamedTuple):
    axis: Axis
    side: int = 1  # of a box

    @property
    def length(self) -> int:
        """The source's."""
        return self.axis.length


class BinningStage(CpuStage):
    def __init__(self, stage: Binning, inputs: Types, output: np.dtype, workers: Workers) -> None:
        self._stage, self._voxel, self._output, self._workers = stage, inputs[0], output, workers

    def load(self, on_compile: Callable[[], None]) -> None:
        """A projection's axis may turn out so long that it needs wider sums, and so a second routine."""
        count = math.prod(side for side in self._stage.box if side != WHOLE_AXIS)
        self._loaded_walk(Reduction.of(self._stage, self._voxel, count), on_compile)

    def _loaded_walk(self, reduction: Reduction, on_compile: Callable[[], None] = lambda: None) -> Walk:
        width = self._stage.box[2]
        structure = reduction, width if width <= _SHUFFLED_WIDTH else 1, self._voxel, self._output
        walk = Walk(CpuKernel("regridding.boxes:reduce_boxes", structure), self._workers)
        walk.load(on_compile)
        return walk

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        arrays = sources[0], out
        count = math.prod(
            length if side == WHOLE_AXIS else side
            for length, side in zip(sources[0].shape[1:], self._stage.box, strict=True)
        )
        reduction = Reduction.of(self._stage, self._voxel, count)
        boxes = self._arranged(axes_of(arrays), reduction)
        axes = [Axis(-(-axis.length // side), axis.strides) for axis, side in boxes]
        size, width = reduction.work.itemsize, boxes[-1].side
        strip = max(1, _COLUMNS_BYTES // size // width)
        table = np.array([*((axis.length, side) for axis, side in boxes), (strip, 0)], np.int64)
        *outer, across = part_shape(axes, self._workers.threads, math.prod(side for _, side in boxes))
        return self._loaded_walk(reduction).run(
            arrays, axes, (*outer, max(across, strip)), table, LIST_BYTES + strip * width * size
        )

    def _arranged(self, axes: list[Axis], reduction: Reduction) -> list[_BoxAxis]:
        """In the order of the source's memory, unless that would change the order of a sum of floats."""
        boxes = [
            _BoxAxis(axis, min(side, axis.length))
            for axis, side in zip(axes, (1, *self._stage.box), strict=True)
        ]
        binned = [each for each in boxes if each.side > 1]
        if len(binned) > 1 and not reduction.in_any_order:
            return boxes
        boxes = [*binned, *map(_BoxAxis, joined(axis for axis, side in boxes if side == 1))]
        boxes.sort(key=lambda each: -abs(each.axis.strides[0]))
        return [*map(_BoxAxis, padded([], AXES - len(boxes), 2)), *with_long_rows(boxes)]

    def scratch(self, shape: Triple) -> int:
        longest_side = max(map(min, self._stage.box, shape))
        return (self._workers.threads + 1) * (
            LIST_BYTES + max(_COLUMNS_BYTES, longest_side * FLOAT64.itemsize)
        )
