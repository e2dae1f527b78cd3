"""Footprints that are too large for the march: long lines, and `chords.sweeps` on tables in global memory."""

import functools
import math
from dataclasses import replace

import numpy as np

from gpufilt.backends.cuda.extremum.schedule import ExtremumScheduler
from gpufilt.backends.cuda.extremum.specs import CHUNK, SHARE, WARP, Lines, Sweeping, SweepPart, key_type
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.script import LoadedStage, Script
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.launches import LoadedStep, LoadedWindow
from gpufilt.backends.cuda.windows.scheduling import MARCH_LINE, Step
from gpufilt.backends.layouts import YZX, ZYX
from gpufilt.core.chords import Sweep, sweeps
from gpufilt.core.plans import Signature
from gpufilt.core.regions import Shape, grid_shape
from gpufilt.core.types import Triple

_LINE_REGISTERS = 24  # for each byte of a key
_MOST_READS = 9  # of a sweep that lengthens lines


class LoadedLine:
    """The two launches of `lines.py`."""

    variant: str | None = "tiled"
    tile: Triple | None = None

    def __init__(self, scheduler: ExtremumScheduler, loader: Loader) -> None:
        self._scheduler, self._loader = scheduler, loader
        self._loaded = functools.lru_cache(8)(self._load)
        self._loaded(scheduler.stage.window)

    def _load(self, window: Triple) -> list[LoadedStep]:
        stage, ends = self._scheduler.stage.cut_to(window), self._scheduler.ends
        registers = _LINE_REGISTERS * np.dtype(ends.work).itemsize
        specs = (Lines(ends, window[2] > 1, summarises, registers=registers) for summarises in (True, False))
        return [LoadedStep(Step(spec, stage, YZX if window[0] > 1 else ZYX), self._loader) for spec in specs]

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        (source,) = sources
        window = self._scheduler.stage.window_on(tuple(max(side, CHUNK) for side in source.shape[1:]))
        first, second = steps = self._loaded(window)
        script.kept.update(steps)
        padded = replace(out, shape=_padded(out.shape, window))  # it is never written
        chunks = grid_shape(padded.shape, (1, *(min(side, CHUNK) for side in window)))
        extremes = [script.new_array(chunks, key_type(source.dtype.name)) for _ in range(2)]
        first.add_to(script, source, padded, list(origin), counts, extremes)
        second.add_to(script, source, out, list(origin), counts, extremes)


class LoadedSweeps:
    """Two tables take turns, and a third holds what has been collected."""

    variant: str | None = "global"
    tile: Triple | None = None

    def __init__(self, scheduler: ExtremumScheduler, loader: Loader) -> None:
        self._scheduler, self._loader, self._key = scheduler, loader, key_type(scheduler.source)
        self._loaded = functools.lru_cache(8)(self._load)
        self._loaded(scheduler.stage.window)

    def _load(self, window: Triple) -> tuple[LoadedStep, list[tuple[Sweep, LoadedStep]], LoadedStep]:
        """What makes the first table, the sweeps that store keys, and the one that stores voxels."""
        stage, ends = self._scheduler.stage.cut_to(window), self._scheduler.ends
        to_voxels = Sweeping(ends, reads_table=True)
        to_keys = replace(to_voxels, ends=replace(ends, target=self._key.name, keeps_keys=True))
        itself = np.zeros((1, 3), int)
        padding = SweepPart(itself, stage.anchor, stage.mode, stage.cval)
        first = LoadedStep(Step(replace(to_keys, reads_table=False), padding), self._loader)

        def step(spec: Sweeping, offsets: np.ndarray) -> LoadedStep:
            return LoadedStep(Step(spec, SweepPart(offsets)), self._loader)

        found = sweeps(stage.footprint, _MOST_READS)
        collecting = [each.collects for each in found].index(True)
        last = found.pop().offsets if collecting == len(found) - 1 else itself
        between = [
            (each, step(replace(to_keys, joins=each.collects and number > collecting), each.offsets))
            for number, each in enumerate(found)
        ]
        return first, between, step(to_voxels, last)

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        window = self._scheduler.stage.window_on(sources[0].shape[1:])
        first, between, last = self._loaded(window)
        script.kept.update([first, last, *(step for _, step in between)])
        padded = _padded(out.shape, window)

        def new_table(shape: tuple[int, ...]) -> DeviceView:
            size = (math.prod(shape) + WARP * SHARE) * self._key.itemsize
            return script.view(script.allocate(size), shape, self._key)

        table, other, collected = new_table(padded), None, None
        first.add_to(script, sources[0], table, list(origin), counts)
        for sweep, step in between:
            if sweep.collects:
                collected = collected or new_table(out.shape)
                step.add_to(script, table, collected, [0, 0, 0], counts)
            else:
                table, other = other or new_table(padded), table
                needed = tuple(
                    slice(0, sum(sides)) for sides in zip(out.shape, (0, *sweep.spare), strict=True)
                )
                step.add_to(script, other, table[needed], [0, 0, 0], counts)
        last.add_to(script, collected or table, out, [0, 0, 0], counts)


def _padded(stack: Shape, window: Triple) -> Shape:
    return tuple(length + side - 1 for length, side in zip(stack, (1, *window), strict=True))


def loaded_extremum(signature: Signature, loader: Loader) -> LoadedStage:
    stage, (source,), target = signature
    scheduler = ExtremumScheduler(stage, source.name, target.name, loader.device.capacity)  # type: ignore[arg-type]
    if loader.tuning.variant != "global":
        if scheduler.stage.is_box and max(stage.window) == math.prod(stage.window) > MARCH_LINE:
            return LoadedLine(scheduler, loader)
        if loader.tuning.tile or scheduler.tiled():
            return LoadedWindow(ExtremumScheduler, signature, loader)
    return LoadedSweeps(scheduler, loader)
