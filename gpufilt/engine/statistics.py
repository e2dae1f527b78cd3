"""What `info --stats` shows: each channel's values and noise, and a digest of all voxels.

Percentiles are counted as for `rescale`, and types of over 16 bits take one more pass for their means. The
noise costs more than all that, so in a large image it is measured on a sample.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpufilt import formats
from gpufilt.backends.base import Backend
from gpufilt.core.histograms import EdgeHistogram, digit_bits
from gpufilt.core.percentiles import LEADING_DIGITS, Survey, levels, percentiles
from gpufilt.core.projections import Projection
from gpufilt.core.regions import Block, Region, whole
from gpufilt.engine.blocks import Consumer, Pass
from gpufilt.engine.digests import digesting
from gpufilt.engine.execution import Execution
from gpufilt.engine.kept import Keeper
from gpufilt.engine.measuring import Measurements
from gpufilt.engine.opening import SecondFiles, kind_of
from gpufilt.engine.outline import Circumstances, outline
from gpufilt.engine.passes import Passes, moments_of
from gpufilt.engine.progress import Progress
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Runner
from gpufilt.engine.sources import FileSource
from gpufilt.errors import LimitError
from gpufilt.filters.nlmeans import Nlmeans
from gpufilt.filters.shared.base import Filter, Measured
from gpufilt.filters.shared.chains import lower
from gpufilt.filters.shared.kinds import ImageKind
from gpufilt.filters.shared.options import option
from gpufilt.filters.shared.pipeline import share_of

PERCENTS = (0.1, 1, 50, 99, 99.9)
_BINS = 32
_SAMPLE_BOXES, _BOX_VOXELS, _BOX_DEPTH = 8, 1 << 18, 16
_STRIDES = {"Y": 3, "X": 5}  # so that the boxes lie neither in a row nor on a diagonal


class ChannelStatistics(NamedTuple):
    """Of the finite voxels, in calibrated values. With no such voxel, only `not_finite` is known."""

    not_finite: int
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    percentiles: dict[str, float] | None = None
    noise: float | str | None = None  # as --noise takes it
    histogram: Sequence[int] = ()  # in equal bins from `min` to `max`


class Statistics(NamedTuple):
    channels: list[ChannelStatistics]
    sha256: str | None


def statistics_of(opened: formats.Source, report: Report, runner: Runner, with_digest: bool) -> Statistics:
    """Reading may add warnings to the report. The digest is one thread's work, and outlasts all the rest."""
    kind, source, listener = _with_colours_as_channels(kind_of(opened.info)), FileSource(opened), Listener()
    with (
        digesting(source, kind, opened.options.threads) if with_digest else nullcontext() as digest,
        SecondFiles(opened, report) as second_files,
        Keeper() as keeper,
    ):
        runner.start()
        passes = Passes(runner, keeper, report, listener, Progress(listener, 1, 0))

        def measured(step: Filter, keyword: str, sample: Sequence[Region] = ()) -> list[Any]:
            plan = outline([step], kind, whole(kind.shape), Circumstances(second_files.describe))
            Execution(passes, second_files.source, found := Measurements(), sample).last_pass(plan, source)
            return found.values(0)[keyword]

        tally = _Tally(kind, measured(_Counting(), "values"))
        if not _has_few_levels(kind.dtype):
            reading = Pass(lower([], kind), (source,), whole(kind.shape))
            passes.scan(reading, [Consumer(tally.take, tally.accept)], "summing")
        noises = [None] * kind.channels
        with suppress(LimitError):  # the values are too extreme for it
            noises = measured(Nlmeans(), "noise", _sample_of(kind))
        sha256 = digest() if digest else None
    voxels = math.prod(kind.shape) // kind.channels
    channels = [
        _described(values, voxels, noise, kind.value_scale)
        for values, noise in zip(tally.channels, noises, strict=True)
    ]
    return Statistics(channels, sha256)


def _with_colours_as_channels(kind: ImageKind) -> ImageKind:
    """Colours would otherwise share their statistics, and alpha would have none."""
    if kind.channel_axis == "S":
        return kind._replace(axes=kind.axes.replace("S", "C"), channels=kind.samples, samples=1, alpha=())
    return kind._replace(alpha=())


def _sample_of(kind: ImageKind) -> list[Region]:
    """Boxes that are spread over every axis, each with all channels. None for an image that is small."""
    lengths = {axis: length for axis, length in kind.lengths.items() if axis not in "CS"}
    if math.prod(lengths.values()) <= 2 * _SAMPLE_BOXES * _BOX_VOXELS:
        return []
    sides = {"Z": min(_BOX_DEPTH, lengths.get("Z", 1))}
    sides["Y"] = min(math.isqrt(_BOX_VOXELS // sides["Z"]), lengths["Y"])
    for axis in ("X", *lengths):  # the others take up what small planes leave
        if axis not in sides:
            sides[axis] = min(max(1, _BOX_VOXELS // math.prod(sides.values())), lengths[axis])

    def span(axis: str, length: int, box: int) -> range:
        share = (box * _STRIDES.get(axis, 1) % _SAMPLE_BOXES + 0.5) / _SAMPLE_BOXES
        side = sides.get(axis, length)
        return range(length)[round(share * (length - side)) :][:side]

    return [tuple(span(*each, box) for each in kind.lengths.items()) for box in range(_SAMPLE_BOXES)]


@dataclass(eq=False)
class _Values:
    """One channel's finite voxels, as they are stored."""

    count: int
    ranked: list[Any]  # the least, the percentiles and the largest
    shares_of_mean: list[float] = field(default_factory=list)  # which come in any order
    histogram: np.ndarray = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    @property
    def edges(self) -> np.ndarray:
        shares = np.linspace(0, 1, _BINS + 1)  # the difference of the ends could overflow
        edges = float(self.ranked[0]) * (1 - shares) + float(self.ranked[-1]) * shares
        return np.maximum.accumulate(edges)

    @property
    def mean(self) -> float:
        return float(self.ranked[0]) if self.is_constant else math.fsum(self.shares_of_mean)

    @property
    def is_constant(self) -> bool:
        return float(self.ranked[0]) == float(self.ranked[-1])


def _has_few_levels(dtype: np.dtype) -> bool:
    """Then the first pass counts each value by itself, which tells all."""
    return 8 * dtype.itemsize == digit_bits(dtype)


class _Counting(Filter):
    """Measures a channel's `_Values`, as far as counting tells them. It is no command."""

    takes_calibrated_options = True

    values: Any = option(None, "", "", per_channel=True)

    @property
    def measures(self) -> bool:
        return True

    def survey(self, dtype: np.dtype, value_scale: tuple[float, float] | None) -> Survey[dict[str, Measured]]:
        leading, is_descending = (yield LEADING_DIGITS), bool(value_scale and value_scale[0] < 0)
        ranked = yield from percentiles(dtype, (0, *PERCENTS, 100), is_descending, leading)
        values = _Values(int(leading.sum()), ranked or [])
        if _has_few_levels(dtype):
            found, counts = levels(dtype, leading)
            values.shares_of_mean.append(float(found @ counts) / values.count)
            ends = found[0], found[-1]
            values.histogram = np.histogram(found, _BINS, ends, weights=counts)[0]
        elif values.count and values.is_constant:
            values.histogram[0] = values.count
        return {"values": Measured(values, "")}


class _Tally:
    """Adds up the means and histograms of a type that has too many levels to count each."""

    def __init__(self, kind: ImageKind, channels: list[_Values]) -> None:
        self.channels, self._axes = channels, kind.axes
        self._sums = Projection(kind.axes, "Y", kind.dtype, "sum", omit_nan=kind.dtype.kind == "f")

    def take(self, before: Block, after: Block, backend: Backend) -> list[tuple[_Values, np.ndarray, float]]:
        found = []
        for channel in after.region[self._axes.index("C")] if "C" in self._axes else [0]:
            if (values := self.channels[channel]).count and not values.is_constant:
                share = share_of(after.region, self._axes, {"C": range(channel, channel + 1)})
                voxels = after.part(share).voxels
                counts = backend.count(EdgeHistogram(values.edges), voxels)
                found.append((values, counts, self._share_of_mean(voxels, values.count, backend)))
        return found

    def accept(self, found: list[tuple[_Values, np.ndarray, float]]) -> None:
        for values, counts, share in found:
            values.histogram += counts
            values.shares_of_mean.append(share)

    def _share_of_mean(self, voxels: np.ndarray, count: int, backend: Backend) -> float:
        moments = moments_of(self._sums, voxels, backend)
        with np.errstate(all="ignore"):
            total = float(np.sum(moments["sum"] + 2**32 * moments.get("high", 0)))
        if math.isfinite(total):
            return total / count
        # The back end leaves out NaN, but not infinity. Or the sum has overflowed.
        return float(np.sum(voxels[np.isfinite(voxels)].astype(float) / count))


def _described(
    values: _Values, voxels: int, noise: float | str | None, value_scale: tuple[float, float] | None
) -> ChannelStatistics:
    if not values.count:
        return ChannelStatistics(not_finite=voxels)
    gain, offset = value_scale or (1, 0)
    least, *between, largest = (gain * value + offset for value in values.ranked)
    return ChannelStatistics(
        voxels - values.count,
        least,
        largest,
        gain * values.mean + offset,
        {f"{percent:g}": value for percent, value in zip(PERCENTS, between, strict=True)},
        noise,
        values.histogram[:: 1 if gain > 0 else -1].tolist(),
    )
