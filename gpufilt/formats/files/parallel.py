"""Running many small jobs on a few threads."""

import threading
from collections.abc import Callable, Iterable

Task = Callable[[], object]

BYTES_PER_THREAD = 1 << 18  # less work than this does not pay for starting a thread
SMALLEST_SHARED_JOB = 1 << 13  # bytes; threads on smaller planes only fight for the interpreter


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
            helper = threading.Thread(target=work, name="gpufilt-io")
            helper.start()
            helpers.append(helper)
        work()
    except BaseException as interruption:
        failures.append(interruption)
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
