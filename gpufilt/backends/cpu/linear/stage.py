"""A linear stage, in the pieces that its methods can run.

A long box is summed along X, or by a march along Z. So one along Y is turned to lie along Z.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.linear.presence import tiled_stage
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.backends.partial_sums import border_after
from gpufilt.core.stages import Correlation, Linear
from gpufilt.core.types import Triple


def direct_stage(stage: Linear, inputs: Types, output: np.dtype, workers: Workers) -> CpuStage:
    if any(stage.is_pairwise(each) and each.window[2] == 1 for each in stage.passes):
        if stage.window[0] == 1:
            passes = (Correlation(each.weights.swapaxes(0, 1), _turned(each.anchor)) for each in stage.passes)
            turned = replace(stage, passes=tuple(passes))
            return _RowsAsPlanes(tiled_stage(turned, inputs[0], output, workers))
        if len(stage.passes) > 1:
            flat = replace(stage, passes=stage.passes[:-1], gain=1)
            deep = replace(stage, passes=stage.passes[-1:], cval=border_after(flat), reads="value")
            return _FlatThenDeep(
                direct_stage(flat, inputs, stage.sum_type, workers),
                tiled_stage(deep, stage.sum_type, output, workers),
                stage.sum_type,
            )
    return tiled_stage(stage, inputs[0], output, workers)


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
        planes = np.empty((1, sources[0].shape[1], *out.shape[2:]), self.sum_type)
        for source, target in zip(sources[0], out, strict=True):
            self.flat.run([source[None]], planes, (0, top, left))
            tally += self.deep.run([planes], target[None], (front, 0, 0))
        return tally

    def scratch(self, shape: Triple) -> int:
        planes = int(np.prod(shape)) * self.sum_type.itemsize
        return planes + max(self.flat.scratch(shape), self.deep.scratch(shape))
