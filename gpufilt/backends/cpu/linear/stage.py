"""A linear stage, in the pieces that its methods can run.

A long box is summed along X, or along Z. So one along Y is turned to lie along Z.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpufilt.backends.cpu.crossovers import MARCHING_BOX_PLANES
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.linear.methods import linear_method
from gpufilt.backends.cpu.linear.presence import PresenceStage
from gpufilt.backends.cpu.nan_search import is_worth_a_search
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Tally, Workers, parts
from gpufilt.backends.layouts import YZX, along
from gpufilt.backends.partial_sums import border_after
from gpufilt.core.stages import SHORT_BOX, Correlation, Linear
from gpufilt.core.types import Triple

_HELD_BYTES = 4 << 20  # of sums between the passes, unless a band of one volume needs more
_BAND_WINDOWS = 4  # a band of rows is at least this many windows high, so that its halo costs little


def direct_stage(stage: Linear, inputs: Types, output: np.dtype, workers: Workers) -> CpuStage:
    has_tall_box = any(stage.is_pairwise(each) and each.window[2] == 1 for each in stage.passes)
    if not has_tall_box or stage.sum_type.kind != "f":  # exact sums slide
        return _tiled(stage, inputs[0], output, workers)
    if stage.window[0] == 1:
        passes = (Correlation(each.weights.swapaxes(0, 1), along(each.anchor, YZX)) for each in stage.passes)
        return _RowsAsPlanes(_DeepBox(replace(stage, passes=tuple(passes)), inputs[0], output, workers))
    if max(stage.window[1:]) <= SHORT_BOX:
        return _DeepBox(stage, inputs[0], output, workers)
    flat = replace(stage, passes=stage.passes[:-1], gain=1)
    deep = replace(stage, passes=stage.passes[-1:], cval=border_after(flat), reads="value")
    return _FlatThenDeep(
        direct_stage(flat, inputs, stage.sum_type, workers),
        direct_stage(deep, (stage.sum_type,), output, workers),
        flat,
    )


def _tiled(
    stage: Linear, voxel: np.dtype, output: np.dtype, workers: Workers, box_marches: bool = False
) -> TiledStage:
    method = linear_method(stage, voxel, output, box_marches)
    searches = stage.reads == "presence" and is_worth_a_search(stage, method.nanoseconds, workers.threads)
    return (PresenceStage if searches else TiledStage)(method, workers)


class _DeepBox(CpuStage):
    """A stage that ends in a long box along Z."""

    def __init__(self, stage: Linear, voxel: np.dtype, output: np.dtype, workers: Workers) -> None:
        self._marching = _tiled(stage, voxel, output, workers, box_marches=True)
        self._for_few_planes = _tiled(stage, voxel, output, workers)

    def load(self, on_compile: Callable[[], None]) -> None:
        self._marching.load(on_compile)
        self._for_few_planes.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        tiled = self._marching if out.shape[1] >= MARCHING_BOX_PLANES else self._for_few_planes
        return tiled.run(sources, out, origin)

    def scratch(self, shape: Triple) -> int:
        marching = self._marching.scratch(shape) if shape[0] >= MARCHING_BOX_PLANES else 0
        return max(marching, self._for_few_planes.scratch(shape))


@dataclass
class _RowsAsPlanes(CpuStage):
    turned: CpuStage

    def load(self, on_compile: Callable[[], None]) -> None:
        self.turned.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        return self.turned.run([sources[0].swapaxes(1, 2)], out.swapaxes(1, 2), along(origin, YZX))

    def scratch(self, shape: Triple) -> int:
        return self.turned.scratch(along(shape, YZX))


@dataclass
class _FlatThenDeep(CpuStage):
    """Runs the passes along X and Y into a buffer, and then the pass along Z from there.

    In one go, a tile would have to hold all the window's planes, and be so small that it is mostly halo.
    """

    flat: CpuStage
    deep: CpuStage
    earlier: Linear  # what `flat` computes

    def load(self, on_compile: Callable[[], None]) -> None:
        self.flat.load(on_compile)
        self.deep.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        source, tally = sources[0], np.zeros(2, np.int64)
        band = self._band((source.shape[1], out.shape[2], out.shape[3]))
        count = min(len(out), max(1, _HELD_BYTES // self._bytes_of(band)))
        buffer = np.empty((count, *band), self.earlier.sum_type)
        for first in range(0, len(out), count):
            volumes = slice(first, first + count)
            for part, (front, top, left) in parts(out[volumes], origin, (out.shape[1], *band[1:])):
                sums = buffer[: len(part), :, : part.shape[2]]
                self.flat.run([source[volumes]], sums, (0, top, left))
                tally += self.deep.run([sums], part, (front, 0, 0))
        return tally

    def scratch(self, shape: Triple) -> int:
        sums = max(_HELD_BYTES, self._bytes_of(self._band(shape)))
        return sums + max(self.flat.scratch(shape), self.deep.scratch(shape))

    def _band(self, shape: Triple) -> Triple:
        """The part of such a volume whose sums are held at once."""
        depth, height, width = shape
        rows = max(_BAND_WINDOWS * self.earlier.window[1], _HELD_BYTES // self._bytes_of((depth, 1, width)))
        return depth, min(height, rows), width

    def _bytes_of(self, shape: Triple) -> int:
        return math.prod(shape) * self.earlier.sum_type.itemsize
