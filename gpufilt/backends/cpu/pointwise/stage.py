"""Arithmetic needs no axes, so the arrays are walked through in the order of the output's memory."""

import functools
from collections.abc import Callable

import numpy as np

from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.walks.stage import AXES, SHORT_ROW, Walk, part_shape
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.backends.layouts import Axis, axes_of, joined, padded
from gpufilt.core.formulas import identity, pointwise_stage
from gpufilt.core.regions import Shape
from gpufilt.core.stages import Copy, Pointwise
from gpufilt.core.types import Triple

PIECE_VOXELS = 2048
"""The routine takes a part of a row of this size at a time, or several short rows."""

PIECE_BYTES = 8 * PIECE_VOXELS + 256  # an odd size, so that pieces do not compete for the same cache sets


@functools.lru_cache(maxsize=256)  # on small arrays, this takes as long as the routine
def _arranged(given: tuple[Axis, ...], threads: int) -> tuple[list[Axis], np.ndarray, Shape]:
    """The axes of the walk, the bytes of the number of rows in a piece, and the shape of a part."""
    axes = padded(joined(given), AXES, len(given[0].strides))
    width = axes[-1].length
    piece_rows = np.array([PIECE_VOXELS // width if width < SHORT_ROW else 1], np.int64)
    return axes, piece_rows.view(np.uint8), part_shape(axes, threads)


class PointwiseStage(CpuStage):
    def __init__(self, stage: Pointwise, inputs: Types, output: np.dtype, workers: Workers) -> None:
        structure = stage.program, stage.compute, inputs, output
        self._walk = Walk(CpuKernel("pointwise.routine:compute", structure), workers)
        self._numbers = np.array(stage.numbers, stage.compute).view(np.uint8)
        self._scratch_bytes, self._threads = (1 + len(inputs)) * PIECE_BYTES, workers.threads

    def load(self, on_compile: Callable[[], None]) -> None:
        self._walk.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        z, y, x = origin
        arrays = [out, sources[0][:, z:, y:, x:], *sources[1:]]
        axes, piece_rows, part = _arranged(tuple(axes_of(arrays)), self._threads)
        table = np.concatenate([piece_rows, self._numbers])
        return self._walk.run(arrays, axes, part, table, self._scratch_bytes)

    def scratch(self, shape: Triple) -> int:
        return (self._threads + 1) * self._scratch_bytes


def copy_stage(stage: Copy, inputs: Types, output: np.dtype, workers: Workers) -> PointwiseStage:
    """In the voxels' own type, so that only storing them can round."""
    return PointwiseStage(pointwise_stage(identity, 1, inputs[0]), inputs, output, workers)
