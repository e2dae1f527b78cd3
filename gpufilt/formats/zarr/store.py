"""A Zarr as an output: its arrays, and how it appears on a disk whole or not at all."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from gpufilt.core.regions import Shape, grid_shape, tile_count
from gpufilt.errors import InputError, OutputError
from gpufilt.formats.shared.atomic import atomic_folder, replaced_members
from gpufilt.formats.shared.image import ImageInfo, WriteOptions
from gpufilt.formats.shared.parallel import threads_each
from gpufilt.formats.shared.sink import OutputPlan, Sink, display_losses, lut_losses
from gpufilt.formats.shared.stored import reading
from gpufilt.formats.zarr import ngff_write
from gpufilt.formats.zarr.chunks import COPIES_IN_CODEC
from gpufilt.formats.zarr.layout import Layout, channel_axes, layout_choices
from gpufilt.formats.zarr.level import Level
from gpufilt.formats.zarr.ngff_read import Pyramid
from gpufilt.formats.zarr.pyramid import level_factors
from gpufilt.formats.zarr.replacing import not_empty, refuse_strangers
from gpufilt.formats.zarr.sinks import ZarrSink
from gpufilt.formats.zarr.storage import REWRITING, Folder

LEAST_FRAMED_BYTES = 64 << 20  # a smaller array is compressed sooner than a GPU's codec is loaded
_MOST_THREADS = 4  # of one write, of which several are under way. Each holds copies of a chunk


class ZarrOutput(OutputPlan):
    """Its "chunks" are what goes into one file, and so they are shards where it has those."""

    @cached_property
    def _layouts(self) -> dict[Shape, Layout]:
        layouts: dict[Shape, Layout] = {}
        for layout in layout_choices(self.info, self.options.zarr):
            layouts.setdefault(tuple(map(min, layout.file_shape, self.info.shape)), layout)
        return layouts

    def _layout(self, chunk_shape: Shape) -> Layout:
        return self._layouts.get(chunk_shape, Layout(chunk_shape))

    @property
    def chunk_shapes(self) -> list[Shape]:
        return list(self._layouts)

    @property
    def threads(self) -> int:
        """The most that share a write."""
        return min(self.options.threads, _MOST_THREADS)

    @property
    def write_threads(self) -> int:
        """Those that do, while other writes are under way."""
        return min(self.threads, threads_each(self.options.threads, self.writers))

    @property
    def takes_frames(self) -> bool:
        """Plain zstd has one frame for a chunk, and on so few a GPU is slower than a core."""
        size = math.prod(self.info.shape) * self.info.dtype.itemsize
        return self.options.compression == "blosc" and size >= LEAST_FRAMED_BYTES

    def memory(self, chunk_shape: Shape) -> int:
        chunks, shards = self._layout(chunk_shape)
        threads = min(self.threads, tile_count(self.info.shape, chunks))
        copies = COPIES_IN_CODEC * threads
        if self.level_factors:
            copies += 1  # into which a chunk is read back
        if shards:
            copies += tile_count(shards, chunks)  # which wait, encoded, until the shard is complete
        return copies * math.prod(chunks) * self.info.dtype.itemsize

    def check_place(self, path: Path) -> None:
        """Refuse to put a Zarr in place of anything but one Zarr image, and that only when asked."""
        start = path.parts[0] if path.parts else ""
        if re.fullmatch("[a-z][a-z0-9]+:", start) and not Path(start).exists():
            raise OutputError(f"{path} is a URL that has lost a slash", "Give it as text, and not as a Path")
        if replaced_members(path, "a Zarr", "filtered.zarr") and not self.options.overwrite:
            raise not_empty(path)
        refuse_strangers(Folder.on_disk(path), _keys_in(path))

    @contextmanager
    def open(self, chunk_shape: Shape) -> Iterator[Sink]:
        with atomic_folder(self.path, self.check_place, self.options.kept_folder) as folder:
            levels = list(self._levels(root := Folder.on_disk(folder), chunk_shape))
            arrays = [folder / level.folder.key for level in levels]
            try:
                for left in set(folder.iterdir()) - set(arrays):  # by a run that was killed, and is resumed
                    shutil.rmtree(left, ignore_errors=True)
                for made in *arrays, folder / REWRITING:
                    made.mkdir(exist_ok=True)
                with ZarrSink(self, levels, self.write_threads) as sink:
                    yield sink
                sink.write_metadata(root)
                # Renamed, it gets no more files from a worker that was given up.
                shutil.rmtree((folder / REWRITING).rename(folder / f"{REWRITING}.old"))
            except BaseException:
                # Workers may still write. Renamed, the arrays get no more files while they are removed.
                for array in () if self.options.kept_folder else arrays:
                    with suppress(OSError):
                        array.rename(array.with_suffix(".abandoned"))
                raise

    def _levels(self, root: Folder, chunk_shape: Shape) -> Iterator[Level]:
        info, options, shape = self.info, self.options, self.info.shape
        dims = tuple(dim if dim[0] in info.axes else "" for dim in ngff_write.dimensions(info))
        names = tuple(axis.name for axis in ngff_write.describe_axes(info))
        for number, factors in enumerate([(1,) * len(shape), *self.level_factors]):
            shape = grid_shape(shape, factors)
            yield Level(
                root / str(number),
                info.axes,
                shape,
                self._layout(chunk_shape).fitted(shape),
                info.dtype,
                dims,
                names,
                factors,
                options.compression,
                2 if options.zarr.ngff == "0.4" else 3,
            )


def _keys_in(path: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        inside = Path(folder).relative_to(path)
        yield from ((inside / name).as_posix() for name in names)


def _has_labels(image: Pyramid) -> bool:
    """It costs a server one request."""
    folder = image.folder
    with suppress(OSError, InputError):  # some servers refuse to say that there are none
        if folder not in image.arrays:
            name = "zarr.json" if folder.has("zarr.json") else ".zgroup"
            return bool(folder.storage.read(folder.key_of(f"labels/{name}")))
    return False


def plan_zarr(
    path: Path, info: ImageInfo, options: WriteOptions, kind: type[ZarrOutput] = ZarrOutput
) -> ZarrOutput:
    losses = display_losses(info, "OME-Zarr") + lut_losses(info, "OME-Zarr")
    if len(folded := channel_axes(info.axes)) > 1:
        losses.append(f"OME-Zarr has one channel axis: {' and '.join(folded)} are folded into it")
    if info.metadata.zarr and _has_labels(info.metadata.zarr):
        losses.append("The input's labels are not copied to the output")
    with reading(info.name):
        factors = level_factors(info, options.zarr.levels)
    return kind(path, info, options, tuple(losses), level_factors=factors)
