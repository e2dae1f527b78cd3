"""A linear stage, in the pieces that its methods can run.

A long box is summed along X, or along Z. So one along Y is turned to lie along Z.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufilt.backends.cpu.crossovers import MARCHING_BOX_PLANES
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.linear.presence import tiled_stage
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.backends.partial_sums import border_after
from gpufilt.core.regions import Shape
from gpufilt.core.stages import Correlation, Linear
from gpufilt.core.types import Triple

_GROUP_BYTES = 4 << 20  # of the sums of small volumes that are filtered together


def direct_stage(stage: Linear, inputs: Types, output: np.dtype, workers: Workers) -> CpuStage:
    if not any(stage.is_pairwise(each) and each.window[2] == 1 for each in stage.passes):
        return tiled_stage(stage, inputs[0], output, workers)
    if stage.window[0] == 1:
        passes = (Correlation(each.weights.swapaxes(0, 1), _turned(each.anchor)) for each in stage.passes)
        return _RowsAsPlanes(_DeepBox(replace(stage, passes=tuple(passes)), inputs[0], output, workers))
    if len(stage.passes) == 1:
        return _DeepBox(stage, inputs[0], output, workers)
    flat = replace(stage, passes=stage.passes[:-1], gain=1)
    deep = replace(stage, passes=stage.passes[-1:], cval=border_after(flat), reads="value")
    return _FlatThenDeep(
        direct_stage(flat, inputs, stage.sum_type, workers),
        direct_stage(deep, (stage.sum_type,), output, workers),
        stage.sum_type,
    )


class _DeepBox(CpuStage):
    """A stage that ends in a long box along Z. The routine for a few planes is loaded only if they come."""

    def __init__(self, stage: Linear, voxel: np.dtype, output: np.dtype, workers: Workers) -> None:
        self._marching = tiled_stage(stage, voxel, output, workers, box_marches=True)
        self._for_few_planes = tiled_stage(stage, voxel, output, workers)

    def load(self, on_compile: Callable[[], None]) -> None:
        self._marching.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        tiled = self._marching if out.shape[1] >= MARCHING_BOX_PLANES else self._for_few_planes
        if not tiled.method.entry:
            tiled.load(lambda: None)
        return tiled.run(sources, out, origin)

    def scratch(self, shape: Triple) -> int:
        marching = self._marching.scratch(shape) if shape[0] >= MARCHING_BOX_PLANES else 0
        return max(marching, self._for_few_planes.scratch(shape))


def _turned(values: tuple[Any, ...]) -> Triple:
    z, y, x = values
    return y, z, x


@dataclass
class _RowsAsPlanes(CpuStage):
    turned: CpuStage

    def load(self, on_compile: Callable[[], None]) -> None:
        self.turned.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        return self.turned.run([sources[0].swapaxes(1, 2)], out.swapaxes(1, 2), _turned(origin))

    def scratch(self, shape: Triple) -> int:
        return self.turned.scratch(_turned(shape))


@dataclass
class _FlatThenDeep(CpuStage):
    """Whole planes are filtered first. Tiles that hold a long window's planes would be mostly halo."""

    flat: CpuStage
    deep: CpuStage
    sum_type: np.dtype

    def load(self, on_compile: Callable[[], None]) -> None:
        self.flat.load(on_compile)
        self.deep.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        (front, top, left), tally = origin, np.zeros(2, np.int64)
        shape = sources[0].shape[1], *out.shape[2:]
        count = min(len(out), max(1, _GROUP_BYTES // self._bytes_of(shape)))
        buffer = np.empty((count, *shape), self.sum_type)
        for first in range(0, len(out), count):
            group = slice(first, first + count)
            sums = buffer[: len(out[group])]
            self.flat.run([sources[0][group]], sums, (0, top, left))
            tally += self.deep.run([sums], out[group], (front, 0, 0))
        return tally

    def scratch(self, shape: Triple) -> int:
        sums = max(_GROUP_BYTES, self._bytes_of(shape))
        return sums + max(self.flat.scratch(shape), self.deep.scratch(shape))

    def _bytes_of(self, shape: Shape) -> int:
        return math.prod(shape) * self.sum_type.itemsize
