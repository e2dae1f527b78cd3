"""Wakes the GPU on a thread, while the rest of the program is still being imported.

That takes a fifth of a second and needs no GIL. The back end later finds the same primary context ready.
"""

import contextlib
import os
import threading

from gpufilt.errors import BackendError


def wake_gpu(backend: str | None, makes_context: bool = True) -> None:
    """Unless that back end is the CPU. Without a context it only starts the driver, and takes no memory."""
    if (backend or os.environ.get("GPUFILT_BACKEND")) == "cpu":
        return
    from gpufilt.backends.cuda.driver import device

    # Each of the driver's queues to the GPU, eight by default, takes time to set up and to take down.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "2")

    def wake() -> None:
        with contextlib.suppress(BackendError):  # opening the back end meets it again, and reports it
            found = device(0)
            if makes_context:
                found.open()

    threading.Thread(target=wake, name="gpufilt_wake", daemon=True).start()
