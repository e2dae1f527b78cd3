"""Finds out, by trying, how a batch's small images of one kind are filtered fastest.

Threads gain where codecs, kernels or a slow disk take the time. Where Python does, they only queue for the
GIL, and what that costs differs from one machine to the next. Worker processes have no such limit, but are
slow to start.
"""

import math
from enum import Enum, auto

from gpufilt.engine.batches.workers import Workers
from gpufilt.engine.runner import TICK_SECONDS

_TIMED_ALONE = 3  # images. The first also loads the kernels
_TIMED_ASIDE = 24
_LEAST_GAIN = 1.15  # from threads. Inline, an image is about so much quicker than alone
_FREE_BYTES = 1 << 17  # below which an image's time hardly follows its size


class Way(Enum):
    ALONE = auto()  # with the whole runner, as a large image is
    ASIDE = auto()  # beside others, each on a thread that does its blocks too
    INLINE = auto()  # on the caller's thread, blocks and all
    WORKER = auto()  # in another process


class Pace:
    """Sizes are in bytes, and times in seconds."""

    def __init__(self) -> None:
        self._alone: list[float] = []  # times, for each byte
        self._aside: list[int] = []  # sizes
        self._first_start = math.inf  # of those
        self._threads_gain = True

    def way(self, size: int, workers: Workers) -> Way:
        if len(self._alone) < _TIMED_ALONE:
            return Way.ALONE
        # A signal has to wait for an image that is inline or in a worker.
        if min(self._alone) * _counted(size) >= TICK_SECONDS:
            return Way.ASIDE
        if workers.are_ready:
            return Way.WORKER if workers.have_room else Way.INLINE
        return Way.ASIDE if self._threads_gain else Way.INLINE

    def ran_alone(self, size: int, seconds: float) -> None:
        if len(self._alone) < _TIMED_ALONE:
            self._alone.append(seconds / _counted(size))

    def ran_aside(self, size: int, start: float, end: float) -> None:
        if len(self._aside) < _TIMED_ASIDE:
            self._aside.append(_counted(size))
            self._first_start = min(self._first_start, start)
            if len(self._aside) == _TIMED_ASIDE:
                alone = min(self._alone) * sum(self._aside)
                self._threads_gain = alone > _LEAST_GAIN * (end - self._first_start)


def _counted(size: int) -> int:
    return max(size, _FREE_BYTES)
