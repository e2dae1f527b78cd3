"""Runs a batch's small images on several threads: each is one block, and so has no work to overlap.

Where `pace.py` finds that threads gain nothing, they run on the caller's. A large image always runs alone.
The listener hears all in the order of the inputs, and on the caller's thread.
"""

import functools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, Self

from gpufilt.engine.pace import Pace, Way
from gpufilt.engine.planner import BLOCK_BYTES
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import TICK_SECONDS, Runner
from gpufilt.formats import ImageInfo

Job = Callable[[Runner, Listener], None]
"""Filters an image that is open. A failure ends in its report."""

_WAITING_PER_THREAD = 2  # open images


class _KeptWarnings(Listener):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warned(self, report: Report, warning: str) -> None:
        self.warnings.append(warning)


class _Turn(NamedTuple):
    """An image of which the listener has yet to hear."""

    announcements: list[Callable[[], None]]  # that the listener is to hear first
    report: Report
    running: Future[list[str]] | None  # which gives the warnings that it would have told
    start: float


class SideBySide:
    def __init__(self, runner: Runner, listener: Listener) -> None:
        self._runner, self._listener = runner, listener
        self._pool = ThreadPoolExecutor(runner.small_jobs, "gpufilt_job")
        self._own = threading.local()
        self._turns: deque[_Turn] = deque()
        self._announcements: list[Callable[[], None]] = []
        self._paces: dict[Hashable, Pace] = defaultdict(Pace)  # by kind

    def announce(self, tell: Callable[..., None], *what: object) -> None:
        """One of the listener's events, once it has heard of all earlier images."""
        if self._turns:
            self._announcements.append(functools.partial(tell, *what))
        else:
            tell(*what)

    def add(self, report: Report, job: Job | None) -> Iterator[Report]:
        """Gives the reports that are complete by now. An image with no job was skipped, or has failed."""
        running, start = None, time.perf_counter()
        if job and (way := self._way(report)) is Way.ASIDE:
            running = self._pool.submit(self._run_aside, job)
        elif job:
            yield from self.finish()
            job(self._runner if way is Way.ALONE else self._own_runner(1), self._listener)
            if report.status == "ok" and _is_small(report):
                self._paces[_kind(report)].ran_alone(_bytes(report.info), report.seconds["total"])
        self._turns.append(_Turn(self._announcements, report, running, start))
        self._announcements = []
        most = _WAITING_PER_THREAD * self._runner.small_jobs
        while self._turns and (len(self._turns) > most or _has_ended(self._turns[0])):
            yield self._deliver()

    def finish(self) -> Iterator[Report]:
        """Gives the reports of all that is under way."""
        while self._turns:
            yield self._deliver()
        while self._announcements:
            self._announcements.pop(0)()

    def _way(self, report: Report) -> Way:
        if self._runner.small_jobs == 1 or not _is_small(report) or self._has_namesake(report):
            return Way.ALONE
        return self._paces[_kind(report)].way(_bytes(report.info))

    def _has_namesake(self, report: Report) -> bool:
        """Where capitals do not count, two outputs may be one, and the second must find the first."""
        name = str(report.output).casefold()
        return any(str(turn.report.output).casefold() == name for turn in self._turns)

    def _own_runner(self, at_once: int) -> Runner:
        """This thread's."""
        if not hasattr(self._own, "runner"):
            self._own.runner = self._runner.for_small_jobs(at_once)
        return self._own.runner

    def _run_aside(self, job: Job) -> list[str]:
        job(self._own_runner(self._runner.small_jobs), kept := _KeptWarnings())
        return kept.warnings

    def _deliver(self) -> Report:
        turn = self._turns.popleft()
        for announcement in turn.announcements:
            announcement()
        while turn.running and not _has_ended(turn):
            self._listener.waiting()
            wait([turn.running], TICK_SECONDS)
        for warning in turn.running.result() if turn.running else ():
            self._listener.warned(turn.report, warning)
        if turn.running:
            self._paces[_kind(turn.report)].ran_aside(
                _bytes(turn.report.info), turn.start, time.perf_counter()
            )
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
