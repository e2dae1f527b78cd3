"""Which kernel runs a median, and on what tile. Measured on an H100 with tests/benchmarks."""

import functools
import math
from dataclasses import replace

import numpy as np

from gpufilt.backends.cuda.rank.digits_spec import BATCH, Digits
from gpufilt.backends.cuda.rank.specs import MedianMarch, PlainMedian, Ranks, SortedTile
from gpufilt.backends.cuda.specs import round_up
from gpufilt.backends.cuda.windows.scheduling import Scheduler, Step
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape, Taps
from gpufilt.backends.layouts import ZYX, along
from gpufilt.core.stages import Rank
from gpufilt.core.types import Triple

_SORTING_REGISTERS = 85
_SORTED_CELLS = (512, 1024, 2048, 4096, 6144, 8192, 10240, 12288, 14336, 16384)
_BUSY_THREADS = 384
_DIGITS_LINES = (128, 64, 32)
_DIGITS_ROWS = 4
_LARGEST_DIGITS_TILE = 2**16  # outputs: a launch is never shorter than its tiles


class RankScheduler(Scheduler):
    stage: Rank

    @property
    def ends(self) -> Ranks:
        key = "uint64" if np.dtype(self.source).itemsize == 8 else "uint32"
        return Ranks(self.source, self.target, key, self.stage.omit_nan, self.stage.threshold is not None)

    def plain(self) -> list[Step]:
        return [Step(PlainMedian(self.ends, self.stage.window, self.stage.count), self.stage)]

    def tiled(self) -> list[Step] | None:
        if step := self._march():
            return [step]
        steps = [step for step in (self._sorted_tile(), self._digits()) if step]
        return [min(steps, key=self._time)] if steps else None

    def _time(self, step: Step) -> float:
        """A kernel whose shared memory leaves room for few warps mostly waits."""
        spec = step.spec
        threads = spec.threads * (self.gpu.shared_bytes // spec.shared_bytes)
        return spec.operations(self.stage) * max(1, _BUSY_THREADS / threads)

    def _march(self) -> Step | None:
        ends, footprint = self.ends, self.stage.footprint.transpose(self.march_axes(self.stage))
        window = along(footprint.shape, ZYX)
        lanes = 2 if ends.key_bits <= 16 and self.gpu.capability >= (9, 0) else 1
        shapes = self.shapes_from(march_shape(ends, window, lanes), self.stage)
        taps = Taps(window, window, footprint.tobytes())
        kind = functools.partial(MedianMarch, ranks=self.stage.possible_ranks)
        return self.march(kind, self.stage, ends, (taps,), shapes, lanes)

    def _sorted_tile(self) -> Step | None:
        stage = self.stage
        candidates = [
            SortedTile(self.ends, stage.window, y, x, z, stage.count, registers=_SORTING_REGISTERS)
            for z, y, x in ([self.tile] if self.tile else _filling_tiles(stage.window))
        ]
        spec = min(filter(self.fits, candidates), key=lambda spec: spec.operations(stage), default=None)
        return Step(spec, stage, ZYX, spec.depth) if spec else None

    def _digits(self) -> Step | None:
        if self.tile and math.prod(self.tile) > _LARGEST_DIGITS_TILE:
            return None
        for line in _DIGITS_LINES:
            spec = Digits(self.ends, (1, 1, 1), 1, line, line, self.stepping["offset_type"], registers=64)
            axes = spec.best_axes(self.stage)
            z, y, x = along(self.tile, axes) if self.tile else (1, _DIGITS_ROWS, line)
            if self.fits(spec := replace(spec, height=y, width=x, line=min(round_up(x, BATCH), line))):
                return Step(spec, self.stage, axes, z)
        return None


def march_shape(ends: Ranks, window: Triple, lanes: int) -> MarchShape:
    depth, height, _ = window
    voxels = math.prod(window) * np.dtype(ends.work).itemsize // 4
    if height == 1:
        deep, columns = max(64, 24 * (depth - 1)) * lanes, 4 if voxels <= 12 else 2
        return MarchShape(deep, 1, 64 * columns, rows=1, columns=columns, planes=2)
    rows = 4 if voxels <= 27 else 2
    return MarchShape(DEEPEST, 4 * rows, 32, rows, planes=2)


def _filling_tiles(window: Triple) -> list[Triple]:
    """For each size of sort, a tile that with its halo nearly fills it."""
    tiles = []
    for cells in _SORTED_CELLS:
        tile, held = np.ones(3, int), np.array(window)
        growing = {axis for axis in ZYX if window[axis] > 1 or axis == 2}
        while growing:
            # Grow the axis on which the halo's share falls most.
            axis = max(growing, key=lambda axis: ((window[axis] - 0.9) / (tile[axis] * held[axis]), axis))
            if held.prod() // held[axis] * (held[axis] + 1) > cells:
                growing.remove(axis)
            else:
                tile[axis] += 1
                held[axis] += 1
        if held.prod() <= cells:
            tiles.append(along(tuple(tile.tolist()), ZYX))
    return tiles
