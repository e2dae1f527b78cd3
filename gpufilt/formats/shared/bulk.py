"""A file for writing gigabytes."""

import ctypes
import io
import mmap
import os
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpufilt.core.regions import cut
from gpufilt.formats.shared.parallel import run_tasks

_BULK_BYTES = 1 << 20
_KEEP_SIZE = 1
_LEAST_MAPPED_FILE = 16 << 20  # a mapping takes more work than a write, and gains only if threads share it
_LEAST_MAPPED_WRITE = 2 << 20  # a smaller one into such a file is written plainly
_WINDOW_BYTES = 256 << 20  # of one mapping. Making one waits for all copies, and stops them
_PIECE_BYTES = 4 << 20  # that a thread fills at once, since they count as the process's memory
_MOST_COPIERS = 8  # threads of one write
_EXT4 = 0xEF53
_POPULATE_WRITE = 23


class BulkFile(io.BufferedWriter):
    """A file whose large writes come with hints to Linux. A hint that is not taken changes nothing."""

    def __init__(self, path: Path, will_be_flushed: bool = False, mode: str = "x+") -> None:
        super().__init__(io.FileIO(path, mode))
        self._will_be_flushed = will_be_flushed
        self._turn = threading.Lock()
        self._is_mappable = False
        self._window = lru_cache(2)(self._map)

    def close(self) -> None:
        if hasattr(self, "_window"):  # not if opening failed
            self._window.cache_clear()
        super().close()

    def write(self, data: Any, /) -> int:
        size = memoryview(data).nbytes
        if size < _BULK_BYTES or sys.platform != "linux":
            return super().write(data)
        start = self.tell()
        self._reserve(start, size, _KEEP_SIZE)
        super().write(data)
        self._start_flushing(start, size)
        return size

    def share(self, start: int, size: int, threads: int) -> None:
        """Let threads fill so many bytes side by side, where that is known to be safe and quicker.

        Writes to one file take turns in the kernel, and copies into a mapping of it do not. On ext4, reserved
        blocks cannot run out under a mapping. Network and copy-on-write file systems promise no such thing.
        """
        if sys.platform == "linux" and size >= _LEAST_MAPPED_FILE:
            import resource

            status = (ctypes.c_long * 32)()  # a `struct statfs`, which starts with the file system's kind
            is_ext4 = _libc().fstatfs(self.fileno(), status) == 0 and status[0] == _EXT4
            has_room = resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY
            self._is_mappable = is_ext4 and has_room and self._reserve(start, size, 0)
            self._end, self._copiers = start + size, min(threads, _MOST_COPIERS)

    def write_at(self, start: int, content: np.ndarray) -> None:
        """From any thread. `content` is contiguous."""
        if self._is_mappable and content.nbytes >= _LEAST_MAPPED_WRITE:
            with suppress(OSError):  # a plain write names the cause, if it is more than an old kernel
                flat = content.reshape(-1).view(np.uint8)
                pieces = cut(range(start, start + len(flat)), _PIECE_BYTES)
                tasks = (partial(self._copy, at.start, flat[at.start - start :][: len(at)]) for at in pieces)
                run_tasks(tasks, self._copiers, len(flat))
                self._start_flushing(start, len(flat))
                return
            self._is_mappable = False
        with self._turn:  # Windows has no pwrite
            self.seek(start)
            self.write(content.data)

    def _map(self, first: int) -> np.ndarray:
        mapping = mmap.mmap(self.fileno(), min(_WINDOW_BYTES, self._end - first), offset=first)
        window = np.frombuffer(mapping, np.uint8)
        _advise(window, mmap.MADV_HUGEPAGE)
        return window

    def _copy(self, start: int, piece: np.ndarray) -> None:
        with self._turn:
            window = self._window(start - start % _WINDOW_BYTES)
        place = window[start % _WINDOW_BYTES :][: len(piece)]
        # Without this, a page that cannot be had would end the process with SIGBUS.
        if not _advise(place, _POPULATE_WRITE):
            raise OSError("the mapping cannot be filled")
        place[:] = piece
        _advise(place, mmap.MADV_DONTNEED)  # the file keeps them

    def _reserve(self, start: int, size: int, mode: int) -> bool:
        """Blocks reserved in one call spare ext4 its accounting for each page."""
        return _libc().fallocate(self.fileno(), mode, ctypes.c_int64(start), ctypes.c_int64(size)) == 0

    def _start_flushing(self, start: int, size: int) -> None:
        if self._will_be_flushed:  # so that the final fsync has little to wait for
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), start, size, os.POSIX_FADV_DONTNEED)


def _advise(memory: np.ndarray, advice: int) -> bool:
    """Unlike `mmap.madvise`, it lets other threads run while it waits."""
    address = memory.ctypes.data
    skipped = address % mmap.PAGESIZE
    return not _libc().madvise(
        ctypes.c_void_p(address - skipped), ctypes.c_size_t(skipped + len(memory)), advice
    )


@cache
def _libc() -> ctypes.CDLL:
    """Its calls release the GIL. And where fallocate is lacking, os.posix_fallocate writes to every block."""
    return ctypes.CDLL(None)
