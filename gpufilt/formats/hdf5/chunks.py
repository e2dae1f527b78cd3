"""Reads boxes of a dataset, from any thread. HDF5 has one lock, so as little as possible is left to it."""

import math
import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import h5py
import numpy as np

from gpufilt.core.regions import Region, Shape, grid_shape, shape_of, tile_count, tiles, whole, within
from gpufilt.formats.hdf5.chunk_table import chunk_table
from gpufilt.formats.hdf5.storage import filters, has_numpy_type
from gpufilt.formats.shared.stored import Content, StoredFile
from gpufilt.formats.shared.voxels import by_chunk

_SMALLEST_INFLATED = 1 << 15  # bytes. For smaller chunks, a call from Python costs more than it gains
_TABLE_SHARE = 1 / 32  # of all chunks are fetched one by one, before a table of all pays
_LEAST_FILLED = 0.9
_GZIP, _LZF, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF, h5py.h5z.FILTER_SHUFFLE


@contextmanager
def _opened(file: StoredFile, path: str) -> Iterator[h5py.Dataset]:
    # No file stays open, for an image may link to thousands.
    with file.borrow(), h5py.File(file.path, "r", rdcc_nbytes=0) as root:
        yield root[path]


def read_by_library(file: StoredFile, path: str, region: Region) -> np.ndarray:
    with _opened(file, path) as dataset:
        return dataset[within(region, whole(dataset.shape))]


def can_inflate(dataset: h5py.Dataset) -> bool:
    """Whether it suits an `Inflater`, provided that all its chunks are written."""
    return (
        list(filters(dataset)) in ([_GZIP], [_LZF], [_SHUFFLE, _GZIP], [_SHUFFLE, _LZF])
        and math.prod(dataset.chunks) * dataset.dtype.itemsize >= _SMALLEST_INFLATED
        and has_numpy_type(dataset)
    )


class Inflater:
    """Decodes chunks outside HDF5's lock."""

    def __init__(self, file: StoredFile, path: str, dataset: h5py.Dataset) -> None:
        self._file, self._path = file, path
        self._chunk, self._dtype, self._filters = dataset.chunks, dataset.dtype, list(filters(dataset))
        self._turn, self._readers, self._closing = threading.Lock(), 0, ExitStack()
        self._table: np.ndarray | None = None
        self._fetches_before_table = _TABLE_SHARE * tile_count(dataset.shape, self._chunk)

    def read(self, region: Region) -> np.ndarray:
        """The region starts at a chunk's corner."""
        parts, grid = list(tiles(region, self._chunk)), grid_shape(shape_of(region), self._chunk)
        with self._shared_dataset() as dataset:
            packed = self._fetch(dataset, region, parts)
            padded = self._side_by_side(self._inflated(packed), grid)
            values = padded[within(region, region)]
            for part, content in zip(parts, packed, strict=True):
                if content is None:
                    values[within(part, region)] = dataset[within(part, whole(dataset.shape))]
        # A cache counts only the values, so they must not keep much padding alive.
        return values if values.size >= _LEAST_FILLED * padded.size else values.copy()

    @contextmanager
    def _shared_dataset(self) -> Iterator[h5py.Dataset]:
        """It is open while any thread reads, since opening it takes longer than fetching a chunk."""
        with self._turn:
            if not self._readers:
                self._dataset = self._closing.enter_context(_opened(self._file, self._path))
            self._readers += 1
        try:
            yield self._dataset
        finally:
            with self._turn:
                self._readers -= 1
                if not self._readers:
                    self._closing.close()

    def _fetch(self, dataset: h5py.Dataset, region: Region, parts: list[Region]) -> Sequence[Content | None]:
        """The region's chunks, as they are stored. None for one that has skipped a filter."""
        with self._turn:
            self._fetches_before_table -= len(parts)
            if self._fetches_before_table < 0 and len(parts) > 1:
                self._table, self._fetches_before_table = chunk_table(dataset, self._file.path), math.inf
        if self._table is None:
            found = (dataset.id.read_direct_chunk([span.start for span in part]) for part in parts)
            return [None if skipped_filters else content for skipped_filters, content in found]
        in_grid = tuple(
            slice(span.start // side, -(-span.stop // side))
            for span, side in zip(region, self._chunk, strict=True)
        )
        offsets, counts = self._table[in_grid].reshape(-1, 2).T.tolist()
        self._file.require(max(map(operator.add, offsets, counts)), "the chunks that it lists")
        with self._file.borrow() as handle:
            return self._file.read_spans(handle, offsets, counts)

    def _inflated(self, packed: Sequence[Content | None]) -> np.ndarray:
        """A row of bytes for each chunk."""
        import imagecodecs

        decode = imagecodecs.deflate_decode if _GZIP in self._filters else imagecodecs.lzf_decode
        stack = np.empty((len(packed), math.prod(self._chunk) * self._dtype.itemsize), np.uint8)
        for content, row in zip(packed, stack, strict=True):
            if content is not None and len(decode(content, out=row)) != len(row):
                raise ValueError("a chunk holds too few values")
        return stack

    def _side_by_side(self, stack: np.ndarray, grid: Shape) -> np.ndarray:
        """The values of a grid of chunks, put in place all at once."""
        size = self._dtype.itemsize
        if len(stack) == 1 and _SHUFFLE not in self._filters:
            return stack.view(self._dtype).reshape(self._chunk)
        values = np.empty(tuple(map(operator.mul, grid, self._chunk)), self._dtype)
        places = by_chunk(values, self._chunk)
        if _SHUFFLE in self._filters:  # a chunk holds the first bytes of all its values, then the second ones
            bytes_in_place = places[..., np.newaxis].view(np.uint8)
            for byte, shuffled in enumerate(np.split(stack, size, axis=1)):
                bytes_in_place[..., byte] = shuffled.reshape(places.shape)
        else:
            places[...] = stack.view(self._dtype).reshape(places.shape)
        return values
