"""One input, from its open source to its finished output and preview."""

import functools
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from gpufilt import formats
from gpufilt.core.regions import Region, whole
from gpufilt.engine.execution import Execution
from gpufilt.engine.kept import Keeper
from gpufilt.engine.opening import SecondFiles, kind_of
from gpufilt.engine.outline import Circumstances, outline
from gpufilt.engine.passes import Passes
from gpufilt.engine.progress import Progress
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.resuming import Journal
from gpufilt.engine.runner import Runner
from gpufilt.engine.saturation import watching_saturation
from gpufilt.engine.segments import Change, Cropped, Projected
from gpufilt.engine.settings import Settings
from gpufilt.engine.sources import FileSource
from gpufilt.engine.writing import write_output
from gpufilt.formats import Destination, ImageInfo, OutputPlan


def run_job(
    settings: Settings,
    source: formats.Source,
    destination: Destination | None,
    runner: Runner,
    report: Report,
    listener: Listener,
) -> None:
    """With no destination, only the sections of the preview are filtered."""
    info, preview = source.info, settings.preview
    wanted = _wanted(settings, info)
    # A projection needs all voxels anyway, and sections of one grid are no sample of another.
    measures_a_sample = not destination and not any(step.changes_shape for step in settings.filters)

    with ExitStack() as held:
        second_files = held.enter_context(SecondFiles(source, report))
        circumstances = Circumstances(
            second_files.describe,
            is_file=True,
            kept_memory=runner.kept_memory,
            measures_a_sample=measures_a_sample,
        )
        outlined = outline(settings.filters, kind_of(info), wanted, circumstances)
        written = report.written = functools.reduce(_changed, outlined.changes, info)
        report.describe(outlined.summary())
        drawing = preview.drawing(info, wanted, written, outlined, second_files.paths) if preview else None
        journal = None
        if destination:
            formats.refuse_writing_to_inputs(destination.path, second_files.paths)
            if settings.resume:
                journal = held.enter_context(Journal(settings, info, wanted, second_files.paths, destination))
                if journal.take_up(report):
                    report.skip("its output is finished already")
                    return
        threads = runner.start()

        def plan_output(destination: Destination) -> OutputPlan:
            summary, history = (
                outlined.summary(report.measured.settled),
                settings.history(info.metadata, report.measured),
            )
            write = replace(settings.write, history=history, threads=threads)
            if journal:
                write = replace(write, history=f"{history}\n{journal.mark}", kept_folder=journal.folder)
            values = {"keeps_scale": summary.keeps_scale, "is_calibrated": summary.is_calibrated}
            return formats.plan_output(written, destination, write, dtype=summary.output_dtype, **values)

        # Before any pass, so that an output that cannot be written costs none.
        output = plan_output(destination) if destination else None
        report.warn(*output.warnings if output else ())
        report.notes += output.notes if output else ()
        report.tell(listener)

        beside = destination.local_path if destination else drawing.path if drawing else Path()
        keeper = held.enter_context(
            Keeper(
                memory=runner.kept_memory,
                beside=beside,
                undisturbed=listener.undisturbed,
                is_locked=bool(journal),
            )
        )
        passes = Passes(
            runner, keeper, report, listener, Progress(listener, outlined.effort, outlined.last_effort)
        )
        sample = drawing.after.regions if drawing and measures_a_sample else ()
        first = FileSource(source)
        last = Execution(passes, second_files.source, report.measured, sample).last_pass(outlined, first)
        if report.measured.settled:
            report.describe(outlined.summary(report.measured.settled))
            output = plan_output(destination) if destination else None

        consumers = []
        if drawing:
            held.enter_context(listener.undisturbed())
            held.enter_context(drawing.saved(settings.title))
            # A journal's finished blocks would be missing from the sections.
            consumers = drawing.gather(passes, first, last, rides_along=bool(output and not journal))
        if output:
            with watching_saturation(settings.filters[-1], report) as watchers:
                write_output(passes, last, output, [*consumers, *watchers], journal)
        else:
            measured = "measured and " if sample and report.measured.settled else ""
            report.notes.append(f"Only the preview's sections were {measured}filtered")


def result_info(settings: Settings, source: formats.Source, report: Report) -> ImageInfo:
    """What the crop and the steps will make of the input. No voxel is read for it."""
    info = source.info
    with SecondFiles(source, report) as second_files:
        circumstances = Circumstances(second_files.describe, is_file=True)
        outlined = outline(settings.filters, kind_of(info), _wanted(settings, info), circumstances)
    return functools.reduce(_changed, outlined.changes, info)


def _wanted(settings: Settings, info: ImageInfo) -> Region:
    return settings.crop.region_in(info) if settings.crop else whole(info.shape)


def _changed(info: ImageInfo, change: Change) -> ImageInfo:
    if isinstance(change, Cropped):
        return formats.cropped(info, change.region)
    if isinstance(change, Projected):
        return formats.projected(info, change.axis)
    lengths = {axis: length for axis, (length, _) in change.grid.items()}
    return formats.rescaled(info, lengths, {axis: factor for axis, (_, factor) in change.grid.items()})
