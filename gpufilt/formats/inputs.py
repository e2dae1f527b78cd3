"""From the name of an input to its source."""

import copy
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from gpufilt.core.regions import Region, Shape, tile_count
from gpufilt.errors import InputError
from gpufilt.formats.registry import REMOTE_ZARR, Slice, folder_format, named_format, read_file, slice_rank
from gpufilt.formats.shared.arranging import TransposedVoxels, reshaped_voxels
from gpufilt.formats.shared.axes import describe_series, interpret, reordered
from gpufilt.formats.shared.image import ImageInfo, ReadOptions, pick_series
from gpufilt.formats.shared.names import is_pattern
from gpufilt.formats.shared.parallel import SMALLEST_SHARED_JOB, run_tasks
from gpufilt.formats.shared.provenance import without_log
from gpufilt.formats.shared.stored import not_regular, reading
from gpufilt.formats.shared.urls import Url, is_url
from gpufilt.formats.shared.voxels import ChunkCache, StoredImage, Voxels
from gpufilt.formats.slices.numbering import are_numbered_alike
from gpufilt.formats.slices.read import read_slices
from gpufilt.messages import Message

_DECODING_MEMORY = 128 << 20  # decoding large chunks side by side must not multiply the memory


class Source:
    """An open image, which gives any region of itself. Threads share a read, and what they decode is kept."""

    chunk_shape: (
        Shape  # the box that is decoded as one, so that any voxel costs all of it; a row if uncompressed
    )
    threads: int  # the most that share a call of `read`

    def __init__(self, info: ImageInfo, voxels: Voxels, options: ReadOptions) -> None:
        self._info, self._voxels, self._cache = info, reshaped_voxels(voxels, info.shape), ChunkCache()
        self.options, threads = options, options.threads  # with which it can be opened again
        self.chunk_shape = self._voxels.chunk_shape or info.rows(1)
        self._chunk_bytes = math.prod(self.chunk_shape) * info.dtype.itemsize
        self._chunk_count = tile_count(info.shape, self.chunk_shape)
        self.threads = max(1, min(threads, self._chunk_count, _DECODING_MEMORY // voxels.task_memory))
        if max(info.plane_bytes, self._chunk_bytes) < SMALLEST_SHARED_JOB:
            self.threads = 1
        self.is_remote = any(map(is_url, options.parts or [info.name]))

    @property
    def info(self) -> ImageInfo:
        """With the warnings that reading has led to so far."""
        found = tuple(self._voxels.warnings)
        return replace(self._info, warnings=self._info.warnings + found) if found else self._info

    @property
    def extra_memory(self) -> int:
        """The most bytes that a read holds beside `out`, and beside the options' `download_memory`."""
        return self.threads * self._voxels.task_memory

    def expect(self, region: Region) -> None:
        """That region will be read soon. If it lies on a server, its chunks may be fetched meanwhile."""
        if self.is_remote:
            self._voxels.expect(region, self._cache)

    def read(self, region: Region, out: np.ndarray) -> None:
        """Fill `out`, which may be a strided view, with a region inside the image, from any thread.

        Raises InputError if the file turns out damaged, or has shrunk.
        """
        work = math.prod(map(max, out.shape, self.chunk_shape)) * out.itemsize
        with reading(self._info.name):
            run_tasks(self._voxels.tasks(region, out, self._cache), self.threads, work)

    def in_order(self, letters: str) -> "Source":
        """The same image with its axes in that order, after any that are not named."""
        axes = self._info.axes
        order = sorted(range(len(axes)), key=lambda axis: letters.find(axes[axis]))
        if order == sorted(order):
            return self
        return Source(reordered(self._info, order), TransposedVoxels(self._voxels, order), self.options)

    def shared(self, threads: int, cache_bytes: int) -> "Source":
        """The same image with a cache of its own, and with at most so many threads for each read."""
        twin = copy.copy(self)
        twin.threads = min(self.threads, threads)
        twin.use_spare(cache_bytes)
        return twin

    def use_spare(self, memory: int) -> int:
        """Keep decoded chunks in up to that many bytes, and return how many will be held."""
        cost = ChunkCache.cost(self._chunk_bytes)
        count = max(0, min(self._chunk_count, memory // cost)) if self._voxels.chunk_shape else 0
        self._cache = ChunkCache(count * cost)
        return count * cost

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.use_spare(0)


def open_source(name: str | os.PathLike[str], options: ReadOptions | None = None) -> Source:
    """Open a file, a folder of slices or a pattern. Raises InputError, naming the file.

    A file of several images without `options.series` raises SeveralImagesError, whose `series` lists them.
    """
    name, options = os.fspath(name), options or ReadOptions()
    with reading(name):
        if options.join:
            from gpufilt.formats.parts.read import read_parts

            info, voxels = read_parts(options.parts or [name], options.join, options, _read_stored)
            info = replace(info, name=name)
        else:
            info, voxels = _read_stored(name, options)
            info = interpret(info, options)
    return Source(info, voxels, options)


def _read_stored(name: str, options: ReadOptions) -> StoredImage:
    path = Path(name)
    with reading(name):
        if not is_url(name) and path.is_file():
            info, voxels = read_file(path, options)
        elif name and path.is_dir() and (format := options.headers.kind_of(path, folder_format)):
            info, voxels = format.load(format.folder_reader, name, InputError)(name, options)
        elif is_url(name):
            info, voxels = _read_remote(Url.parse(name), options)
        elif is_pattern(name) or (name and path.is_dir()):
            info, voxels = read_slices(name, options)
        elif name and path.exists():
            raise not_regular(path)
        else:
            raise InputError(f"{name} does not exist", "Check the name and the working folder")
    if options.dataset and info.format not in ("h5", "bdv"):
        raise InputError(f"{name} is no HDF5 file, and has no datasets", Message("Leave out {--dataset}"))
    if options.raw and info.format != "raw":
        unused = Message("{--shape}, {--input-dtype} and {--offset} are ignored: they are for raw files")
        info = replace(info, warnings=(*info.warnings, unused))
    if not info.series and options.series is not None:
        pick_series(name, [describe_series(0, "", info.axes, info.shape, info.dtype)], options.series)
    metadata = without_log(info.metadata)
    if info.name != name or metadata is not info.metadata:
        info = replace(info, name=name, metadata=metadata)
    return StoredImage(info, voxels)


def _read_remote(url: Url, options: ReadOptions) -> StoredImage:
    named = named_format(Path(url.name))
    if url.scheme not in ("http", "https", "s3") or (named and not named.is_shared):
        raise InputError(
            f"{url} is a URL, and only an unzipped Zarr at http://, https:// or s3:// can be read from one",
            "Download it, or mount its file system",
        )
    return REMOTE_ZARR.load(REMOTE_ZARR.reader, url, InputError)(url, options)


def batch_warning(infos: Sequence[ImageInfo]) -> str | None:
    """The warning due when the inputs seen so far are numbered single planes, each filtered in 2D."""
    planes = [Path(info.name) for info in infos if not set(info.leading_axes) - set("CS")]
    slices = [path for path in planes if slice_rank(path) == Slice.ALWAYS]
    scanned = [info.files[0] for info in infos if info.format == "dicom" and info.axes == "YX"]
    if len(scanned) > 1 and scanned[-1].parent == scanned[-2].parent:
        return (
            "The inputs are single DICOM images, and each is filtered on its own in 2D. "
            f"To filter them as one volume, pass their folder ({scanned[-1].parent})"
        )
    if not are_numbered_alike(slices):
        return None
    return (
        "The inputs are numbered single planes, and each is filtered on its own in 2D. "
        f"To filter them as one volume, pass their folder ({slices[-1].parent}) or a pattern in quotes"
    )
