"""The SHA-256 of an image's voxels.

One thread must take them all in order, which is slower than any other pass. So it has a pass of its own,
which needs no back end, and runs while the GPU starts and counts.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from gpufilt.backends.base import Backend, Tuning
from gpufilt.core.regions import Block, whole
from gpufilt.engine.blocks import Consumer, Pass
from gpufilt.engine.kept import Keeper
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.passes import Passes
from gpufilt.engine.progress import Progress
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import TICK_SECONDS
from gpufilt.engine.sources import Source
from gpufilt.engine.work import Work
from gpufilt.filters.shared.chains import lower
from gpufilt.filters.shared.kinds import ImageKind


class _NoBackend(Backend):
    """For a pass with no steps."""

    name = description = "none"

    def _refuse(self, *work: Any, **more: Any) -> NoReturn:
        raise NotImplementedError("this pass only reads")

    prepare = filter = count = host_scratch = _refuse


@contextmanager
def digesting(source: Source, kind: ImageKind, threads: int) -> Iterator[Callable[[], str]]:
    """Starts at once. Gives the function that waits for the digest of the voxels, little-endian."""
    digest, abandoned = hashlib.sha256(), threading.Event()

    def take(before: Block, after: Block, backend: Backend) -> None:
        if abandoned.is_set():
            raise CancelledError
        digest.update(np.ascontiguousarray(after.voxels, kind.dtype.newbyteorder("<")).data)

    def read_all() -> None:
        reading, listener = Pass(lower([], kind), (source,), whole(kind.shape)), Listener()
        work = replace(Work.of_any_blocks(reading), ordered=True)
        with LocalRunner(lambda: _NoBackend(Tuning()), threads, None) as runner:
            passes = Passes(runner, Keeper(), Report(""), listener, Progress(listener, 1, 0))
            passes.run(work, passes.prepare(work), [Consumer(take, lambda receipt: None)], "digesting")

    def result() -> str:
        while wait([running], TICK_SECONDS).not_done:  # Windows hears no Ctrl-C during an endless wait
            pass
        running.result()
        return digest.hexdigest()

    with ThreadPoolExecutor(1, "gpufilt_digest") as thread:
        running = thread.submit(read_all)
        try:
            yield result
        finally:
            abandoned.set()
