"""Starts and ends a batch's worker processes. It needs no NumPy, so they can start while that is imported."""

import contextlib
import subprocess

from gpufilt.backends.allowance import cpu_allowance
from gpufilt.backends.children import start_child
from gpufilt.engine.memory import GIB, memory_allowance
from gpufilt.engine.options import JobOptions

MOST_WORKERS = 4  # each has a context of its own on the GPU, and those are made one after the other
_LEAST_IMAGES = 200  # fewer are done before a worker has started

Process = subprocess.Popen[bytes]


class WorkerProcesses:
    """`module` is a program that calls `serving.serve`. It is given the name of the back end."""

    def __init__(self, module: str, options: JobOptions) -> None:
        self._module, self._options = module, options
        self._may_start = options.memory is None and options.scheduler is None
        self.started: list[Process] = []

    def start_for(self, images: int) -> None:
        """Start them, once, if that pays for so many small images. It does not wait for them."""
        if not self._may_start or images < _LEAST_IMAGES:
            return
        self._may_start = False
        cores, gigabytes = self._options.threads or cpu_allowance(), memory_allowance() // GIB
        with contextlib.suppress(OSError):  # the system allows no more processes
            # Each process needs a core and a gigabyte, and so does this one.
            for _ in range(min(MOST_WORKERS, cores - 1, gigabytes - 1)):
                self.started.append(start_child(self._module, self._options.backend or ""))

    def close(self) -> None:
        """None may be at work."""
        for process in self.started:
            process.kill()
        while self.started:
            self.started.pop().communicate()
