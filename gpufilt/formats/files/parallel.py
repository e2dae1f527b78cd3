"""Running many small jobs on a few threads."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

Task = Callable[[], object]

BYTES_PER_THREAD = 1 << 18  # less work than this does not pay for waking a thread
SMALLEST_SHARED_JOB = 1 << 13  # bytes; threads on smaller planes only fight for the interpreter
_MOST_HELPERS = 256  # they are started only as needed


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """They are kept, since a new thread is slow to start on busy cores. A forked process needs its own."""
    return ThreadPoolExecutor(_MOST_HELPERS, "gpufilt-io")


def threads_each(threads: int, callers: int) -> int:
    """For each of several callers that share the threads, and do other things about half of the time.

    Once they are as many as the threads, helpers would only queue for the cores.
    """
    return min(threads, max(1, -(-2 * threads // callers) - 1))


def run_tasks(tasks: Iterable[Task], threads: int, total_bytes: int) -> None:
    """Run every task, on the caller's thread too. The first failure stops the rest and is raised."""
    pending = iter(tasks)
    turn = threading.Lock()
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures:
                with turn:
                    task = next(pending, None)
                if task is None:
                    return
                task()
        except BaseException as failure:
            failures.append(failure)

    helpers = []
    try:
        for _ in range(min(threads, total_bytes // BYTES_PER_THREAD) - 1):
            helpers.append(_helpers(os.getpid()).submit(work))
        work()
    except BaseException as interruption:
        failures.append(interruption)
    wait([helper for helper in helpers if not helper.cancel()])  # one that has not started has nothing to do
    if failures:
        raise failures[0]
