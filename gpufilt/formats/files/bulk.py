"""A file for writing gigabytes."""

import ctypes
import io
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

_BULK_BYTES = 1 << 20
_KEEP_SIZE = 1


class BulkFile(io.BufferedWriter):
    """A new file whose large writes come with hints to Linux. A hint that is not taken changes nothing."""

    def __init__(self, path: Path, will_be_flushed: bool) -> None:
        super().__init__(io.FileIO(path, "x"))
        self._will_be_flushed = will_be_flushed

    def write(self, data: Any, /) -> int:
        size = memoryview(data).nbytes
        if size < _BULK_BYTES or sys.platform != "linux":
            return super().write(data)
        start = self.tell()
        # Blocks reserved in one call spare ext4 its accounting for each page.
        _libc().fallocate(self.fileno(), _KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(size))
        super().write(data)
        if self._will_be_flushed:  # start the disk now, so that the final fsync has little to wait for
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), start, size, os.POSIX_FADV_DONTNEED)
        return size


@cache
def _libc() -> ctypes.CDLL:
    """os.posix_fallocate will not do: where the file system lacks the call, it writes to every block."""
    return ctypes.CDLL(None)
