"""HDF5 outputs. h5py lays out the file, but holds one lock for all that it does.

So uncompressed voxels are written straight to their place, and chunks are compressed before it gets them.
"""

import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from gpufilt.core.regions import Region, Shape, grid_shape, shape_of, tiles, trailing_box, whole, within
from gpufilt.formats.hdf5 import NEXUS_SUFFIXES, attributes, labels, nexus, ownership
from gpufilt.formats.hdf5.copying import FileCopy, copy_attributes, unreachable
from gpufilt.formats.hdf5.labels import Place
from gpufilt.formats.shared.image import ImageInfo, WriteOptions
from gpufilt.formats.shared.parallel import SMALLEST_SHARED_JOB, run_tasks, threads_each
from gpufilt.formats.shared.sink import ENCODER_MEMORY, RawOutput, WriteRegion, display_losses, padded
from gpufilt.formats.shared.stored import reading
from gpufilt.messages import Message

_CHUNK_BYTES = 1 << 20
_PAGE = 4096
_MOST_NAMED = 5  # in a warning
_GZIP_LEVEL = 1  # on noisy images the slower ones gain little


def plan_hdf5(path: Path, info: ImageInfo, options: WriteOptions) -> "Hdf5Output":
    source: Place | None = info.metadata.hdf5
    warnings = display_losses(info, "An HDF5 file")
    if source and (info.metadata.axis_maps or math.prod(source.shape) != math.prod(info.shape)):
        warnings.append(f"Only {source.path} is written: all else in {info.name} would not fit its new shape")
    elif source and source.is_series and options.out_dir:  # or each series' output would hold all the others
        if source.is_beside_other_data:
            warnings.append(
                Message(
                    "Only {path} is written, as for each series. To keep all else in the file, use {-o}",
                    path=source.path,
                )
            )
    elif source:
        warnings += _losses_in_copy(info, source)
        return Hdf5Output(path, info, options, tuple(warnings), place=source, keeps_all=True)
    name = source.path if source else "/data"
    if _is_nexus(path) and name.count("/") < 3:  # a signal needs its NXdata group, and that an entry
        name = "/entry/data/data"
    place = Place(name, info.shape, tuple(range(len(info.shape))))
    return Hdf5Output(path, info, options, tuple(warnings), place=place, keeps_all=False)


def _losses_in_copy(info: ImageInfo, source: Place) -> list[str]:
    with reading(info.name), h5py.File(info.files[0], "r") as root:
        lost = unreachable(root, source.path)
    if not lost:
        return []
    shown = ", ".join(lost[:_MOST_NAMED])
    if len(lost) > _MOST_NAMED:
        shown += f" and {len(lost) - _MOST_NAMED:,} more"
    return [f"Left out of the output, since what they point to is missing or cannot be read: {shown}"]


@dataclass(frozen=True, kw_only=True)
class Hdf5Output(RawOutput):
    place: Place
    keeps_all: bool  # of the input's file, and the dataset's order of axes too

    @property
    def _is_chunked(self) -> bool:
        return self.options.is_compressed or self.place.is_transposed

    @property
    def chunk_shapes(self) -> list[Shape]:
        if not self._is_chunked:
            return super().chunk_shapes
        shape, plane = self.info.shape, self.info.plane_shape
        counts = grid_shape(plane, trailing_box(plane, _CHUNK_BYTES // self.info.dtype.itemsize))
        # HDF5 pads the last chunk to the size of the others, so the plane is cut into equal parts.
        sides = tuple(math.ceil(length / count) for length, count in zip(plane, counts, strict=True))
        return [(1,) * (len(shape) - len(plane)) + sides]

    def memory(self, chunk_shape: Shape) -> int:
        return self.options.threads * ENCODER_MEMORY if self._is_chunked else 0

    def check_place(self, path: Path) -> None:
        super().check_place(path)
        if not self.options.overwrite:
            ownership.refuse_replacing_other_data(path)

    def write_header(self, file: BinaryIO) -> int:
        with _plain_errors(), self._created(file) as dataset:
            return dataset.id.get_offset()

    @contextmanager
    def encode(self, file: BinaryIO) -> Iterator[WriteRegion]:
        if not self._is_chunked:
            with super().encode(file) as write_raw:
                yield write_raw
            return
        chunk_shape = self.chunk_shapes[0]
        is_worth_sharing = math.prod(chunk_shape) * self.info.dtype.itemsize >= SMALLEST_SHARED_JOB
        threads = threads_each(self.options.threads, self.writers) if is_worth_sharing else 1
        with _plain_errors(), self._created(file) as dataset:
            stored_chunk_shape = dataset.chunks

            def write_chunk(chunk: Region, voxels: np.ndarray) -> None:
                spread = self._spread(chunk)
                values = voxels.reshape(shape_of(spread)).transpose(np.argsort(self.place.order))
                content = _encoded(values, stored_chunk_shape, self.options.is_compressed)
                dataset.id.write_direct_chunk([span.start for span in self._as_stored(spread)], content)

            @_plain_errors()
            def write(region: Region, voxels: np.ndarray) -> None:
                chunks = tiles(region, chunk_shape)
                tasks = (partial(write_chunk, chunk, voxels[within(chunk, region)]) for chunk in chunks)
                run_tasks(tasks, threads, voxels.nbytes)

            yield write

    def _spread(self, region: Region) -> Region:
        """With the dataset's axes of length 1, which the image lacks."""
        spans = (span for span, length in zip(region, self.info.shape, strict=True) if length > 1)
        return tuple(next(spans) if self.place.shape[axis] > 1 else range(1) for axis in self.place.order)

    def _as_stored(self, spread: Region) -> Region:
        return tuple(spread[axis] for axis in np.argsort(self.place.order))

    @contextmanager
    def _created(self, file: BinaryIO) -> Iterator[h5py.Dataset]:
        """The dataset, still empty, in a file that has all else."""
        root = h5py.File(
            file.name,
            "w",
            libver=("v108", "latest"),  # which holds attributes of over 64 kB
            locking=False,
            rdcc_nbytes=0,
            alignment_threshold=_PAGE**2,
            alignment_interval=_PAGE,
        )
        try:
            dataset = self._empty_dataset(root)
            self._furnish(root, dataset)
            labels.record(
                dataset, self.info, self.place, self.options.history, ownership.contents_digest(root)
            )
            yield dataset
            root.close()
        finally:
            with suppress(OSError, RuntimeError):
                root.close()

    def _empty_dataset(self, root: h5py.File) -> h5py.Dataset:
        """It has no name yet."""
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        if self._is_chunked:
            creation.set_chunk(shape_of(self._as_stored(self._spread(whole(self.chunk_shapes[0])))))
        else:
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        if self.options.is_compressed:
            creation.set_shuffle()
            creation.set_deflate(_GZIP_LEVEL)
        return root.create_dataset(None, self.place.shape, self.info.dtype, dcpl=creation, fill_time="never")

    def _furnish(self, root: h5py.File, dataset: h5py.Dataset) -> None:
        """Give the dataset its name, and the file what it inherits."""
        if self.info.metadata.hdf5:
            self._inherit(self.info.metadata.hdf5, dataset)
        if not self.keeps_all:
            root[self.place.path] = dataset
            names = labels.name_axes(dataset, self.info.axes)
            if _is_nexus(self.path):
                nexus.mark_as_signal(root, self.place.path, names, self.info)

    def _inherit(self, source: Place, dataset: h5py.Dataset) -> None:
        """Copy from the input what still holds."""
        with h5py.File(self.info.files[0], "r") as root:
            original = root[source.path]
            stale = attributes.outdated_by_values(original, dataset.dtype, self.keeps_scale, source.is_scaled)
            if source.further_parts:
                stale.add("image_nr_high")  # the number of the first part's last frame
            if self.keeps_all:
                FileCopy(root, source.path, dataset, stale, self._stale_members).run()
            else:
                keeps_axes = original.ndim == dataset.ndim and not source.is_transposed
                stale |= attributes.outdated_by_shape(original, self.info.metadata.axis_maps, keeps_axes)
                copy_attributes(original, dataset, skip=stale)
            if "_FillValue" in dataset.attrs and original.dtype != dataset.dtype:  # netCDF wants them equal
                dataset.attrs["_FillValue"] = np.asarray(dataset.attrs["_FillValue"], dataset.dtype)

    def _stale_members(self, group: h5py.Group, name: str) -> set[str]:
        """What no longer holds in a group, in which the dataset has that name."""
        stale: set[str] = set()
        if self.place.further_parts and name == posixpath.basename(self.place.path):
            stale.update(map(posixpath.basename, self.place.further_parts))
        if self.place.is_scaled or not self.keeps_scale:
            stale |= nexus.fields_about_values(group, name)
        return stale


def _encoded(values: np.ndarray, chunk_shape: Shape, is_compressed: bool) -> np.ndarray | bytes:
    """A chunk as HDF5's shuffle and gzip filters would leave it. Even at the edges it has its full size."""
    from imagecodecs import deflate_encode

    by_voxel = np.ascontiguousarray(padded(values, chunk_shape)).reshape(-1, 1).view(np.uint8)
    if not is_compressed:
        return by_voxel.reshape(-1)
    return bytes(deflate_encode(by_voxel.T.reshape(-1), level=_GZIP_LEVEL))


@contextmanager
def _plain_errors() -> Iterator[None]:
    """HDF5 buries the system's error, such as a full disk, in a long message."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if number := re.search(r"errno = (\d+)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        raise


def _is_nexus(path: Path) -> bool:
    return path.suffix.lower() in NEXUS_SUFFIXES
