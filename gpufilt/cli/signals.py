"""Signals become an exception in the main thread, so that temporary files are removed on the way out."""

import contextlib
import signal
import time
from collections.abc import Iterator

CLEANUP_SECONDS = 5
"""For this long after a signal further ones are ignored, so that a double Ctrl-C leaves no litter."""

_BREAK = getattr(signal, "SIGBREAK", None)  # Ctrl-Break, which is how Windows asks a process to end
_first: tuple[int, float] | None = None  # the signal's number, and when it came
_is_deferred = False


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__("interrupted" if number == signal.SIGINT else "terminated")
        self.status = 128 + (signal.SIGTERM if number == _BREAK else number)


def install() -> None:
    for number in _handled():
        signal.signal(number, _interrupt)


def check() -> None:
    """Raise again for a signal whose exception a finalizer swallowed, or an import turned into another."""
    if _first:
        raise Interrupted(_first[0])


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A first signal waits for `check`, so that it cannot land amid making or removing a temporary file."""
    global _is_deferred
    before, _is_deferred = _is_deferred, True
    try:
        yield
    finally:
        _is_deferred = before


def ignore() -> None:
    """The status is settled."""
    for number in _handled():
        signal.signal(number, signal.SIG_IGN)


def _interrupt(number: int, frame: object) -> None:
    global _first
    if _first is None:
        _first = number, time.monotonic()
        if _is_deferred:
            return
    elif time.monotonic() - _first[1] < CLEANUP_SECONDS:
        return
    check()


def _handled() -> list[signal.Signals]:
    hangup = getattr(signal, "SIGHUP", None)
    under_nohup = hangup is None or signal.getsignal(hangup) == signal.SIG_IGN
    return list(filter(None, [signal.SIGINT, signal.SIGTERM, _BREAK, None if under_nohup else hangup]))
