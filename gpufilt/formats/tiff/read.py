"""Opening a TIFF of any dialect."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from tifffile import TiffFile

from gpufilt.core.units import is_print_resolution, quantities, spacing_from_density
from gpufilt.errors import InputError
from gpufilt.formats.pictures.tags import INCH, ORIENTATION_TAG, valid_orientation
from gpufilt.formats.shared.arranging import joined_voxels
from gpufilt.formats.shared.axes import describe_series
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    MIN_IS_WHITE,
    PALETTE,
    ImageInfo,
    Metadata,
    ReadOptions,
    SeriesInfo,
    pick_series,
)
from gpufilt.formats.shared.provenance import HISTORY_KEY, last_command, logged_commands
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.values import value_scale
from gpufilt.formats.shared.voxels import StoredImage
from gpufilt.formats.tiff import imagej, layouts, vendors
from gpufilt.formats.tiff.calibration import with_makers_calibration
from gpufilt.formats.tiff.channels import CHANNELS_KEY, with_channels
from gpufilt.formats.tiff.directory import Directory
from gpufilt.formats.tiff.layouts import PageStack
from gpufilt.formats.tiff.scanimage import scanimage_stack
from gpufilt.messages import Message

if TYPE_CHECKING:
    from gpufilt.formats.tiff.ome_read import OmeSet

_FORMATS = {"imagej": "imagej", "lsm": "lsm", "stk": "stk", "mmstack": "ome.tif"}
_RESOLUTION_UNITS = {INCH: "inch", 3: "cm", 4: "mm", 5: "µm"}
_ALPHA_CODES = (1, 2)
_ICC_PROFILE_TAG = 34675


class _Contents:
    """What a file holds, whichever of its images is wanted."""

    def __init__(self, file: StoredFile, is_joined_in_time: bool, closing: ExitStack) -> None:
        self.directory = directory = Directory(file, closing)
        self.tiff = directory.tiff
        self.stacks: list[PageStack] = []
        self.ome: OmeSet | None = None
        is_ome = _is_ome(directory)
        self.kind = vendors.dialect(directory, is_ome) or ""
        if self.kind:
            self.tiff = closing.enter_context(TiffFile(file.path, is_shaped=False))
            self.stacks = vendors.vendor_stacks(self.tiff, file, self.kind)
        self.is_known_to_maker = bool(self.stacks)
        if is_ome and not self.stacks:
            from gpufilt.formats.tiff import ome_read

            ome = ome_read.OmeSet.of_member(directory, closing)
            if series := ome.series():
                self.ome, self.series = ome, series
                return
        if not self.stacks:
            self.kind, parts = _arrange(directory, is_joined_in_time)
            self.stacks = layouts.real_images(parts)
        self.series = [_described(index, stack) for index, stack in enumerate(self.stacks)]


def read_tiff(file: StoredFile, options: ReadOptions) -> StoredImage:
    wanted = options.series
    with (
        np.errstate(all="ignore"),  # a maker's header may hold 0/0
        options.headers.of(file.path, partial(_Contents, file, options.join == "T")) as contents,
    ):
        directory, tiff, kind = contents.directory, contents.tiff, contents.kind
        stacks, series = contents.stacks, contents.series
        if contents.ome:
            return _read_ome(file, contents.ome, series, wanted)
        lacks_index = not contents.is_known_to_maker and vendors.is_ndtiff(directory)
        if lacks_index and len(directory) > 1 and options.axes is None:
            raise InputError(
                f"{file.path} lacks its NDTiff.index, so channels and time points cannot be told apart",
                Message("Put it beside the file. If all planes lie along one axis, name it: {--axes:TYX}"),
            )

        stack = stacks[pick_series(str(file.path), series, wanted)]
        metadata = _page_metadata(stack, keeps_palette=kind not in ("plain", "shaped"))
        header = (tiff.imagej_metadata or {}) if kind == "imagej" else stack.shaped
        if not header.get("unit"):  # or someone has calibrated the file since it left the instrument
            metadata = with_makers_calibration(stack.key, metadata)
        if stack.spacing:
            metadata = replace(metadata, spacing={**metadata.spacing, **stack.spacing}, resolution=None)
        if kind == "imagej":
            metadata = imagej.read_metadata(header, metadata, stack.axes, stack.shape)
        elif stack.shaped:
            metadata = _shaped_metadata(stack, metadata)
        else:
            metadata = vendors.vendor_metadata(tiff, kind, metadata)
        if CHANNELS_KEY in header:
            count = dict(zip(stack.axes, stack.shape, strict=True)).get("C", 1)
            metadata = with_channels(metadata, header[CHANNELS_KEY], count)
        return _stored_image(file, _FORMATS.get(kind, "tif"), stack, metadata, series)


def _is_ome(directory: Directory) -> bool:
    """Also if the XML breaks off, which tifffile takes for a plain file."""
    start = directory.first.description[:2000].lstrip()
    return directory.first.is_ome or (start.startswith("<") and "<OME " in start)


def read_companion(file: StoredFile, options: ReadOptions) -> StoredImage:
    """The OME-XML of a set of TIFFs, in a file of its own."""
    from gpufilt.formats.tiff.ome_read import OmeSet

    def contents(closing: ExitStack) -> tuple[OmeSet, list[SeriesInfo]]:
        return (ome := OmeSet.of_companion(file, closing)), ome.series()

    with np.errstate(all="ignore"), options.headers.of(file.path, contents) as (ome, series):
        return _read_ome(file, ome, series, options.series)


def _read_ome(file: StoredFile, ome: "OmeSet", listed: list[SeriesInfo], wanted: int | None) -> StoredImage:
    series = listed.copy()
    index = pick_series(str(file.path), series, wanted)
    stack = ome.stack(index)
    series[index] = _described(index, stack)
    stack.key.parent.filehandle.open()  # tags are read on demand
    tags = with_makers_calibration(stack.key, _page_metadata(stack, keeps_palette=True))
    return _stored_image(file, "ome.tif", stack, ome.metadata(index, tags), series)


def _described(index: int, stack: PageStack) -> SeriesInfo:
    return describe_series(index, stack.name, stack.axes, stack.shape, stack.pixels.dtype)


def _arrange(directory: Directory, is_joined_in_time: bool) -> tuple[str, list[PageStack]]:
    page = directory.first
    if page.is_imagej:
        return "imagej", list(layouts.imagej_stacks(directory, directory.tiff.imagej_metadata or {}))
    if page.is_stk and "UIC2tag" in page.tags:
        return "stk", [layouts.stk_stack(directory)]
    if page.is_shaped:
        return "shaped", list(layouts.shaped_stacks(directory))
    if page.is_scanimage and (stack := scanimage_stack(directory, is_joined_in_time)):
        return "scanimage", [stack]
    return "plain", list(layouts.plain_stacks(directory, range(len(directory))))


def _page_metadata(stack: PageStack, keeps_palette: bool) -> Metadata:
    """What the ordinary tags of the first page say."""
    page, photometric = stack.key, stack.pixels.photometric
    has_samples = "S" in stack.axes or stack.axes.endswith("C")
    if not has_samples and photometric != MIN_IS_WHITE:  # an LSM's channels pose as RGB
        photometric = MIN_IS_BLACK
    resolution, spacing = layouts.page_resolution(page), {}
    if resolution:
        per_x, per_y = (pixels / length for pixels, length in resolution[:2])
        is_for_printing = resolution[2] == INCH and is_print_resolution(per_y, per_x)
        if (per_x, per_y) != (1, 1) and not is_for_printing:
            spacing = spacing_from_density(per_y, per_x, _RESOLUTION_UNITS.get(resolution[2], ""))
    extra_samples = tuple(int(code) if code in _ALPHA_CODES else 0 for code in page.extrasamples)
    colormap = page.colormap if keeps_palette else None
    is_converted = page.photometric == PALETTE and not keeps_palette
    return Metadata(
        spacing=spacing,
        resolution=resolution,
        colormap=colormap,
        channel_luts=() if colormap is None else (_lut(colormap),),
        photometric=photometric,
        extra_samples=extra_samples if has_samples else (),
        orientation=valid_orientation(page.tags.valueof(ORIENTATION_TAG)),
        icc_profile=None if is_converted else page.tags.valueof(_ICC_PROFILE_TAG),
        description="" if page.is_imagej or page.description == page.shaped_description else page.description,
    )


def _lut(colormap: np.ndarray) -> np.ndarray:
    return (colormap[:, np.linspace(0, colormap.shape[1] - 1, 256).astype(int)] >> 8).astype(np.uint8)


def _shaped_metadata(stack: PageStack, tags: Metadata) -> Metadata:
    """tifffile's JSON description, in which people (and we) put ImageJ's keys."""
    header = stack.shaped
    origin, names = header.get("origin"), header.get("channel_names")
    pairs = origin.items() if isinstance(origin, dict) else ()
    return replace(
        tags,
        spacing=imagej.calibration(header, tags),
        origin=quantities(**{axis: (p[0], p[1]) for axis, p in pairs if isinstance(p, list) and len(p) == 2}),
        channel_names=tuple(map(str, names)) if isinstance(names, list) else (),
        history=str(header.get(HISTORY_KEY, "")),
        commands=logged_commands(str(header.get("description", "")))
        + last_command(header.get("software"), header.get("command")),
        shaped=header,
    )


def _stored_image(
    file: StoredFile,
    file_format: str,
    stack: PageStack,
    metadata: Metadata,
    series: Sequence[SeriesInfo],
) -> StoredImage:
    first_extra = stack.key.samplesperpixel - len(metadata.extra_samples)
    alpha = tuple(index for index, code in enumerate(metadata.extra_samples, first_extra) if code)
    info = ImageInfo(
        str(file.path),
        file_format,
        stack.axes,
        stack.shape,
        stack.pixels.dtype,
        tuple(member.path for member in stack.files or (file,)),
        alpha=alpha if "S" in stack.axes else (),
        metadata=replace(metadata, header=stack.piece) if stack.piece else metadata,
        series=tuple(series),
        notes=stack.notes,
        value_scale=None if "S" in stack.axes else value_scale(metadata.imagej, stack.pixels.dtype),
    )
    planes = joined_voxels([part() for part in stack.parts])
    if math.prod(planes.shape) != math.prod(stack.shape):
        raise file.damaged("its pages do not add up to the shape that it declares")
    return StoredImage(info, planes)
