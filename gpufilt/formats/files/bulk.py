"""A file for writing gigabytes."""

import ctypes
import io
import mmap
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_BULK_BYTES = 1 << 20
_KEEP_SIZE = 1
_LEAST_MAPPED = 2 << 20  # bytes that pay for a mapping
_MOST_MAPPED = 16 << 20  # at once, since they count as the process's memory
_EXT4 = 0xEF53
_POPULATE_WRITE = 23


class BulkFile(io.BufferedWriter):
    """A file whose large writes come with hints to Linux. A hint that is not taken changes nothing."""

    def __init__(self, path: Path, will_be_flushed: bool = False, mode: str = "x+") -> None:
        super().__init__(io.FileIO(path, mode))
        self._will_be_flushed = will_be_flushed
        self._turn = threading.Lock()
        self._is_mappable = False

    def write(self, data: Any, /) -> int:
        size = memoryview(data).nbytes
        if size < _BULK_BYTES or sys.platform != "linux":
            return super().write(data)
        start = self.tell()
        self._reserve(start, size, _KEEP_SIZE)
        super().write(data)
        self._start_flushing(start, size)
        return size

    def share(self, start: int, size: int) -> None:
        """Let threads fill so many bytes side by side, where that is known to be safe and quicker.

        Writes to one file take turns in the kernel, and copies into a mapping of it do not. On ext4, reserved
        blocks cannot run out under a mapping. Network and copy-on-write file systems promise no such thing.
        """
        if sys.platform == "linux" and size >= _LEAST_MAPPED:
            status = (ctypes.c_long * 32)()  # a `struct statfs`, which starts with the file system's kind
            is_ext4 = _libc().fstatfs(self.fileno(), status) == 0 and status[0] == _EXT4
            self._is_mappable = is_ext4 and self._reserve(start, size, 0)

    def write_at(self, start: int, content: np.ndarray) -> None:
        """From any thread. `content` is contiguous."""
        if self._is_mappable and content.nbytes >= _LEAST_MAPPED:
            with suppress(OSError):  # a plain write names the cause, if it is more than an old kernel
                self._copy(start, content.reshape(-1).view(np.uint8))
                return
            self._is_mappable = False
        with self._turn:  # Windows has no pwrite
            self.seek(start)
            self.write(content.data)

    def _copy(self, start: int, content: np.ndarray) -> None:
        for first in range(start - start % _MOST_MAPPED, start + len(content), _MOST_MAPPED):
            part = content[max(0, first - start) : first + _MOST_MAPPED - start]
            skipped = max(0, start - first)
            with mmap.mmap(self.fileno(), skipped + len(part), offset=first) as mapping:
                mapping.madvise(mmap.MADV_HUGEPAGE)
                # Without this, a page that cannot be had would end the process with SIGBUS.
                address = np.frombuffer(mapping, np.uint8).ctypes.data
                if _libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(len(mapping)), _POPULATE_WRITE):
                    raise OSError("the mapping cannot be filled")
                np.frombuffer(mapping, np.uint8, offset=skipped)[:] = part
        self._start_flushing(start, len(content))

    def _reserve(self, start: int, size: int, mode: int) -> bool:
        """Blocks reserved in one call spare ext4 its accounting for each page."""
        return _libc().fallocate(self.fileno(), mode, ctypes.c_int64(start), ctypes.c_int64(size)) == 0

    def _start_flushing(self, start: int, size: int) -> None:
        if self._will_be_flushed:  # so that the final fsync has little to wait for
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), start, size, os.POSIX_FADV_DONTNEED)


@cache
def _libc() -> ctypes.CDLL:
    """Its calls release the GIL. And where fallocate is lacking, os.posix_fallocate writes to every block."""
    return ctypes.CDLL(None)
