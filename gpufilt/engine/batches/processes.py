"""Starts a batch's worker processes. It needs no NumPy, so they can start while that is imported.

They end by themselves once this process has. Waiting for a GPU to let go of each would only take time.
"""

import atexit
import contextlib
import os
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from gpufilt.backends.children import start_child
from gpufilt.engine.memory import BLOCK_BYTES, GIB, memory_allowance, thread_count
from gpufilt.engine.options import JobOptions

GO_AHEAD = b"\n"
"""A worker takes no memory on the GPU until it has read this."""

MOST_WORKERS = 4  # each has a context of its own on the GPU, and those are made one after the other
_LEAST_IMAGES = 200  # fewer are done before a worker has started
_FREE_GPU_BYTES_EACH = 4 * GIB  # of which a context takes an eighth

Process = subprocess.Popen[bytes]


class WorkerProcesses:
    """`module` is a program that calls `serving.serve`, and is given the name of the back end.

    `free_gpu_memory` is what `wake_gpu` gives. So this process has its context first, which matters on a GPU
    that allows only one.
    """

    def __init__(self, module: str, options: JobOptions, free_gpu_memory: Future[float]) -> None:
        self._module, self._options, self._free_gpu_memory = module, options, free_gpu_memory
        self._may_start = options.memory is None
        self.started: list[Process] = []
        self.have_go_ahead = threading.Event()  # or have been killed

    def start_for_inputs(self, names: Sequence[str]) -> None:
        """Before any is opened. The first one's size stands for all."""
        with contextlib.suppress(OSError):
            is_small = (first := Path(names[0])).is_file() and first.stat().st_size <= BLOCK_BYTES
            if is_small and not self._options.join:
                self.start_for(len(names))

    def start_for(self, images: int) -> None:
        """Start them, once, if that pays for so many small images. It does not wait for them."""
        if not self._may_start or images < _LEAST_IMAGES:
            return
        self._may_start = False
        self.have_go_ahead.clear()
        atexit.register(self.end)
        cores, gigabytes = thread_count(self._options.threads), memory_allowance() // GIB
        with contextlib.suppress(OSError):  # the system allows no more processes
            # Each process needs a core and a gigabyte, and so does this one.
            for _ in range(min(MOST_WORKERS, cores - 1, gigabytes - 1)):
                self.started.append(start_child(self._module, self._options.backend or ""))
        self._free_gpu_memory.add_done_callback(self._give_go_ahead)

    def _give_go_ahead(self, free_gpu_memory: Future[float]) -> None:
        for count, process in enumerate(self.started, 1):
            assert process.stdin
            if count * _FREE_GPU_BYTES_EACH > free_gpu_memory.result():
                process.kill()
            else:
                with contextlib.suppress(OSError):  # it has ended
                    os.write(process.stdin.fileno(), GO_AHEAD)
        self.have_go_ahead.set()

    def end(self) -> None:
        """None may be at work. At its end the command never gets here, since it skips `atexit`."""
        while self.started:
            self.have_go_ahead.wait()
            (process := self.started.pop()).kill()
            process.communicate()
            self._may_start = True
