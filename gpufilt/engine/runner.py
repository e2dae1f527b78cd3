"""The interface of whatever gets blocks done: this process's threads, or a cluster."""

import itertools
import queue
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, Self, TypeVar

from gpufilt.backends.base import Outcome
from gpufilt.core.regions import Region
from gpufilt.engine.blocks import Done
from gpufilt.engine.report import Listener
from gpufilt.engine.tiling import Tiling
from gpufilt.engine.work import Work
from gpufilt.errors import BackendError

TICK_SECONDS = 0.1

Result = TypeVar("Result")
Ended = Callable[[Done | None], None]
"""Is given each task's result, on the caller's thread, and None at each tick without one."""


class RunnerUnavailableError(BackendError):
    """No job can run, whatever its input."""


class Prepared(NamedTuple):
    """A runner is ready for a pass."""

    tiling: Tiling
    outcomes: list[Outcome]  # of loading its kernels
    backend: str
    hardware: str


class Runner(ABC):
    """One serves a whole batch. Nothing of one pass stays in it, but buffers and kernels."""

    small_jobs = 1
    """How many small images may be filtered at once, each on a thread that has called `for_small_jobs`."""

    def for_small_jobs(self, at_once: int) -> "Runner":
        """One of so many that share the back end and the threads. It runs blocks on its caller's thread."""
        raise NotImplementedError

    def cancel(self) -> None:  # noqa: B027 - only one with small jobs needs it
        """Make those end promptly."""

    @abstractmethod
    def start(self) -> int:
        """Wait until it can work, and return the threads with which a block may be read or written."""

    @property
    @abstractmethod
    def kept_memory(self) -> float:
        """The bytes of this process's memory in which a job may keep results between its passes."""

    @abstractmethod
    def prepare(self, work: Work, held_bytes: int, listener: Listener) -> Prepared:
        """Load the kernels and choose the tiling, or refuse the work. Kept results have `held_bytes`."""

    @abstractmethod
    def run(
        self,
        work: Work,
        tiling: Tiling,
        finished: Collection[Region],
        ended: Ended,
        iterated: Callable[[int], None],
    ) -> None:
        """All blocks but the `finished` ones. `iterated` is as in `Backend`, where that can be known."""

    @abstractmethod
    def run_tasks(self, tasks: Iterable[Callable[[], Done]], in_flight: int, ended: Ended) -> None:
        """Picklable tasks that are no blocks."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:  # noqa: B027 - not every runner has something to release
        """Release what the runner started."""


def drain(
    futures: Iterator[Future[Result]], window: Callable[[], int], ended: Callable[[Result | None], None]
) -> None:
    """Hand on each result, and None at each tick without one. Only a window of tasks exists at any time."""
    pending: set[Future[Result]] = set()
    done: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    try:
        while True:
            for future in itertools.islice(futures, max(0, window() - len(pending))):
                pending.add(future)
                future.add_done_callback(done.put)
            if not pending:
                return
            try:
                future = done.get(timeout=TICK_SECONDS)
            except queue.Empty:
                ended(None)
            else:
                pending.remove(future)
                ended(future.result())
    finally:
        for future in pending:
            future.cancel()
