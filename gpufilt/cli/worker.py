"""The program of a batch's worker process: see `engine/batches/workers.py`."""

import os
import sys

from gpufilt.cli import signals, speed_up_imports
from gpufilt.engine.head_start import wake_gpu

if __name__ == "__main__":
    signals.ignore()  # the command hears them too, and ends its workers between two images
    speed_up_imports()
    wake_gpu(sys.argv[1], makes_context=False)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's chatter is no answer

    from gpufilt.engine.batches.serving import serve
    from gpufilt.engine.memory import keep_freed_memory

    keep_freed_memory()
    serve(sys.stdin.buffer, answers)
