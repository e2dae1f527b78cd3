"""NumPy's .npy files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from gpufilt.errors import InputError
from gpufilt.formats.files.stored import StoredFile
from gpufilt.formats.image import ImageInfo, shape_text
from gpufilt.formats.planes import Planes, RawPlanes, StoredImage, WholePlanes, delivered_dtype
from gpufilt.formats.sink import Encoding, WritePlanes


def read_npy_header(file: StoredFile) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Shape, whether it is in Fortran order, stored type and the data's offset."""
    with file.open() as handle:
        is_first_version = npy_format.read_magic(handle) == (1, 0)
        read_header = (
            npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(handle)
        offset = handle.tell()
    delivered_dtype(dtype, file.path)
    file.require(
        offset + math.prod(shape) * dtype.itemsize, f"the {shape_text(shape)} values that it declares"
    )
    return shape, is_fortran, dtype, offset


def read_npy(file: StoredFile) -> StoredImage:
    shape, is_fortran, dtype, offset = read_npy_header(file)
    if len(shape) < 2:
        raise InputError(
            f"{file.path} has the shape {shape}, which is no image", "Save it with two axes or more"
        )
    # Rows, not planes, are the unit, so that --axes may take the last axis for colours at no cost.
    count, size = math.prod(shape[:-1]), shape[-1]
    planes: Planes
    if is_fortran:

        def decode() -> np.ndarray:
            return np.ndarray(shape, dtype, file.read_all(), offset, order="F")

        planes = WholePlanes(decode, count, size, task_memory=2 * file.size)
    else:
        planes = RawPlanes(file, dtype, count, size, [offset])
    axes = "Q" * (len(shape) - 2) + "YX"
    info = ImageInfo(str(file.path), "npy", axes, shape, delivered_dtype(dtype, file.path), (file.path,))
    return StoredImage(info, planes)


@contextmanager
def write_npy(file: BinaryIO, info: ImageInfo, encoding: Encoding) -> Iterator[WritePlanes]:
    shape = info.metadata.stored_shape if info.format == "npy" else info.shape
    header = {"descr": npy_format.dtype_to_descr(info.dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, header)
    yield lambda planes: file.write(planes.data)
