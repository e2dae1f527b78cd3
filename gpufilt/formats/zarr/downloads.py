"""Fetches chunks before they are needed, so that the threads that decode them do not wait for the server."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from gpufilt.core.regions import Shape

_MOST_REQUESTS = 64
_SHARE_FOR_LATER = 3 / 4  # of the memory. The rest is kept for chunks that a read is waiting for


class Download(NamedTuple):
    """One chunk of one array."""

    fetch: Callable[[Shape], Any]
    chunk: Shape  # its index
    size: int  # the most bytes that it may have


@functools.cache
def _requesting(process: int) -> ThreadPoolExecutor:
    """One for all arrays, of which a job may open thousands. A forked process needs its own."""
    return ThreadPoolExecutor(_MOST_REQUESTS, "gpufilt-download")


class Downloads:
    """Chunks that were asked for. Those being fetched or waiting to be taken stay within `memory` bytes."""

    def __init__(self, memory: int) -> None:
        self._memory, self._used = memory, 0
        self._turn = threading.Lock()
        self._urgent: OrderedDict[Download, None] = OrderedDict()  # two queues, of those not yet started
        self._later: OrderedDict[Download, None] = OrderedDict()
        self._started: dict[Download, Future[Any]] = {}

    def ask_for(self, downloads: Iterable[Download], is_urgent: bool) -> None:
        """Each must be taken in the end. `downloads` is consumed while no other thread can take any."""
        with self._turn:
            for download in downloads:
                if download not in self._started and download not in self._urgent:
                    self._later.pop(download, None)
                    (self._urgent if is_urgent else self._later)[download] = None
            self._start_more()

    def take(self, download: Download) -> Any:
        """It is fetched now, if it was not yet started. A failure drops all others that are waiting."""
        with self._turn:
            self._urgent.pop(download, None)
            self._later.pop(download, None)
            if started := self._started.pop(download, None):
                self._used -= download.size
            self._start_more()
        try:
            return started.result() if started else download.fetch(download.chunk)
        except BaseException:
            self._drop_all()
            raise

    def _start_more(self) -> None:
        for queue, memory in (self._urgent, self._memory), (self._later, self._memory * _SHARE_FOR_LATER):
            while queue and self._used + next(iter(queue)).size <= memory:
                download, _ = queue.popitem(last=False)
                self._started[download] = _requesting(os.getpid()).submit(download.fetch, download.chunk)
                self._used += download.size

    def _drop_all(self) -> None:
        with self._turn:
            for future in self._started.values():
                future.cancel()
            for each in self._urgent, self._later, self._started:
                each.clear()
            self._used = 0
