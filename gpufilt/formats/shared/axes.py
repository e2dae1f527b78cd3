"""Giving an image's axes their meaning, from the file's labels and the user's options."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpufilt.core import units
from gpufilt.errors import InputError, OptionError
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    MIN_IS_WHITE,
    PIXEL,
    RGB,
    ImageInfo,
    ReadOptions,
    SeriesInfo,
    shape_text,
)
from gpufilt.messages import Message

UNLABELLED = "QI"  # tifffile's letters for an axis of unknown meaning, and for a mere sequence of pages
_READABLE = re.compile(r"[^YXS]*(SYX|YX[SC]?)")
_TRANSPOSE = "Data in another order, such as XYZ, must first be transposed to ZYX (numpy.transpose)"


def parse_axes(text: str) -> str:
    """The value of --axes in capitals. Raises OptionError if no image can be read that way."""
    axes = text.strip().upper()
    if not (re.fullmatch("[A-Z]+", axes) and _READABLE.fullmatch(axes) and len(set(axes)) == len(axes)):
        raise OptionError(
            Message("{--axes:{text}} is not an order of axes that can be read", text=text),
            "Name each axis once, slowest first, ending in YX, or in YXS for interleaved colours: "
            f"ZYX, TYX, TZCYX, ZYXS. {_TRANSPOSE}",
        )
    return axes


def squeezed(axes: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """Without the axes of length 1, other than Y and X."""
    kept = [(axis, length) for axis, length in zip(axes, shape, strict=True) if length > 1 or axis in "YX"]
    return "".join(axis for axis, _ in kept), tuple(length for _, length in kept)


def last_axes(axes: str, count: int) -> str:
    """The letters for so many unlabelled axes beside an image with these. Y and X are always among them."""
    others = [axis for axis in axes if axis not in "YX"]
    for axis in others[: max(0, len(axes) - count)]:
        axes = axes.replace(axis, "")
    spare = "".join(letter for letter in "RNTZ" if letter not in axes)
    return (spare + axes)[-count:]


def describe_series(index: int, name: str, axes: str, shape: tuple[int, ...], dtype: object) -> SeriesInfo:
    axes, shape = squeezed(axes, shape)
    return SeriesInfo(index, name, _with_z(axes), shape, str(dtype))


def interpret(stored: ImageInfo, options: ReadOptions) -> ImageInfo:
    """The image as it is read, given the image as it is stored."""
    if 0 in stored.shape:
        raise InputError(f"{stored.name} holds no pixels: its shape is {shape_text(stored.shape)}")
    if options.unlabelled_like and (own := squeezed(stored.axes, stored.shape)[0]).strip(UNLABELLED) == "YX":
        options = replace(options, axes=last_axes(options.unlabelled_like, len(own)))
    info = stored if options.axes is None else _relabelled(stored, parse_axes(options.axes))
    axes, shape = squeezed(info.axes, info.shape)
    notes, warnings = info.notes, info.warnings
    unlabelled = sum(axis in UNLABELLED for axis in axes)
    if options.axes is None:
        _check_readable(info.name, axes, shape, unlabelled)
        if _with_z(axes) != axes:
            axes = _with_z(axes)
            example = axes.replace("Z", "C" if "T" in axes else "T")
            notes += (
                Message(
                    "The unlabelled stack axis is taken as Z (if it is not, say so: {--axes:{axes}})",
                    axes=example,
                ),
            )
            if axes == "ZYX" and shape[-1] in (3, 4) and min(shape[:2]) > 4:
                warnings += (
                    Message(
                        "X is only {width} wide: if these are colours, pass {--axes:YXS}", width=shape[-1]
                    ),
                )
        if axes.endswith("SYX") and info.metadata.shaped and "axes" not in info.metadata.shaped:
            warnings += (_guessed_colours_warning(axes, shape[-3], bool(info.alpha)),)
    axes = axes.replace("YXC", "YXS")

    spacing = dict(info.metadata.spacing)
    spacing |= {axis: units.Quantity(length, "µm") for axis, length in (options.voxel_size or {}).items()}
    if options.frame_interval:
        spacing["T"] = units.Quantity(options.frame_interval, "s")
    origin = {
        axis: step._replace(value=place.value * step.value)
        if place.unit == PIXEL and (step := spacing.get(axis))
        else place
        for axis, place in info.metadata.origin.items()
    }
    metadata = replace(
        info.metadata, spacing=spacing, origin=origin, stored_axes=info.axes, stored_shape=info.shape
    )
    if options.voxel_size or options.frame_interval:  # the file's own calibration no longer holds
        metadata = replace(metadata, resolution=None)
    series = info.series or (SeriesInfo(0, "", axes, shape, str(info.dtype)),)
    return replace(
        info,
        axes=axes,
        shape=shape,
        voxel_size=units.voxel_size(spacing, axes),
        metadata=metadata,
        series=series,
        notes=notes,
        warnings=warnings,
    )


def has_stated_axes(info: ImageInfo) -> bool:
    """Whether the file or the user has named them all, so that none was merely taken as Z."""
    stored_axes, _ = squeezed(info.metadata.stored_axes, info.metadata.stored_shape)
    return set(stored_axes).isdisjoint(UNLABELLED)


def reordered(info: ImageInfo, order: Sequence[int]) -> ImageInfo:
    """The image whose axis `i` is the axis `order[i]` of this one."""
    axes, shape = "".join(info.axes[axis] for axis in order), tuple(info.shape[axis] for axis in order)
    is_z_stated = "Z" in squeezed(info.metadata.stored_axes, info.metadata.stored_shape)[0]
    stored_axes = axes if is_z_stated else axes.replace("Z", UNLABELLED[0])
    metadata = replace(info.metadata, stored_axes=stored_axes, stored_shape=shape)
    labels, leading = metadata.imagej.get("Labels"), len(info.leading_axes.removesuffix("S"))
    if isinstance(labels, list) and len(labels) == np.prod(info.shape[:leading]):
        by_plane = np.array(labels, object).reshape(info.shape[:leading]).transpose(order[:leading])
        metadata = replace(metadata, imagej={**metadata.imagej, "Labels": by_plane.ravel().tolist()})
    if order[0]:  # the slices' axis is no longer the first
        metadata = replace(metadata, slice_names=(), slice_origins=())
    return replace(info, axes=axes, shape=shape, metadata=metadata)


def _guessed_colours_warning(axes: str, planes: int, has_alpha: bool) -> str:
    """Unless told otherwise, tifffile tags any 3 or 4 planes as it does real planar RGB."""
    as_stack = axes.replace("Z", "C" if "T" in axes else "T").replace("S", "Z")
    return Message(
        "{planes} planes are tagged as colours, perhaps only by tifffile's default: "
        "they are not mixed{alpha}. "
        "For a grey stack pass {--axes:{as_stack}}, for channels {--axes:{as_channels}}",
        planes=planes,
        alpha=", and the last is copied as alpha" if has_alpha else "",
        as_stack=as_stack,
        as_channels=axes.replace("S", "C"),
    )


def _with_z(axes: str) -> str:
    unlabelled = [axis for axis in axes if axis in UNLABELLED]
    return axes.replace(unlabelled[0], "Z") if len(unlabelled) == 1 and "Z" not in axes else axes


def _check_readable(name: str, axes: str, shape: tuple[int, ...], unlabelled: int) -> None:
    if unlabelled > 1:
        examples = {4: ("TZYX", ", ZCYX or ZYXS"), 5: ("TZCYX", " or TCZYX")}
        usual, others = examples.get(len(axes), ("TRZCYX", ""))
        raise InputError(
            f"{name} is {shape_text(shape)}, and does not say what its axes are",
            Message("Name them, slowest first: {--axes:{usual}}{others}", usual=usual, others=others),
        )
    if not _READABLE.fullmatch(axes) or len(set(axes)) != len(axes):
        raise InputError(
            f"{name} has the axes {axes} ({shape_text(shape)}), which are not a stack of YX planes",
            Message(
                "{transpose}. If only the labels are wrong, "
                "name them anew with {--axes}, ending in YX or YXS",
                transpose=_TRANSPOSE,
            ),
        )


def _relabelled(info: ImageInfo, axes: str) -> ImageInfo:
    """The image under the user's axes, which may leave out those of length 1."""
    old_axes, shape = info.axes, info.shape
    if len(axes) != len(shape):
        old_axes, shape = squeezed(old_axes, shape)
    if len(axes) != len(shape):
        raise InputError(
            Message(
                "{--axes:{axes}} names {named} axes, but {name} has {count} ({shape})",
                axes=axes,
                named=len(axes),
                name=info.name,
                count=len(shape),
                shape=shape_text(shape),
            ),
            "Give one letter for each",
        )
    metadata, alpha = info.metadata, info.alpha
    if axes.find("S") != old_axes.find("S") and not (axes.endswith("C") and old_axes.endswith("S")):
        is_colour = "S" in axes and shape[axes.index("S")] in (3, 4)
        grey = MIN_IS_WHITE if metadata.photometric == MIN_IS_WHITE else MIN_IS_BLACK
        metadata, alpha = replace(metadata, photometric=RGB if is_colour else grey), ()
        metadata = replace(metadata, extra_samples=(), icc_profile=None, png_chunks=())
    if axes.find("C") != old_axes.find("C"):
        metadata = replace(metadata, channel_names=(), channel_luts=(), channel_optics=(), ome_channels=())
    if squeezed(axes, shape) != squeezed(old_axes, shape):
        metadata = replace(metadata, ome_planes=())
    if axes.replace("YXC", "YXS") == old_axes and "S" in old_axes:
        axes = old_axes
    return replace(info, axes=axes, shape=shape, metadata=metadata, alpha=alpha)
