"""Which kernel runs a minimum or a maximum in one trip, and on what tile. Measured on an H100."""

import math
from dataclasses import replace

import numpy as np

from gpufilt.backends.cuda.extremum.specs import Extremes, ExtremumMarch, Sweeping, SweepPart
from gpufilt.backends.cuda.windows.scheduling import MARCH_STATE, Scheduler, Step
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape, Taps
from gpufilt.backends.layouts import ZYX, along
from gpufilt.core.stages import Extremum
from gpufilt.core.types import Triple


class ExtremumScheduler(Scheduler):
    stage: Extremum

    longest_march = MARCH_STATE  # a disc that wide spills a few registers, and still beats the sweeps

    @property
    def ends(self) -> Extremes:
        return Extremes.of(self.stage, self.source, self.target)

    def plain(self) -> list[Step]:
        stage = self.stage
        return [
            Step(
                Sweeping(self.ends),
                SweepPart(np.argwhere(stage.footprint), stage.anchor, stage.mode, stage.cval),
            )
        ]

    def tiled(self) -> list[Step] | None:
        footprint = self.stage.footprint.transpose(self.march_axes(self.stage))
        window, voxel_bytes = along(footprint.shape, ZYX), np.dtype(self.source).itemsize
        lanes = 2 if voxel_bytes <= 2 and self.gpu.capability >= (9, 0) else 1
        shapes = self.shapes_from(march_shape(window, self.stage.is_box, lanes), self.stage)
        taps = Taps(window, window, footprint.tobytes())
        # The kernel has no use for the anchor, and so one serves them all.
        step = self.march(
            ExtremumMarch, replace(self.stage, anchor=(0, 0, 0)), self.ends, (taps,), shapes, lanes
        )
        return [replace(step, part=self.stage)] if step else None


def march_shape(window: Triple, is_box: bool, lanes: int) -> MarchShape:
    depth, height, width = window
    deep = DEEPEST if depth > 17 else 16 * lanes * max(2, depth - 1)
    if height == 1:
        columns = 4 if depth <= 17 else 2 if depth <= (65 if width > 1 else 33) else 1
        if not is_box:
            return MarchShape(deep, 1, 128 * min(columns, 2), rows=1, columns=columns, planes=2)
        return MarchShape(deep, 1, 256, rows=1, columns=columns, planes=8 // columns, run=8 * (width > 7))
    if is_box and height * width > 25:
        rows = 8 if depth <= 9 else 6
        return MarchShape(DEEPEST, 4 * rows, 64, rows, planes=2, run=16)
    if math.prod(window) <= 125:
        return MarchShape(deep, 8, 128, rows=8 if is_box else 4)
    rows = 8 if max(window) <= 11 else 4
    return MarchShape(DEEPEST, 4 * rows, 32, rows)
