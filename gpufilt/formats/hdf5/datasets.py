"""The voxels of one HDF5 dataset, or of several that make one image."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from gpufilt.core.regions import Region, Shape, shape_of, tiles, trailing_box, whole
from gpufilt.errors import InputError
from gpufilt.formats.hdf5.chunks import Inflater, can_inflate, read_by_library
from gpufilt.formats.hdf5.nexus import Scaling
from gpufilt.formats.hdf5.storage import Storage, raw_place, survey
from gpufilt.formats.hdf5.tree import follow
from gpufilt.formats.hdf5.virtual import BoxReader
from gpufilt.formats.shared.arranging import joined_voxels
from gpufilt.formats.shared.image import shape_text
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import ChunkedVoxels, RawVoxels, Voxels, delivered_dtype, tile_at
from gpufilt.messages import Message

_CHUNK_BYTES = 1 << 21  # smaller chunks are read several at a time
# HDF5 keeps open each source that a read has touched, and fills in zeros once no more files can be opened.
_SOURCES_PER_READ = 8


class Contents(NamedTuple):
    voxels: Voxels
    dtype: np.dtype  # as delivered
    files: tuple[Path, ...]
    warnings: tuple[str, ...]


def read_dataset(
    file: StoredFile, root: h5py.File, path: str, shape: Shape | None = None, as_unsigned: bool = False
) -> Contents:
    """`shape` leaves out the padding at the far edges. `as_unsigned` takes int16 for uint16."""
    dataset, name = follow(root, path), f"{path} in {file.path}"
    shape = shape or dataset.shape
    if len(shape) != dataset.ndim or any(map(operator.gt, shape, dataset.shape)):
        raise file.damaged(f"{path} should hold {shape_text(shape)} voxels, not {shape_text(dataset.shape)}")
    delivered = delivered_dtype(dataset.dtype, name)
    dtype = np.dtype(dataset.dtype.str)
    if as_unsigned and delivered == np.int16:
        dtype, delivered = np.dtype(dtype.str.replace("i", "u")), np.dtype(np.uint16)
    storage = survey(dataset, shape, name)
    place = raw_place(dataset) if shape == dataset.shape else None
    if place:
        voxels: Voxels = RawVoxels(StoredFile(place[0]), dtype, shape, [place[1]])
    else:
        chunk_shape, read = _reading(file, path, dataset, shape, storage)

        def decode(index: Shape) -> np.ndarray:
            return read(tile_at(index, chunk_shape, shape)).view(dtype)

        voxels = ChunkedVoxels(shape, chunk_shape, decode, 3 * math.prod(chunk_shape) * dtype.itemsize)
    files = tuple(dict.fromkeys((file.path, *storage.files)))
    return Contents(voxels, delivered, files, tuple(storage.warnings))


def stored_pieces(file: StoredFile, path: str, dataset: h5py.Dataset) -> Iterator[tuple[Region, np.ndarray]]:
    """All values of a virtual dataset, or of one in an external raw file, whatever their type."""
    shape, storage = dataset.shape, survey(dataset, dataset.shape, path)
    if place := raw_place(dataset):
        mapped = np.memmap(place[0], dataset.dtype, "r", place[1], shape)
        yield whole(shape), mapped
        return
    chunk_shape, read = _reading(file, path, dataset, shape, storage)
    for region in tiles(whole(shape), chunk_shape):
        yield region, read(region)


def _reading(
    file: StoredFile, path: str, dataset: h5py.Dataset, shape: Shape, storage: Storage
) -> tuple[Shape, Callable[[Region], np.ndarray]]:
    """The box that is read at a time, and the function that reads one from any thread."""
    most_voxels = _CHUNK_BYTES // dataset.dtype.itemsize
    if storage.boxes:
        return trailing_box(shape, most_voxels), BoxReader(dataset, storage.boxes).read
    most_voxels = min(most_voxels, _SOURCES_PER_READ * dataset.size // len(set(storage.files)))
    chunk_shape = _several_chunks(shape, dataset.chunks or (1,) * len(shape), most_voxels)
    if can_inflate(dataset) and not storage.warnings:
        return chunk_shape, Inflater(file, path, dataset).read
    return chunk_shape, partial(read_by_library, file, path)


def joined(file: StoredFile, volumes: Sequence[Contents]) -> Contents:
    """Several datasets of one shape, one after the other."""
    if len({(volume.voxels.shape, volume.dtype) for volume in volumes}) > 1:
        raise InputError(
            f"The volumes in {file.path} differ in shape or type",
            Message("Pick one of them with {--dataset:PATH}"),
        )
    return end_to_end(volumes)


def end_to_end(volumes: Sequence[Contents]) -> Contents:
    """Along their first axis, in which alone they may differ."""
    return Contents(
        joined_voxels([volume.voxels for volume in volumes]),
        volumes[0].dtype,
        tuple(dict.fromkeys(path for volume in volumes for path in volume.files)),
        next((volume.warnings for volume in volumes if volume.warnings), ()),
    )


def scaled(contents: Contents, scaling: Scaling) -> Contents:
    """With the true values, as floats that can tell all stored values apart."""
    stored, dtype = contents.voxels, np.result_type(contents.dtype, np.float32)
    chunk_shape = stored.chunk_shape or trailing_box(stored.shape, _CHUNK_BYTES // dtype.itemsize)

    def decode(index: Shape) -> np.ndarray:
        region = tile_at(index, chunk_shape, stored.shape)
        stored.read(region, values := np.empty(shape_of(region), np.float64))
        for mark in scaling.missing:
            values[values == mark] = np.nan
        values += scaling.offset
        values *= scaling.factor
        values += scaling.added
        return values.astype(dtype, copy=False)

    memory = stored.task_memory + math.prod(chunk_shape) * (8 + dtype.itemsize)
    return contents._replace(voxels=ChunkedVoxels(stored.shape, chunk_shape, decode, memory), dtype=dtype)


def _several_chunks(shape: Shape, chunk: Shape, most_voxels: int) -> Shape:
    """The box that is read at a time: one chunk, or as many as fit."""
    grid = tuple(-(-length // side) for length, side in zip(shape, chunk, strict=True))
    return tuple(map(operator.mul, trailing_box(grid, most_voxels // math.prod(chunk)), chunk))
