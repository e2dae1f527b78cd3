"""A DICOM file, or a folder of them, as one image."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpufilt.core.regions import Shape
from gpufilt.core.units import spacings
from gpufilt.errors import InputError
from gpufilt.formats.dicom import is_dicom
from gpufilt.formats.dicom.contrasts import distinguishing_names
from gpufilt.formats.dicom.datasets import DatasetReader
from gpufilt.formats.dicom.frames import Frame, read_frames
from gpufilt.formats.dicom.pixels import CUT_SHORT
from gpufilt.formats.dicom.series import Grid, Image, arrange, find_images
from gpufilt.formats.dicom.values import Values, describe_dtype
from gpufilt.formats.shared.axes import describe_series
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    MIN_IS_WHITE,
    RGB,
    ImageInfo,
    Metadata,
    ReadOptions,
    SeriesInfo,
    pick_series,
)
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import ChunkedVoxels, StoredImage

_DECODING_BYTES = 24  # for each value of a frame: as stored, as float64, and rescaled


class _Contents(NamedTuple):
    """What files hold, whichever of their images is wanted."""

    images: list[Image]
    series: list[SeriesInfo]  # empty if there is one image
    notes: tuple[str, ...] = ()


def read_dicom(file: StoredFile, options: ReadOptions) -> StoredImage:
    name = str(file.path)
    return _read(name, options.headers.parsed(name, lambda: _contents(name, [file])), options)


def read_dicom_folder(name: str, options: ReadOptions) -> StoredImage:
    return _read(name, options.headers.parsed(name, lambda: _folder_contents(name)), options)


def _folder_contents(name: str) -> _Contents:
    paths = sorted(path for path in Path(name).iterdir() if not path.is_dir())
    # One that is named like the others belongs to them, even if too little is left of it to tell.
    forms = {_name_form(path) for path in paths if is_dicom(path)}
    contents = _contents(name, [StoredFile(path) for path in paths if _name_form(path) in forms])
    if others := sum(_name_form(path) not in forms and not path.name.startswith(".") for path in paths):
        return contents._replace(notes=(f"Files in the folder that are not DICOM are left out: {others:,}",))
    return contents


def _contents(name: str, files: Sequence[StoredFile]) -> _Contents:
    images = find_images(_all_frames(name, files))
    return _Contents(images, _describe_all(name, images) if len(images) > 1 else [])


def _name_form(path: Path) -> str:
    return re.sub("[0-9]+", "0", path.name)


def _read(name: str, contents: _Contents, options: ReadOptions) -> StoredImage:
    images, series = contents.images, list(contents.series)
    picked = pick_series(name, series, options.series) if series else 0
    _check_readable(_frames_of(images[picked]))
    grid = arrange(name, images[picked], options.allow_gaps)
    frames: list[Frame] = grid.frames.ravel().tolist()
    values = Values(frames, options.threads)
    if series:
        series[picked] = replace(series[picked], dtype=str(values.dtype))

    axes, shape = _layout(grid)
    info = ImageInfo(
        name,
        "dicom",
        axes,
        shape,
        values.dtype,
        tuple(sorted({frame.pixels.file.path for frame in frames})),
        metadata=_metadata(grid),
        series=tuple(series),
        notes=(*grid.notes, *contents.notes),
        warnings=grid.warnings,
    )

    def decode(index: Shape) -> np.ndarray:
        return values.of(frames[index[0]])[np.newaxis]

    plane = info.plane_shape
    voxels = ChunkedVoxels((len(frames), *plane), (1, *plane), decode, _DECODING_BYTES * math.prod(plane))
    return StoredImage(info, voxels)


def _all_frames(name: str, files: Sequence[StoredFile]) -> list[Frame]:
    """Reports and makers' private objects are passed over, but an image without pixels is cut short."""
    datasets = DatasetReader()
    contents = [read_frames(file, datasets) for file in files]
    image_classes = {sop_class for sop_class, frames in contents if frames}
    for file, (sop_class, frames) in zip(files, contents, strict=True):
        is_image = "Image" in sop_class.name or sop_class in image_classes
        if not frames and (is_image or not sop_class):
            raise file.damaged(CUT_SHORT)
    if not image_classes:
        raise InputError(
            f"{name} holds DICOM objects, but no image",
            "Pass the folder that holds one series' own files, or other slices as a pattern in quotes",
        )
    return [frame for _, frames in contents for frame in frames]


def _frames_of(image: Image) -> list[Frame]:
    return [frame for places in image for place in places for frame in place]


def _check_readable(frames: Sequence[Frame]) -> None:
    for frame in frames:
        if frame.refusal:
            content, hint = frame.refusal
            raise InputError(f"{frame.pixels.file.path} holds {content}, which cannot be read", hint)
    if not any(frame.rescale[0] for frame in frames):  # PET gives that slope to an empty slice
        raise frames[0].pixels.file.damaged("its rescale slope is 0, which would leave nothing of the image")


def _describe_all(name: str, images: Sequence[Image]) -> list[SeriesInfo]:
    """Each is named by its series number, and by what tells it from others of that number."""
    by_number: dict[float | None, list[int]] = {}
    for index, image in enumerate(images):
        by_number.setdefault(image[0][0][0].series_number, []).append(index)
    series = []
    for number, indices in by_number.items():
        contrasts = distinguishing_names([images[index][0][0][0].contrast for index in indices])
        for index, contrast in zip(indices, contrasts, strict=True):
            title = ", ".join(filter(None, ["" if number is None else f"number {number:.0f}", contrast]))
            frames = _frames_of(images[index])
            try:
                axes, shape = _layout(arrange(name, images[index], allow_gaps=True))
            except InputError:  # it is refused only if it is picked
                axes, shape = "IYXS", (len(frames), *frames[0].pixels.shape)
            series.append(describe_series(index, title, axes, shape, describe_dtype(frames)))
    return sorted(series, key=lambda one: one.index)


def _layout(grid: Grid) -> tuple[str, Shape]:
    """The axes and their lengths. The slices' axis stays even for one slice, and T beside it."""
    times, channels, slices = grid.frames.shape
    rows, columns, samples = grid.frames[0, 0, 0].pixels.shape
    lengths = {"T": times, "C": channels, grid.geometry.axis: slices, "Y": rows, "X": columns, "S": samples}
    optional = "CS" if grid.geometry.axis == "Z" else "CSI" if times > 1 else "TCS"
    kept = {axis: length for axis, length in lengths.items() if length > 1 or axis not in optional}
    return "".join(kept), tuple(kept.values())


def _metadata(grid: Grid) -> Metadata:
    """It holds no text and no date from the files, since those may identify the patient."""
    pixels, placement = grid.frames[0, 0, 0].pixels, grid.geometry.placement
    grey = MIN_IS_WHITE if pixels.photometric == "MONOCHROME1" else MIN_IS_BLACK
    return Metadata(
        spacing=grid.geometry.spacing | spacings(T=(grid.interval, "s")),
        origin=placement.origin if placement else {},
        placement=placement,
        channel_names=grid.channel_names,
        photometric=RGB if pixels.shape[2] == 3 else grey,
    )
