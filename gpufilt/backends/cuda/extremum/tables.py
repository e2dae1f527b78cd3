"""Footprints that are too large for the march run as `chords.sweeps`, on whole tables in global memory."""

import functools
import math
from dataclasses import replace

import numpy as np

from gpufilt.backends.cuda.extremum.schedule import ExtremumScheduler
from gpufilt.backends.cuda.extremum.specs import SHARE, WARP, Sweeping, SweepPart, key_type
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.script import Script
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.launches import LoadedStep, LoadedWindow
from gpufilt.backends.cuda.windows.scheduling import Step
from gpufilt.stencils.chords import Sweep, sweeps
from gpufilt.stencils.plans import Signature
from gpufilt.stencils.types import Triple

# The march starts a long line with this many voxels, and one or two sweeps of so many reads finish it.
_MARCHED, _MOST_READS = 64, 9


class _TableScheduler(ExtremumScheduler):
    keeps_keys = True


class LoadedSweeps:
    """Two tables take turns, and a third holds what has been collected."""

    variant: str | None = "global"
    tile: Triple | None = None

    def __init__(self, scheduler: ExtremumScheduler, loader: Loader) -> None:
        self._scheduler, self._loader, self._key = scheduler, loader, key_type(scheduler.source)
        stage = scheduler.stage
        longest = np.argmax(stage.window)
        marches = stage.is_box and stage.window[longest] > _MARCHED and loader.tuning.variant != "global"
        z, y, x = (_MARCHED if marches and axis == longest else 1 for axis in range(3))
        self._done, self._loaded = (z, y, x), functools.lru_cache(8)(self._load)
        self._loaded(stage.window)

    def _load(self, window: Triple) -> tuple[LoadedWindow, list[tuple[Sweep, LoadedStep]], LoadedStep]:
        """What makes the first table, the sweeps that store keys, and the one that stores voxels."""
        stage, ends = self._scheduler.stage.cut_to(window), self._scheduler.ends
        start = Signature(
            replace(stage, footprint=np.ones(self._done, bool)), (np.dtype(ends.source),), self._key
        )
        first = LoadedWindow(_TableScheduler, start, self._loader)
        to_voxels = Sweeping(ends, reads_table=True)
        to_keys = replace(to_voxels, ends=replace(ends, target=self._key.name, keeps_keys=True))

        def step(spec: Sweeping, offsets: np.ndarray) -> LoadedStep:
            return LoadedStep(Step(spec, SweepPart(offsets)), self._loader)

        found = sweeps(stage.footprint, _MOST_READS, self._done)
        collecting = [each.collects for each in found].index(True)
        last = found.pop().offsets if collecting == len(found) - 1 else np.zeros((1, 3), int)
        between = [
            (each, step(replace(to_keys, joins=each.collects and number > collecting), each.offsets))
            for number, each in enumerate(found)
        ]
        return first, between, step(to_voxels, last)

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        window = self._scheduler.stage.window_on(tuple(map(max, sources[0].shape, self._done)))
        first, between, last = self._loaded(window)
        script.kept.update([first, last, *(step for _, step in between)])
        padded = tuple((np.add(out.shape, window) - self._done).tolist())

        def new_table(shape: tuple[int, ...]) -> DeviceView:
            size = (math.prod(shape) + WARP * SHARE) * self._key.itemsize
            return script.view(script.allocate(size), shape, self._key)

        table, other, collected = new_table(padded), None, None
        first.add_to(script, sources, table, origin, counts)
        for sweep, step in between:
            if sweep.collects:
                collected = collected or new_table(out.shape)
                step.add_to(script, table, collected, [0, 0, 0], counts)
            else:
                table, other = other or new_table(padded), table
                needed = tuple(slice(0, sum(sides)) for sides in zip(out.shape, sweep.spare, strict=True))
                step.add_to(script, other, table[needed], [0, 0, 0], counts)
        last.add_to(script, collected or table, out, [0, 0, 0], counts)


def loaded_extremum(signature: Signature, loader: Loader) -> LoadedWindow | LoadedSweeps:
    stage, (source,), target = signature
    scheduler = ExtremumScheduler(stage, source.name, target.name, loader.device.capacity)  # type: ignore[arg-type]
    if loader.tuning.variant != "global" and (loader.tuning.tile or scheduler.tiled()):
        return LoadedWindow(ExtremumScheduler, signature, loader)
    return LoadedSweeps(scheduler, loader)
