"""Wakes the GPU on a thread, while the rest of the program is still being imported.

That takes a fifth of a second and needs no GIL. The back end later finds the same primary context ready.
"""

import contextlib
import math
import os
import threading
from concurrent.futures import Future

from gpufilt.errors import BackendError


def wake_gpu(backend: str | None, makes_context: bool = True) -> Future[float]:
    """Unless that back end is the CPU. Without a context it only starts the driver, and takes no memory.

    It gives the bytes that are free on the GPU once the context is made, or infinity if none is.
    """
    free_memory: Future[float] = Future()

    def wake() -> None:
        free = math.inf
        try:
            with contextlib.suppress(BackendError):  # opening the back end meets it again, and reports it
                found = device(0)
                if makes_context:
                    found.open()
                    with found.active():
                        free = found.free_memory()
        finally:
            free_memory.set_result(free)

    if (backend or os.environ.get("GPUFILT_BACKEND")) == "cpu":
        free_memory.set_result(math.inf)
    else:
        from gpufilt.backends.cuda.driver import device

        # Each of the driver's queues to the GPU, eight by default, takes time to set up and to take down.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "2")
        threading.Thread(target=wake, name="gpufilt_wake", daemon=True).start()
    return free_memory
