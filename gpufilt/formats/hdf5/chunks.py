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
_SHARE_BEFORE_TABLE = 1 / 32  # of all chunks. A crop that needs fewer is quicker without a table
_LEAST_FILLED = 0.9  # a box that fills less of its chunks is copied out of them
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
        self._chunk_count, self._fetched = tile_count(dataset.shape, self._chunk), 0

    def read(self, region: Region) -> np.ndarray:
        """The region starts at a chunk's corner."""
        parts = list(tiles(region, self._chunk))
        with self._shared_dataset() as dataset:
            packed = self._fetch(dataset, region, parts)
            all_chunks = self._side_by_side(self._inflated(packed), shape_of(region))
            values = all_chunks[within(region, region)]
            for part, content in zip(parts, packed, strict=True):
                if content is None:
                    values[within(part, region)] = dataset[within(part, whole(dataset.shape))]
        # A cache counts only the values, so they must not keep much padding alive.
        return values if values.size >= _LEAST_FILLED * all_chunks.size else values.copy()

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
        if len(parts) > 1:  # a chunk that fills a box alone is large, and costs little to ask for
            self._consider_table(dataset, len(parts))
        if self._table is None:
            found = (dataset.id.read_direct_chunk([span.start for span in part]) for part in parts)
            return [None if skipped_filters else content for skipped_filters, content in found]
        in_grid = tuple(
            slice(span.start // side, -(-span.stop // side))
            for span, side in zip(region, self._chunk, strict=True)
        )
        offsets, counts = self._table[in_grid].reshape(-1, 2).T.tolist()
        with self._file.borrow() as handle:
            return self._file.read_spans(handle, offsets, counts)

    def _consider_table(self, dataset: h5py.Dataset, fetches: int) -> None:
        """Make the table of all chunks' places, once: when enough are fetched for it to pay."""
        with self._turn:
            before, self._fetched = self._fetched, self._fetched + fetches
            if before <= _SHARE_BEFORE_TABLE * self._chunk_count < self._fetched:
                self._table = chunk_table(dataset, self._file)

    def _inflated(self, packed: Sequence[Content | None]) -> np.ndarray:
        """A row of bytes for each chunk."""
        import imagecodecs

        decode = imagecodecs.deflate_decode if _GZIP in self._filters else imagecodecs.lzf_decode
        stack = np.empty((len(packed), math.prod(self._chunk) * self._dtype.itemsize), np.uint8)
        for content, row in zip(packed, stack, strict=True):
            if content is not None and len(decode(content, out=row)) != len(row):
                raise ValueError("a chunk holds too few values")
        return stack

    def _side_by_side(self, stack: np.ndarray, shape: Shape) -> np.ndarray:
        """The chunks of a box of that shape, put in place all at once. They may reach beyond it."""
        if len(stack) == 1 and _SHUFFLE not in self._filters:
            return stack.view(self._dtype).reshape(self._chunk)
        grid, used = grid_shape(shape, self._chunk), tuple(map(min, shape, self._chunk))
        values = np.empty(tuple(map(operator.mul, grid, used)), self._dtype)
        places = by_chunk(values, used)

        def in_grid(rows: np.ndarray) -> np.ndarray:
            return rows.reshape(grid + self._chunk)[tuple(map(slice, grid + used))]

        if _SHUFFLE in self._filters:  # a chunk holds the first bytes of all its values, then the second ones
            bytes_in_place = places[..., np.newaxis].view(np.uint8)
            for byte, shuffled in enumerate(np.split(stack, self._dtype.itemsize, axis=1)):
                bytes_in_place[..., byte] = in_grid(shuffled)
        else:
            places[...] = in_grid(stack.view(self._dtype))
        return values
