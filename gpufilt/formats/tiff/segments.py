"""Where the strips or tiles of a stack's pages lie. They are checked at once, for there may be millions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tifffile import TiffFrame, TiffPage

from gpufilt.formats.shared.stored import DEFLATE_RATIO, StoredFile
from gpufilt.formats.tiff.directory import Run
from gpufilt.formats.tiff.lone_page import LonePage

Pages = Sequence[TiffPage | TiffFrame]

JPEG = (6, 7, 33007, 34892)  # TIFF's compression codes
# The most that a stored byte unpacks to, by compression: none, LZW, deflate, PackBits, zstd.
_BEST_RATIOS = {1: 1, 5: 2731, 8: DEFLATE_RATIO, 32946: DEFLATE_RATIO, 32773: 64, 50000: 1 << 15}
_BEST_RATIO_OF_OTHERS = 1 << 20
_LARGEST_USUAL_TILE = 1 << 22  # values
_BEYOND_ANY_FILE = 1 << 61  # and the sum of two still fits 64 bits


class Segments(NamedTuple):
    """Each field has a row for each page."""

    pages: Sequence[int]
    offsets: np.ndarray
    counts: np.ndarray  # of bytes
    jpeg_tables: Sequence[bytes | None]

    @staticmethod
    def of_pages(pages: Pages) -> "Segments":
        if len({(len(page.dataoffsets), len(page.databytecounts)) for page in pages}) > 1:
            raise ValueError("equal pages list unequally many strips or tiles")
        return Segments(
            [page.index for page in pages],
            _signed([page.dataoffsets for page in pages]),
            _signed([page.databytecounts for page in pages]),
            [page.jpegtables for page in pages],
        )

    @staticmethod
    def of_lone_page(page: LonePage) -> "Segments":
        return Segments([0], _signed([page.offsets]), _signed([page.counts]), [None])

    @staticmethod
    def of_run(run: Run) -> "Segments":
        """tifffile parses the pages only where their tags are irregular, or each may have its own tables."""
        directory, key, pages = run
        if len(pages) > 1 and key.compression not in JPEG:
            offsets = directory.segment_table(pages, key, of_lengths=False)
            counts = key.databytecounts if key.is_contiguous else directory.segment_table(pages, key, True)
            if offsets is not None and counts is not None:
                counts = np.broadcast_to(_signed(counts), offsets.shape)
                return Segments(pages, _signed(offsets), counts, [None] * len(pages))
        return Segments.of_pages([directory.frame(index, key) for index in pages])

    def are_in_one_piece(self) -> np.ndarray:
        return (self.offsets[:, :-1] + self.counts[:, :-1] == self.offsets[:, 1:]).all(axis=1)

    def check(self, file: StoredFile, key: TiffPage) -> None:
        """Refuse a page whose strips or tiles are not all in the file, or are too small for its header."""
        pages, offsets, counts, _ = self
        is_listed = offsets.size and offsets.shape == counts.shape
        are_whole = (offsets.all(axis=1) & counts.all(axis=1)) if is_listed else np.zeros(1, bool)
        if not are_whole.all():
            raise file.damaged(f"page {pages[int(are_whole.argmin())] + 1} lacks some of its pixels")
        check_size(file, key, int(counts.sum(axis=1, dtype=float).min()))
        if not key.is_final and offsets.shape[1] < math.prod(key.chunked):
            raise file.damaged(f"page {pages[0] + 1} lacks some of its strips or tiles")
        ends = (offsets + counts).max(axis=1)
        if key.is_final:  # some writers round the last strip's count up
            ends = np.where(self.are_in_one_piece(), offsets[:, 0] + min(key.nbytes, _BEYOND_ANY_FILE), ends)
        first = int((ends > file.size).argmax())
        file.require(int(ends[first]), f"the pixels of page {pages[first] + 1}")


def check_size(file: StoredFile, page: TiffPage, stored: int) -> None:
    """Refuse a page that is empty, or that claims more pixels than `stored` bytes can hold."""
    has_empty_tiles = "TileWidth" in page.tags and min(page.tilewidth, page.tilelength, page.tiledepth) < 1
    if min(page.shaped) < 1 or has_empty_tiles or not (page.is_tiled or page.rowsperstrip or page.is_final):
        raise file.damaged(f"page {page.index + 1} has a size of 0")
    values = page.imagelength * page.imagewidth if page.is_subsampled else page.size
    if page.is_tiled and math.prod(page.chunks) > _LARGEST_USUAL_TILE:  # it is held whole, though it juts out
        values = max(values, math.prod(page.chunks))
    bits = page.bitspersample if isinstance(page.bitspersample, int) else min(page.bitspersample)
    ratio = _BEST_RATIOS.get(page.compression, _BEST_RATIO_OF_OTHERS)
    file.require_plausible(values * bits // 8, stored, ratio)


def _signed(table: object) -> np.ndarray:
    return np.minimum(np.asarray(table, np.uint64), _BEYOND_ANY_FILE).view(np.int64)
