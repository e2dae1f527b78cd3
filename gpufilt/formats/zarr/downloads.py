"""Fetches chunks before they are needed, so that the threads that decode them do not wait for the server."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from gpufilt.core.regions import Shape

_MOST_REQUESTS = 64
_SHARE_FOR_LATER = 3 / 4  # of the room. The rest is kept for chunks that a read is waiting for

Fetched = TypeVar("Fetched")


class Downloads(Generic[Fetched]):
    """Chunks go by their indices. At most `room` are under way, or have come and wait to be taken."""

    def __init__(self, fetch: Callable[[Shape], Fetched], room: int) -> None:
        self._fetch, self._room = fetch, room
        self._pool = ThreadPoolExecutor(min(room, _MOST_REQUESTS), "gpufilt-download")
        self._turn = threading.Lock()
        self._urgent: OrderedDict[Shape, None] = OrderedDict()  # two queues, of those not yet started
        self._later: OrderedDict[Shape, None] = OrderedDict()
        self._started: dict[Shape, Future[Fetched]] = {}

    def ask_for(self, indices: Iterable[Shape], is_urgent: bool) -> None:
        """Each must be taken in the end. `indices` is consumed while no other thread can take any."""
        with self._turn:
            for index in indices:
                if index not in self._started and index not in self._urgent:
                    self._later.pop(index, None)
                    (self._urgent if is_urgent else self._later)[index] = None
            self._start_more()

    def take(self, index: Shape) -> Fetched:
        """It is fetched now, if it was not yet started. A failure drops all others that are waiting."""
        with self._turn:
            self._urgent.pop(index, None)
            self._later.pop(index, None)
            started = self._started.pop(index, None)
            self._start_more()
        try:
            return started.result() if started else self._fetch(index)
        except BaseException:
            self._drop_all()
            raise

    def _start_more(self) -> None:
        for queue, room in (self._urgent, self._room), (self._later, int(self._room * _SHARE_FOR_LATER)):
            while queue and len(self._started) < room:
                index, _ = queue.popitem(last=False)
                self._started[index] = self._pool.submit(self._fetch, index)

    def _drop_all(self) -> None:
        with self._turn:
            for future in self._started.values():
                future.cancel()
            for each in self._urgent, self._later, self._started:
                each.clear()
