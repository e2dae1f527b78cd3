"""The rows and JSON fields of `info --stats`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from gpufilt.backends import choice
from gpufilt.backends.base import Tuning
from gpufilt.cli import streams
from gpufilt.cli.layout import Rows
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.statistics import ChannelStatistics, Statistics
from gpufilt.formats import ImageInfo

_BARS = "_.:-=+*#"  # from an empty bin to the fullest


def local_runner(threads: int) -> LocalRunner:
    notify = functools.partial(streams.alert, "note")
    name, tuning = choice.resolve_name("auto"), Tuning(threads=threads)
    return LocalRunner(functools.partial(choice.open_backend, name, tuning, notify), threads, None)


def fields(statistics: Statistics | None) -> dict[str, Any]:
    if statistics is None:
        return {"stats": None, "sha256": None}
    return {"stats": [channel._asdict() for channel in statistics.channels], "sha256": statistics.sha256}


def rows(statistics: Statistics, info: ImageInfo) -> Rows:
    names, shown = dict(enumerate(info.metadata.channel_names if "C" in info.axes else ())), []
    for number, channel in enumerate(statistics.channels):
        if len(statistics.channels) > 1:
            shown.append((f"channel {number}", names.get(number, "")))
        shown += _channel_rows(channel)
    return shown


def _channel_rows(channel: ChannelStatistics) -> Rows:
    not_finite = ("not finite", f"{channel.not_finite:,}")
    if not channel.percentiles:
        return [not_finite]
    least, largest, mean = map(_number, (channel.min, channel.max, channel.mean))
    return [
        ("values", f"{least} to {largest}, mean {mean}"),
        ("percentiles", ", ".join(f"{at}%: {_number(value)}" for at, value in channel.percentiles.items())),
        not_finite,
        ("noise", _number(channel.noise)),
        ("histogram", f"{least} {_bars(channel.histogram)} {largest}"),
    ]


def _number(value: float | str | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _bars(counts: Sequence[int]) -> str:
    """On a logarithmic scale, since the background would leave nothing else to see."""
    top, fullest = len(_BARS) - 2, math.log1p(max(counts))
    return "".join(_BARS[1 + round(top * math.log1p(count) / fullest) if count else 0] for count in counts)
