"""Reports as words for people."""

import re
from collections.abc import Iterable, Mapping, Sequence

from gpufilt.cli.layout import Rows
from gpufilt.engine.report import Report
from gpufilt.filters.shared.pipeline import StepSummary
from gpufilt.formats import ImageInfo
from gpufilt.recipes.steps import Step


def extent(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))


def voxel_size(info: ImageInfo) -> str:
    bare = {axis: step for axis, step in info.bare_spacing.items() if axis in "ZYX"}
    parts = []
    for steps, unit in (info.voxel_size, "um"), (bare, "with no unit"):
        if known := [axis for axis in "ZYX" if axis in steps]:
            parts.append(" x ".join(f"{steps[axis]:.6g}" for axis in known) + f" {unit} ({''.join(known)})")
    return ", ".join(parts) or "unknown"


def _voxel_sizes(before: ImageInfo, after: ImageInfo) -> str:
    old, new = ({**each.bare_spacing, **each.voxel_size, "T": 0} for each in (before, after))
    is_same = new.items() <= old.items()
    return voxel_size(before) if is_same else f"{voxel_size(before)}, then {voxel_size(after)}"


def _frame_intervals(before: ImageInfo, after: ImageInfo) -> Rows:
    """Only where a step has changed it."""
    old, new = (each.metadata.spacing.get("T") for each in (before, after))
    if old and new and old != new:
        return [("interval", f"{old.value:.6g} {old.unit}, then {new.value:.6g} {new.unit}")]
    return []


def step_lines(report: Report, steps: Sequence[Step]) -> list[str]:
    """What each step was given, and then what came of that on this input."""
    assert report.chain
    lines = []
    for number, (step, summary) in enumerate(zip(steps, report.chain.steps, strict=True)):
        outcome = _outcome(report, number, summary)
        lines.append(f"{step.written.as_given()}: {outcome}" if outcome else step.written.as_given())
    return lines


def _outcome(report: Report, number: int, step: StepSummary) -> str:
    along = "".join(step.window)
    sides = [step.window.get(axis, 1) for axis in ("ZYX" if along == "YX" else along)]
    parts = [f"{extent(sides)} voxels", *step.details, f"along {along}", step.border]
    if max(sides) == 1:
        parts = list(step.details)
    parts += [
        f"measured {name.replace('_', '-')} {_rounded(word)}"
        for name, word in report.measured.words(number).items()
    ]
    return ", ".join(filter(None, [*parts, report.methods.get(number)]))


def _rounded(numbers: str) -> str:
    """People need fewer digits than a history does."""
    return re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.7g}", numbers)


def _counts_replaced(report: Report) -> bool:
    return report.chain is not None and any("replaced" in step.counted for step in report.chain.steps)


def _backend(report: Report) -> str:
    details = [
        f"{report.backend} ({report.hardware})",
        report.variant,
        report.tile and f"tile {extent(report.tile)}",
    ]
    return ", ".join(filter(None, details))


def report_rows(report: Report, steps: Sequence[Step]) -> Rows:
    """All that there is to say of a filtered input, but for warnings and times."""
    info, written, chain = report.info, report.written, report.chain
    assert info and written and chain
    part = f"{written.axes} {extent(written.shape)} " if written.shape != info.shape else ""
    rows = [
        ("input", f"{report.input} ({info.axes} {extent(info.shape)} {info.dtype})"),
        ("output", f"{report.output or 'none'} ({part}{chain.output_dtype})"),
        ("voxel size", _voxel_sizes(info, written)),
        *_frame_intervals(info, written),
        *(
            (f"step {number}" if len(steps) > 1 else "filter", line)
            for number, line in enumerate(step_lines(report, steps), 1)
        ),
        ("back end", _backend(report)),
    ]
    if report.output and _counts_replaced(report):
        rows.append(("replaced", _share(report, "replaced")))
    # A step that saturates on purpose counts nothing, and "clipped 0" would claim that nothing was lost.
    converts = chain.output_dtype != info.dtype and not any(step.saturates for step in chain.steps)
    if report.total("clipped") or (report.output and converts):
        rows.append(("clipped", _share(report, "clipped")))
    return rows + [("note", note) for note in report.notes]


def _share(report: Report, what: str) -> str:
    """Of the voxels of the step that counted most. A later step may have made fewer of them, or more."""
    assert report.chain
    steps = report.chain.steps
    number = max(range(len(steps)), key=lambda n: (report.counts[n, what], what in steps[n].counted, n))
    count, voxels = report.total(what), report.chain.voxels[number]
    return f"{count:,} of {voxels:,} voxels ({100 * count / voxels:.3g}%)"


def report_line(title: str, report: Report) -> str:
    """One line on a filtered input of a batch."""
    info, chain = report.written, report.chain
    assert info and chain
    details = [f"{info.axes} {extent(info.shape)} {chain.output_dtype}"]
    if _counts_replaced(report):
        details.append(f"{report.total('replaced'):,} replaced")
    details.append(f"{report.seconds['total']:.2f} s")
    return f"{title} -> {report.output} ({', '.join(details)})"


def summary_rows(statuses: Mapping[str, int], failed: Iterable[str], last_filtered: Report | None) -> Rows:
    counts = f"{statuses['ok']} done, {statuses['skipped']} skipped, {statuses['failed']} failed"
    return [
        ("inputs", counts),
        *(("failed", name) for name in failed),
        *([("back end", _backend(last_filtered))] if last_filtered else []),
    ]


def timing_rows(seconds: Mapping[str, float]) -> Rows:
    """Stages that never ran, such as the CPU's upload, are left out."""
    return [(stage, f"{spent:.3f}") for stage, spent in seconds.items() if spent]
