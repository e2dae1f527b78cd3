"""Where a pass gets its voxels: a file, an array, or a view of either. `kept.py` adds earlier results."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gpufilt import formats
from gpufilt.core.regions import Block, Region, Shape, laps, shape_of, within
from gpufilt.errors import InputError
from gpufilt.messages import Message

SHARE_FILES = (
    "Every worker needs the inputs and the output's folder at the same paths, on a shared file system"
)

NewArray = Callable[[Shape, np.dtype], Any]
AxisOrder = tuple[int | None, ...]
"""For each new axis, the old one that it is, or None for an added one. Added and omitted ones are 1 long."""


class Layout(NamedTuple):
    """How a pass sees a source: a part of it, with the axes rearranged."""

    part: Region
    order: AxisOrder

    @classmethod
    def by_letters(cls, part: Region, old_axes: str, new_axes: str) -> "Layout":
        return cls(part, tuple(old_axes.index(axis) if axis in old_axes else None for axis in new_axes))

    def pick(self, sides: Shape) -> Shape:
        """From a number for each old axis, one for each new axis."""
        return tuple(1 if axis is None else sides[axis] for axis in self.order)


def rearranged(voxels: Any, order: AxisOrder) -> Any:
    """A view of an array of any kind."""
    if order == tuple(range(len(voxels.shape))):
        return voxels
    kept = [axis for axis in order if axis is not None]
    spans = [slice(0, length) for length in voxels.shape]
    voxels = voxels[tuple(span if axis in kept else 0 for axis, span in enumerate(spans))]
    voxels = voxels.transpose(*map(sorted(kept).index, kept))
    return voxels[tuple(None if axis is None else spans[axis] for axis in order)]


class Source(ABC):
    """An image that gives any region of itself, to several threads at once."""

    shape: Shape
    dtype: np.dtype

    chunk_shape: Shape | None = None
    """The box that is decoded as one; a row if nothing is decoded. None if the voxels are in memory."""

    is_remote = False
    threads = 1  # that may share one read
    reading_memory = 0  # the most bytes that those hold

    @abstractmethod
    def read(self, region: Region, out: np.ndarray) -> None:
        """Fill `out`, which may be strided, with a region inside the image."""

    def expect(self, region: Region) -> None:  # noqa: B027 - only a server needs notice
        """That region, which is inside the image, will be read soon."""

    def block(self, region: Region, new_array: NewArray) -> Block:
        """One that holds at least the region, which may wrap around the image's ends."""
        voxels = new_array(shape_of(region), self.dtype)
        for part, place in laps(region, self.shape):
            self.read(place, voxels[within(part, region)])
        return Block(voxels, region, self.shape)

    def shared(self, threads: int, cache_bytes: int) -> "Source":
        """The same image for one pass, in which so many threads share a read, and decoded chunks are kept."""
        return self

    def seen(self, layout: Layout) -> "Source":
        return View(self, layout)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those that reading has led to so far."""
        return ()


class ArraySource(Source):
    """Voxels that are there already, on the host or on a GPU. They may be only a part of their image."""

    def __init__(self, held: Block) -> None:
        self.held, self.shape, self.dtype = held, held.image, held.voxels.dtype

    @classmethod
    def of(cls, voxels: Any) -> Self:
        return cls(Block.of_whole(voxels))

    def read(self, region: Region, out: np.ndarray) -> None:
        out[...] = self.held.part(region).voxels

    def block(self, region: Region, new_array: NewArray) -> Block:
        return self.held

    def seen(self, layout: Layout) -> "ArraySource":
        return ArraySource.of(rearranged(self.held.part(layout.part).voxels, layout.order))


class FileSource(Source):
    """An open input. It travels to a cluster's worker by its name, and is opened there again."""

    def __init__(self, opened: formats.Source) -> None:
        self._opened = opened
        self.shape, self.dtype, self.chunk_shape = opened.info.shape, opened.info.dtype, opened.chunk_shape
        self.threads, self.reading_memory = opened.threads, opened.extra_memory
        self.is_remote = opened.is_remote

    def read(self, region: Region, out: np.ndarray) -> None:
        self._opened.read(region, out)

    def expect(self, region: Region) -> None:
        self._opened.expect(region)

    def shared(self, threads: int, cache_bytes: int) -> "FileSource":
        return FileSource(self._opened.shared(threads, cache_bytes))

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._opened.info.warnings

    def __reduce__(self) -> tuple[Callable[[], "FileSource"], tuple[()]]:
        # Joined as text, so that a pattern stays as it was typed.
        names = self._opened.info.name, *self._opened.options.parts
        name, *parts = (each if formats.is_url(each) else os.path.join(Path.cwd(), each) for each in names)  # noqa: PTH118
        options = replace(self._opened.options, parts=tuple(parts))
        return functools.partial(_opened_again, name, options, self.shape), ()


def _opened_again(name: str, options: formats.ReadOptions, shape: Shape) -> FileSource:
    try:
        opened = formats.open_source(name, options)
    except InputError as error:
        raise InputError(Message("it cannot see the input: {why}", why=error.cause), SHARE_FILES) from None
    if opened.info.shape != shape:
        raise InputError(f"it sees another image at {name}", SHARE_FILES)
    return FileSource(opened)


class View(Source):
    def __init__(self, source: Source, layout: Layout) -> None:
        self._source, self._layout = source, layout
        part, order = layout
        self._inverse = tuple(order.index(axis) if axis in order else None for axis in range(len(part)))
        self.shape, self.dtype = layout.pick(shape_of(layout.part)), source.dtype
        self.chunk_shape = source.chunk_shape and tuple(map(min, layout.pick(source.chunk_shape), self.shape))
        self.threads, self.reading_memory = source.threads, source.reading_memory
        self.is_remote = source.is_remote

    def read(self, region: Region, out: np.ndarray) -> None:
        self._source.read(self._behind(region), rearranged(out, self._inverse))

    def expect(self, region: Region) -> None:
        self._source.expect(self._behind(region))

    def _behind(self, region: Region) -> Region:
        spans = zip(self._layout.part, self._inverse, strict=True)
        return tuple(
            span if own is None else span[region[own].start : region[own].stop] for span, own in spans
        )

    def shared(self, threads: int, cache_bytes: int) -> "View":
        return View(self._source.shared(threads, cache_bytes), self._layout)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._source.warnings
