"""A Zarr as an output: what it may replace, its arrays, and how it appears whole or not at all."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gpufilt.errors import InputError, OutputError
from gpufilt.formats.files.atomic import atomic_folder, check_movable_folder
from gpufilt.formats.files.stored import reading
from gpufilt.formats.image import MIN_IS_WHITE, ImageInfo
from gpufilt.formats.outputs import OutputPlan
from gpufilt.formats.slices.write import FILE_MANAGER_LITTER
from gpufilt.formats.source import Source
from gpufilt.formats.zarr import NODE_FILES, is_node, ngff_write
from gpufilt.formats.zarr.array import Level
from gpufilt.formats.zarr.ngff_read import find_images
from gpufilt.formats.zarr.source import ZarrSource
from gpufilt.stencils.regions import Shape

_HARMLESS = (*NODE_FILES, ".zattrs", ".zmetadata", *FILE_MANAGER_LITTER)
_CHUNK_NAME = re.compile(r"(c|[0-9]+)([./][0-9]+)*")


def check_store(path: Path, overwrite: bool) -> None:
    """Refuse to put a Zarr in place of anything but one Zarr image, and that only when asked."""
    if (
        re.fullmatch("[a-z][a-z0-9]+:", path.parts[0] if path.parts else "")
        and not Path(path.parts[0]).exists()
    ):
        raise OutputError(f"{path} is a URL, and cannot be written", "Write to a mounted file system")
    if not path.exists():
        return
    check_movable_folder(path, "a Zarr", "filtered.zarr")
    if not overwrite and any(member.name not in FILE_MANAGER_LITTER for member in path.iterdir()):
        raise OutputError(
            f"The output {path} is not empty", "Pass --overwrite to replace it, or choose another name"
        )
    if stranger := next(_strangers(path), None):
        raise OutputError(
            f"The output {path} holds {stranger.relative_to(path)}, which is no part of one image",
            "Even --overwrite replaces nothing else: move it away, or choose another name",
        )


def _strangers(path: Path) -> Iterator[Path]:
    """The files that are neither metadata nor chunks of the first image."""
    arrays: tuple[Path, ...] = ()
    with suppress(InputError), reading(path):
        arrays = next((image.arrays for image in find_images(path)), ()) if is_node(path) else ()
    for top, folders, files in os.walk(path):
        folder = Path(top)
        array = next((array for array in arrays if folder.is_relative_to(array)), None)
        is_known = array is not None or any(array.is_relative_to(folder) for array in arrays)
        prefix = "" if array in (None, folder) else f"{folder.relative_to(array or path).as_posix()}/"
        folders.sort()
        for name in files:
            is_chunk = array is not None and _CHUNK_NAME.fullmatch(prefix + name)
            if not (is_chunk or name in (_HARMLESS if is_known else FILE_MANAGER_LITTER)):
                yield folder / name


def losses(info: ImageInfo, source: Source) -> Iterator[str]:
    """Warnings about what the output does not hold as the input did."""
    if len(folded := ngff_write.channel_axes(info.axes)) > 1:
        yield f"OME-Zarr has one channel axis: {' and '.join(folded)} are folded into it"
    if info.metadata.photometric == MIN_IS_WHITE or info.metadata.orientation != 1:
        yield "OME-Zarr cannot hold min-is-white or orientation: it has the values as stored"
    if isinstance(source, ZarrSource) and is_node(source.pyramid.folder / "labels"):
        yield "The input's labels are not copied to the output"


class Store:
    """An output under way, in a hidden folder. It has no metadata of an image until `finish`."""

    def __init__(self, folder: Path, plan: OutputPlan, source: Source) -> None:
        self.folder = folder
        self._plan, self._source = plan, source
        self._original = source.pyramid if isinstance(source, ZarrSource) else None
        self.levels: list[Level] = []

    def create_levels(self, chunks: Shape) -> None:
        """As many as the input has."""
        info = self._plan.info
        steps = [(info.shape, (1,) * len(info.shape))]
        if isinstance(self._source, ZarrSource):
            with reading(info.name):
                steps += self._source.lower_levels()
        dims = tuple(dim if dim[0] in info.axes else "" for dim in ngff_write.dimensions(info))
        names = [axis.name for axis in ngff_write.describe_axes(info, self._original)]
        for number, (shape, factors) in enumerate(steps):
            path, sides = self.folder / str(number), tuple(map(min, chunks, shape))
            level = Level(
                path, info.axes, shape, sides, info.dtype, dims, factors, self._plan.encoding.compression
            )
            self.levels.append(level)
            level.create(names)

    def finish(self, ranges: ngff_write.Ranges, keeps_scale: bool) -> None:
        attributes = ngff_write.group_attributes(
            self._plan.info, self.levels, self._original, ranges, keeps_scale, self._plan.encoding.command
        )
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        (self.folder / "zarr.json").write_text(json.dumps(group, indent=2))


@contextmanager
def open_store(plan: OutputPlan, source: Source) -> Iterator[Store]:
    """A clean exit puts the store in its place; any exception removes every trace."""
    with atomic_folder(plan.path, partial(check_store, overwrite=plan.overwrite)) as folder:
        store = Store(folder, plan, source)
        try:
            yield store
        except BaseException:
            # Tasks may still run. Under another name, their arrays get no more files while they are removed.
            for level in store.levels:
                with suppress(OSError):
                    level.path.rename(level.path.with_suffix(".abandoned"))
            raise
