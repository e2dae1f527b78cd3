"""Writing a folder with a file for each slice."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpufilt.errors import InputError, OutputError
from gpufilt.formats.axes import squeezed
from gpufilt.formats.files.atomic import atomic_folder, check_movable_folder
from gpufilt.formats.files.names import SLICE_KINDS, kind_of, split_numbers
from gpufilt.formats.files.parallel import run_tasks
from gpufilt.formats.image import ImageInfo, SeveralImagesError
from gpufilt.formats.inputs import read_file
from gpufilt.formats.sink import Encoding, WritePlanes, Writer

FILE_MANAGER_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


def slice_info(info: ImageInfo, file_format: str) -> ImageInfo:
    """One slice: a plane, with the colours, and outside PNG the channels, that follow it in the file."""
    outer = len(info.leading_axes.rstrip("S" if file_format == "png" else "CS"))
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
        metadata = replace(metadata, channel_names=(), channel_luts=(), ome_channels=())
    return replace(info, axes=axes, shape=shape, metadata=metadata)


def check_slice_folder(path: Path, overwrite: bool) -> None:
    """Refuse to put a folder of slices in place of anything but slices, and those only when asked."""
    if not path.exists():
        return
    check_movable_folder(path, "a folder of slices", "filtered")
    members = sorted(member for member in path.iterdir() if member.name not in FILE_MANAGER_LITTER)
    if members and not overwrite:
        raise OutputError(
            f"The output folder {path} is not empty",
            "Pass --overwrite to replace its slices, choose another name, or use -d to write a file into it",
        )
    are_numbered = any(split_numbers(member.stem)[1] for member in members)
    for member in members:
        if not _is_slice(member) or (are_numbered and not split_numbers(member.stem)[1]):
            raise OutputError(
                f"The output folder {path} holds {member.name}, which is not a slice",
                "Even --overwrite replaces nothing but slices: move it away, or choose another folder",
            )


def _is_slice(path: Path) -> bool:
    if kind_of(path) not in (*SLICE_KINDS, "npy") or path.name.startswith(".") or not path.is_file():
        return False
    try:
        info = read_file(path, series=None).info
    except SeveralImagesError:
        return False
    except InputError:  # a damaged slice is a reason to write them anew
        return True
    axes, shape = squeezed(info.axes, info.shape)
    is_bare_colour_array = info.format == "npy" and len(shape) == 3 and min(shape) <= 4
    return not set(axes) - set("CSYX") or is_bare_colour_array


@contextmanager
def write_slices(
    path: Path, info: ImageInfo, encoding: Encoding, writer: Writer, overwrite: bool
) -> Iterator[WritePlanes]:
    one = slice_info(info, encoding.format)
    suffix = "tif" if encoding.format == "imagej" else encoding.format
    stems = enumerate(_stems(info, len(info.axes) - len(one.axes)))
    waiting = np.empty((0, *info.plane_shape), info.dtype)  # the first planes of a slice that has several

    with atomic_folder(path, partial(check_slice_folder, overwrite=overwrite)) as folder:

        def write_slice(index: int, stem: str, planes: np.ndarray, threads: int) -> None:
            own, own_encoding = _placed(one, info, index), replace(encoding, threads=threads)
            with (folder / f"{stem}.{suffix}").open("xb") as file, writer(file, own, own_encoding) as write:
                write(planes)

        def write(planes: np.ndarray) -> None:
            nonlocal waiting
            missing = -len(waiting) % one.plane_count
            waiting, rest = np.concatenate([waiting, planes[:missing]]), planes[missing:]
            whole = len(rest) - len(rest) % one.plane_count
            slices = list(rest[:whole].reshape(-1, one.plane_count, *info.plane_shape))
            if len(waiting) == one.plane_count:
                slices.insert(0, waiting)
            if len(waiting) in (0, one.plane_count):
                waiting = rest[whole:].copy()
            # Large compressed slices take their threads inside, where memory does not grow with their number.
            is_large = one.plane_bytes > 4 << 20 and (
                encoding.format == "png" or encoding.compression != "none"
            )
            inner = encoding.threads if is_large or len(slices) == 1 else 1
            tasks = [partial(write_slice, *next(stems), planes, inner) for planes in slices]
            run_tasks(tasks, encoding.threads // inner, planes.nbytes)

        yield write


def _placed(one: ImageInfo, whole: ImageInfo, index: int) -> ImageInfo:
    """A slice with its own position where that is known. The stack's origin is that of the first alone."""
    if index == 0:
        return one
    metadata, outer = one.metadata, whole.axes[: -len(one.axes)]
    if len(outer) == 1 and len(metadata.slice_origins) == whole.shape[0]:
        origin = metadata.slice_origins[index]
    else:
        origin = {axis: place for axis, place in metadata.origin.items() if axis != "Z" and outer == "Z"}
    moved = {axis for axis in "ZYX" if origin.get(axis) != metadata.origin.get(axis)} | (
        set("Z") - set(origin)
    )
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
