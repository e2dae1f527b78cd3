"""Hands small images to worker processes, where a long batch's time goes into Python and not into kernels.

A worker decides nothing, and `serving.py` is all that it does. Whatever goes wrong there, the image is
filtered again here, which also says what is wrong.
"""

import contextlib
import itertools
import pickle
import queue
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpufilt.engine.batches.image_job import ImageJob
from gpufilt.engine.batches.processes import MOST_WORKERS, Process, WorkerProcesses
from gpufilt.engine.batches.serving import Request, Setup, send
from gpufilt.engine.report import Report
from gpufilt.engine.settings import Settings

_BUNDLE = 5  # images in one message, since a worker idles while a message waits for the GIL here
_BUNDLES_PER_WORKER = 2  # the next is ready when one is done


class Workers:
    """With no `processes`, they are never ready."""

    def __init__(self, processes: WorkerProcesses | None, settings: Settings) -> None:
        self._processes, self._settings = processes, settings
        self._pool = ThreadPoolExecutor(MOST_WORKERS, "gpufilt_worker")  # its threads wait for answers
        self._is_set_up = self._has_lost_one = self._is_closed = False
        self._ready: list[Process] = []
        self._idle: queue.SimpleQueue[Process] = queue.SimpleQueue()
        self._bundle: list[tuple[ImageJob, Future[Report | None]]] = []  # that is not yet sent
        self._under_way: list[Future[None]] = []

    def prepare_for(self, example: ImageJob, images_left: int) -> None:
        """Set them up, once, if that pays for so many images like this one. It does not wait for them."""
        if not self._processes or self._is_set_up:
            return
        self._processes.start_for(images_left)
        if started := self._processes.started:
            self._is_set_up, settings = True, self._settings
            names = settings.read.parts or [example.report.input]
            setup = Setup(names, settings.steps, settings.options, len(started) + 1, Request.of(example))
            message = pickle.dumps(setup)  # now, before the example's report changes
            for process in started:
                self._pool.submit(self._set_up, process, message)

    def dismiss_unused(self) -> None:
        """An image has come that is not for them. They are started again if many small ones follow."""
        if self._processes and not self._is_set_up:
            self._processes.end()

    def _set_up(self, process: Process, message: bytes) -> None:
        assert self._processes
        self._processes.have_go_ahead.wait()
        if next(_ask(process, message), None):
            self._ready.append(process)
            self._idle.put(process)

    @property
    def are_ready(self) -> bool:
        return bool(self._ready) and not self._has_lost_one

    @property
    def have_room(self) -> bool:
        self._under_way = [each for each in self._under_way if not each.done()]
        return len(self._under_way) < _BUNDLES_PER_WORKER * len(self._ready)

    def submit(self, job: ImageJob) -> Future[Report | None]:
        """It gives the finished report, or None if the job was not done. Call `flush` before waiting."""
        self._bundle.append((job, answer := Future[Report | None]()))
        if len(self._bundle) == _BUNDLE:
            self.flush()
        return answer

    def flush(self) -> None:
        if self._bundle:
            self._under_way.append(self._pool.submit(self._hand_over, self._bundle))
            self._bundle = []

    def _hand_over(self, bundle: list[tuple[ImageJob, Future[Report | None]]]) -> None:
        process, waiting = self._idle.get(), deque(answer for _, answer in bundle)
        try:
            if not self._is_closed:
                answers = _ask(process, pickle.dumps([Request.of(job) for job, _ in bundle]))
                for report in itertools.islice(answers, len(bundle)):
                    waiting.popleft().set_result(report if report.status == "ok" else None)
        finally:
            self._idle.put(process)
            self._has_lost_one |= bool(waiting)
            for answer in waiting:
                answer.set_result(None)

    def close(self) -> None:
        """Each finishes its bundle, so that it leaves no temporary file. One that is not ready is killed."""
        self._is_closed = True
        if self._processes:
            self._pool.shutdown(wait=False, cancel_futures=True)
            for process in set(self._processes.started) - set(self._ready):
                process.kill()
            self._pool.shutdown()


def _ask(process: Process, message: bytes) -> Iterator[Any]:
    """The worker's answers, for as long as it lives."""
    assert process.stdin and process.stdout
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        send(process.stdin, message)
        while True:
            yield pickle.load(process.stdout)
