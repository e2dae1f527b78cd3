"""Makes the CUDA context on a thread, while the rest of the program is still being imported.

That takes a fifth of a second and needs no GIL. The back end later finds the same primary context ready.
"""

import contextlib
import os
import threading

from gpufilt.backends.cuda.driver import device
from gpufilt.errors import BackendError


def wake_gpu() -> None:
    # Each of the driver's queues to the GPU, eight by default, takes time to set up and to take down.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "2")

    def open_device() -> None:
        with contextlib.suppress(BackendError):  # opening the back end meets it again, and reports it
            device(0).open()

    threading.Thread(target=open_device, name="gpufilt_wake", daemon=True).start()
