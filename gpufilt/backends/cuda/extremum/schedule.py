"""Which kernels run a minimum or a maximum. Measured on an H100 with tests/benchmarks."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cuda.extremum.specs import SHARE, WARP, Extremes, ExtremumMarch, Sweeping
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.script import Script
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.launches import LoadedStep, LoadedWindow
from gpufilt.backends.cuda.windows.scheduling import (
    ZYX,
    Scheduler,
    Step,
    along,
    march_axes,
    with_smaller_shares,
)
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape, Taps
from gpufilt.stencils.chords import Sweep, sweeps
from gpufilt.stencils.plans import Signature
from gpufilt.stencils.stages import Extremum
from gpufilt.stencils.types import Triple

_MOST_READS = 7  # of a sweep that lengthens lines: four of them make the longest
_CORNER = np.zeros((1, 3), int)


class SweepPart(NamedTuple):
    """What a sweep reads. A table has no border."""

    offsets: np.ndarray
    anchor: Triple = (0, 0, 0)
    mode: str = "nearest"
    cval: float = 0


class ExtremumScheduler(Scheduler):
    stage: Extremum

    @property
    def ends(self) -> Extremes:
        voxel = np.dtype(self.source)
        key = "uint64" if voxel.itemsize == 8 else "uint32"
        return Extremes(self.source, self.target, key, *self.stage.on_keys(voxel))

    def plain(self) -> list[Step]:
        """None of this kind: `LoadedSweeps` does that work."""
        return []

    def tiled(self) -> list[Step] | None:
        footprint = self.stage.footprint.transpose(march_axes(self.stage.window))
        window, voxel_bytes = along(footprint.shape, ZYX), np.dtype(self.source).itemsize
        lanes = 2 if voxel_bytes <= 2 and self.gpu.capability >= (9, 0) else 1
        shapes = list(with_smaller_shares(march_shape(window, bool(footprint.all()), lanes)))
        taps = Taps(window, window, footprint.tobytes())
        step = self.march(ExtremumMarch, self.stage, self.ends, (taps,), shapes, lanes)
        return [step] if step else None


def march_shape(window: Triple, is_box: bool, lanes: int) -> MarchShape:
    depth, height, width = window
    deep = DEEPEST if depth > 17 else 16 * lanes * max(2, depth - 1)
    if height == 1:
        columns = 4 if depth <= 9 else 2 if depth <= 33 else 1
        if not is_box:
            return MarchShape(deep, 1, 128 * columns, rows=1, columns=columns, planes=2)
        return MarchShape(deep, 1, 256, rows=1, columns=columns, planes=8 // columns, run=8 * (width > 7))
    if is_box and height * width > 49:
        return MarchShape(DEEPEST, 32, 64, rows=8 if depth <= 9 else 4, planes=2, run=16)
    if math.prod(window) <= 125:
        return MarchShape(deep, 8, 128, rows=8 if is_box else 4)
    return MarchShape(DEEPEST, 16, 32, rows=4)


class LoadedSweeps:
    """Whole tables lie in global memory: two that take turns, and one for what is collected."""

    variant: str | None = "global"
    tile: Triple | None = None

    def __init__(self, scheduler: ExtremumScheduler, loader: Loader) -> None:
        self._stage, self._spec, self._loader = scheduler.stage, Sweeping(scheduler.ends), loader
        self._loaded = functools.lru_cache(8)(self._load)
        self._loaded(self._stage.window)

    def _load(self, window: Triple) -> tuple[LoadedStep, list[tuple[Sweep, LoadedStep]], LoadedStep]:
        """The step that pads, those in between, and the one that finishes."""

        def step(part: SweepPart, **role: bool) -> LoadedStep:
            return LoadedStep(Step(replace(self._spec, **role), part), self._loader)

        stage = self._stage.cut_to(window)
        found = sweeps(stage.footprint, _MOST_READS)
        first_collecting = [each.collects for each in found].index(True)
        last = found.pop().offsets if first_collecting == len(found) - 1 else _CORNER
        between = [
            (each, step(SweepPart(each.offsets), joins=each.collects and number > first_collecting))
            for number, each in enumerate(found)
        ]
        pad = step(SweepPart(_CORNER, stage.anchor, stage.mode, stage.cval), pads=True)
        return pad, between, step(SweepPart(last), finishes=True)

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        window, key = self._stage.window_on(sources[0].shape), np.dtype(self._spec.ends.key_type)
        pad, between, last = self._loaded(window)
        script.kept.update([pad, last, *(step for _, step in between)])
        padded = tuple(side + extra - 1 for side, extra in zip(out.shape, window, strict=True))

        def new_table(shape: tuple[int, ...]) -> DeviceView:
            return script.view(script.allocate((math.prod(shape) + WARP * SHARE) * key.itemsize), shape, key)

        table, other = new_table(padded), new_table(padded)
        collected = new_table(out.shape) if any(sweep.collects for sweep, _ in between) else None
        pad.add_to(script, sources[0], table, list(origin), counts)
        for sweep, step in between:
            if collected and sweep.collects:
                step.add_to(script, table, collected, [0, 0, 0], counts)
            else:
                needed = tuple(slice(0, sum(sides)) for sides in zip(out.shape, sweep.spare, strict=True))
                step.add_to(script, table, other[needed], [0, 0, 0], counts)
                table, other = other, table
        last.add_to(script, collected or table, out, [0, 0, 0], counts)


def loaded_extremum(signature: Signature, loader: Loader) -> LoadedWindow | LoadedSweeps:
    stage, (source,), target = signature
    scheduler = ExtremumScheduler(stage, source.name, target.name, loader.device.capacity)  # type: ignore[arg-type]
    if scheduler.schedule(loader.tuning):
        return LoadedWindow(ExtremumScheduler, signature, loader)
    return LoadedSweeps(scheduler, loader)
