"""Masks and footprints from files."""

import os
from pathlib import Path

import numpy as np

from gpufilt.errors import InputError
from gpufilt.formats.files.names import kind_of
from gpufilt.formats.files.stored import StoredFile, reading
from gpufilt.formats.image import ReadOptions, SeveralImagesError, shape_text
from gpufilt.formats.inputs import open_source
from gpufilt.formats.masks.text import check_mask_size, read_text_mask
from gpufilt.formats.npy import read_npy_header


def read_mask(path: str | os.PathLike[str]) -> np.ndarray:
    """The finite float64 weights, YX or ZYX, in a .npy, TIFF or text file. Raises InputError, LimitError."""
    file = StoredFile(Path(path))
    with reading(path):
        kind = kind_of(file.path)
        weights = (
            read_text_mask(file) if kind is None else _read_npy(file) if kind == "npy" else _read_image(file)
        )
    if not np.isfinite(weights).all():
        where = tuple(np.argwhere(~np.isfinite(weights))[0].tolist())
        raise InputError(f"{path} has the weight {weights[where]} at {where}", "Every weight must be finite")
    return weights


def _read_npy(file: StoredFile) -> np.ndarray:
    """Unlike an image, an array keeps an axis of length 1, and True weighs 1."""
    _check_shape(file, read_npy_header(file)[0])
    return np.atleast_2d(np.load(file.path).astype(np.float64, order="C"))


def _read_image(file: StoredFile) -> np.ndarray:
    try:
        source = open_source(file.path, ReadOptions())
    except SeveralImagesError as error:
        raise InputError(error.cause, "Save the mask in a file of its own") from None
    with source:
        info = source.info
        # tifffile stores a bare array that is 3 or 4 planes deep, or as wide, as colours.
        is_bare_array = bool(info.metadata.shaped) and "axes" not in info.metadata.shaped
        if not is_bare_array and (set(info.axes) & set("CS") or len(info.axes) > 3):
            raise InputError(
                f"{file.path} has the axes {info.axes} ({shape_text(info.shape)}), but a mask is YX or ZYX",
                "Save one channel of it as a grey image or stack",
            )
        _check_shape(file, info.shape)
        weights = np.empty(info.shape, info.dtype)
        source.read(0, info.plane_count, weights)
    return weights.astype(np.float64, copy=False)


def _check_shape(file: StoredFile, shape: tuple[int, ...]) -> None:
    if not 1 <= len(shape) <= 3 or 0 in shape:
        raise InputError(f"{file.path} has the shape {shape}, but a mask is YX or ZYX, and not empty")
    check_mask_size(file, shape)
