"""From an image and its target to a checked plan, and from the plan to a sink."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpufilt.errors import LimitError, OutputError
from gpufilt.formats.capabilities import adapt, choose_format
from gpufilt.formats.files.atomic import atomic_file, writing
from gpufilt.formats.image import ImageInfo
from gpufilt.formats.sink import Encoding, Sink, WritePlanes, Writer
from gpufilt.formats.slices.write import check_slice_folder, slice_info, write_slices
from gpufilt.formats.targets import Target, WriteOptions, refuse_writing_to_inputs
from gpufilt.formats.tiff.limits import imagej_warnings

ENCODER_MEMORY = 4 << 20  # for each thread that compresses


@dataclass(frozen=True)
class OutputPlan:
    """An output that is known to be possible."""

    path: Path
    info: ImageInfo  # the image to write: the input's, with the result's type
    expected_bytes: int  # of the voxels, uncompressed
    extra_memory: int  # the most bytes that writing holds beside the caller's buffer
    warnings: tuple[str, ...]
    encoding: Encoding
    is_slices: bool
    overwrite: bool


def plan_output(
    info: ImageInfo, target: Target, options: WriteOptions, *, dtype: np.dtype, keeps_scale: bool = True
) -> OutputPlan:
    """Check, writing nothing, that the result can go to `target`. Raises OutputError or LimitError (disk).

    `keeps_scale` says that a result's values mean what the input's did (a median, an averaging mask).
    """
    refuse_writing_to_inputs(target.path, info.files)
    result = replace(info, dtype=np.dtype(dtype))
    file_format = choose_format(result, target, options.compression)
    result, warnings = adapt(result, info.dtype, file_format, keeps_scale)
    compression = options.compression or ("blosc" if file_format == "zarr" else "none")
    encoding = Encoding(file_format, compression, options.threads, options.command)
    is_compressed = file_format == "png" or encoding.compression != "none"
    expected_bytes = result.plane_count * result.plane_bytes
    with writing(target.path):
        _check_place(target, options.overwrite)
        warnings += _check_free_space(target.path, expected_bytes, is_compressed)

    one_file = slice_info(result, file_format) if target.is_slices else result
    if file_format in ("tif", "imagej", "ome.tif"):
        warnings += (*imagej_warnings(one_file, file_format, compression, target.format == "ome.tif"),)
    extra_memory = options.threads * ENCODER_MEMORY + result.plane_bytes if is_compressed else 0
    if (target.is_slices or file_format == "png") and one_file.leading_axes:  # planes are gathered into files
        extra_memory += 2 * one_file.plane_count * one_file.plane_bytes
    return OutputPlan(
        target.path,
        result,
        expected_bytes,
        extra_memory,
        warnings,
        encoding,
        target.is_slices,
        options.overwrite,
    )


@contextmanager
def open_sink(plan: OutputPlan) -> Iterator[Sink]:
    """The sink for a plan. A clean exit from `with` commits the output; any exception removes every trace."""
    writer = _writer(plan.encoding.format)
    output: AbstractContextManager[WritePlanes]
    if plan.is_slices:
        output = write_slices(plan.path, plan.info, plan.encoding, writer, plan.overwrite)
    else:
        output = _write_file(plan, writer)
    with output as write:
        sink = Sink(plan.path, plan.info, write)
        yield sink
        if sink.planes_left:
            raise ValueError(f"{plan.path} was closed {sink.planes_left} planes short")


@contextmanager
def _write_file(plan: OutputPlan, writer: Writer) -> Iterator[WritePlanes]:
    with atomic_file(plan.path) as file, writer(file, plan.info, plan.encoding) as write:
        yield write


def _writer(file_format: str) -> Writer:
    if file_format == "png":
        from gpufilt.formats.png.write import write_png

        return write_png
    if file_format == "npy":
        from gpufilt.formats.npy import write_npy

        return write_npy
    from gpufilt.formats.tiff.write import write_tiff

    return write_tiff


def _check_place(target: Target, overwrite: bool) -> None:
    path = target.path
    if target.is_slices:
        check_slice_folder(path, overwrite)
    elif target.format == "zarr":
        from gpufilt.formats.zarr.store import check_store

        check_store(path, overwrite)
    elif path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise OutputError(f"{path} is {kind}, and cannot be replaced by a file", "Choose another name")
    folder = _nearest_existing_parent(path)
    if not folder.is_dir():
        raise OutputError(f"{path} cannot be written: {folder} is not a folder", "Choose another place")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(
            f"{path} cannot be written: no permission to write in {folder}",
            "Choose a place that you can write to",
        )


def _check_free_space(path: Path, needed: int, is_compressed: bool) -> tuple[str, ...]:
    disk = shutil.disk_usage(_nearest_existing_parent(path))
    if needed <= disk.free or disk.total == 0:  # some network file systems report no sizes
        return ()
    shortage = f"{needed / 1e6:,.1f} MB, but its disk has {disk.free / 1e6:,.1f} MB free"
    if is_compressed:
        return (f"{path} may not fit: uncompressed it needs {shortage}",)
    raise LimitError(
        f"{path} needs {shortage}", "Free some space, write to another disk, or pass --compression"
    )


def _nearest_existing_parent(path: Path) -> Path:
    folder = Path(os.path.realpath(path)).parent
    while not folder.exists():
        folder = folder.parent
    return folder
