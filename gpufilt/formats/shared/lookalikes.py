"""A file that differs from the one before only in its voxels is not parsed again.

Slices, parts and a batch's inputs often do, and parsing a small one takes longer than filtering it. There may
be tens of thousands, so a run of them is kept as a list of names, and each costs few system calls.
"""

import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpufilt.core.regions import Region, Shape, whole
from gpufilt.formats.shared.arranging import reshaped_voxels
from gpufilt.formats.shared.image import ImageInfo, ReadOptions
from gpufilt.formats.shared.parallel import Task
from gpufilt.formats.shared.stored import BINARY, Stamp, StoredFile, read_up_to, reading, stamp_of
from gpufilt.formats.shared.voxels import DIRECT_BYTES, ChunkCache, RawVoxels, StoredImage, Voxels

_MOST_PARTS, _MOST_BYTES = 16, 1 << 20  # that are compared
_MOST_TASKS = 2  # for a region of whole files: more threads only queue for the GIL, at each system call
_WITHOUT_WAITING = getattr(os, "O_NONBLOCK", 0)  # or a named pipe would hold the opening up

LookalikeReader = Callable[[StoredFile], Voxels | None]
"""Gives a file's voxels, if it differs in nothing else from the one that made this reader."""


class CompressedVoxels(ABC):
    """Voxels whose stored size differs from file to file, so that only their format can spot a lookalike."""

    @abstractmethod
    def lookalike_reader(self) -> LookalikeReader | None: ...


class _CompressedModel(NamedTuple):
    """The file with compressed voxels that was read last."""

    file: StoredFile
    options: ReadOptions
    info: ImageInfo
    voxels_in: LookalikeReader


class _RawModel(NamedTuple):
    """The file with raw voxels that was read last."""

    file: StoredFile
    options: ReadOptions
    info: ImageInfo
    voxels: RawVoxels
    others: list[tuple[int, bytes]]  # the offset and the content of each part that is not voxels

    def alike_among(self, names: Sequence[str], start: int) -> Iterator[tuple[str, Stamp]]:
        """The files from `names[start]` on, up to the first that differs in more than its voxels."""
        suffix = self.file.path.suffix
        for name in map(names.__getitem__, range(start, len(names))):
            if not (name.endswith(suffix) and (stamp := self.stamp_if_alike(name))):
                return
            yield name, stamp

    def stamp_if_alike(self, name: str) -> Stamp | None:
        """None too for a file that cannot be read. Its format's reader then says why."""
        try:
            file = os.open(name, os.O_RDONLY | BINARY | _WITHOUT_WAITING)
            try:
                stamp = stamp_of(os.fstat(file))
                if stamp[0] != self.file.size:
                    return None
                for offset, content in self.others:
                    if read_up_to(file, offset, len(content)) != content:
                        return None
                return stamp
            finally:
                os.close(file)
        except OSError:
            return None


def remember(file: StoredFile, image: StoredImage, options: ReadOptions) -> None:
    """For a format whose reader looks at no other file, and at no voxel."""
    info, voxels = image
    names_file = any(file.path.name in text for text in (*info.notes, *info.warnings))
    if info.files != (file.path,) or len(info.series) > 1 or names_file:
        return
    if isinstance(voxels, CompressedVoxels) and (voxels_in := voxels.lookalike_reader()):
        options.last_read.compressed_model = _CompressedModel(file, options, info, voxels_in)
    if not isinstance(voxels, RawVoxels):
        return
    parts = voxels.other_bytes()
    if len(parts) <= _MOST_PARTS and sum(map(len, parts)) <= _MOST_BYTES:
        with file.open() as handle:
            others = [(part.start, file.read_at(handle, part.start, len(part))) for part in parts]
        options.last_read.raw_model = _RawModel(file, options, info, voxels, others)


def read_like_last(path: Path, options: ReadOptions) -> StoredImage | None:
    """None unless it is like one that was remembered."""

    def may_be_alike(model: _RawModel | _CompressedModel | None) -> bool:
        return bool(model and model.file.path.suffix == path.suffix and model.options == options)

    def renamed(info: ImageInfo) -> ImageInfo:
        return replace(info, name=str(path), files=(path,))

    raw, compressed = options.last_read.raw_model, options.last_read.compressed_model
    if may_be_alike(raw) and (stamp := raw.stamp_if_alike(str(path))):
        file = StoredFile(path, stamp)
        info, voxels = renamed(raw.info), raw.voxels.in_file(file)
        options.last_read.raw_model = raw._replace(file=file, info=info, voxels=voxels)
        return StoredImage(info, voxels)
    if may_be_alike(compressed) and (voxels := compressed.voxels_in(StoredFile(path))):
        return StoredImage(renamed(compressed.info), voxels)
    return None


class Lookalikes(NamedTuple):
    """An image, and those after it that differ from it only in their voxels."""

    info: ImageInfo  # of the first
    voxels: Voxels  # likewise
    further: list[tuple[str, Stamp]]  # the others' files

    @property
    def length(self) -> int:
        return 1 + len(self.further)

    @property
    def file_names(self) -> list[str]:
        return [*map(str, self.info.files), *(name for name, _ in self.further)]

    def stacked(self, shape: Shape) -> Voxels:
        """The voxels of all. Each image has that shape, after a new first axis that counts them."""
        if not self.further:
            return reshaped_voxels(self.voxels, (1, *shape))
        assert isinstance(self.voxels, RawVoxels)
        first = str(self.voxels.file.path), self.voxels.file.stamp
        return _StackedFiles(self.voxels.with_shape(shape), [first, *self.further])


def read_all(
    names: Sequence[str], read: Callable[[str], StoredImage], options: ReadOptions
) -> Iterator[Lookalikes]:
    """The images of these names, in runs of lookalikes. `read` is called only for the first of each run."""
    at = 0
    while at < len(names):
        run = Lookalikes(*read(names[at]), further=[])
        model: _RawModel | None = options.last_read.raw_model
        if model and model.voxels is run.voxels and model.file.path == Path(names[at]):
            run.further.extend(model.alike_among(names, at + 1))
        at += run.length
        yield run


class _StackedFiles(Voxels):
    """Files whose voxels all lie where `layout` has them, stacked along a new first axis."""

    chunk_shape = None

    def __init__(self, layout: RawVoxels, files: Sequence[tuple[str, Stamp]]) -> None:
        self._layout, self._files = layout, files
        self.shape, self.task_memory = (len(files), *layout.shape), layout.task_memory

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        numbers = region[0]
        can_read_whole = out.flags.c_contiguous and sys.platform != "win32"  # which lacks preadv
        offset = self._layout.offset_of_whole(out[0]) if can_read_whole else None
        if offset is None:
            for number, part in zip(numbers, out, strict=True):
                yield from self._voxels_in(number).tasks(region[1:], part, cache)
            return
        count = math.ceil(max(DIRECT_BYTES / out[0].nbytes, len(numbers) / _MOST_TASKS))
        for start in range(0, len(numbers), count):
            some = slice(start, start + count)
            yield partial(self._read_whole, numbers[some], offset, out[some])

    def _voxels_in(self, number: int) -> RawVoxels:
        name, stamp = self._files[number]
        return self._layout.in_file(StoredFile(Path(name), stamp))

    def _read_whole(self, numbers: range, offset: int, out: np.ndarray) -> None:
        """One call reads each file. Where that meets with anything unusual, the general way takes over."""
        for number, part in zip(numbers, out, strict=True):
            name, stamp = self._files[number]
            with reading(name):
                file = os.open(name, os.O_RDONLY)
                try:
                    is_read = os.preadv(file, [part.data], offset) == part.nbytes
                    is_unchanged = stamp_of(os.fstat(file)) == stamp
                finally:
                    os.close(file)
            if not (is_read and is_unchanged):
                self._voxels_in(number).read(whole(part.shape), part)
