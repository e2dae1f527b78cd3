"""A Zarr in a ZIP archive, such as an .ozx."""

import errno
import posixpath
import struct
import threading
import weakref
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpufilt.errors import InputError
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.zarr import NODE_FILES
from gpufilt.formats.zarr.storage import Folder, Storage, require

_LOCAL_HEADER = struct.Struct(
    "<26xHH"
)  # before each member. It ends with the lengths of two fields that follow
_MACOS_LITTER = "__MACOSX/"


class _Contents(NamedTuple):
    archive: zipfile.ZipFile
    file: StoredFile
    members: dict[str, zipfile.ZipInfo]  # by key. Of several with one name, the last counts
    folders: dict[str, set[str]]  # the subfolders of each


class Archive(Storage):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = threading.Lock()
        self._opened: _Contents | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Archive, (self._path,)

    @property
    def _contents(self) -> _Contents:
        with self._turn:
            if not self._opened:
                self._opened = _open(self._path)
                weakref.finalize(self, self._opened.archive.close)
            return self._opened

    def root(self) -> Folder:
        """The innermost folder with all of the Zarr: zipping a folder puts its name before every key."""
        nodes = [posixpath.dirname(key) for key in self._contents.members if key.endswith(NODE_FILES)]
        if not nodes:
            raise InputError(f"{self._path} is a ZIP archive with no Zarr in it", "Unzip it first")
        return Folder(self, posixpath.commonpath(nodes))

    def name(self, key: str) -> str:
        return str(self._path / key)

    def exists(self, key: str) -> bool:
        return key in self._contents.members

    def subfolders(self, key: str) -> list[str]:
        return list(self._contents.folders.get(key, ()))

    def read(self, key: str) -> bytes:
        archive, member = self._contents.archive, self._member(key)
        with self._turn:  # ZipFile counts its open members without a lock
            opened = archive.open(member)
        try:
            return opened.read()
        finally:
            with self._turn:
                opened.close()

    def has_cheap_parts(self, key: str) -> bool:
        """A member that ZIP has compressed can only be unpacked from its start."""
        member = self._contents.members.get(key)
        return bool(member and member.compress_type == zipfile.ZIP_STORED)

    def read_part(self, key: str, offset: int, length: int) -> bytes:
        file, member = self._contents.file, self._member(key)
        start = offset if offset >= 0 else max(0, member.file_size + offset)
        require(self.name(key), member.file_size, start + length)
        if member.compress_type != zipfile.ZIP_STORED:
            return self.read(key)[start : start + length]
        with file.borrow() as handle:
            fields = _LOCAL_HEADER.unpack(file.read_at(handle, member.header_offset, _LOCAL_HEADER.size))
            content_at = member.header_offset + _LOCAL_HEADER.size + sum(fields)
            return file.read_at(handle, content_at + start, length)

    def _member(self, key: str) -> zipfile.ZipInfo:
        if not (member := self._contents.members.get(key)):
            raise FileNotFoundError(errno.ENOENT, "it is not in the archive")
        return member


def _open(path: Path) -> _Contents:
    file, archive = StoredFile(path), zipfile.ZipFile(path)
    members, folders = {}, defaultdict(set)
    for member in archive.infolist():
        key = posixpath.normpath(member.filename.replace("\\", "/")).lstrip("/")  # as PowerShell writes them
        if not member.is_dir() and not key.startswith(_MACOS_LITTER):
            members[key] = member
            folder = posixpath.dirname(key)
            while folder:
                folder, name = posixpath.split(folder)
                folders[folder].add(name)
    return _Contents(archive, file, members, folders)
