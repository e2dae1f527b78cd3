"""An input file on disk, and the failures that reading it can end in."""

import logging
import operator
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import FileIO
from pathlib import Path

import numpy as np

from gpufilt.errors import GpufiltError, InputError

COPY_AGAIN = "Copy or export it again"
DEFLATE_RATIO = 1032  # the best that zlib and gzip can reach
BINARY = getattr(os, "O_BINARY", 0)  # for `os.open`, or Windows would change line ends
_MOST_SKIPPED_BYTES = 1 << 17  # between the spans that one call reads

Content = bytes | bytearray | memoryview

# The decoders' logs would reach stderr. What matters in them is checked here, and raised.
for _decoder in ("tifffile", "imagecodecs"):
    logging.getLogger(_decoder).addHandler(logging.NullHandler())


class reading:
    """Turn whatever the system or a decoder raises on a bad file into an InputError that names it.

    It is a class, since a generator would cost each of thousands of small files several times as much.
    """

    def __init__(self, name: object) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        # Decoders have no common base class, and trip in many ways on damaged data.
        if not isinstance(error, Exception) or isinstance(error, GpufiltError):
            return
        if isinstance(error, MemoryError):
            raise InputError(f"{self._name} needs more memory to decode than there is") from None
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{self._name} cannot be read: {error.strerror}") from error
        detail = str(error) or type(error).__name__
        raise InputError(f"{self._name} is damaged or cannot be decoded ({detail})", COPY_AGAIN) from error


def decoded(content: bytes) -> str:
    """Text in UTF-8 or, as Windows' programs save it, in UTF-16 with a byte-order mark."""
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "replace")


def not_regular(path: Path) -> InputError:
    return InputError(f"{path} is not a regular file", "Save the image to a file first")


Stamp = tuple[int, int]
"""A file's size and the time of its last change."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def _present_stamp(path: Path) -> Stamp:
    with reading(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise not_regular(path)
    if status.st_size == 0:
        raise InputError(f"{path} is empty (0 bytes)", COPY_AGAIN)
    return stamp_of(status)


def read_up_to(file: int, offset: int, count: int) -> bytes:
    """From a file descriptor. There are fewer than `count` bytes only if the file ends before.

    Only Windows needs a seek. It is spared elsewhere, since threads queue for the GIL after each system call.
    """
    content = b""
    while missing := count - len(content):  # one call reads at most 2 GB
        if sys.platform == "win32":
            os.lseek(file, offset + len(content), os.SEEK_SET)
            more = os.read(file, missing)
        else:
            more = os.pread(file, missing, offset + len(content))
        if not more:
            break
        content += more
    return content


def _read_into(handle: FileIO, offset: int, buffer: memoryview) -> int:
    if sys.platform != "win32":
        return os.preadv(handle.fileno(), [buffer], offset)
    handle.seek(offset)
    return handle.readinto(buffer)


def read_spans(read: Callable[[int, int], bytes], offsets: list[int], counts: list[int]) -> list[Content]:
    """Those that lie together take one call of `read`, which is given an offset and a count."""
    start, stop = min(offsets), max(map(operator.add, offsets, counts))
    if stop - start - sum(counts) > _MOST_SKIPPED_BYTES:
        halves = slice(len(offsets) // 2), slice(len(offsets) // 2, None)
        return [each for half in halves for each in read_spans(read, offsets[half], counts[half])]
    together = memoryview(read(start, stop - start))
    return [together[offset - start :][:count] for offset, count in zip(offsets, counts, strict=True)]


class StoredFile:
    """A file as it was when its headers were read.

    It is open only while it is read, so that a set of thousands holds no descriptors.
    """

    def __init__(self, path: Path, stamp: Stamp | None = None) -> None:
        """A caller that has just looked at the file passes its `stamp`, which spares a system call."""
        self.path, self.stamp = path, stamp or _present_stamp(path)
        self.size = self.stamp[0]
        self._turn, self._borrowers, self._lent = threading.Lock(), 0, ExitStack()
        self._idle: list[FileIO] = []

    @contextmanager
    def open(self) -> Iterator[FileIO]:
        with reading(self.path), FileIO(self.path) as handle:
            yield handle
            status = os.fstat(handle.fileno())
            if stamp_of(status) != self.stamp:
                raise self._changed(status.st_size)

    @contextmanager
    def borrow(self) -> Iterator[FileIO]:
        """As `open`, but at any position. Threads pass handles on, and the last checks and closes them."""
        with self._turn:
            self._borrowers += 1
            handle = self._idle.pop() if self._idle else None
        try:
            handle = handle or self._lent.enter_context(self.open())
            with reading(self.path):
                yield handle
            self._idle.append(handle)
        finally:
            with ExitStack() as closing, self._turn:
                self._borrowers -= 1
                if not self._borrowers:
                    self._idle.clear()
                    closing.push(self._lent.pop_all())

    def fill(self, handle: FileIO, offset: int, buffer: np.ndarray) -> None:
        """Fill a flat buffer of bytes from `offset` on."""
        rest = buffer.data
        while rest:
            if not (count := _read_into(handle, offset, rest)):
                raise self._changed(offset)
            offset, rest = offset + count, rest[count:]

    def read_at(self, handle: FileIO, offset: int, count: int) -> bytes:
        content = read_up_to(handle.fileno(), offset, count)
        if len(content) < count:
            raise self._changed(offset + len(content))
        return content

    def read_spans(self, handle: FileIO, offsets: list[int], counts: list[int]) -> list[Content]:
        return read_spans(partial(self.read_at, handle), offsets, counts)

    def read_all(self) -> bytes:
        with self.open() as handle:
            return self.read_at(handle, 0, self.size)

    def require(self, end: int, what: str) -> None:
        """Refuse the file if `what`, which ends at byte `end`, is not all there."""
        if end > self.size:
            raise InputError(
                f"{self.path} is cut short: it has {self.size:,} bytes, but needs {end:,} for {what}",
                COPY_AGAIN,
            )

    def require_plausible(self, claimed: int, stored: int, best_ratio: int) -> None:
        """Refuse a header that claims more bytes of pixels than `stored` compressed bytes can unpack to."""
        if claimed > stored * best_ratio:
            raise self.damaged(
                f"its header claims {claimed:,} bytes of pixels, more than {stored:,} can hold"
            )

    def damaged(self, how: str) -> InputError:
        return InputError(f"{self.path} is damaged: {how}", COPY_AGAIN)

    def _changed(self, size: int) -> InputError:
        change = "shrank" if size < self.size else "changed"
        return InputError(
            f"{self.path} {change} while it was read", "Run again once nothing is writing to it"
        )
