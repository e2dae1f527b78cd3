"""From an image and its destination to a checked plan."""

import itertools
import math
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpufilt.core.regions import grid_shape
from gpufilt.errors import LimitError, OutputError
from gpufilt.formats.destinations import Destination, compression_problem, refuse_writing_to_inputs
from gpufilt.formats.registry import FORMATS, Format, format_of_kind
from gpufilt.formats.shared.atomic import writing
from gpufilt.formats.shared.image import ImageInfo, WriteOptions
from gpufilt.formats.shared.sink import OutputPlan
from gpufilt.formats.shared.values import adapt_values
from gpufilt.formats.slices.write import SlicesOutput, slice_info
from gpufilt.messages import Message, mention


def plan_output(
    info: ImageInfo,
    destination: Destination,
    options: WriteOptions,
    *,
    dtype: np.dtype,
    keeps_scale: bool = True,
    is_calibrated: bool = False,
) -> OutputPlan:
    """Check, writing nothing, that the result can go there. Raises OutputError or LimitError (disk).

    `keeps_scale` says that a result's values mean what the input's did (a median, an averaging mask), and
    `is_calibrated` that the input's value calibration has been applied to them.
    """
    path, format = destination.path, destination.format or _slice_format(info)
    refuse_writing_to_inputs(path, info.files)
    if problem := compression_problem(format, options.compression):
        raise OutputError(f"{path} cannot be written: {problem}", Message("Pass {--format:tif}"))
    compression = options.compression
    if compression not in format.compressions:
        compression = format.compressions[0]
    options = replace(options, format=format.name, compression=compression)

    result = replace(info, dtype=np.dtype(dtype))
    plan_file = format.load(format.writer, path, OutputError)
    output = plan_file(path, slice_info(result, format) if destination.is_slices else result, options)
    result, warnings = adapt_values(result, info.dtype, output.options.format, keeps_scale, is_calibrated)
    warnings += output.warnings
    warnings += _geometry_losses(info, FORMATS[output.options.format])
    if destination.is_slices:
        first = replace(output, info=slice_info(result, format))
        output = SlicesOutput(output.path, result, output.options, first=first)
    with writing(output.path):
        output.check_place(output.path)
        if isinstance(path, Path):
            folder = _nearest_folder(path)
            _check_parent(path, folder)
            warnings += _check_free_space(path, folder, _raw_bytes(result, output), options.is_compressed)
    notes = _channel_losses(info, FORMATS[output.options.format])
    return replace(output, info=result, warnings=tuple(warnings), notes=notes, keeps_scale=keeps_scale)


def _channel_losses(info: ImageInfo, format: Format) -> tuple[str, ...]:
    are_lost = {
        "names": any(info.metadata.channel_names) and not format.holds_channel_names,
        "optics": info.optics and not format.holds_optics,
    }
    lost = " and ".join(what for what in are_lost if are_lost[what])
    return (
        (f"The channels' {lost} are dropped: the {format.name} format has no place for them",) if lost else ()
    )


def _geometry_losses(info: ImageInfo, format: Format) -> list[str]:
    losses: list[str] = []
    placement = info.metadata.placement
    is_own_format = format.title == format_of_kind(info.format).title  # which holds what its input did
    if placement and not (placement.is_upright or format.holds_placement or is_own_format):
        losses.append("The directions of the axes in space are dropped: only NIfTI and NRRD can hold them")
    if info.bare_spacing and not format.holds_bare_spacing:
        losses.append(
            Message(
                "The spacing ({steps}) has no known unit, without which the {format} format cannot state it. "
                "If you know the unit, pass {option}",
                steps=", ".join(f"{axis} {step:g}" for axis, step in info.bare_spacing.items()),
                format=format.name,
                option=mention("--frame-interval" if set(info.bare_spacing) == {"T"} else "--voxel-size"),
            )
        )
    return losses


def _slice_format(info: ImageInfo) -> Format:
    """The input's own if it can be, else TIFF."""
    format = format_of_kind(info.format).successor
    return format if format.as_slice else FORMATS["tif"]


def _nearest_folder(path: Path) -> Path:
    """Of those around the output, the first that is there already."""
    if not os.path.islink(path) and path.name not in ("", "..") and path.parent.exists():  # noqa: PTH114
        return path.parent
    return next(folder for folder in Path(os.path.realpath(path)).parents if folder.exists())


def _check_parent(path: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise OutputError(f"{path} cannot be written: {folder} is not a folder", "Choose another place")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(
            f"{path} cannot be written: no permission to write in {folder}",
            "Choose a place that you can write to",
        )


def _raw_bytes(info: ImageInfo, output: OutputPlan) -> int:
    """Of the image and any lower levels."""
    shapes = itertools.accumulate(output.level_factors, grid_shape, initial=info.shape)
    return sum(map(math.prod, shapes)) * info.dtype.itemsize


def _check_free_space(path: Path, folder: Path, needed: int, is_compressed: bool) -> tuple[str, ...]:
    disk = shutil.disk_usage(folder)
    if needed <= disk.free or disk.total == 0:  # some network file systems report no sizes
        return ()
    shortage = f"{needed / 1e6:,.1f} MB, but its disk has {disk.free / 1e6:,.1f} MB free"
    if is_compressed:
        return (f"{path} may not fit: uncompressed it needs {shortage}",)
    raise LimitError(
        f"{path} needs {shortage}", Message("Free some space, write to another disk, or pass {--compression}")
    )
