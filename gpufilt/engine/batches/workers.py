"""Worker processes for a long batch of small images, whose time goes into Python and not into kernels.

A worker decides nothing. It is told an image and its destination, opens the image again, filters it and
sends the report. Whatever goes wrong there, the image is filtered again here, which also says what is wrong.
"""

import contextlib
import pickle
import queue
import subprocess
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import IO, Any, NamedTuple

from gpufilt import formats
from gpufilt.backends.children import start_child
from gpufilt.engine.batches.image_job import ImageJob, reported
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.memory import GIB, memory_allowance
from gpufilt.engine.options import JobOptions
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.settings import Settings
from gpufilt.errors import BackendError
from gpufilt.formats import Destination, Metadata
from gpufilt.recipes.steps import Step

_LEAST_IMAGES = 200  # fewer are done before a worker has started
_MOST_WORKERS = 4  # each has a context of its own on the GPU, and more only queue for it
_JOBS_PER_WORKER = 3  # so that none waits for this process to open an image


class _Setup(NamedTuple):
    names: Sequence[str]  # of one input
    steps: Sequence[Step]
    options: JobOptions
    at_once: int  # processes that share the cores
    example: "_Request"


class _Request(NamedTuple):
    report: Report  # so far
    series: int | None  # that is to be opened
    destination: Destination

    @classmethod
    def of(cls, job: ImageJob) -> "_Request":
        assert job.destination
        return cls(replace(job.report, info=None), job.settings.read.series, job.destination)


class Workers:
    """There are none until a batch proves long enough. `module` is the program that calls `serve`, if any."""

    def __init__(self, module: str | None, settings: Settings) -> None:
        self._module, self._settings = module, settings
        self._pool = ThreadPoolExecutor(_MOST_WORKERS, "gpufilt_worker")  # its threads wait for answers
        self._started: list[subprocess.Popen[bytes]] = []
        self._ready: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._under_way: list[Future[bool]] = []
        self._has_lost_one = False

    def start_for(self, example: ImageJob, images_left: int) -> None:
        """Start them, once, if that pays for so many images like this one. It does not wait for them."""
        if not self._module or images_left < _LEAST_IMAGES:
            return
        module, self._module = self._module, None
        # This process keeps a core and a gigabyte, and each worker needs the same.
        count = min(_MOST_WORKERS, self._settings.read.threads - 1, memory_allowance() // GIB - 1)
        settings, request = self._settings, _Request.of(example)
        names = settings.read.parts or [example.report.input]
        setup = pickle.dumps(_Setup(names, settings.steps, settings.options, count + 1, request))
        with contextlib.suppress(OSError):  # the system allows no more processes
            for _ in range(count):
                self._started.append(process := start_child(module))
                self._pool.submit(self._set_up, process, setup)

    @property
    def are_ready(self) -> bool:
        return bool(self._ready) and not self._has_lost_one

    @property
    def have_room(self) -> bool:
        self._under_way = [each for each in self._under_way if not each.done()]
        return len(self._under_way) < _JOBS_PER_WORKER * len(self._ready)

    def submit(self, job: ImageJob) -> Future[bool]:
        """It gives whether the job was done. If not, its report is as it was."""
        self._under_way.append(future := self._pool.submit(self._hand_over, job))
        return future

    def _set_up(self, process: subprocess.Popen[bytes], setup: bytes) -> None:
        if _ask(process, setup):
            self._idle.put(process)
            self._ready.append(process)

    def _hand_over(self, job: ImageJob) -> bool:
        process = self._idle.get()
        try:
            answer: Report | None = _ask(process, pickle.dumps(_Request.of(job)))
        finally:
            self._idle.put(process)
        if answer is None:
            self._has_lost_one = True
        elif answer.status == "ok":
            vars(job.report).update(vars(answer), info=job.report.info)
            return True
        return False

    def close(self) -> None:
        """Each first finishes the image that it is at, so that it leaves no temporary file."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        for process in set(self._started) - set(self._ready):
            process.kill()
        self._pool.shutdown()
        for process in self._started:
            process.kill()
        for process in self._started:
            process.communicate()


def _ask(process: subprocess.Popen[bytes], message: bytes) -> Any:
    """The worker's answer, or None if it has ended."""
    assert process.stdin and process.stdout
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        _send(process.stdin, message)
        return pickle.load(process.stdout)
    return None


def _send(pipe: IO[bytes], message: bytes) -> None:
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
    _send(answers, pickle.dumps(True))
    while True:
        request: _Request = pickle.load(requests)
        _send(answers, pickle.dumps(_filtered(request, images, runner)))


def _refuse_other_backend(reason: str) -> None:
    """A GPU may allow only one process. The CPU must not stand in for it unseen."""
    raise BackendError(reason)


class _Images:
    """Opens them. Those of one file share a reading of its headers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = self._of_input = settings
        self._input: str | None = None

    def open(self, request: _Request) -> ImageJob:
        report, series, destination = request
        if report.input != self._input:
            self._of_input.read.headers.close()
            self._input, self._of_input = report.input, self._settings.for_input(report.input, destination)
        settings = self._of_input if series is None else self._of_input.for_series(series)
        source = formats.open_source(report.input, settings.read)
        report.info = source.info
        return ImageJob(report, settings, source, destination)


def _filtered(request: _Request, images: _Images, runner: LocalRunner) -> Report:
    """Without the metadata, which no display needs and which may be large."""
    report = request.report
    with reported(report):
        job = images.open(request)
    if report.status == "ok":
        job.run(runner, Listener())
    written = report.written and replace(report.written, metadata=Metadata(), series=())
    return replace(report, info=None, written=written, error=None, told=0)
