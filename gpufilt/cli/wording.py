"""Reports as words for people."""

import math
from collections.abc import Iterable, Mapping

from gpufilt.engine.report import Report
from gpufilt.filters.pipeline import StepSummary
from gpufilt.formats import ImageInfo

Rows = list[tuple[str, str]]


def extent(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))


def voxel_size(info: ImageInfo) -> str:
    known = [axis for axis in "ZYX" if axis in info.voxel_size]
    if not known:
        return "unknown"
    return " x ".join(f"{info.voxel_size[axis]:.6g}" for axis in known) + f" um ({''.join(known)})"


def _window(step: StepSummary) -> str:
    return ", ".join([f"{extent(step.window.get(axis, 1) for axis in 'ZYX')} voxels", *step.details])


def _backend(report: Report) -> str:
    details = [
        f"{report.backend} ({report.hardware})",
        report.variant,
        report.tile and f"tile {extent(report.tile)}",
    ]
    return ", ".join(filter(None, details))


def report_rows(report: Report) -> Rows:
    """All that there is to say of a filtered input, but for warnings and times."""
    info, pipeline = report.info, report.pipeline
    assert info and pipeline
    rows = [
        ("input", f"{report.input} ({info.axes} {extent(info.shape)} {info.dtype})"),
        ("output", f"{report.output} ({pipeline.output_dtype})"),
        ("voxel size", voxel_size(info)),
        ("window", _window(pipeline.steps[0])),
        ("back end", _backend(report)),
    ]
    if "replaced" in pipeline.steps[0].counted:
        rows.append(("replaced", _share(report.total("replaced"), info)))
    if report.total("clipped") or pipeline.output_dtype != info.dtype:
        rows.append(("clipped", _share(report.total("clipped"), info)))
    return rows + [("note", note) for note in report.notes]


def _share(count: int, info: ImageInfo) -> str:
    voxels = math.prod(info.shape)
    return f"{count:,} of {voxels:,} voxels ({100 * count / voxels:.3g}%)"


def report_line(report: Report) -> str:
    """One line on a filtered input of a batch."""
    info, pipeline = report.info, report.pipeline
    assert info and pipeline
    details = [
        f"{info.axes} {extent(info.shape)} {pipeline.output_dtype}",
        f"window {_window(pipeline.steps[0])}",
    ]
    if "replaced" in pipeline.steps[0].counted:
        details.append(f"{report.total('replaced'):,} replaced")
    details += [f"{report.seconds['total']:.2f} s", *report.notes]
    return f"{report.input} -> {report.output} ({'; '.join(details)})"


def summary_rows(statuses: Mapping[str, int], last_filtered: Report | None) -> Rows:
    counts = f"{statuses['ok']} done, {statuses['skipped']} skipped, {statuses['failed']} failed"
    return [("inputs", counts), *([("back end", _backend(last_filtered))] if last_filtered else [])]


def timing_rows(seconds: Mapping[str, float]) -> Rows:
    """Stages that never ran, such as the CPU's upload, are left out."""
    return [(stage, f"{spent:.3f}") for stage, spent in seconds.items() if spent]


def aligned(rows: Rows, indent: str = "") -> list[str]:
    return [f"{indent}{label:<11} {text}" for label, text in rows]
