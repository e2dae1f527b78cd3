"""From the names of inputs to a report on each image in them. A bad one fails alone.

Each image is opened on the caller's thread, in order, where all is settled that depends on earlier ones: its
output's name, and whether it is skipped. What is left is an `ImageJob`, which `side_by_side.py` runs.
"""

import functools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from importlib.util import find_spec
from itertools import zip_longest
from typing import NoReturn

from gpufilt import formats
from gpufilt.engine.batches.file_sets import FileSets
from gpufilt.engine.batches.image_job import ImageJob, is_of_other_input, reported
from gpufilt.engine.batches.processes import WorkerProcesses
from gpufilt.engine.batches.side_by_side import SideBySide
from gpufilt.engine.batches.workers import Workers
from gpufilt.engine.job import result_info
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.options import JobOptions
from gpufilt.engine.origins import existing_metadata
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Runner, RunnerUnavailableError
from gpufilt.engine.settings import Settings
from gpufilt.errors import InputError, OptionError, OutputError
from gpufilt.formats import Destination, ImageInfo, SeveralImagesError
from gpufilt.messages import Message
from gpufilt.recipes.history import History
from gpufilt.recipes.steps import Step

_SLICES_TO_SUSPECT = 8  # among how many inputs in a row numbered planes are looked for


class Batch:
    """Making one refuses all that is wrong whatever the inputs hold, and opens none of them."""

    def __init__(self, names: Sequence[str], steps: Sequence[Step], options: JobOptions) -> None:
        if not all(names):
            raise OptionError("an input's name is empty", "Check the shell variable that it came from")
        self._settings = Settings(names, steps, options)
        self.names = self._settings.names
        self._sets = FileSets(self.names)
        self._recent: list[ImageInfo] | None = []  # None once numbered planes have been warned of
        self._taken = {each.path for each in self._settings.destinations}  # the names of outputs

    def runner(self, notify: Callable[[str], None]) -> Runner:
        """The one that the options ask for. `notify` hears what is no input's business."""
        settings, scheduler = self._settings, self._settings.options.scheduler
        if scheduler is None:
            return LocalRunner.with_settings(settings, notify)
        if not find_spec("distributed"):
            problem = RunnerUnavailableError(
                Message("{--scheduler} needs the cluster extra"), formats.install_hint("cluster")
            )
            return LocalRunner(functools.partial(_refuse, problem), 1, None)
        from gpufilt.engine.cluster.runner import ClusterRunner

        return ClusterRunner(scheduler, settings.backend, settings.tuning, settings.memory, notify)

    def run(
        self, runner: Runner, listener: Listener, processes: WorkerProcesses | None = None
    ) -> Generator[Report, None, None]:
        """Filter the images, and give their reports in order. Closing it ends those that are under way.

        Only the command has `processes`: a library's caller would not expect any to be started.
        """
        workers = Workers(processes, self._settings)
        with SideBySide(runner, listener, workers, len(self.names)) as jobs:
            for name, destination in zip_longest(self.names, self._settings.destinations):
                jobs.start_input(name)
                for report, job in self._images_in(name, destination, jobs.found_series):
                    yield from jobs.add(report, job)
                    self._sets.record(report)
            yield from jobs.finish()

    def _images_in(
        self, name: str, destination: Destination | None, found_series: Callable[[int], None]
    ) -> Iterator[tuple[Report, ImageJob | None]]:
        """Under -d, a file of several images is a batch of all of them."""
        settings = self._settings.for_input(name, destination)
        with closing(settings.read.headers):
            try:
                yield self._attempt(Report(name), settings, destination)
                return
            except SeveralImagesError as error:
                count = len(error.series)
            found_series(count)
            for index in range(count):
                yield self._attempt(Report(name, series=index), settings.for_series(index), destination)

    def _attempt(
        self, report: Report, settings: Settings, destination: Destination | None
    ) -> tuple[Report, ImageJob | None]:
        """It raises only where each of several images is to have a turn."""
        report.output = destination.path if destination and report.series is None else None
        takes_all = settings.options.out_dir and not settings.preview and settings.read.series is None
        job = None
        with reported(report, raises_for_series=bool(takes_all)):
            job = self._open(report, settings, destination)
        return report, job

    def _open(self, report: Report, settings: Settings, destination: Destination | None) -> ImageJob | None:
        """None for an image that is skipped."""
        if report.series is None and self._sets.skips(report):
            return None
        names_series = settings.options.out_dir and settings.read.series is not None
        if destination and not names_series and self._is_done(report, settings, destination):
            return None
        start = time.perf_counter()
        try:
            source = formats.open_source(report.input, settings.read)
        except InputError as error:
            if isinstance(error, SeveralImagesError) or not self._sets.skips_attachment(report):
                raise
            return None
        report.seconds["read"] = time.perf_counter() - start
        if report.series is None:  # it is the input's only turn
            settings.read.headers.close()
        info = report.info = source.info
        if len(info.series) > 1:
            report.series = settings.read.series
        if self._sets.skips(report):
            return None
        if destination and settings.options.out_dir:
            by_name, destination = destination, self._own_destination(report, destination, source)
            if (names_series or destination != by_name) and self._is_done(report, settings, destination):
                return None
        report.notes += info.notes
        report.warn(*info.warnings, *self._numbered_planes_warning(info))
        return ImageJob(report, settings, source, destination)

    def _own_destination(
        self, report: Report, destination: Destination, source: formats.Source
    ) -> Destination:
        """In a batch, where it depends on more than the input's name."""
        own = destination
        if report.series is not None:
            report.output = (own := own.of_series(report.series, len(source.info.series))).path
        if own.holds_one_plane and result_info(self._settings, source, report).leading_axes not in ("", "S"):
            own = own.for_stack(keeps_format=bool(self._settings.options.format))
        if own == destination:
            return own
        report.output = own.path
        if own.path in self._taken:
            raise OutputError(
                f"{own.path} is also the output of another input",
                "Rename one, or filter them into different folders",
            )
        self._taken.add(own.path)
        formats.refuse_writing_to_inputs(own.path, self._settings.also_read)
        return own

    def _is_done(self, report: Report, settings: Settings, destination: Destination) -> bool:
        """Whether --skip-existing skips it, which it then does."""
        if not (settings.options.skip_existing and destination.exists()):
            return False
        metadata = existing_metadata(destination)
        history = History.of(metadata, JobOptions.options)
        if settings.options.out_dir and is_of_other_input(metadata, settings):
            return False
        was_one_series = any(each.keyword == "series" for each in history.last_job())
        if settings.options.out_dir and settings.read.series is None and was_one_series:
            return False  # version 0.2.0 wrote one series under the whole file's name
        report.skip("its output exists")
        if history.ends_otherwise(settings.steps, settings.recorded_options()):
            report.warn(f"{destination.path} was made by other steps or options: see gpufilt info --history")
        return True

    def _numbered_planes_warning(self, info: ImageInfo) -> list[str]:
        if self._recent is None or len(info.series) > 1:
            return []
        self._recent = [*self._recent, info][-_SLICES_TO_SUSPECT:]
        if warning := formats.batch_warning(self._recent):
            self._recent = None
            return [warning]
        return []


def _refuse(error: Exception) -> NoReturn:
    raise error
