"""Runs a batch's small images on several threads: each is one block, and so has no work to overlap.

| An image that is | Runs |
| --- | --- |
| Large, or the first of its axes and type | Alone, with the whole runner and a progress bar |
| Small | Aside: on one of the pool's threads, which does its blocks too |
| A trifle | Likewise, but on the caller's thread |

The listener hears all in the order of the inputs, and on the caller's thread.
"""

import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, Self

from gpufilt.engine.planner import BLOCK_BYTES
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import TICK_SECONDS, Runner

Job = Callable[[Runner, Listener], None]
"""Filters an image that is open. A failure ends in its report."""

_WAITING_PER_THREAD = 2  # open images
_TRIFLE_BYTES = 1 << 17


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


class SideBySide:
    def __init__(self, runner: Runner, listener: Listener) -> None:
        self._runner, self._listener = runner, listener
        self._pool = ThreadPoolExecutor(runner.small_jobs, "gpufilt_job")
        self._own = threading.local()
        self._turns: deque[_Turn] = deque()
        self._announcements: list[Callable[[], None]] = []
        self._small_kinds: set[Hashable] = set()  # whose kernels are loaded, and whose result was small
        self._latest_seconds = math.inf  # that an image took

    def announce(self, tell: Callable[..., None], *what: object) -> None:
        """One of the listener's events, once it has heard of all earlier images."""
        if self._turns:
            self._announcements.append(functools.partial(tell, *what))
        else:
            tell(*what)

    def add(self, report: Report, job: Job | None) -> Iterator[Report]:
        """Gives the reports that are complete by now. An image with no job was skipped, or has failed."""
        running = None
        if job and not self._is_trifle(report) and self._may_go_aside(report):
            running = self._pool.submit(self._run_aside, job)
        elif job:
            yield from self.finish()
            self._run_here(report, job)
        self._turns.append(_Turn(self._announcements, report, running))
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

    def _is_trifle(self, report: Report) -> bool:
        """Handing it to another thread would take longer than its voxels do, and no signal has to wait."""
        is_quick = self._latest_seconds < TICK_SECONDS and _kind(report) in self._small_kinds
        return is_quick and _is_within(report, _TRIFLE_BYTES)

    def _may_go_aside(self, report: Report) -> bool:
        if _kind(report) not in self._small_kinds or not _is_within(report, BLOCK_BYTES):
            return False
        # Where capitals do not count, two outputs may be one, and the second must find the first.
        name = report.output.name.casefold() if isinstance(report.output, Path) else None
        others = (turn.report.output for turn in self._turns)
        return name is not None and not any(other and other.name.casefold() == name for other in others)

    def _own_runner(self) -> Runner:
        """This thread's."""
        if not hasattr(self._own, "runner"):
            self._own.runner = self._runner.for_small_jobs()
        return self._own.runner

    def _run_aside(self, job: Job) -> list[str]:
        job(self._own_runner(), kept := _KeptWarnings())
        return kept.warnings

    def _run_here(self, report: Report, job: Job) -> None:
        job(self._own_runner() if self._is_trifle(report) else self._runner, self._listener)
        if self._runner.small_jobs > 1 and report.status == "ok" and _is_within(report, BLOCK_BYTES):
            self._small_kinds.add(_kind(report))

    def _deliver(self) -> Report:
        turn = self._turns.popleft()
        for announcement in turn.announcements:
            announcement()
        while turn.running and not _has_ended(turn):
            self._listener.waiting()
            wait([turn.running], TICK_SECONDS)
        for warning in turn.running.result() if turn.running else ():
            self._listener.warned(turn.report, warning)
        if turn.report.status == "ok":
            self._latest_seconds = turn.report.seconds["total"]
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


def _is_within(report: Report, size: int) -> bool:
    """Whether it is one local file, and has at most so many bytes before and after its steps."""
    if not report.info or len(report.info.files) != 1:
        return False
    images = filter(None, (report.info, report.written))
    return all(math.prod(image.shape) * image.dtype.itemsize <= size for image in images)
