"""The work on one block: read it with its halo, filter it, write its chunks. It may be done twice."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpufilt.backends.base import Backend, Outcome
from gpufilt.engine.cluster.pyramid import reduce_region
from gpufilt.formats import Source
from gpufilt.formats.files.atomic import writing
from gpufilt.formats.zarr.array import Level
from gpufilt.formats.zarr.ngff_write import Ranges, channel_axes, widen
from gpufilt.formats.zarr.source import MOST_CODEC_THREADS, ZarrSource
from gpufilt.stencils.plans import COPY, Plan
from gpufilt.stencils.regions import Region, shape_of, within

Probe = tuple[np.ndarray, ...]
"""A grid of voxels that a preview shows: sorted positions along each axis of the image."""


@dataclass(frozen=True)
class Work:
    """What all tasks of a job have in common."""

    plan: Plan
    output: Path  # as messages name it
    levels: tuple[Level, ...]
    probes: tuple[Probe, ...]


@dataclass
class Done:
    """All that comes back from a task."""

    outcomes: list[Outcome] = field(default_factory=list)
    ranges: Ranges = field(default_factory=dict)
    # The number of a probe, a place in its grid, and the voxels there before and after.
    samples: list[tuple[int, tuple[slice, ...], np.ndarray]] = field(default_factory=list)


def run_task(work: Work, source: Source, backend: Backend, threads: int, level: int, region: Region) -> Done:
    threads = min(threads, MOST_CODEC_THREADS)
    done = Done()
    result = None if level else _filter_block(work, source, backend, region, done)
    start = time.perf_counter()
    with writing(work.output):
        if result is None:
            reduce_region(work.levels[level - 1], work.levels[level], region, threads)
        else:
            work.levels[0].write(region, result, threads)
    done.outcomes.append(Outcome(seconds={"write": time.perf_counter() - start}))
    return done


def _filter_block(work: Work, source: Source, backend: Backend, region: Region, done: Done) -> np.ndarray:
    info, plan = source.info, work.plan
    around = tuple(
        range(*plan.source_span("ZYX".index(axis), span.start, span.stop, length)) if axis in "ZYX" else span
        for axis, span, length in zip(info.axes, region, info.shape, strict=True)
    )
    start = time.perf_counter()
    block = np.empty(shape_of(around), info.dtype)
    _read(source, around, block)
    seconds = {"read": time.perf_counter() - start}
    done.outcomes.append(Outcome(seconds=seconds, warnings=source.info.warnings))  # reading finds some

    inner = within(region, around)
    before, result = block[inner], np.empty(shape_of(region), plan.output_dtype)
    z, y, x = (inner[info.axes.index(axis)].start if axis in info.axes else 0 for axis in "ZYX")
    conversion = Plan(COPY, plan.input_dtype, plan.output_dtype)
    for volume, place in _volumes(info.axes, region):
        if place.get("S") not in info.alpha:
            done.outcomes.append(backend.filter(plan, block[volume], result[volume], (z, y, x)))
        elif np.can_cast(plan.input_dtype, plan.output_dtype):
            result[volume] = before[volume]
        else:
            done.outcomes.append(Outcome(backend.filter(conversion, before[volume], result[volume]).clipped))
        channel = 0
        for axis in channel_axes(info.axes):
            channel = channel * info.size(axis) + place[axis]
        widen(done.ranges, _range(channel, result[volume]))
    done.samples = list(_samples(work.probes, region, before, result))
    return result


def _read(source: Source, region: Region, out: np.ndarray) -> None:
    if isinstance(source, ZarrSource):
        source.read_region(region, out)
        return
    leading = source.info.leading_shape
    numbers = np.ravel(
        np.ravel_multi_index(np.ix_(*region[: len(leading)]), leading, "wrap") if leading else 0
    )
    planes = out.reshape(-1, *source.info.plane_shape)
    breaks = np.flatnonzero(np.diff(numbers) != 1) + 1
    for run, target in zip(np.split(numbers, breaks), np.split(planes, breaks), strict=True):
        source.read(int(run[0]), int(run[-1]) + 1, target)


def _volumes(axes: str, region: Region) -> Iterator[tuple[tuple[Any, ...], dict[str, int]]]:
    """The index of each ZYX volume in a block, and its place along the image's other axes."""
    others = {axis: span for axis, span in zip(axes, region, strict=True) if axis not in "ZYX"}
    for positions in itertools.product(*others.values()):
        place = dict(zip(others, positions, strict=True))
        index = tuple(place[axis] - others[axis].start if axis in place else slice(None) for axis in axes)
        yield (index if "Z" in axes else (None, *index)), place


def _range(channel: int, voxels: np.ndarray) -> Ranges:
    """Of the finite values."""
    low, high = voxels.min().item(), voxels.max().item()
    if not math.isfinite(low) or not math.isfinite(high):
        low = min(plane.min(where=np.isfinite(plane), initial=np.inf).item() for plane in voxels)
        high = max(plane.max(where=np.isfinite(plane), initial=-np.inf).item() for plane in voxels)
    return {channel: (low, high)} if low <= high else {}


def _samples(
    probes: tuple[Probe, ...], region: Region, before: np.ndarray, after: np.ndarray
) -> Iterator[tuple[int, tuple[slice, ...], np.ndarray]]:
    for number, probe in enumerate(probes):
        axes = list(zip(probe, region, strict=True))
        place = tuple(slice(*np.searchsorted(positions, (span.start, span.stop))) for positions, span in axes)
        grid = np.ix_(
            *(positions[part] - span.start for (positions, span), part in zip(axes, place, strict=True))
        )
        if all(positions.size for positions in grid):
            yield number, place, np.stack([before[grid], after[grid]])
