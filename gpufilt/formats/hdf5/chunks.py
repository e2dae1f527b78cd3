"""Reads boxes of a dataset, from any thread. HDF5 has one lock, so as little as possible is left to it.

HDF5 is still asked for each chunk's bytes. Its table of all chunks, `chunk_iter`, would spare that, but gives
wrong places for a dataset in the newest file format that can grow only along a later axis.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import h5py
import numpy as np

from gpufilt.core.regions import Region, shape_of, tiles, whole, within
from gpufilt.formats.hdf5.storage import filters, has_numpy_type
from gpufilt.formats.shared.stored import StoredFile

_SMALLEST_INFLATED = 1 << 15  # bytes. For smaller chunks, a call from Python costs more than it gains
_GZIP, _LZF, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF, h5py.h5z.FILTER_SHUFFLE


@contextmanager
def _opened(file: StoredFile, path: str) -> Iterator[h5py.Dataset]:
    # No file stays open, for an image may link to thousands.
    with file.open(), h5py.File(file.path, "r", rdcc_nbytes=0) as root:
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

    def read(self, region: Region) -> np.ndarray:
        """The region starts at a chunk's corner."""
        parts = list(tiles(region, self._chunk))
        with self._shared_dataset() as dataset:
            if len(parts) == 1:
                return self._decoded(dataset, region)
            values = np.empty(shape_of(region), self._dtype)
            for part in parts:
                values[within(part, region)] = self._decoded(dataset, part)
            return values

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

    def _decoded(self, dataset: h5py.Dataset, part: Region) -> np.ndarray:
        import imagecodecs

        skipped_filters, packed = dataset.id.read_direct_chunk(tuple(span.start for span in part))
        if skipped_filters:
            return dataset[within(part, whole(dataset.shape))]
        decode = imagecodecs.deflate_decode if _GZIP in self._filters else imagecodecs.lzf_decode
        content = np.frombuffer(decode(packed, out=math.prod(self._chunk) * self._dtype.itemsize), np.uint8)
        if _SHUFFLE in self._filters:
            content = np.stack(np.split(content, self._dtype.itemsize), axis=1)
        return content.view(self._dtype).reshape(self._chunk)[within(part, part)]
