"""What a worker process does: it opens the images that it is sent, filters them, and sends their reports."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, NamedTuple

from gpufilt import formats
from gpufilt.engine.batches.image_job import ImageJob, reported
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.options import JobOptions
from gpufilt.engine.report import Report
from gpufilt.engine.settings import Settings
from gpufilt.errors import BackendError
from gpufilt.formats import Destination, Metadata
from gpufilt.recipes.steps import Step


class Setup(NamedTuple):
    names: Sequence[str]  # of one input
    steps: Sequence[Step]
    options: JobOptions
    at_once: int  # processes that share the cores
    example: "Request"


class Request(NamedTuple):
    report: Report  # so far
    series: int | None  # that is to be opened
    destination: Destination

    @classmethod
    def of(cls, job: ImageJob) -> "Request":
        assert job.destination
        return cls(replace(job.report, info=None), job.settings.read.series, job.destination)


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    """A worker's life. It ends with an exception, at the latest once nobody can send it more."""
    names, steps, options, at_once, example = pickle.load(requests)
    settings = Settings(names, steps, options)
    whole_runner = LocalRunner.with_settings(settings, _refuse_other_backend)
    images = _Images(settings)
    images.open(example)  # which imports its reader, while the back end opens
    whole_runner.start()
    runner = whole_runner.for_small_jobs(at_once)
    send(answers, pickle.dumps(True))
    while True:
        bundle: list[Request] = pickle.load(requests)
        for request in bundle:  # each is answered at once, so that no finished image is lost with a worker
            send(answers, pickle.dumps(_filtered(request, images, runner)))


def _refuse_other_backend(reason: str) -> None:
    """A GPU may allow only one process. The CPU must not stand in for it unseen."""
    raise BackendError(reason)


class _Images:
    """Opens them. Those of one file share a reading of its headers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = self._of_input = settings
        self._input: str | None = None

    def open(self, request: Request) -> ImageJob:
        report, series, destination = request
        if report.input != self._input:
            self._of_input.read.headers.close()
            self._input, self._of_input = report.input, self._settings.for_input(report.input, destination)
        settings = self._of_input if series is None else self._of_input.for_series(series)
        source = formats.open_source(report.input, settings.read)
        report.info = source.info
        return ImageJob(report, settings, source, destination)


def _filtered(request: Request, images: _Images, runner: LocalRunner) -> Report:
    """Without the metadata, which no display needs and which may be large."""
    report = request.report
    with reported(report):
        job = images.open(request)
    if report.status == "ok":
        job.run_unheard(runner)
    written = report.written and replace(report.written, metadata=Metadata(), series=())
    return replace(report, info=None, written=written, error=None)
