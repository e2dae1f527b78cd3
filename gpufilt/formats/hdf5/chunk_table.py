"""Where each chunk of a dataset lies in its file. Asking HDF5 for a chunk hands the GIL on four times."""

import math
import operator
from pathlib import Path

import h5py
import numpy as np

from gpufilt.core.regions import grid_shape
from gpufilt.formats.shared.stored import StoredFile

_FIRST_RELIABLE_VERSION = 1, 14
_MOST_CHUNKS = 1 << 20  # a table of so many takes 16 MiB, which no budget counts


def chunk_table(dataset: h5py.Dataset, file: StoredFile) -> np.ndarray | None:
    """The offset and the length of each chunk of the grid, in that file.

    None if a chunk is absent or has skipped a filter, and wherever HDF5's own list may be wrong.
    """
    sides, grid = dataset.chunks, grid_shape(dataset.shape, dataset.chunks)
    is_linked = Path(dataset.file.filename) != file.path
    if (
        is_linked
        or math.prod(grid) > _MOST_CHUNKS
        or h5py.version.hdf5_version_tuple < _FIRST_RELIABLE_VERSION
    ):
        return None
    # Before 1.14.4, HDF5 leaves a user block out of its offsets.
    # And it lists wrong places for a dataset that can grow only along a later axis.
    if dataset.file.userblock_size or dataset.maxshape[1:] != dataset.shape[1:]:
        return None
    table = np.zeros((*grid, 2), np.int64)

    def is_unusual(chunk: h5py.h5d.StoreInfo) -> bool | None:
        """Anything but None ends the listing."""
        index = tuple(start // side for start, side in zip(chunk.chunk_offset, sides, strict=True))
        is_outside = any(map(operator.ge, index, grid)) or chunk.byte_offset + chunk.size > file.size
        if is_outside or chunk.filter_mask:
            return True
        table[index] = chunk.byte_offset, chunk.size
        return None

    return None if dataset.id.chunk_iter(is_unusual) or not table.all() else table
