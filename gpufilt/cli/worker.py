"""The program of a batch's worker process: see `engine/batches/workers.py`."""

import os
import sys
import threading

from gpufilt.cli import signals, speed_up_imports
from gpufilt.engine.batches.processes import GO_AHEAD
from gpufilt.engine.head_start import wake_gpu


def _wake_gpu_once_allowed(backend: str) -> None:
    wake_gpu(backend, makes_context=False).result()
    if sys.stdin.buffer.read(len(GO_AHEAD)):
        wake_gpu(backend)


def _work(backend: str) -> None:
    signals.ignore()  # the command hears them too, and ends when its workers are between two images
    speed_up_imports()
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's chatter is no answer
    (waking := threading.Thread(target=_wake_gpu_once_allowed, args=[backend])).start()
    from gpufilt.engine.batches.serving import serve
    from gpufilt.engine.memory import keep_freed_memory

    keep_freed_memory()
    waking.join()
    serve(sys.stdin.buffer, answers)


if __name__ == "__main__":
    try:
        _work(sys.argv[1])
    finally:
        os._exit(1)
