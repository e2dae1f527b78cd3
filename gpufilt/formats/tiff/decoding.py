"""From TIFF pages to voxels, along the axes page, planar sample, depth, Y, X and interleaved sample."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tifffile import TiffPage

from gpufilt.core.regions import Shape, grid_shape, shape_of
from gpufilt.errors import InputError
from gpufilt.formats.pictures.tags import ORIENTATION_TAG, allow_large_pictures
from gpufilt.formats.shared.image import MIN_IS_BLACK, PALETTE, RGB, YCBCR
from gpufilt.formats.shared.lookalikes import CompressedVoxels, LookalikeReader
from gpufilt.formats.shared.stored import COPY_AGAIN, Content, StoredFile
from gpufilt.formats.shared.voxels import (
    ChunkCache,
    ChunkedVoxels,
    RawVoxels,
    Voxels,
    deliver,
    delivered_dtype,
    tile_at,
)
from gpufilt.formats.tiff.directory import Run
from gpufilt.formats.tiff.lone_page import lone_page
from gpufilt.formats.tiff.segments import JPEG, Pages, Segments
from gpufilt.formats.tiff.unpacking import TooFewValuesError, Unpacker, can_unpack

_ALONG_PAGES, _ALONG_Y, _ALONG_X = 0, 3, 4  # the axes along which segments may follow each other
# Smaller segments are decoded several at a time, since each chunk has its cost. Pages and tiles make smaller
# chunks than a page's strips do, since a channel or a crop often needs few of them.
_LEAST_CHUNK_BYTES = {_ALONG_PAGES: 1 << 17, _ALONG_Y: 1 << 20, _ALONG_X: 1 << 19}
_SPLIT_STRIP_BYTES = 1 << 17
_LARGEST_TRIAL = 16 << 20


class Pixels(NamedTuple):
    """A page as it is delivered. Pages that agree in this can be planes of one stack."""

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype
    photometric: int


def page_pixels(page: TiffPage, shows_palette: bool, name: object) -> Pixels:
    """`shows_palette` says that a palette is the image's colours, not a display LUT."""
    if not page.size or not page.shape:
        raise InputError(f"{name} is damaged: page {page.index + 1} has a size of 0", COPY_AGAIN)
    if page.dtype is None:
        raise InputError(f"{name} has {page.bitspersample}-bit samples of a kind that cannot be decoded")
    if shows_palette and (colours := _palette(page)) is not None:
        if page.samplesperpixel > 1:
            raise InputError(f"{name} is a palette image with extra samples", "Save it as RGBA")
        if colours.shape[1] == 3:
            return Pixels(page.axes + "S", (*page.shape, 3), colours.dtype, RGB)
        return Pixels(page.axes, page.shape, colours.dtype, MIN_IS_BLACK)
    photometric = MIN_IS_BLACK if page.photometric == PALETTE else int(page.photometric)
    is_jpeg_colour = page.compression in JPEG and page.planarconfig == 1 and not page.extrasamples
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


def run_planes(run: Run, shows_palette: bool) -> Voxels:
    return _planes(run.directory.file, run.key, Segments.of_run(run), shows_palette)


def page_planes(file: StoredFile, key: TiffPage, pages: Pages, shows_palette: bool) -> Voxels:
    """The planes of pages that all decode like `key`."""
    return _planes(file, key, Segments.of_pages(pages), shows_palette)


def _planes(file: StoredFile, key: TiffPage, segments: Segments, shows_palette: bool) -> Voxels:
    segments.check(file, key)
    if _is_raw(key, shows_palette) and segments.are_in_one_piece().all():
        return _raw_planes(file, key, segments.offsets[:, 0])
    if key.photometric == YCBCR and key.is_subsampled and key.compression not in JPEG:
        return _planes_by_pillow(file, key, segments.pages)
    return _DecodedPages(file, key, segments, _palette(key) if shows_palette else None)


def continued_planes(file: StoredFile, key: TiffPage, count: int) -> Voxels:
    """The planes of `count` pages of which only the first has tags, and the others' pixels follow its own."""
    return RawVoxels(file, _stored_dtype(key), (count, *key.shaped), key.dataoffsets[:1])


def _stored_dtype(page: TiffPage) -> np.dtype:
    return np.dtype(page.dtype).newbyteorder(page.parent.byteorder)


def _is_raw(page: TiffPage, shows_palette: bool) -> bool:
    return page.is_final and not (shows_palette and page.photometric == PALETTE)


def _raw_planes(file: StoredFile, key: TiffPage, offsets: np.ndarray) -> Voxels:
    starts = np.concatenate([[0], (offsets[1:] - offsets[:-1] != key.nbytes).nonzero()[0] + 1])
    shape, firsts = (len(offsets), *key.shaped), (starts * key.size).tolist()
    return RawVoxels(file, _stored_dtype(key), shape, offsets[starts].tolist(), firsts)


class _DecodedPages(ChunkedVoxels, CompressedVoxels):
    """Pages whose strips or tiles, their segments, must be decoded."""

    def __init__(
        self, file: StoredFile, key: TiffPage, segments: Segments, palette: np.ndarray | None
    ) -> None:
        self._file, self._key, self._palette = file, key, palette
        self._is_bilevel, self._is_tiled = key.bitspersample == 1, key.is_tiled
        pages, self._offsets, self._counts, self._tables = segments
        *_, height, width, samples = key.shaped
        rows = min(key.rowsperstrip, height)
        if key.compression == 1 and can_unpack(key) and not key.is_tiled and rows == height:
            rows = self._split_strips(key)
        segment = (key.tiledepth, key.tilelength, key.tilewidth) if key.is_tiled else (1, rows, width)
        self._unpack = Unpacker(key, (*segment, samples)) if can_unpack(key) else None
        self._decode_image, self._jpeg_header, self._page_shape = key.decode, key.jpegheader, key.shaped
        shape = (len(pages), *key.shaped[:-1], samples if palette is None else palette.shape[1])
        self._segment = (1, 1, *segment, shape[-1])
        self._grid = grid_shape(shape, self._segment)
        self._grid_strides = [math.prod(self._grid[axis + 1 :]) for axis in range(len(shape))]
        segment_bytes = math.prod(self._segment[:-1]) * samples * np.dtype(key.dtype).itemsize
        is_one_a_page = math.prod(self._grid[1:]) == 1
        self._axis = _ALONG_PAGES if is_one_a_page else _ALONG_X if key.is_tiled else _ALONG_Y
        self._together = min(self._grid[self._axis], -(-_LEAST_CHUNK_BYTES[self._axis] // segment_bytes))
        chunk_shape = list(self._segment)
        chunk_shape[self._axis] *= self._together
        memory = self._together * segment_bytes * (3 if palette is None else 16)
        super().__init__(shape, tuple(chunk_shape), self._decode_chunk, memory)
        if not self._unpack and segment_bytes <= _LARGEST_TRIAL and pages[0] == 0:
            self._decode_segments(range(1))  # to refuse an unknown codec before any work

    def lookalike_reader(self) -> LookalikeReader | None:
        key, shows_palette = self._key, self._palette is not None
        # Only single pages are compared, and none in an image codec, whose own header the tags do not show.
        if not (self._unpack and self.shape[0] == 1 and (own := lone_page(self._file))):
            return None

        def voxels_in(file: StoredFile) -> Voxels | None:
            if not (other := lone_page(file)) or other.tags != own.tags:
                return None
            return _planes(file, key, Segments.of_lone_page(other), shows_palette)

        return voxels_in

    def _split_strips(self, key: TiffPage) -> int:
        """Take one uncompressed strip for many, so that it is never held whole. Returns the rows of each."""
        row_bytes = -(-key.imagewidth * key.shaped[-1] * key.bitspersample // 8)
        rows = min(key.imagelength, max(1, _SPLIT_STRIP_BYTES // max(row_bytes, key.imagewidth)))
        step = rows * row_bytes
        starts = np.arange(0, key.imagelength * row_bytes, step)
        pages = len(self._offsets)
        self._offsets = (self._offsets[..., None] + starts).reshape(pages, -1)
        self._counts = (self._counts[..., None] - starts).clip(0, step).reshape(pages, -1)
        return rows

    def _read(self, index: Shape, in_chunk: tuple[slice, ...], out: np.ndarray, cache: ChunkCache) -> None:
        """Only the segments that are needed are decoded, unless a cache keeps the chunk for later."""
        if cache.capacity or self._together == 1:
            super()._read(index, in_chunk, out, cache)
            return
        place, side = list(in_chunk), self._segment[self._axis]
        needed = in_chunk[self._axis]
        first, stop = needed.start // side, -(-needed.stop // side)
        place[self._axis] = slice(needed.start - first * side, needed.stop - first * side)
        deliver(self._decode_segments(self._segments_of(index)[first:stop])[tuple(place)], out)

    def _decode_chunk(self, index: Shape) -> np.ndarray:
        return self._decode_segments(self._segments_of(index))

    def _segments_of(self, index: Shape) -> range:
        """The numbers of a chunk's segments. Not by NumPy, which hands the GIL on even for a few numbers."""
        line = sum(map(operator.mul, index[: self._axis], self._grid_strides))
        numbers = range(line, line + self._grid[self._axis])
        return numbers[index[self._axis] * self._together :][: self._together]

    def _decode_segments(self, numbers: range) -> np.ndarray:
        """Those that follow each other along the axis. They are numbered through all pages."""
        page, first = divmod(numbers[0], self._grid_strides[0])
        place = np.s_[page, first : first + len(numbers)] if self._axis else np.s_[page : numbers.stop, 0]
        offsets, counts = self._offsets[place].tolist(), self._counts[place].tolist()
        with self._file.borrow() as handle:
            contents = self._file.read_spans(handle, offsets, counts)
            if self._unpack and not self._is_tiled:
                values = self._decode_strips(self._unpack, contents, first)
            elif (row := self._decode_row_of_tiles(contents)) is not None:
                values = row
            else:
                each = list(map(self._decode_segment, contents, numbers))
                values = np.concatenate(each, self._axis) if len(each) > 1 else each[0]
            if self._is_bilevel:  # the fax codecs give integers
                values = values != 0
            if self._palette is not None:
                values = self._palette.take(values[..., 0], axis=0)
        return values

    def _decode_strips(self, unpack: Unpacker, contents: list[Content], first_strip: int) -> np.ndarray:
        strip_rows = self._segment[_ALONG_Y]
        rows = len(contents) * strip_rows
        if self._axis == _ALONG_PAGES:
            return unpack.strips(contents, rows).reshape(len(contents), *self._page_shape)
        first_row = first_strip % self._grid[_ALONG_Y] * strip_rows
        return unpack.strips(contents, min(rows, self.shape[_ALONG_Y] - first_row))[None, None, None]

    def _decode_row_of_tiles(self, contents: list[Content]) -> np.ndarray | None:
        """None unless they are flat and full. They are unpacked one below the other, like strips."""
        depth, rows = self._segment[2:4]
        if not self._unpack or self._axis != _ALONG_X or depth > 1:
            return None
        try:
            stack = self._unpack.strips(contents, len(contents) * rows)
        except TooFewValuesError:  # a tile at the image's end may hold only what lies inside
            return None
        side_by_side = stack.reshape(len(contents), rows, *stack.shape[1:]).swapaxes(0, 1)
        return side_by_side.reshape(1, 1, 1, rows, -1, stack.shape[-1])

    def _decode_segment(self, content: Content, number: int) -> np.ndarray:
        page, segment = divmod(number, self._grid_strides[0])
        if self._unpack:
            decoded: np.ndarray | None = self._unpack.tile(content, partial(self._inside, segment))
        else:
            jpeg: dict[str, Any] = {"jpegtables": self._tables[page], "jpegheader": self._jpeg_header}
            decoded = self._decode_image(bytes(content), segment, **jpeg)[0]
        assert decoded is not None  # it is only for a segment without data
        return decoded[None, None, :, : self._segment[_ALONG_Y], : self._segment[_ALONG_X]]

    def _inside(self, segment: int) -> Shape:
        """The depth, rows, columns and samples of a segment that lie inside its page."""
        index = tuple(map(int, np.unravel_index(segment, self._grid[1:])))
        return shape_of(tile_at(index, (*self._segment[1:-1], self._page_shape[-1]), self._page_shape))[1:]


def _planes_by_pillow(file: StoredFile, key: TiffPage, indices: Sequence[int]) -> Voxels:
    """Subsampled YCbCr outside JPEG, which only libtiff decodes."""
    from PIL import Image

    def decode(index: Shape) -> np.ndarray:
        allow_large_pictures()
        with file.open() as handle, Image.open(handle, formats=["TIFF"]) as picture:
            picture.seek(indices[index[0]])
            picture.getexif().pop(ORIENTATION_TAG, None)  # or Pillow would turn the pixels
            colours = np.asarray(picture.convert("RGB"))
            return (np.moveaxis(colours, -1, 0) if key.planarconfig == 2 else colours).reshape(1, *key.shaped)

    return ChunkedVoxels((len(indices), *key.shaped), (1, *key.shaped), decode, 4 * key.nbytes)
