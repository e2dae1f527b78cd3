"""Writing a folder with a file for each slice."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from gpufilt.core.regions import Region, Shape
from gpufilt.errors import InputError, OutputError
from gpufilt.formats.registry import FORMATS, Format, read_file, slice_rank
from gpufilt.formats.shared.atomic import atomic_folder, replaced_members
from gpufilt.formats.shared.axes import squeezed
from gpufilt.formats.shared.bulk import BulkFile
from gpufilt.formats.shared.image import ImageInfo, ReadOptions, SeveralImagesError
from gpufilt.formats.shared.names import split_numbers
from gpufilt.formats.shared.parallel import run_tasks
from gpufilt.formats.shared.sink import FileOutput, OutputPlan, PlainSink, RawOutput, Sink
from gpufilt.messages import Message


def slice_info(info: ImageInfo, format: Format) -> ImageInfo:
    """One slice: a plane, with the colours, and if the format holds them the channels, that follow it."""
    outer = len(info.leading_axes.rstrip("CS" if format.holds_channels else "S"))
    axes, shape = info.axes[outer:], info.shape[outer:]
    metadata = replace(
        info.metadata,
        stored_axes=axes,
        stored_shape=shape,
        imagej={
            key: value for key, value in info.metadata.imagej.items() if key not in ("Labels", "Overlays")
        },
        ome_planes=(),
    )
    if "C" in info.axes[:outer]:
        metadata = replace(metadata, channel_names=(), channel_luts=(), channel_optics=(), ome_channels=())
    return replace(info, axes=axes, shape=shape, metadata=metadata)


def _is_slice(path: Path) -> bool:
    if not slice_rank(path) or not path.is_file():
        return False
    try:
        info = read_file(path, ReadOptions()).info
    except SeveralImagesError:
        return False
    except InputError:  # a damaged slice is a reason to write them anew
        return True
    axes, shape = squeezed(info.axes, info.shape)
    is_bare_colour_array = info.format == "npy" and len(shape) == 3 and min(shape) <= 4
    return not set(axes) - set("CSYX") or is_bare_colour_array


@dataclass(frozen=True, kw_only=True)
class SlicesOutput(OutputPlan):
    first: FileOutput  # the plan of the first slice

    @property
    def _outer(self) -> int:
        """How many axes run from file to file."""
        return len(self.info.axes) - len(self.first.info.axes)

    @property
    def chunk_shapes(self) -> list[Shape]:
        if isinstance(self.first, RawOutput):
            return [self.info.rows(1)]
        return [(1,) * self._outer + self.first.info.shape]

    def memory(self, chunk_shape: Shape) -> int:
        return self.options.threads * self._slice(0, threads=1).memory(self.first.chunk_shapes[0])

    def check_place(self, path: Path) -> None:
        """Refuse to put a folder of slices in place of anything but slices, and those only when asked."""
        members = replaced_members(path, "a folder of slices", "filtered")
        if members and not self.options.overwrite:
            raise OutputError(
                f"The output folder {path} is not empty",
                Message(
                    "Pass {--overwrite} to replace its slices, choose another name, "
                    "or use {-d} to write a file into it"
                ),
            )
        are_numbered = any(split_numbers(member.stem)[1] for member in members)
        for member in members:
            if not _is_slice(member) or (are_numbered and not split_numbers(member.stem)[1]):
                raise OutputError(
                    f"The output folder {path} holds {member.name}, which is not a slice",
                    Message(
                        "Even {--overwrite} replaces nothing but slices: move it, or choose another folder"
                    ),
                )

    def _slice(self, number: int, threads: int) -> FileOutput:
        info = _placed(self.first.info, self.info, number)
        return replace(self.first, info=info, options=replace(self.first.options, threads=threads))

    @contextmanager
    def open(self, chunk_shape: Shape) -> Iterator[Sink]:
        outer, first = self._outer, self.first
        numbers = np.arange(math.prod(self.info.shape[:outer])).reshape(self.info.shape[:outer])
        stems, offsets, turn = list(_stems(self.info, outer)), dict[int, int](), threading.Lock()

        def write_slice(number: int, part: Region, voxels: np.ndarray, threads: int) -> None:
            path = folder / f"{stems[number]}{FORMATS[first.options.format].suffixes[0]}"
            if not isinstance(first, RawOutput):
                with path.open("wb") as file, self._slice(number, threads).encode(file) as write:
                    write(part, voxels)
                return
            # No file stays open between its parts: a region may reach into thousands.
            with turn:
                if number not in offsets:
                    with path.open("xb") as file:
                        offsets[number] = cast(RawOutput, self._slice(number, 1)).write_header(file)
            with BulkFile(path, mode="r+") as begun:
                first.write_voxels(begun, offsets[number], part, voxels)

        def write(region: Region, voxels: np.ndarray) -> None:
            reached = np.ravel(numbers[np.ix_(*region[:outer])]).tolist()
            parts = zip(reached, voxels.reshape(-1, *voxels.shape[outer:]), strict=True)
            inner = max(1, self.options.threads // len(reached))  # threads that the slices leave over
            tasks = (partial(write_slice, number, region[outer:], part, inner) for number, part in parts)
            run_tasks(tasks, self.options.threads // inner, voxels.nbytes)

        with atomic_folder(self.path, self.check_place) as folder, PlainSink(self, write) as sink:
            yield sink


def _placed(one: ImageInfo, whole: ImageInfo, index: int) -> ImageInfo:
    """A slice with its own position where that is known. The stack's origin is that of the first alone."""
    if index == 0:
        return one
    metadata, outer = one.metadata, whole.axes[: -len(one.axes)]
    if len(outer) == 1 and len(metadata.slice_origins) == whole.shape[0]:
        origin = metadata.slice_origins[index]
    else:
        is_in_line = outer == "Z" or (metadata.axis_maps and set(outer) <= set("TZC"))
        origin = {axis: place for axis, place in metadata.origin.items() if axis not in outer and is_in_line}
    moved = {axis for axis in "TZYX" if origin.get(axis) != metadata.origin.get(axis)}
    moved |= {"Z"} - set(origin)
    stale = {"origin", *(f"{axis.lower()}origin" for axis in moved)}
    imagej, shaped = (
        {key: value for key, value in header.items() if key not in stale}
        for header in (metadata.imagej, metadata.shaped)
    )
    return replace(one, metadata=replace(metadata, origin=origin, imagej=imagej, shaped=shaped))


def _stems(info: ImageInfo, outer: int) -> Iterator[str]:
    """The input's own names where they fit one to one, else names such as slice_t02_z015."""
    axes, shape, own = info.axes[:outer].lower(), info.shape[:outer], info.metadata.slice_names
    if shape == (len(own),) == (len({stem.lower() for stem in own}),):
        yield from own
        return
    widths = [max(3, len(str(length - 1))) for length in shape]
    for index in np.ndindex(shape):
        yield "slice" + "".join(f"_{a}{i:0{width}}" for a, i, width in zip(axes, index, widths, strict=True))
