"""A Zarr as an input."""

import itertools
import math
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from gpufilt.errors import InputError
from gpufilt.formats.axes import describe_series, interpret
from gpufilt.formats.files.stored import COPY_AGAIN
from gpufilt.formats.image import ImageInfo, Metadata, ReadOptions, SeriesInfo, colour_ramp, pick_series
from gpufilt.formats.planes import delivered_dtype
from gpufilt.formats.source import Source
from gpufilt.formats.values import display_keys
from gpufilt.formats.zarr import is_node
from gpufilt.formats.zarr.array import Reader, ZarrArray, open_array
from gpufilt.formats.zarr.ngff_read import Pyramid, find_images
from gpufilt.stencils.regions import Region, Shape, boxes_of_run, shape_of, whole
from gpufilt.stencils.units import Quantity, spacings

MOST_CODEC_THREADS = 8
_CODEC_MEMORY = 64 << 20  # decoding large chunks side by side must not multiply the memory
_UNFINISHED = re.compile(r"\..*\.partial")  # the folder that a killed run leaves, whose arrays have gaps


class _Shown(NamedTuple):
    """An axis of the image, before the user's options apply."""

    letter: str
    length: int
    chunk: int
    dim: int  # the stored dimension that it is, or is folded into
    rank: int  # its place in that fold


class ZarrSource(Source):
    def __init__(
        self, info: ImageInfo, pyramid: Pyramid, array: ZarrArray, is_sharded: bool, threads: int
    ) -> None:
        self.info, self.pyramid, self.array, self.is_sharded = info, pyramid, array, is_sharded
        self._reader = Reader(array, info.name)
        self._threads = max(1, min(threads, MOST_CODEC_THREADS, _CODEC_MEMORY // self._reader.thread_memory))
        self.extra_memory = self._threads * self._reader.thread_memory
        self._turn = threading.Lock()
        self._ahead = np.empty((0, *info.plane_shape), info.dtype)
        self._held = range(0)
        self._reader.files.survey()
        self._add_warnings()

    def read_region(self, region: Region, out: np.ndarray) -> None:
        self._reader.read(region, out, self._threads)
        self._add_warnings()

    def _add_warnings(self) -> None:
        if found := set(self._reader.files.warnings) - set(self.info.warnings):
            self.info = replace(self.info, warnings=(*self.info.warnings, *found))

    def use_spare(self, memory: int) -> int:
        """Planes are read ahead to the end of their chunks, which are otherwise decoded for every slab."""
        planes = min(self._layer()[0], memory // self.info.plane_bytes)
        self._ahead, self._held = np.empty((planes, *self.info.plane_shape), self.info.dtype), range(0)
        return self._ahead.nbytes

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        planes = out.reshape(-1, *self.info.plane_shape)
        if len(self._ahead) <= len(planes):
            self._read_planes(range(start, stop), planes)
            return
        with self._turn:
            while start < stop:
                if start not in self._held:
                    run = range(start, min(self._layer_end(start), start + len(self._ahead)))
                    self._held = range(0)
                    self._read_planes(run, self._ahead[: len(run)])
                    self._held = run
                count = min(stop, self._held.stop) - start
                planes[:count] = self._ahead[start - self._held.start :][:count]
                start, planes = start + count, planes[count:]

    def _read_planes(self, run: range, out: np.ndarray) -> None:
        for box in boxes_of_run(run, self.info.leading_shape):
            count = math.prod(shape_of(box))
            region = (*box, *whole(self.info.plane_shape))
            self.read_region(region, out[:count].reshape(shape_of(region)))
            out = out[count:]

    def _layer(self) -> tuple[int, int]:
        """How many planes in a row share chunks, and after how many the grid of chunks starts anew."""
        leading = self.info.leading_shape
        for axis, chunk in enumerate(self.array.chunks[: len(leading)]):
            if chunk > 1:
                return min(chunk, leading[axis]) * math.prod(leading[axis + 1 :]), math.prod(leading[axis:])
        return 1, 1

    def _layer_end(self, plane: int) -> int:
        layer, period = self._layer()
        base = plane - plane % period
        return base + min(period, ((plane - base) // layer + 1) * layer)

    def lower_levels(self) -> Iterator[tuple[Shape, Shape]]:
        """The shape of each of the pyramid's lower levels, and its whole factors to the level before."""
        array, pyramid = self.array, self.pyramid
        dims = [
            array.dims.index(axis) if axis in "ZYX" and axis in array.dims else None for axis in array.axes
        ]
        shape = array.shape
        for path, (finer, scale) in zip(pyramid.arrays[1:], itertools.pairwise(pyramid.scales), strict=True):
            stored = open_array(path).shape if is_node(path) else (0,) * len(scale)
            steps = [
                (length, 1) if dim is None else _step(length, stored[dim], scale[dim] / (finer[dim] or 1))
                for length, dim in zip(shape, dims, strict=True)
            ]
            shape, factors = zip(*steps, strict=True)
            if max(factors) > 1:
                yield shape, factors


def _step(length: int, reduced: int, ratio: float) -> tuple[int, int]:
    """The length of an axis one level down, and the factor. `reduced` is 0 if that level is missing.

    Writers round lengths either way, and older ones give no scales.
    """
    by_scale = max(1, round(ratio))
    by_length = max(1, round(length / reduced)) if reduced else by_scale
    for factor in by_scale, by_length:
        if reduced and reduced in (length // factor, -(-length // factor)):
            return reduced, factor
    return -(-length // by_length), by_length


def open_zarr(name: str, options: ReadOptions) -> ZarrSource:
    images = list(find_images(Path(name))) if is_node(Path(name)) else []
    if not images or _UNFINISHED.fullmatch(Path(name).resolve().parent.name):
        raise InputError(f"{name} holds no Zarr image, or an unfinished one", COPY_AGAIN)
    arrays = [_full_resolution(image) for image in images]
    series = tuple(map(_describe, itertools.count(), images, arrays, itertools.repeat(Path(name))))
    chosen = pick_series(name, series, options.series)
    pyramid, stored = images[chosen], arrays[chosen]

    shown = _shown_axes(pyramid, stored)
    letters, shape = "".join(axis.letter for axis in shown), tuple(axis.length for axis in shown)
    path = pyramid.arrays[0]
    info = ImageInfo(
        name,
        "zarr",
        letters,
        shape,
        delivered_dtype(stored.dtype, name),
        (path,),
        alpha=tuple(pyramid.own.get("alpha", ())) if "S" in letters else (),
        metadata=_metadata(pyramid, shown, stored.dtype.newbyteorder("=")),
        series=series if len(series) > 1 else (),
    )
    info = interpret(info, options)
    return ZarrSource(info, pyramid, _array(info, path, shown, stored), bool(stored.shards), options.threads)


def _full_resolution(image: Pyramid) -> zarr.Array:
    if not is_node(image.arrays[0]):
        raise InputError(f"{image.folder} lacks its full resolution, {image.arrays[0]}", COPY_AGAIN)
    stored = open_array(image.arrays[0])
    if stored.ndim != len(image.axes):
        raise InputError(
            f"{image.folder} names {len(image.axes)} axes, but its array has {stored.ndim}",
            f"Correct its metadata, or pass {image.arrays[0]} with --axes",
        )
    return stored


def _describe(index: int, image: Pyramid, stored: zarr.Array, root: Path) -> SeriesInfo:
    letters, shape, *_ = zip(*_shown_axes(image, stored), strict=True)
    title = image.title if image.folder == root else image.folder.relative_to(root).as_posix()
    return describe_series(index, title, "".join(letters), shape, stored.dtype)


def _shown_axes(pyramid: Pyramid, stored: zarr.Array) -> list[_Shown]:
    """In the order of a stack of planes, with the axes that gpufilt folded into the channels apart again."""
    folded: list[tuple[str, int]] = pyramid.own.get("channel_axes", [])
    shown = []
    for dim, (letter, length) in enumerate(zip(pyramid.letters, stored.shape, strict=True)):
        if letter == "C" and folded and math.prod(size for _, size in folded) == length:
            shown += [_Shown(axis, size, 1, dim, rank) for rank, (axis, size) in enumerate(folded)]
        else:
            shown.append(_Shown(letter, length, stored.chunks[dim], dim, 0))
    return sorted(shown, key=lambda axis: "YXS".find(axis.letter))


def _array(info: ImageInfo, path: Path, shown: list[_Shown], stored: zarr.Array) -> ZarrArray:
    # --axes may rename axes and drop those of length 1, but never reorders them.
    names = [letter for letter in info.axes if info.size(letter) > 1]
    named = dict(zip(names, (axis for axis in shown if axis.length > 1), strict=True))
    dims = [""] * stored.ndim
    for letter, axis in sorted(named.items(), key=lambda item: item[1].rank):
        dims[axis.dim] += letter
    chunks = tuple(named[letter].chunk if letter in named else 1 for letter in info.axes)
    return ZarrArray(path, info.axes, info.shape, chunks, info.dtype, tuple(dims))


def _metadata(pyramid: Pyramid, shown: list[_Shown], dtype: np.dtype) -> Metadata:
    steps, origin = {}, {}
    for letter, axis in zip(pyramid.letters, pyramid.axes, strict=True):
        unit = Quantity(1, axis.unit or "").symbol or axis.unit or ""
        if letter in "TZYX" and (unit or axis.scale != 1):
            steps[letter] = axis.scale, unit
        if letter in "ZYX" and axis.shift:
            origin[letter] = Quantity(axis.shift, unit)
    metadata = Metadata(spacing=spacings(**steps), origin=origin, title=pyramid.title)
    sizes = {axis.letter: axis.length for axis in sorted(shown, key=lambda axis: axis.rank)}
    if "S" in sizes:
        own = pyramid.own
        metadata = replace(
            metadata, photometric=own["photometric"], extra_samples=tuple(own["extra_samples"])
        )

    channels: list[Mapping[str, Any]] = pyramid.omero.get("channels") or []
    folded = "".join(letter for letter in sizes if letter not in "TZYX")
    if len(channels) != math.prod(sizes[letter] for letter in folded) or (
        set(folded) - {"S"} and "C" not in folded
    ):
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
