"""Which kernel runs a median, and on what tile. Measured on an H100 with tests/benchmarks."""

import functools
import math

import numpy as np

from gpufilt.backends.cuda.rank.specs import MedianMarch, PlainMedian, Ranks, Search, SortedTile, WholeTile
from gpufilt.backends.cuda.windows.scheduling import (
    ZYX,
    Scheduler,
    Step,
    along,
    march_axes,
    with_smaller_shares,
)
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape, Taps
from gpufilt.stencils.stages import Rank
from gpufilt.stencils.types import Triple

_SORTING_REGISTERS = 85
_SORTED_CELLS = (512, 1024, 2048, 4096, 6144, 8192, 12288, 16384)


class RankScheduler(Scheduler):
    stage: Rank

    @property
    def ends(self) -> Ranks:
        key = "uint64" if np.dtype(self.source).itemsize == 8 else "uint32"
        return Ranks(self.source, self.target, key, self.stage.omit_nan, self.stage.threshold is not None)

    def plain(self) -> list[Step]:
        return [Step(PlainMedian(self.ends, self.stage.window, self.stage.count), self.stage)]

    def tiled(self) -> list[Step] | None:
        step = self._march() or self._whole_tile()
        return [step] if step else None

    def _march(self) -> Step | None:
        ends, footprint = self.ends, self.stage.footprint.transpose(march_axes(self.stage.window))
        window = along(footprint.shape, ZYX)
        lanes = 2 if ends.key_bits <= 16 and self.gpu.capability >= (9, 0) else 1
        shapes = list(with_smaller_shares(march_shape(ends, window, lanes)))
        taps = Taps(window, window, footprint.tobytes())
        kind = functools.partial(MedianMarch, ranks=self.stage.possible_ranks)
        return self.march(kind, self.stage, ends, (taps,), shapes, lanes)

    def _whole_tile(self) -> Step | None:
        stage, ends = self.stage, self.ends
        candidates: list[WholeTile] = [
            SortedTile(ends, stage.window, y, x, z, stage.count, registers=_SORTING_REGISTERS)
            for z, y, x in ([self.tile] if self.tile else _filling_tiles(stage.window))
        ]
        z, y, x = self.tile or ((1, 32, 32) if stage.window[0] == 1 else (4, 8, 32))
        candidates.append(Search(ends, stage.window, y, x, z, stage.count))
        spec = min(filter(self.fits, candidates), key=lambda spec: spec.operations(stage), default=None)
        return Step(spec, stage, ZYX, spec.depth) if spec else None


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
