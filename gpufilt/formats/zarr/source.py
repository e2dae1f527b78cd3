"""A Zarr as an input."""

import math
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpufilt.core.units import Quantity, spacings
from gpufilt.errors import InputError
from gpufilt.formats.shared.arranging import TransposedVoxels, reshaped_voxels
from gpufilt.formats.shared.axes import describe_series
from gpufilt.formats.shared.image import (
    PIXEL,
    ImageInfo,
    Metadata,
    ReadOptions,
    SeriesInfo,
    colour_ramp,
    pick_series,
)
from gpufilt.formats.shared.placement import Placement
from gpufilt.formats.shared.provenance import last_command
from gpufilt.formats.shared.stored import COPY_AGAIN, StoredFile, reading
from gpufilt.formats.shared.urls import Url
from gpufilt.formats.shared.values import display_keys
from gpufilt.formats.shared.voxels import StoredImage, delivered_dtype
from gpufilt.formats.zarr.bundles import LocalChunks
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.fetching import RemoteChunks
from gpufilt.formats.zarr.ngff_read import ImageAxis, Pyramid, find_images
from gpufilt.formats.zarr.nodes import open_array
from gpufilt.formats.zarr.storage import Folder
from gpufilt.formats.zarr.zipped import Archive
from gpufilt.messages import Message


def read_zarr(name: str, options: ReadOptions) -> StoredImage:
    info, voxels = _read(name, lambda: Folder.on_disk(Path(name)), options)
    return StoredImage(replace(info, files=(info.metadata.zarr.arrays[0].path,)), voxels)


def read_zipped(file: StoredFile, options: ReadOptions) -> StoredImage:
    info, voxels = _read(str(file.path), Archive(file.path).root, options)
    return StoredImage(replace(info, files=(file.path,)), voxels)


def read_remote(url: Url, options: ReadOptions) -> StoredImage:
    from gpufilt.formats.zarr.remote import Server

    return _read(str(url), lambda: Folder(Server(url)), options)


def _contents(name: str, root: Folder) -> tuple[list[Pyramid], tuple[SeriesInfo, ...]]:
    images = list(find_images(root)) if root.is_node() else []
    if not images and root.storage.is_remote:
        hint = "Check the URL. Over HTTP, a group is read only if its metadata names its images"
        raise InputError(f"{name} holds no Zarr image, or an unfinished one", hint)
    if not images:
        raise InputError(f"{name} holds no Zarr image, or an unfinished one", COPY_AGAIN)
    return images, tuple(_describe(index, image, root) for index, image in enumerate(images))


def _read(name: str, find_root: Callable[[], Folder], options: ReadOptions) -> StoredImage:
    images, series = options.headers.parsed(name, lambda: _contents(name, find_root()))
    pyramid = images[pick_series(name, series, options.series)]
    stored = _full_resolution(pyramid)

    array = pyramid.arrays[0]
    chunks = RemoteChunks(array, stored, options) if array.storage.is_remote else LocalChunks(array, stored)
    chunks.survey()
    unfolded, order = _unfolded(pyramid, stored)
    voxels = TransposedVoxels(reshaped_voxels(chunks, tuple(axis.length for axis in unfolded)), order)
    pyramid = replace(pyramid, image_axes=tuple(unfolded[at] for at in order), is_sharded=bool(stored.shards))
    letters = "".join(axis.letter for axis in pyramid.image_axes)
    info = ImageInfo(
        name,
        "zarr",
        letters,
        voxels.shape,
        delivered_dtype(stored.dtype, name),
        (),
        alpha=tuple(pyramid.own.get("alpha", ())) if "S" in letters else (),
        metadata=_metadata(pyramid, unfolded, stored.dtype.newbyteorder("=")),
        series=series if len(series) > 1 else (),
    )
    return StoredImage(info, voxels)


def _full_resolution(image: Pyramid) -> Array:
    if image.problem:
        raise image.problem
    if not image.arrays[0].is_node():
        raise InputError(f"{image.folder} lacks its full resolution, {image.arrays[0]}", COPY_AGAIN)
    stored = open_array(image.arrays[0])
    if len(stored.shape) != len(image.axes):
        raise InputError(
            f"{image.folder} names {len(image.axes)} axes, but its array has {len(stored.shape)}",
            Message("Correct its metadata, or pass {array} with {--axes}", array=str(image.arrays[0])),
        )
    return stored


def _describe(index: int, image: Pyramid, root: Folder) -> SeriesInfo:
    title = image.title if image.folder == root else posixpath.relpath(f"/{image.folder.key}", f"/{root.key}")
    try:
        with reading(image.folder):
            stored = _full_resolution(image)
    except InputError:  # it is raised again if this image is chosen
        return SeriesInfo(index, title, "", (), "unreadable")
    unfolded, order = _unfolded(image, stored)
    letters, shape, *_ = zip(*(unfolded[at] for at in order), strict=True)
    return describe_series(index, title, "".join(letters), shape, stored.dtype)


def _unfolded(pyramid: Pyramid, stored: Array) -> tuple[list[ImageAxis], list[int]]:
    """The stored axes, with those that gpufilt folded into the channels apart, and their order in a stack."""
    folded: list[tuple[str, int]] = pyramid.own.get("channel_axes", [])
    axes = []
    for dim, (letter, length) in enumerate(zip(pyramid.letters, stored.shape, strict=True)):
        if letter == "C" and folded and math.prod(size for _, size in folded) == length:
            axes += [ImageAxis(axis, size, 1, 1, dim) for axis, size in folded]
        else:
            axes.append(
                ImageAxis(letter, length, stored.chunks[dim], (stored.shards or stored.chunks)[dim], dim)
            )
    return axes, sorted(range(len(axes)), key=lambda at: "YXS".find(axes[at].letter))


def _calibration(pyramid: Pyramid) -> Metadata:
    steps, origin = {}, {}
    for letter, axis in pyramid.axes_by_letter.items():
        unit = Quantity(1, axis.unit or "").symbol or axis.unit or ""
        if letter in "TZYX" and (unit or axis.scale != 1):
            steps[letter] = Quantity(axis.scale, unit)
        if letter in "TZYX" and axis.shift:
            origin[letter] = Quantity(axis.shift, unit if letter in steps else PIXEL)
    spacing = spacings(**{letter: (abs(step.value), step.unit) for letter, step in steps.items()})
    backwards = {letter for letter in spacing if steps[letter].value < 0}
    placement = None
    if backwards - {"T"}:
        placement = Placement.along_axes({letter: steps[letter] for letter in spacing}, origin, spacing)
    return Metadata(
        spacing, {letter: at for letter, at in origin.items() if letter not in backwards}, placement
    )


def _metadata(pyramid: Pyramid, unfolded: list[ImageAxis], dtype: np.dtype) -> Metadata:
    metadata = replace(
        _calibration(pyramid),
        history=str(pyramid.own.get("history", "")),
        commands=last_command(f"gpufilt {pyramid.own.get('version')}", pyramid.own.get("command")),
        title=pyramid.title,
        zarr=pyramid,
    )
    sizes = {axis.letter: axis.length for axis in unfolded}
    if "S" in sizes:
        extra_samples = tuple(pyramid.own["extra_samples"])
        metadata = replace(metadata, photometric=pyramid.own["photometric"], extra_samples=extra_samples)

    channels: list[Mapping[str, Any]] = pyramid.omero.get("channels") or []
    folded = "".join(letter for letter in sizes if letter not in "TZYX")
    has_channels = "C" in folded or set(folded) <= {"S"}
    if not has_channels or len(channels) != math.prod(sizes[letter] for letter in folded):
        return metadata
    stride = math.prod(sizes[letter] for letter in folded.partition("C")[2])
    channels = channels[::stride][: sizes.get("C", 1)]
    names = tuple(str(channel.get("label") or "") for channel in channels)
    if "S" in sizes:  # the samples of a channel without a name are labelled by their colours
        names = tuple("" if name == "red" else name for name in names)
    colours = [re.fullmatch("#?([0-9a-fA-F]{6})", str(channel.get("color"))) for channel in channels]
    luts = tuple(colour_ramp(bytes.fromhex(colour[1])) for colour in colours if colour and "S" not in sizes)
    windows = [channel.get("window") or {} for channel in channels if "S" not in sizes]
    return replace(
        metadata,
        channel_names=names if any(names) else (),
        channel_luts=luts if len(luts) == len(names) else (),
        imagej=display_keys([(w.get("start"), w.get("end")) for w in windows], dtype),
    )
