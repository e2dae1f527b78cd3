"""Running many small jobs on a few threads."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

Task = Callable[[], object]

BYTES_PER_THREAD = 1 << 18  # less work than this does not pay for waking a thread
SMALLEST_SHARED_JOB = 1 << 13  # bytes; threads on smaller planes only fight for the interpreter


@functools.cache
def _idle_helpers(process: int) -> list[ThreadPoolExecutor]:
    """They are kept, since a new thread is slow to start on busy cores. A forked process needs its own.

    Each is one thread. A common pool would lose count of its idle ones and start ever more, and malloc holds
    back megabytes for each thread that has decoded.
    """
    return []


def _borrow_helper() -> ThreadPoolExecutor:
    try:
        return _idle_helpers(os.getpid()).pop()
    except IndexError:
        return ThreadPoolExecutor(1, "gpufilt-io")


def threads_each(threads: int, callers: int) -> int:
    """For each of several callers that share the threads, and do other things about half of the time.

    It is just under twice an even share, so a caller for each thread gets no helper.
    """
    return min(threads, max(1, -(-2 * threads // callers) - 1))


def run_tasks(tasks: Iterable[Task], threads: int, total_bytes: int) -> None:
    """Run every task, on the caller's thread too. The first failure stops the rest and is raised."""
    pending = iter(tasks)
    helper_count = min(threads, total_bytes // BYTES_PER_THREAD) - 1
    if helper_count < 1 or len(first := list(itertools.islice(pending, 2))) < 2:
        for task in pending if helper_count < 1 else first:
            task()
        return
    pending = itertools.chain(first, pending)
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

    helpers = [_borrow_helper() for _ in range(helper_count)]
    futures = []
    try:
        for helper in helpers:
            futures.append(helper.submit(work))
        work()
    except BaseException as interruption:
        failures.append(interruption)
    wait([future for future in futures if not future.cancel()])  # one that has not started has nothing to do
    _idle_helpers(os.getpid()).extend(helpers)
    if failures:
        raise failures[0]
