"""Each thread copies a tile of both inputs with its halo, and calls the routine on it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cpu.compiler import native
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.core.borders import fold
from gpufilt.core.regions import (
    Region,
    Shape,
    overlap,
    shape_of,
    shell,
    tile_count,
    tiles,
    trailing_box,
    whole,
    within,
)
from gpufilt.core.shrinkage import SIDE, BlockShrinkage
from gpufilt.core.types import Triple

_DEEP_TILE = 32, 64, 128
_FLAT_SIDE = 512
_LEAST_FLAT_VOXELS = 1 << 16
_NANOSECONDS = 25  # for a voxel


class ShrinkageStage(CpuStage):
    def __init__(self, stage: BlockShrinkage, inputs: Types, output: np.dtype, workers: Workers) -> None:
        self._stage, self._workers = stage, workers
        self._kernel = native.CpuKernel("shrinkage.routine:add_noise", (stage.block, stage.compute))

    def load(self, on_compile: Callable[[], None]) -> None:
        self._routine = native.load(self._kernel, on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Any) -> Tally:
        def work(tally: Tally, region: Region) -> None:
            (volume,), box = region[0], region[1:]
            noise = self._noise_in(box, [source[volume] for source in sources], origin)
            out[volume][within(box, whole(out.shape[1:]))] = noise

        tile = 1, *self._tile(out.shape[1:])
        threads = min(self._workers.threads, tile_count(out.shape, tile))
        waiting = zip(tiles(whole(out.shape), tile))
        return self._workers.share_parts(work, waiting, threads, _NANOSECONDS * out.size)

    def scratch(self, shape: Triple) -> int:
        tile = self._tile(shape)
        padded = math.prod(
            side + 2 * reach for side, reach in zip(tile, (self._stage.reach[0], SIDE, SIDE), strict=True)
        )
        return min(self._workers.threads, tile_count(shape, tile)) * 3 * padded * self._stage.compute.itemsize

    def _tile(self, shape: Shape) -> Shape:
        if self._stage.spans[0]:
            return tuple(map(min, shape, _DEEP_TILE))
        # Each tile costs Python's time, so they are as large as they can be while every thread gets one.
        voxels = min(
            max(math.prod(shape) // self._workers.threads, _LEAST_FLAT_VOXELS), math.prod(_DEEP_TILE)
        )
        return trailing_box((shape[0], min(shape[1], _FLAT_SIDE), min(shape[2], _FLAT_SIDE)), voxels)

    def _noise_in(self, box: Region, volumes: list[np.ndarray], origin: Any) -> np.ndarray:
        stage = self._stage
        # The routine takes SIDE rows and columns at once, also where blocks do not span them.
        reaches = zip(box, stage.reach, (stage.reach[0], SIDE - 1, SIDE - 1), strict=True)
        halo = tuple(range(span.start - before, span.stop + after) for span, before, after in reaches)
        noisy, pilot = (
            self._padded(volume, _moved(halo, corner))
            for volume, corner in zip(volumes, origin.in_sources, strict=True)
        )
        starts = _moved(halo, origin)
        variances = [stage.variances(side, starts[side], volumes[0].shape[side]) for side in range(3)]
        total, scale = np.zeros_like(noisy), np.array([stage.scale], stage.compute)
        arrays = np.array([each.ctypes.data for each in (noisy, pilot, total, scale, *variances)], np.int64)
        _, height, width = noisy.shape
        sizes = np.array(
            [height * width * noisy.itemsize, width * noisy.itemsize, len(stage.shifts)], np.int64
        )
        z, y, x = (span.start for span in _moved(box, origin.in_image))
        spans = np.empty((len(stage.shifts), 3, 2), np.int64)
        spans[..., 0] = np.subtract(stage.reach, [stage.lead((z, y, x), shift) for shift in stage.shifts])
        spans[..., 1] = np.add(stage.reach, shape_of(box))
        self._routine.call(spans, arrays, sizes, self._workers.scratch(2 * SIDE**3 * noisy.itemsize))
        return total[within(box, halo)]

    def _padded(self, volume: np.ndarray, region: Region) -> np.ndarray:
        """A slice is copied many times faster than indices are, so only the border goes by indices."""
        voxels, core = np.empty(shape_of(region), volume.dtype), overlap(region, whole(volume.shape))
        voxels[within(core, region)] = volume[within(core, whole(volume.shape))]
        for edge in shell(region, core):
            axes = zip(edge, volume.shape, strict=True)
            indices = [fold(span.start, span.stop, length, self._stage.mode) for span, length in axes]
            is_constant = self._stage.mode == "constant"
            voxels[within(edge, region)] = self._stage.cval if is_constant else volume[np.ix_(*indices)]
        return voxels


def _moved(region: Region, steps: Triple) -> Region:
    return tuple(range(span.start + by, span.stop + by) for span, by in zip(region, steps, strict=True))
