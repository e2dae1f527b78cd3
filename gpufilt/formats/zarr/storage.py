"""Where a Zarr's files are kept. This is the interface, and a disk. Other modules add the rest.

Files on a disk go through `os` alone. On many cores the GIL sets the pace, and both pathlib and the further
system calls of `open` would cost more of it than all the rest.
"""

# ruff: noqa: PTH105, PTH113

import errno
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpufilt.errors import InputError
from gpufilt.formats.shared.stored import BINARY, COPY_AGAIN, Content, read_spans, read_up_to
from gpufilt.formats.zarr import NODE_FILES

_BUFFER_BYTES = 1 << 19  # in which a shard's small chunks gather, to be written in one call

REWRITING = "rewriting"
"""The folder of an unfinished output in which a file is written that is to replace another."""


class UnreachableError(InputError):
    """A server has failed, which says nothing of what it holds."""


class Storage(ABC):
    """Files by their keys, such as "0/c/1/2". It is picklable, and threads may share it.

    Only a file that is not there raises FileNotFoundError.
    """

    is_remote = False  # each call waits for a server

    @abstractmethod
    def name(self, key: str) -> str:
        """For messages."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def read(self, key: str) -> Content: ...

    @abstractmethod
    def read_part(self, key: str, offset: int, length: int) -> Content:
        """A negative offset counts from the end. Raises InputError if the file is too short."""

    def read_parts(self, key: str, spans: Sequence[range]) -> list[Content]:
        return [self.read_part(key, span.start, len(span)) for span in spans]

    def has_shard(self, key: str, index_offset: int, index_length: int) -> bool:
        """As `exists`. It comes before `has_cheap_parts`, and before that part of the file is read."""
        return self.exists(key)

    def has_cheap_parts(self, key: str) -> bool:
        """Whether a part of that file costs less than all of it. If not, its like are best read whole."""
        return True

    @abstractmethod
    def subfolders(self, key: str) -> list[str] | None:
        """Their names. None if they cannot be listed."""

    def is_node(self, key: str) -> bool:
        """Whether that folder is an array or a group."""
        return any(self.exists(posixpath.join(key, name)) for name in NODE_FILES)

    def is_still_node(self, key: str) -> bool:
        """Likewise, but from nothing that was remembered."""
        return self.is_node(key)

    def path(self, key: str) -> Path | None:
        """If it is a file or a folder of its own on a disk."""
        return None

    def write(self, key: str, parts: Sequence[Content]) -> None:
        """A file of these parts, end to end. Raises OSError or OutputError."""
        raise NotImplementedError(f"{self.name(key)} can only be read")


@dataclass(frozen=True)
class Folder:
    """A group or an array, or a place where one may be."""

    storage: Storage
    key: str = ""

    @classmethod
    def on_disk(cls, path: Path) -> "Folder":
        return cls(Disk(path))

    def __truediv__(self, name: str) -> "Folder":
        key = posixpath.normpath(self.key_of(name))
        return Folder(self.storage, "" if key == "." else key)

    def __str__(self) -> str:
        return self.storage.name(self.key)

    def key_of(self, name: str) -> str:
        return f"{self.key}/{name}" if self.key else name

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def path(self) -> Path | None:
        return self.storage.path(self.key)

    def has(self, name: str) -> bool:
        return self.storage.exists(self.key_of(name))

    def is_node(self) -> bool:
        return self.storage.is_node(self.key)


class Disk(Storage):
    def __init__(self, root: Path) -> None:
        self._root = str(root)

    def name(self, key: str) -> str:
        return f"{self._root}{os.sep}{key.replace('/', os.sep)}" if key else self._root

    def path(self, key: str) -> Path:
        return Path(self.name(key))

    def exists(self, key: str) -> bool:
        return os.path.isfile(self.name(key))

    def subfolders(self, key: str) -> list[str]:
        return [member.name for member in self.path(key).iterdir() if member.is_dir()]

    def read(self, key: str) -> bytes:
        with self._opened(key) as (file, size):
            return self._read_at(key, file, size, 0, size)

    def read_part(self, key: str, offset: int, length: int) -> bytes:
        with self._opened(key) as (file, size):
            return self._read_at(key, file, size, offset if offset >= 0 else max(0, size + offset), length)

    def read_parts(self, key: str, spans: Sequence[range]) -> list[Content]:
        offsets, lengths = [span.start for span in spans], [span.stop - span.start for span in spans]
        with self._opened(key) as (file, size):
            return read_spans(partial(self._read_at, key, file, size), offsets, lengths)

    def _read_at(self, key: str, file: int, size: int, start: int, length: int) -> bytes:
        require(name := self.name(key), size, start + length)
        content = read_up_to(file, start, length)
        require(name, len(content), length)
        return content

    @contextmanager
    def _opened(self, key: str) -> Iterator[tuple[int, int]]:
        """A file's descriptor, and its size."""
        try:
            file = os.open(self.name(key), os.O_RDONLY | BINARY)
        except NotADirectoryError as error:
            raise FileNotFoundError(errno.ENOENT, error.strerror) from error
        try:
            yield file, os.fstat(file).st_size
        finally:
            os.close(file)

    def write(self, key: str, parts: Sequence[Content]) -> None:
        path = self.name(key)
        try:
            try:
                _write_new(path, parts)
            except FileNotFoundError:
                self._make_folder(posixpath.dirname(key))
                _write_new(path, parts)
        except FileExistsError:
            # A task may run twice at once, with codecs that give other bytes. The two must never mix.
            _write_new(beside := self.name(f"{REWRITING}/{os.urandom(8).hex()}"), parts)
            os.replace(beside, path)

    def _make_folder(self, key: str) -> None:
        """With those above it, but never an array's own: no late worker may revive an abandoned output."""
        if "/" not in key:
            return
        try:
            self.path(key).mkdir(exist_ok=True)
        except FileNotFoundError:
            self._make_folder(posixpath.dirname(key))
            self.path(key).mkdir(exist_ok=True)


def _write_new(path: str, parts: Sequence[Content]) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o666)
    try:
        if len(parts) > 1:  # a shard
            with open(file, "wb", _BUFFER_BYTES, closefd=False) as buffered:
                buffered.writelines(parts)
            return
        rest = memoryview(parts[0])
        while rest:
            rest = rest[os.write(file, rest) :]
    finally:
        os.close(file)


def require(name: str, size: int, needed: int) -> None:
    if size < needed:
        raise InputError(f"{name} is cut short: it has {size:,} bytes, but needs {needed:,}", COPY_AGAIN)
