"""The command line. NumPy is imported only once the words are parsed, and Rich for help or a terminal."""

import gc
import os
import sys
from typing import NoReturn

from gpufilt.cli import signals, streams


def main() -> NoReturn:
    try:
        signals.install()
        try:
            status = _run()
        finally:
            signals.ignore()
            signals.check()
    except signals.Interrupted as interruption:
        streams.tell(f"gpufilt: {interruption}")
        status = interruption.status
    streams.flush()
    # Every output is closed by now. Tearing down the interpreter and a GPU context would only take time.
    os._exit(status)


def _run() -> int:
    streams.prepare()
    speed_up_imports()
    from gpufilt.cli.commands import run

    return run(sys.argv[1:])


def speed_up_imports() -> None:
    """They are most of a small job. So BLAS gets no pool of threads, and garbage is seldom collected."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
