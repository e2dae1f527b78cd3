"""From TIFF pages to planes of pixels."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from io import FileIO
from typing import NamedTuple

import numpy as np
from tifffile import TiffFrame, TiffPage

from gpufilt.errors import InputError
from gpufilt.formats.files.parallel import Task
from gpufilt.formats.files.stored import StoredFile
from gpufilt.formats.image import MIN_IS_BLACK, PALETTE, RGB, YCBCR
from gpufilt.formats.pictures import ORIENTATION_TAG, allow_large_pictures
from gpufilt.formats.planes import Planes, RawPlanes, WholePlanes, deliver, delivered_dtype, join_planes
from gpufilt.formats.tiff.directory import Run

_JPEG = (6, 7, 33007, 34892)
# The most that a stored byte unpacks to, by compression: none, LZW, deflate, PackBits, zstd.
_BEST_RATIOS = {1: 1, 5: 2731, 8: 1032, 32946: 1032, 32773: 64, 50000: 1 << 15}
_BEST_RATIO_OF_OTHERS = 1 << 20
_TASK_BYTES = 1 << 18
_LARGEST_TRIAL = 16 << 20


class Pixels(NamedTuple):
    """A page as it is delivered. Pages that agree in this can be planes of one stack."""

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype
    photometric: int


def page_pixels(page: TiffPage, shows_palette: bool, name: object) -> Pixels:
    """`shows_palette` says that a palette is the image's colours, not a display LUT."""
    if page.dtype is None:
        raise InputError(f"{name} has {page.bitspersample}-bit samples of a kind that cannot be decoded")
    photometric = int(page.photometric)
    if photometric == PALETTE:
        colours = _palette(page) if shows_palette else None
        if colours is not None and page.samplesperpixel > 1:
            raise InputError(f"{name} is a palette image with extra samples", "Save it as RGBA")
        if colours is not None and colours.shape[1] == 3:
            return Pixels(page.axes + "S", (*page.shape, 3), colours.dtype, RGB)
        if colours is not None:
            return Pixels(page.axes, page.shape, colours.dtype, MIN_IS_BLACK)
        photometric = MIN_IS_BLACK
    is_jpeg_colour = page.compression in _JPEG and page.planarconfig == 1 and not page.extrasamples
    if photometric == YCBCR and (is_jpeg_colour or page.is_subsampled):
        photometric = RGB  # the decoder converts it
    return Pixels(page.axes, page.shape, delivered_dtype(page.dtype, name), photometric)


def _palette(page: TiffPage) -> np.ndarray | None:
    """The colour, or the grey, of each index: in 8 bits if that loses nothing."""
    if page.photometric != PALETTE or page.colormap is None:
        return None
    colours = page.colormap.T
    if colours.max() < 256:  # some writers forget to scale to 16 bits
        colours = colours.astype(np.uint8)
    elif not (colours % 257).any() or not (colours % 256).any():
        colours = (colours >> 8).astype(np.uint8)
    return np.ascontiguousarray(colours[:, :1] if (colours == colours[:, :1]).all() else colours)


def run_planes(run: Run, shows_palette: bool) -> Planes:
    directory, key, pages = run
    offsets = directory.single_strips[pages.start : pages.stop]
    if _is_raw(key, shows_palette) and offsets.all():
        _check_segments(directory.file, key, key)
        return _raw_planes(directory.file, key, offsets)
    return page_planes(directory.file, key, [directory.frame(index, key) for index in pages], shows_palette)


def page_planes(
    file: StoredFile, key: TiffPage, pages: Sequence[TiffPage | TiffFrame], shows_palette: bool
) -> Planes:
    """The planes of pages that all decode like `key`."""
    for page in pages:
        _check_segments(file, key, page)
    if _is_raw(key, shows_palette) and all(map(_is_in_one_piece, pages)):
        return _raw_planes(file, key, np.array([page.dataoffsets[0] for page in pages]))
    if key.photometric == YCBCR and key.is_subsampled and key.compression not in _JPEG:
        return _planes_by_pillow(file, key, [page.index for page in pages])
    return DecodedPlanes(file, key, pages, _palette(key) if shows_palette else None)


def continued_planes(file: StoredFile, key: TiffPage, count: int) -> Planes:
    """The planes of `count` pages of which only the first has tags, and the others' pixels follow its own."""
    planes, size = _planes_of_page(key)
    return RawPlanes(file, _stored_dtype(key), count * planes, size, key.dataoffsets[:1])


def _planes_of_page(page: TiffPage) -> tuple[int, int]:
    """How many planes a page holds, and how many values each."""
    return math.prod(page.shaped[:2]), math.prod(page.shaped[2:])


def _stored_dtype(page: TiffPage) -> np.dtype:
    return np.dtype(page.dtype).newbyteorder(page.parent.byteorder)


def _is_raw(page: TiffPage, shows_palette: bool) -> bool:
    return page.is_final and not (shows_palette and page.photometric == PALETTE)


def _is_in_one_piece(page: TiffPage | TiffFrame) -> bool:
    offsets, counts = page.dataoffsets, page.databytecounts
    return all(
        start + count == after for start, count, after in zip(offsets, counts, offsets[1:], strict=False)
    )


def _raw_planes(file: StoredFile, key: TiffPage, offsets: np.ndarray) -> RawPlanes:
    planes, size = _planes_of_page(key)
    starts = np.concatenate([[0], (offsets[1:] - offsets[:-1] != key.nbytes).nonzero()[0] + 1])
    count, firsts = len(offsets) * planes, (starts * planes).tolist()
    return RawPlanes(file, _stored_dtype(key), count, size, offsets[starts].tolist(), firsts)


def _check_segments(file: StoredFile, key: TiffPage, page: TiffPage | TiffFrame) -> None:
    """Refuse a page whose strips or tiles are not all in the file, or are too small for its header."""
    offsets, counts = page.dataoffsets, page.databytecounts
    stored = sum(counts)
    bits = key.bitspersample if isinstance(key.bitspersample, int) else min(key.bitspersample)
    claimed = (key.imagelength * key.imagewidth if key.is_subsampled else key.size) * bits // 8
    ratio = _BEST_RATIOS.get(key.compression, _BEST_RATIO_OF_OTHERS)
    if not (offsets and all(offsets) and all(counts) and len(offsets) == len(counts)):
        raise file.damaged(f"page {page.index + 1} lacks some of its pixels")
    file.require_plausible(claimed, stored, ratio)
    if not key.is_final and len(offsets) < math.prod(key.chunked):
        raise file.damaged(f"page {page.index + 1} lacks some of its strips or tiles")
    if key.is_final and _is_in_one_piece(page):  # some writers round the last strip's count up
        end = offsets[0] + key.nbytes
    else:
        end = max(map(sum, zip(offsets, counts, strict=True)))
    if end > file.size:
        file.require(end, f"the pixels of page {page.index + 1}")


class DecodedPlanes:
    """Planes whose strips or tiles tifffile decodes, each straight into its place."""

    def __init__(
        self,
        file: StoredFile,
        key: TiffPage,
        pages: Sequence[TiffPage | TiffFrame],
        palette: np.ndarray | None,
    ) -> None:
        self._file, self._palette, self._is_bilevel = file, palette, key.bitspersample == 1
        self._segments = [(page.dataoffsets, page.databytecounts, page.jpegtables) for page in pages]
        self._decode, self._jpeg_header = key.decode, key.jpegheader
        _, self._depth, height, width, samples = key.shaped
        self._plane_shape = (height, width, samples if palette is None else palette.shape[1])
        self._planes_per_page = _planes_of_page(key)[0]
        self.count, self.size = len(pages) * self._planes_per_page, math.prod(self._plane_shape)

        self._segment_depth = key.tiledepth if key.is_tiled else 1
        rows, columns = (
            (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, height), width)
        )
        self._segments_per_plane = -(-height // rows) * -(-width // columns)
        segment_bytes = self._segment_depth * rows * columns * samples * np.dtype(key.dtype).itemsize
        self._segments_per_task = max(1, _TASK_BYTES // segment_bytes)
        self.task_memory = segment_bytes * (3 if palette is None else 16)
        if segment_bytes <= _LARGEST_TRIAL and pages[0].index == 0:  # refuse an unknown codec before any work
            with file.open() as handle:
                self._decode_segment(handle, 0, 0)

    def tasks(self, start: int, out: np.ndarray) -> Iterator[Task]:
        work: list[tuple[int, int, int, np.ndarray]] = []
        layers = -(-self._depth // self._segment_depth)
        for index, plane in enumerate(out.reshape(-1, *self._plane_shape), start):
            page, plane_in_page = divmod(index, self._planes_per_page)
            sample, z = divmod(plane_in_page, self._depth)
            first = (sample * layers + z // self._segment_depth) * self._segments_per_plane
            for segment in range(first, first + self._segments_per_plane):
                work.append((page, segment, z % self._segment_depth, plane))
                if len(work) == self._segments_per_task:
                    yield partial(self._read, work)
                    work = []
        if work:
            yield partial(self._read, work)

    def _read(self, work: list[tuple[int, int, int, np.ndarray]]) -> None:
        with self._file.open() as handle:
            for page, segment, layer, plane in work:
                decoded, top, left, rows, columns = self._decode_segment(handle, page, segment)
                place = plane[top : top + rows, left : left + columns]
                values = decoded[layer, : place.shape[0], : place.shape[1]]
                if self._is_bilevel:  # the fax codecs give integers
                    values = values != 0
                if self._palette is not None:
                    values = self._palette.take(values[..., 0], axis=0)
                deliver(values, place)

    def _decode_segment(
        self, handle: FileIO, page: int, segment: int
    ) -> tuple[np.ndarray, int, int, int, int]:
        """A strip or tile, and the top, left, rows and columns of its place in the plane."""
        offsets, counts, tables = self._segments[page]
        handle.seek(offsets[segment])
        data = self._file.read_next(handle, counts[segment])
        decoded, position, shape = self._decode(
            data, segment, jpegtables=tables, jpegheader=self._jpeg_header
        )
        assert decoded is not None  # it is only for a segment without data
        return decoded, position[2], position[3], shape[1], shape[2]


def _planes_by_pillow(file: StoredFile, key: TiffPage, indices: Sequence[int]) -> Planes:
    """Subsampled YCbCr outside JPEG, which only libtiff decodes."""
    from PIL import Image

    def decode(index: int) -> np.ndarray:
        allow_large_pictures()
        with file.open() as handle, Image.open(handle, formats=["TIFF"]) as picture:
            picture.seek(index)
            picture.getexif().pop(ORIENTATION_TAG, None)  # or Pillow would turn the pixels
            colours = np.asarray(picture.convert("RGB"))
            return (np.moveaxis(colours, -1, 0) if key.planarconfig == 2 else colours).reshape(key.shape)

    planes, size = _planes_of_page(key)
    return join_planes(
        [WholePlanes(partial(decode, index), planes, size, 4 * key.nbytes) for index in indices]
    )
