"""Runs a batch's small images side by side: each is one block, and so has no work to overlap.

`pace.py` says where each runs. A large image always runs alone. The listener hears all in the order of the
inputs, and on the caller's thread.
"""

import functools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple, Self

from gpufilt.engine.batches.image_job import ImageJob
from gpufilt.engine.batches.pace import Pace, Way
from gpufilt.engine.batches.workers import Workers
from gpufilt.engine.memory import BLOCK_BYTES
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import TICK_SECONDS, Runner
from gpufilt.formats import ImageInfo

_WAITING_PER_THREAD = 2  # open images
_MOST_TURNS = 100  # that wait behind a worker's image. Most of them are done


class _Turn(NamedTuple):
    """An image of which the listener has yet to hear."""

    announcements: list[Callable[[], None]]  # that the listener is to hear first
    report: Report
    job: ImageJob | None
    way: Way | None
    running: Future[Any] | None
    start: float
    name: str  # of its output, in small letters


class SideBySide:
    def __init__(self, runner: Runner, listener: Listener, workers: Workers, inputs: int) -> None:
        self._runner, self._listener, self._workers = runner, listener, workers
        self._images_left = inputs  # as far as is known
        self._pool = ThreadPoolExecutor(runner.small_jobs, "gpufilt_job")
        self._own = threading.local()
        self._turns: deque[_Turn] = deque()
        self._announcements: list[Callable[[], None]] = []
        self._paces: dict[Hashable, Pace] = defaultdict(Pace)  # by kind

    def start_input(self, name: str) -> None:
        self._announce(self._listener.started, name)

    def found_series(self, count: int) -> None:
        self._images_left += count - 1
        self._announce(self._listener.found_series, count)

    def _announce(self, tell: Callable[..., None], *what: object) -> None:
        """One of the listener's events, once it has heard of all earlier images."""
        if self._turns:
            self._announcements.append(functools.partial(tell, *what))
        else:
            tell(*what)

    def add(self, report: Report, job: ImageJob | None) -> Iterator[Report]:
        """Gives the reports that are complete by now. An image with no job was skipped, or has failed."""
        start, name = time.perf_counter(), str(report.output).casefold()
        way = self._way(job, name) if job else None
        if way is Way.ALONE:
            yield from self.finish()
        running = self._start(job, way) if job and way else None
        self._turns.append(_Turn(self._announcements, report, job, way, running, start, name))
        self._announcements = []
        self._images_left -= 1
        most = _WAITING_PER_THREAD * self._runner.small_jobs if way is Way.ASIDE else _MOST_TURNS
        while self._turns and (len(self._turns) > most or _has_ended(self._turns[0])):
            yield self._deliver()

    def finish(self) -> Iterator[Report]:
        """Gives the reports of all that is under way."""
        while self._turns:
            yield self._deliver()
        while self._announcements:
            self._announcements.pop(0)()

    def _way(self, job: ImageJob, name: str) -> Way:
        if self._runner.small_jobs == 1 or not _is_small(job.report):
            self._workers.dismiss_unused()
            return Way.ALONE
        # Where capitals do not count, two outputs may be one, and the second must find the first.
        if any(turn.name == name for turn in self._turns):
            return Way.ALONE
        self._workers.prepare_for(job, self._images_left)
        return self._paces[_kind(job.report)].way(_bytes(job.report.info), self._workers)

    def _start(self, job: ImageJob, way: Way) -> Future[Any] | None:
        """None if it is done already."""
        if way is Way.WORKER:
            return self._workers.submit(job)
        if way is Way.ASIDE:
            return self._pool.submit(self._run_unheard, job, self._runner.small_jobs)
        if way is Way.INLINE:
            with self._listener.undisturbed():
                self._run_unheard(job, at_once=1)
            self._listener.waiting()
            return None
        job.run(self._runner, self._listener)
        if (report := job.report).status == "ok" and _is_small(report):
            self._paces[_kind(report)].ran_alone(_bytes(report.info), report.seconds["total"])
        return None

    def _run_unheard(self, job: ImageJob, at_once: int) -> None:
        """With this thread's own runner."""
        if not hasattr(self._own, "runner"):
            self._own.runner = self._runner.for_small_jobs(at_once)
        job.run_unheard(self._own.runner)

    def _deliver(self) -> Report:
        turn = self._turns.popleft()
        for announcement in turn.announcements:
            announcement()
        while turn.running and not _has_ended(turn):
            self._workers.flush()
            self._listener.waiting()
            wait([turn.running], TICK_SECONDS)
        answer = turn.running.result() if turn.running else None
        if answer:
            turn.report.take_over(answer)
        elif turn.job and turn.way is Way.WORKER:
            turn.job.run(self._runner, self._listener)
        if turn.way is Way.ASIDE:
            pace = self._paces[_kind(turn.report)]
            pace.ran_aside(_bytes(turn.report.info), turn.start, time.perf_counter())
        turn.report.tell(self._listener)
        self._listener.finished(turn.report)
        return turn.report

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        """No job outlasts this, so each has put its output in place or removed it."""
        if failure and not issubclass(failure, Exception):
            self._runner.cancel()
        self._pool.shutdown(cancel_futures=True)
        self._workers.close()


def _has_ended(turn: _Turn) -> bool:
    return not turn.running or turn.running.done()


def _kind(report: Report) -> Hashable:
    return report.info and (report.info.axes, report.info.dtype)


def _is_small(report: Report) -> bool:
    """Whether it goes from one local file to a local output, and is one block before and after its steps."""
    is_local = report.info and len(report.info.files) == 1 and isinstance(report.output, Path)
    return bool(is_local) and max(_bytes(report.info), _bytes(report.written)) <= BLOCK_BYTES


def _bytes(image: ImageInfo | None) -> int:
    return math.prod(image.shape) * image.dtype.itemsize if image else 0
