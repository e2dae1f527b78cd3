"""The pages of one TIFF file, checked to be all there."""

import bisect
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from io import FileIO
from typing import NamedTuple

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage

from gpufilt.formats.shared.stored import StoredFile

# Pages that agree in these tags decode alike and have one resolution, so only the first needs parsing.
_SIZE_TAGS = (256, 257, 278, 282, 283, 296, 322, 323, 32997, 32998)
_SAMPLE_TAGS = (254, 255, 258, 259, 262, 266, 274, 277, 284, 292, 317, 320, 338, 339, 530)
_STRUCTURE_TAGS = _SIZE_TAGS + _SAMPLE_TAGS
_STRUCTURE_COLUMN = np.zeros(1 << 16, np.uint8)
_STRUCTURE_COLUMN[list(_STRUCTURE_TAGS)] = np.arange(1, len(_STRUCTURE_TAGS) + 1)
# Tags that must lie within the file: TIFF's own, MetaMorph's and ImageJ's. Stray private ones do no harm.
_IS_NEEDED = np.zeros(1 << 16, bool)
_IS_NEEDED[:348] = _IS_NEEDED[33628:33632] = _IS_NEEDED[50838:50840] = True
TYPE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8, 0], np.float64)
# Tags that hold one integer, and those that hold any number of them. tifffile passes on whatever it finds.
_ONE_INTEGER_TAGS = (256, 257, 259, 262, 277, 284, 322, 323)
_INTEGER_TAGS = (*_ONE_INTEGER_TAGS, 258, 273, 278, 279, 324, 325)
_HOLDS_ONE_INTEGER, _HOLDS_INTEGERS, _IS_INTEGER_TYPE = np.zeros((3, 1 << 16), bool)
_HOLDS_ONE_INTEGER[list(_ONE_INTEGER_TAGS)] = _HOLDS_INTEGERS[list(_INTEGER_TAGS)] = True
_IS_INTEGER_TYPE[[1, 3, 4, 8, 9, 13, 16, 17, 18]] = True
_DESCRIPTION = 270
STRIP_TAGS, TILE_TAGS = (273, 279), (324, 325)  # offsets, and lengths
_LISTS_SEGMENTS = np.zeros(1 << 16, bool)
_LISTS_SEGMENTS[list(STRIP_TAGS + TILE_TAGS)] = True
UNSIGNED_TYPES = {3: "u2", 4: "u4", 16: "u8"}
_LONGEST_PALETTE = 6 << 16  # bytes
_MOST_TAGS = 4096


class Run(NamedTuple):
    """Neighbouring pages of one file that decode alike."""

    directory: "Directory"
    key: TiffPage
    pages: range


class Directory:
    """A TIFF file whose chain of pages has been followed to its end."""

    def __init__(self, file: StoredFile, closing: ExitStack) -> None:
        self.file, self.path = file, file.path
        with file.open() as handle:
            self.header = header = handle.read(16)
            self._order = "<" if header.startswith(b"II") else ">"
            self._is_big = b"+" in header[2:4]
            file.require(16 if self._is_big else 8, "a header")
            self._offsets, tag_lists = self._follow_chain(handle)
        self._index_tags(tag_lists)
        # For these dialects tifffile reads every page at once, and trips where only their tag is left.
        self.tiff = closing.enter_context(
            TiffFile(file.path, is_lsm=False, is_ndpi=False, is_scanimage=False)
        )
        self.first = self.tiff.pages.first
        self._parsed = {0: self.first}

    def __len__(self) -> int:
        return len(self._offsets)

    def page(self, index: int) -> TiffPage:
        """A page with all its tags."""
        if index in self._parsed:
            return self._parsed[index]
        self._seek(index)
        return TiffPage(self.tiff, index)

    def frame(self, index: int, key: TiffPage) -> TiffPage | TiffFrame:
        """Where the strips of a page that decodes like `key` lie: far cheaper than the whole page."""
        if index == key.index:
            return key
        self._seek(index)
        return TiffFrame(self.tiff, index, keyframe=key)

    def segment_table(self, pages: range, key: TiffPage, of_lengths: bool) -> np.ndarray | None:
        """A row for each page with the offsets, or the lengths, of its strips or tiles, parsing no page.

        None unless all list as many as `key`, and in one type.
        """
        code = (TILE_TAGS if key.is_tiled else STRIP_TAGS)[of_lengths]
        owners, tags = self._segment_tags
        near = slice(*owners.searchsorted([pages.start, pages.stop]))
        chosen = near.start + np.flatnonzero(tags["code"][near] == code)
        tags, count = tags[chosen], len(key.dataoffsets)
        if not np.array_equal(owners[chosen], pages) or tags["type"][0] not in UNSIGNED_TYPES:
            return None
        if (tags["count"] != count).any() or (tags["type"] != tags["type"][0]).any():
            return None
        dtype = np.dtype(self._order + UNSIGNED_TYPES[tags["type"][0]])
        if count * dtype.itemsize <= tags["value"].itemsize:  # so few stand in the tag itself
            content = tags["value"].tobytes()
        else:
            with self.file.open() as handle:
                size = count * dtype.itemsize
                content = b"".join(self.file.read_at(handle, at, size) for at in tags["value"].tolist())
        return np.frombuffer(content, dtype).reshape(len(pages), -1)[:, :count]

    def description(self, index: int) -> str:
        """A page's last description, without the cost of parsing its tags."""
        offset, length = self._descriptions[index].tolist()
        self.tiff.filehandle.seek(offset)
        return self.tiff.filehandle.read(length).rstrip(b"\0").decode(errors="replace")

    def runs(self, pages: range) -> Iterator[Run]:
        start = pages.start
        while start < pages.stop:
            run = bisect.bisect_right(self._run_starts, start)
            key_index, stop = self._run_starts[run - 1], min(self._run_starts[run], pages.stop)
            key = self._parsed[key_index] = self.page(key_index)
            yield Run(self, key, range(start, stop))
            start = stop

    def _seek(self, index: int) -> None:
        handle = self.tiff.filehandle
        if handle.closed:  # a member of a large set gives up its descriptor between uses
            handle.open()
        handle.seek(self._offsets[index])

    def _follow_chain(self, handle: FileIO) -> tuple[list[int], list[bytes]]:
        count_field = struct.Struct(self._order + ("Q" if self._is_big else "H"))
        offset_field = struct.Struct(self._order + ("Q" if self._is_big else "I"))
        tag_bytes = 20 if self._is_big else 12
        tag_lists: dict[int, bytes] = {}
        (offset,) = offset_field.unpack_from(self.header, offset_field.size)
        if offset == 0:
            raise self.file.damaged("it has no pages")
        while offset:
            if offset in tag_lists:
                raise self.file.damaged(f"its pages form a loop after page {len(tag_lists)}")
            if offset + count_field.size > self.file.size:
                self.file.require(offset + count_field.size, f"page {len(tag_lists) + 1}")
            handle.seek(offset)
            block = handle.read(512)
            (count,) = count_field.unpack_from(block)
            if not 0 < count <= _MOST_TAGS:
                raise self.file.damaged(f"page {len(tag_lists) + 1} has {count} tags")
            end = count_field.size + count * tag_bytes
            if end + offset_field.size > len(block):
                self.file.require(offset + end + offset_field.size, f"page {len(tag_lists) + 1}")
                block += handle.read(end + offset_field.size - len(block))
            tag_lists[offset] = block[count_field.size : end]
            (offset,) = offset_field.unpack_from(block, end)
        return list(tag_lists), list(tag_lists.values())

    def _content_numbers(self, offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Equal numbers for equal bytes: an appended page has its own copy of each longer value."""
        places, first, place = np.unique(offsets, return_index=True, return_inverse=True)
        known: dict[bytes, int] = {}
        numbers = np.empty(len(places), np.uint64)
        with self.file.open() as handle:
            for index, length in enumerate(lengths[first].clip(max=_LONGEST_PALETTE)):
                handle.seek(min(int(places[index]), self.file.size))
                numbers[index] = known.setdefault(handle.read(int(length)), 2**63 + len(known))
        return numbers[place]

    def _changes(
        self, tags: np.ndarray, page: np.ndarray, length: np.ndarray, is_apart: np.ndarray
    ) -> list[int]:
        """The pages that do not decode like the one before. The arrays have an element for each tag."""
        column, value = _STRUCTURE_COLUMN[tags["code"]], tags["value"]
        structure = np.zeros((len(self), len(_STRUCTURE_TAGS) + 1), np.uint64)
        structure[page, column] = value + np.uint64(1)
        apart = is_apart & (column > 0)
        structure[page[apart], column[apart]] = self._content_numbers(value[apart], length[apart])
        return ((structure[1:, 1:] != structure[:-1, 1:]).any(axis=1).nonzero()[0] + 1).tolist()

    def _index_tags(self, tag_lists: list[bytes]) -> None:
        """Look at the tags of all pages at once, for a stack may have a hundred thousand."""
        word = self._order + ("u8" if self._is_big else "u4")
        entry = np.dtype(
            [("code", self._order + "u2"), ("type", self._order + "u2"), ("count", word), ("value", word)]
        )
        tags = np.frombuffer(b"".join(tag_lists), entry)
        counts = [len(tag_list) // entry.itemsize for tag_list in tag_lists]
        page = np.repeat(np.arange(len(counts)), counts)
        code, value, word_bytes = tags["code"], tags["value"], entry["value"].itemsize

        is_malformed = _HOLDS_INTEGERS[code] & ~_IS_INTEGER_TYPE[tags["type"]]
        is_malformed |= _HOLDS_ONE_INTEGER[code] & (tags["count"] != 1)
        if is_malformed[first := is_malformed.argmax()]:
            raise self.file.damaged(f"page {page[first] + 1} has a malformed tag {code[first]}")

        length = TYPE_BYTES.take(tags["type"], mode="clip") * tags["count"]
        is_apart = length > word_bytes  # so `value` is an offset
        ends = np.where(is_apart & _IS_NEEDED[code], value + length, 0)
        last = ends.argmax()
        self.file.require(int(ends[last]), f"the metadata of page {page[last] + 1}")

        changes = self._changes(tags, page, length, is_apart) if len(tag_lists) > 1 else []
        self._run_starts = [0, *changes, len(tag_lists)]

        texts = is_apart & (code == _DESCRIPTION)
        self._descriptions = np.zeros((len(tag_lists), 2), np.int64)
        self._descriptions[page[texts]] = np.column_stack([value[texts], length[texts]])

        lists_segments = _LISTS_SEGMENTS[code]
        self._segment_tags = page[lists_segments], tags[lists_segments]
