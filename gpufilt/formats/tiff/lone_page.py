"""The tags of a file of one page, as bytes. Comparing them is far quicker than parsing the file."""

import struct
from typing import NamedTuple

import numpy as np

from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.tiff.directory import STRIP_TAGS, TILE_TAGS, TYPE_BYTES, UNSIGNED_TYPES

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}  # one page seldom needs BigTIFF
_UNREAD_TAGS = (269, 297, 306)  # the document's name, the page's number and the time, which no reader uses
# ImageJ's tags, the colour profile, and all of TIFF's own except 330, which lists further pages.
# Any other may be the offset of something that is not compared.
_PLAIN_TAGS = {*range(330), *range(331, 348), 50838, 50839, 34675}
_ENTRY_BYTES = 12


class LonePage(NamedTuple):
    tags: list[tuple[object, ...]]  # all that they say, but for where the strips or tiles lie
    offsets: np.ndarray  # of those
    counts: np.ndarray  # of their bytes


def lone_page(file: StoredFile) -> LonePage | None:
    """None if there are more pages, or if anything is unusual."""
    with file.open() as handle:

        def read(offset: int, count: int) -> bytes:
            if offset + count > file.size:
                raise EOFError
            return file.read_at(handle, offset, count)

        try:
            if not (order := _BYTE_ORDERS.get((header := read(0, 8))[:4])):
                return None
            (start,) = struct.unpack(order + "I", header[4:])
            (tag_count,) = struct.unpack(order + "H", read(start, 2))
            entries = read(start + 2, tag_count * _ENTRY_BYTES + 4)
            if any(entries[-4:]):  # the offset of the next page
                return None
            tags: list[tuple[object, ...]] = [(order,)]
            lists = []
            for code, kind, count, value in struct.iter_unpack(order + "HHI4s", entries[:-4]):
                if code not in _PLAIN_TAGS or kind >= len(TYPE_BYTES):
                    return None
                size = int(TYPE_BYTES[kind]) * count
                content = value[:size] if size <= 4 else read(struct.unpack(order + "I", value)[0], size)
                if code in STRIP_TAGS + TILE_TAGS and kind in UNSIGNED_TYPES:
                    lists.append(np.frombuffer(content, order + UNSIGNED_TYPES[kind]))
                    tags.append((code, count))
                elif code not in _UNREAD_TAGS:
                    tags.append((code, kind, content))
        except EOFError:
            return None
    codes = tuple(tag[0] for tag in tags if tag[0] in STRIP_TAGS + TILE_TAGS)
    return LonePage(tags, *lists) if codes in (STRIP_TAGS, TILE_TAGS) and len(lists) == 2 else None
