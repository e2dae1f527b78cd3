"""What pylibCZIrw would pass over without a word, found in the segments of which a CZI file is made."""

import os
import struct
from collections.abc import Iterator

from gpufilt.errors import InputError
from gpufilt.formats.shared.stored import COPY_AGAIN, StoredFile

EXPORT = "Export it from ZEN as OME-TIFF"

_SEGMENT = struct.Struct("<16sQQ")  # its kind, and the bytes that it has room for and that it uses
_FILE_HEADER = struct.Struct("<48xiqq")  # its number in a set, and the places of its directory and XML
_DIRECTORY = struct.Struct("<i124x")  # the number of entries
_ENTRY = struct.Struct("<6xqi10xi")  # the subblock's place and file, and how many dimensions follow
_DIMENSION = struct.Struct("<4sii8x")  # its letter, and the subblock's start and length along it


def _end_of_whole_segments(file: StoredFile) -> int:
    """The library would notice a cut only on reaching it."""
    with file.open() as handle:
        while len(header := handle.read(_SEGMENT.size)) == _SEGMENT.size:
            kind, allotted, used = _SEGMENT.unpack(header)
            if not kind.startswith((b"ZISRAW", b"DELETED")):
                return file.size
            if handle.tell() + (used or allotted) > file.size:
                return handle.tell() - _SEGMENT.size
            handle.seek(allotted, os.SEEK_CUR)
    return file.size - len(header) if header.startswith(b"Z") else file.size


def cut_short(file: StoredFile, what: str) -> InputError:
    return InputError(f"{file.path} is cut short, and lacks {what}", COPY_AGAIN)


def checked_subblocks(file: StoredFile) -> set[int | None]:
    """The numbers of the scenes that a cut has reached. Refuses a file of which none can be read.

    The library takes each subblock for one plane, and looks for it in this file.
    """
    end = _end_of_whole_segments(file)
    with file.open() as handle:
        file.require(_SEGMENT.size + _FILE_HEADER.size, "its header")
        header = file.read_at(handle, _SEGMENT.size, _FILE_HEADER.size)
        own_part, position, xml_position = _FILE_HEADER.unpack(header)
        file.require(position + _SEGMENT.size, "its directory")
        kind, allotted, used = _SEGMENT.unpack(file.read_at(handle, position, _SEGMENT.size))
        if not kind.startswith(b"ZISRAWDIRECTORY"):
            raise file.damaged("it has no directory, as when an acquisition breaks off")
        file.require(position + _SEGMENT.size + (used or allotted), "its directory")
        directory = file.read_at(handle, position + _SEGMENT.size, used or allotted)
    is_cut: dict[int | None, bool] = {}
    for place, part, spans in _entries(directory):
        scene = spans["S"].start if "S" in spans else None
        is_cut[scene] = is_cut.get(scene, False) or place >= end
        if part != own_part:
            raise InputError(
                f"{file.path} is a CZI image in several files, which cannot be read",
                "Save it from ZEN as one file",
            )
        for axis, span in spans.items():
            # Some programs give the subblocks of a pyramid a length along M, the number of the tile.
            if len(span) > 1 and axis not in "XYM":
                raise InputError(
                    f"{file.path} packs {len(span):,} steps along {axis} into one subblock, "
                    "as line and spot scans do, which cannot be read",
                    EXPORT,
                )
    if xml_position >= end or (end < file.size and len(is_cut) < 2):
        raise cut_short(file, "its last segments")
    return {scene for scene, cut in is_cut.items() if cut}


def _entries(directory: bytes) -> Iterator[tuple[int, int, dict[str, range]]]:
    """For each subblock, its place, the number of its file, and what it covers."""
    offset = _DIRECTORY.size
    for _ in range(_DIRECTORY.unpack_from(directory)[0]):
        place, part, count = _ENTRY.unpack_from(directory, offset)
        start = offset + _ENTRY.size
        offset = start + max(count, 0) * _DIMENSION.size
        dimensions = _DIMENSION.iter_unpack(directory[start:offset])
        yield place, part, {chr(letter[0]): range(at, at + length) for letter, at, length in dimensions}
