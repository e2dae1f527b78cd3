"""The work on one image of a batch, once all is settled that depends on the others."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpufilt.engine.job import run_job
from gpufilt.engine.origins import existing_metadata
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Runner, RunnerUnavailableError
from gpufilt.engine.settings import Settings
from gpufilt.errors import OutputError
from gpufilt.formats import Destination, Metadata, SeveralImagesError, Source
from gpufilt.messages import Message
from gpufilt.recipes.history import Origin


class ImageJob(NamedTuple):
    report: Report
    settings: Settings
    source: Source
    destination: Destination | None

    def run(self, runner: Runner, listener: Listener) -> None:
        """On any thread. A failure ends in the report."""
        order = self.destination.axis_order if self.destination else ""
        with reported(self.report), self.source, self.source.in_order(order) as ordered:
            if self.destination:  # only now, since an earlier image may have been under way at the opening
                self._refuse_other_inputs_output(self.destination)
            run_job(self.settings, ordered, self.destination, runner, self.report, listener)
            self.report.warn_of_counts()

    def run_unheard(self, runner: Runner) -> None:
        """Out of turn. The report keeps its warnings for the listener to hear later."""
        self.run(runner, Listener())
        self.report.told = 0

    def _refuse_other_inputs_output(self, destination: Destination) -> None:
        options = self.settings.options
        if not options.out_dir or options.overwrite or not destination.exists():
            return
        if is_of_other_input(existing_metadata(destination), self.settings):
            raise OutputError(
                f"{destination.path} was made from another input of the same name",
                Message("Filter the two into different folders, or pass {--overwrite} to replace it"),
            )


@contextmanager
def reported(report: Report, raises_for_series: bool = False) -> Iterator[None]:
    """The time goes into the report, and so does a failure."""
    start = time.perf_counter()
    try:
        yield
    except RunnerUnavailableError as error:
        report.status, report.error = "failed", error
    except Exception as error:
        if raises_for_series and isinstance(error, SeveralImagesError) and error.series:
            raise
        report.fail(error)
    report.seconds["total"] += time.perf_counter() - start


def is_of_other_input(output: Metadata, settings: Settings) -> bool:
    recorded = Origin.of(output)
    return bool(recorded and (own := settings.origin()) and recorded.is_other_than(own))
