"""The `info` command: how inputs are read, and which back ends are usable."""

import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from gpufilt import formats
from gpufilt.backends.choice import survey
from gpufilt.cli import layout, stats, streams, wording
from gpufilt.cli.others import Info
from gpufilt.engine import settings
from gpufilt.engine.memory import thread_count
from gpufilt.engine.options import JobOptions
from gpufilt.engine.report import Report
from gpufilt.engine.statistics import Statistics, statistics_of
from gpufilt.errors import InputError, OptionError
from gpufilt.formats import ImageInfo, Metadata, ReadOptions, SeriesInfo, SeveralImagesError
from gpufilt.recipes.history import History

_Measure = Callable[[formats.Source, Report], Statistics]


class _Found(NamedTuple):
    title: str
    report: Report
    series: Sequence[SeriesInfo] = ()
    statistics: Statistics | None = None


def _show(lead: str, text: str) -> None:
    streams.answer(*layout.wrapped(lead, streams.printable(text), layout.width_of(sys.stdout)))


def _describe_backends(as_json: bool) -> None:
    for name, usable, description in survey():
        if as_json:
            streams.answer(json.dumps({"backend": name, "usable": usable, "description": description}))
        else:
            _show(f"{name:<5} {'usable' if usable else 'unusable':<9} ", description)


def describe(names: Sequence[str], reading: Info) -> bool:
    """Whether every input could be described."""
    if not names and reading.history:
        raise OptionError("--history needs a file", "Write gpufilt info --history OUTPUT")
    if reading.stats and not names:
        raise OptionError("--stats needs a file", "Write gpufilt info FILE --stats")
    if reading.stats and reading.history and not reading.json:
        raise OptionError(
            "--history prints only a recipe, and cannot show --stats", "Give one, or add --json"
        )
    if not names:
        _describe_backends(reading.json)
    options = settings.read_options(reading, thread_count(), names)
    options = dataclasses.replace(options, wants_result=reading.history)
    with ExitStack() as held:
        measure = None
        if reading.stats:
            runner = held.enter_context(stats.local_runner(options.threads))
            measure = functools.partial(statistics_of, runner=runner, with_digest=reading.json)
        inputs = names[:1] if reading.join else names
        outcomes = [
            _show_found(found, reading) for name in inputs for found in _images_in(name, options, measure)
        ]
    return all(outcomes)


def _show_found(found: _Found, reading: Info) -> bool:
    name, report, series, statistics = found
    history = History.of(report.info.metadata if report.info else Metadata(), JobOptions.options)
    recipe = history.lines
    if reading.history and not recipe and not report.error:
        report.fail(
            InputError(f"{name} records no history", "gpufilt writes one into every format that has metadata")
        )
    if report.error:
        streams.tell(*(report.trace or "").splitlines())
        streams.alert("error", str(report.error if report.series is None else f"{name}: {report.error}"))
    if reading.json:
        fields = report.input_fields() | _further_fields(report.info)
        fields["series"] = list(map(dataclasses.asdict, series))
        if reading.stats:
            fields |= stats.fields(statistics)
        streams.answer(json.dumps(fields | ({"history": recipe} if reading.history else {})))
    elif reading.history:
        streams.answer(*recipe)
        for warning in history.replay_warnings():
            streams.alert("warning", warning)
    elif not report.error:
        streams.answer(name)
        rows = _rows(report, series)
        if statistics and report.info:
            rows += stats.rows(statistics, report.info)
        for label, text in rows:
            _show(f"  {layout.label(label)}", text)
    return not report.error


def _images_in(name: str, options: ReadOptions, measure: _Measure | None) -> Iterator[_Found]:
    """With `measure`, the voxels are read too, and so each of a file's images has its turn."""
    with closing(formats.KeptHeaders(options.parts or [name])) as headers:
        options = dataclasses.replace(options, headers=headers)
        found = _inspect(name, options, measure)
        if not measure or found.report.info or found.report.error:
            yield found
            return
        for each in found.series:
            one = _inspect(name, dataclasses.replace(options, series=each.index), measure)
            one.report.series = each.index
            yield one._replace(title=f"{name}, series {each.index} {each.name}".rstrip(), series=[each])


def _inspect(name: str, options: ReadOptions, measure: _Measure | None) -> _Found:
    report = Report(name)
    try:
        with formats.open_source(name, options) as source:
            report.info = source.info
            statistics = measure(source, report) if measure else None
    except SeveralImagesError as error:
        report.warn(f"it holds {len(error.series)} images: pick one with --series, or filter all with -d")
        if measure and (options.series is not None or not error.series):
            report.fail(error)
        return _Found(name, report, error.series)
    except Exception as error:
        report.fail(error)
        return _Found(name, report)
    report.warn(*report.info.warnings)
    report.notes += report.info.notes
    return _Found(name, report, report.info.series, statistics)


def _further_fields(info: ImageInfo | None) -> dict[str, Any]:
    if info is None:
        return {"channel_names": None, "frame_interval": None, "optics": None}
    names = info.metadata.channel_names
    fields: dict[str, Any] = {
        "channel_names": list(names) if any(names) else None,
        "frame_interval": _frame_interval(info),
        "optics": [each._asdict() for each in info.optics] or None,
    }
    return fields | _zarr_fields(info)


def _zarr_fields(info: ImageInfo) -> dict[str, Any]:
    if not (pyramid := info.metadata.zarr):
        return {}
    stored = pyramid.long_axes(info)
    chunks = [stored[axis].chunk if axis in stored else 1 for axis in info.axes]
    shards = [stored[axis].shard if axis in stored else 1 for axis in info.axes]
    return {"levels": len(pyramid.arrays), "chunks": chunks, "shards": shards if pyramid.is_sharded else None}


def _frame_interval(info: ImageInfo) -> float | None:
    """In seconds."""
    step = info.metadata.spacing.get("T")
    return step.seconds if step and "T" in info.axes else None


def _rows(report: Report, series: Sequence[SeriesInfo]) -> layout.Rows:
    rows = []
    if info := report.info:
        rows += [
            ("format", info.format + (f", in {len(info.files):,} files" if len(info.files) > 1 else "")),
            ("axes", info.axes),
            ("shape", wording.extent(info.shape)),
            ("type", info.dtype.name),
            ("voxel size", wording.voxel_size(info)),
        ]
        if seconds := _frame_interval(info):
            rows.append(("interval", f"{seconds:.6g} s"))
        elif step := info.bare_spacing.get("T"):
            rows.append(("interval", f"{step:.6g}, with no unit"))
        if zarr := _zarr_fields(info):
            rows.append(("levels", str(zarr["levels"])))
            rows += [(name, wording.extent(zarr[name])) for name in ("chunks", "shards") if zarr[name]]
        if any(info.metadata.channel_names):
            rows.append(("channels", ", ".join(info.metadata.channel_names)))
        for channel, optics in enumerate(info.optics):
            rows.append((f"optics {channel}" if len(info.optics) > 1 else "optics", optics.described))
        rows += [("note", note) for note in info.notes]
    if len(series) > 1:
        rows += [
            (
                f"series {each.index}",
                f"{each.axes} {wording.extent(each.shape)} {each.dtype} {each.name}".strip(),
            )
            for each in series
        ]
    return rows + [("warning", warning) for warning in report.warnings]
