"""From the names of inputs to a report on each. A bad input fails alone."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, NoReturn

from gpufilt import formats
from gpufilt.backends import choice
from gpufilt.engine import history, settings
from gpufilt.engine.crops import Crop
from gpufilt.engine.job import Job
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.measuring import measure
from gpufilt.engine.memory import parse_size
from gpufilt.engine.options import JobOptions
from gpufilt.engine.preview.request import Preview
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Runner, RunnerUnavailableError
from gpufilt.errors import GpufiltError, InputError, OptionError
from gpufilt.filters.chains import lower
from gpufilt.filters.pipeline import ImageKind
from gpufilt.filters.steps import Step
from gpufilt.formats import Destination, ImageInfo, OutputPlan, ReadOptions, Source
from gpufilt.stencils.regions import whole

_SLICES_TO_SUSPECT = 8  # among how many inputs in a row numbered planes are looked for


class _Earlier(NamedTuple):
    name: str
    output: Path | None
    has_failed: bool


class Batch:
    """Making one refuses all that is wrong whatever the inputs hold, and opens none of them."""

    def __init__(
        self,
        names: Sequence[str],
        steps: Sequence[Step],
        options: JobOptions,
        command_for: Callable[[str], str],
    ) -> None:
        """`command_for` gives the command that an input's output records."""
        if not all(names):
            raise OptionError("an input's name is empty", "Check the shell variable that it came from")
        self._names, self._steps, self._options, self._command_for = names, steps, options, command_for
        self._memory = None if options.memory is None else parse_size(options.memory)
        self._read = settings.read_options(options, settings.thread_count(options.threads, self._memory))
        self._write = settings.write_options(options)
        self._crop = None if options.crop is None else Crop(options.crop, "--crop")
        self._filters = [step.filter for step in steps]
        self._also_read = [file.path for step in self._filters for file in step.files]
        self._destinations: Sequence[Destination | None] = [None]
        if options.preview is None or options.output is not None or options.out_dir is not None:
            self._destinations = formats.locate_outputs(names, self._write, self._also_read)
        self._preview = None
        if options.preview is not None:
            output = self._destinations[0] and self._destinations[0].path
            self._preview = Preview(options.preview, options.preview_at, names, output, self._also_read)
        # Like images get the very same stages, by which a back end finds its kernels again.
        self._pipeline_for = functools.lru_cache(maxsize=8)(functools.partial(lower, self._filters))
        self._earlier: dict[str, _Earlier] = {}  # by the real path of each input so far
        self._recent: list[ImageInfo] | None = []  # None once numbered planes have been warned of

    def runner(self, notify: Callable[[str], None]) -> Runner:
        """The one that the options ask for. `notify` hears what is no input's business."""
        options, tuning = self._options, settings.tuning(self._options)
        backend = options.backend or choice.resolve_name("auto")
        if options.scheduler is None:
            opening = functools.partial(
                choice.open_backend, backend, replace(tuning, threads=self._read.threads), notify
            )
            return LocalRunner(opening, self._read.threads, self._memory)
        if other := next((each for each in self._destinations if each and not each.is_shared), None):
            raise OptionError(
                f"--scheduler needs a Zarr output, which workers can write side by side, not {other.path}",
                "End the name in .zarr, or pass --format zarr",
            )
        if not find_spec("distributed"):
            problem = RunnerUnavailableError(
                "--scheduler needs the cluster extra", formats.install_hint("cluster")
            )
            return LocalRunner(functools.partial(_refuse, problem), 1, None)
        from gpufilt.engine.cluster.runner import ClusterRunner

        return ClusterRunner(options.scheduler, backend, tuning, self._memory, self._read, notify)

    def run(self, runner: Runner, listener: Listener) -> Iterator[Report]:
        """Filter the inputs, one for each report that is asked for."""
        for name, destination in zip(self._names, self._destinations, strict=True):
            report = Report(name, destination and destination.path)
            listener.started(name)
            start = time.perf_counter()
            try:
                self._filter(destination, runner, report, listener)
            except RunnerUnavailableError as error:
                report.status, report.error = "failed", error
            except Exception as error:
                report.fail(error)
            report.seconds["total"] = time.perf_counter() - start
            self._earlier.setdefault(
                os.path.realpath(name), _Earlier(name, report.output, report.status == "failed")
            )
            report.tell(listener)
            listener.finished(report)
            yield report

    def _filter(
        self, destination: Destination | None, runner: Runner, report: Report, listener: Listener
    ) -> None:
        if self._options.skip_existing and destination and destination.exists():
            report.skip("its output exists")
            with (
                contextlib.suppress(GpufiltError),
                formats.open_source(destination.path, ReadOptions()) as existing,
            ):
                if history.records_other_steps(existing.info.metadata, self._steps):
                    report.warn(
                        f"{destination.path} was made by other steps than these: see gpufilt info --history"
                    )
            return
        start = time.perf_counter()
        with formats.open_source(report.input, self._read) as source:
            report.seconds["read"] = time.perf_counter() - start
            info = report.info = source.info
            if earlier := self._earlier_of_set(info):
                self._earlier[os.path.realpath(report.input)] = earlier
                report.output = earlier.output
                if earlier.has_failed:
                    raise InputError(f"{info.name} is part of the same image as {earlier.name}, which failed")
                report.skip("it is part of the same image as an earlier input")
                return
            report.notes += info.notes
            report.warn(*info.warnings, *self._numbered_planes_warning(info))
            self._filter_source(source, destination, runner, report, listener)
        report.warn_of_counts()

    def _filter_source(
        self,
        source: Source,
        destination: Destination | None,
        runner: Runner,
        report: Report,
        listener: Listener,
    ) -> None:
        info, command = source.info, self._command_for(report.input)
        wanted = self._crop.region_in(info) if self._crop else whole(info.shape)
        part = report.written = formats.cropped(info, wanted) if self._crop else info
        pipeline = report.pipeline = self._pipeline_for(_kind_of(info))
        report.warn(*pipeline.warnings)
        sections = self._preview and self._preview.sections_of(info, wanted)
        regions = sections.regions if sections and not destination else [wanted]
        with runner.working_on(source, report, listener) as threads:

            def plan_output(destination: Destination) -> OutputPlan:
                recipe = history.extended(info.metadata, command, self._steps, report.measured)
                write = replace(self._write, command=command, history=recipe, threads=threads)
                dtype, keeps_scale = pipeline.output_dtype, pipeline.keeps_scale
                return formats.plan_output(part, destination, write, dtype=dtype, keeps_scale=keeps_scale)

            # Before any pass, so that an output that cannot be written costs none.
            output = destination and plan_output(destination)
            report.warn(*output.warnings if output else ())
            report.tell(listener)
            job = Job(source, wanted, runner, report, listener)
            report.measured = measure(
                self._filters, pipeline.kind, regions[0], functools.partial(job.scan, regions)
            )
            if settled := report.measured.settled:
                pipeline = report.pipeline = lower(self._filters, pipeline.kind, settled)
                output = destination and plan_output(destination)
            previews = (
                [self._preview.drawing(sections, pipeline, command)] if self._preview and sections else []
            )
            if output:
                job.write(pipeline, output, previews)
                return
            report.notes.append(f"Only the preview's sections were {'measured and ' * bool(settled)}filtered")
            with listener.undisturbed(), previews[0] as tap:
                job.scan(regions, pipeline, tap)

    def _earlier_of_set(self, info: ImageInfo) -> _Earlier | None:
        """An earlier input, if it and this one are files of one multi-file image."""
        if len(info.files) == 1 or not Path(info.name).is_file():
            return None
        return next(filter(None, (self._earlier.get(str(path)) for path in info.identity)), None)

    def _numbered_planes_warning(self, info: ImageInfo) -> list[str]:
        if self._recent is None:
            return []
        self._recent = [*self._recent, info][-_SLICES_TO_SUSPECT:]
        if warning := formats.batch_warning(self._recent):
            self._recent = None
            return [warning]
        return []


def _kind_of(info: ImageInfo) -> ImageKind:
    interval = info.metadata.spacing.get("T")
    spacing = {**info.voxel_size, **({"T": interval.seconds} if interval and interval.seconds else {})}
    return ImageKind(
        info.axes,
        info.dtype,
        tuple(spacing.items()),
        info.size("S"),
        info.alpha,
        info.value_scale,
        info.size("C"),
        info.metadata.channel_names,
    )


def _refuse(error: Exception) -> NoReturn:
    raise error
