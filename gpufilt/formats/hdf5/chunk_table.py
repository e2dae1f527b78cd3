"""Where each chunk of a dataset lies in its file. Asking HDF5 for a chunk hands the GIL on four times."""

from pathlib import Path

import h5py
import numpy as np

from gpufilt.core.regions import grid_shape

_FIRST_RELIABLE_VERSION = 1, 14


def chunk_table(dataset: h5py.Dataset, path: Path) -> np.ndarray | None:
    """The offset and the length of each chunk of the grid, in that file.

    None if a chunk is absent or has skipped a filter, and wherever HDF5's own list may be wrong.
    """
    if h5py.version.hdf5_version_tuple < _FIRST_RELIABLE_VERSION or Path(dataset.file.filename) != path:
        return None
    # Before 1.14.4, HDF5 leaves a user block out of its offsets.
    # And it lists wrong places for a dataset that can grow only along a later axis.
    if dataset.file.userblock_size or dataset.maxshape[1:] != dataset.shape[1:]:
        return None
    sides, grid = dataset.chunks, grid_shape(dataset.shape, dataset.chunks)
    table = np.zeros((*grid, 2), np.int64)

    def is_unusual(chunk: h5py.h5d.StoreInfo) -> bool | None:
        """Anything but None ends the listing."""
        index = tuple(start // side for start, side in zip(chunk.chunk_offset, sides, strict=True))
        if chunk.filter_mask or any(at >= count for at, count in zip(index, grid, strict=True)):
            return True
        table[index] = chunk.byte_offset, chunk.size
        return None

    return None if dataset.id.chunk_iter(is_unusual) or not table.all() else table
