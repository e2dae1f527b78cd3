"""What every writable format provides: a plan of its output, and a sink that takes the voxels."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self, cast

import numpy as np

from gpufilt.core.framing import Compress
from gpufilt.core.regions import Region, Shape
from gpufilt.errors import OutputError
from gpufilt.formats.shared.atomic import atomic_file, writing
from gpufilt.formats.shared.bulk import BulkFile
from gpufilt.formats.shared.image import MIN_IS_WHITE, ImageInfo, WriteOptions
from gpufilt.formats.shared.parallel import threads_each
from gpufilt.formats.shared.voxels import Voxels, run_starts
from gpufilt.version import VERSION

SOFTWARE = f"gpufilt {VERSION}"
ENCODER_MEMORY = 4 << 20  # for each thread that compresses
_THREADS_FOR_MAPPING = 4  # it takes more CPU time than writing, but less time

WriteRegion = Callable[[Region, np.ndarray], object]


class Receipt(NamedTuple):
    """What a write gives, wherever it runs."""

    voxels: int
    findings: Any  # of the format's own, for its metadata


@dataclass(frozen=True)
class OutputPlan(ABC):
    """How one image is written."""

    path: Path
    info: ImageInfo  # the image to write: the input's, with the result's type
    options: WriteOptions
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # of losses that change no voxel's meaning
    keeps_scale: bool = field(default=True, kw_only=True)  # the values mean what the input's did
    writers: int = field(default=1, kw_only=True)  # how many callers in one process write side by side
    level_factors: tuple[Shape, ...] = field(default=(), kw_only=True)
    """Of a pyramid: for each level after the first, the box of the level before whose mean is one voxel."""

    # If so, regions come one at a time in C order, each 1 x .. x 1 x n x whole x .. x whole.
    ordered: ClassVar[bool] = False

    @property
    @abstractmethod
    def chunk_shapes(self) -> list[Shape]:
        """The best first. Regions are made of whole chunks of the chosen one, cut at the image's ends."""

    @property
    def takes_frames(self) -> bool:
        """Whether its sink has the back end compress the chunks."""
        return False

    def memory(self, chunk_shape: Shape) -> int:
        """The most bytes that a write, or reading a chunk back, holds beside the caller's buffer."""
        return 0

    @abstractmethod
    def check_place(self, path: Path) -> None:
        """Raise OutputError if what is there may not be replaced."""

    @abstractmethod
    def open(self, chunk_shape: Shape) -> AbstractContextManager["Sink"]:
        """For one of `chunk_shapes`. A clean exit puts the output in place; an exception leaves no trace."""


class Sink(ABC):
    """An output under way. It takes each voxel once, in regions that are made of whole chunks."""

    folder: Path | None = None  # if other processes can write it side by side
    # Only a pyramid's sinks have these two. Its lower levels are written in order, before `finish`,
    # and take voxels with any strides.
    lower_levels: Sequence["Sink"] = ()
    chunk_shape: Shape

    def __init__(self, output: OutputPlan) -> None:
        self._output = output
        self._missing = math.prod(output.info.shape)
        self._changed = threading.Condition()
        self._writers, self._is_closed = 0, False

    def write(self, region: Region, voxels: np.ndarray, compress: Compress | None = None) -> Receipt:
        """Store C-contiguous voxels, which are free again on return. Raises OutputError."""
        with self._changed:
            if self._is_closed:
                raise ValueError(f"{self._output.path} is closed")
            self._writers += 1
        try:
            with writing(self._output.path):
                return Receipt(voxels.size, self._write(region, voxels, compress))
        finally:
            with self._changed:
                self._writers -= 1
                self._changed.notify_all()

    @abstractmethod
    def _write(self, region: Region, voxels: np.ndarray, compress: Compress | None) -> Any:
        """Returns the receipt's findings."""

    def acknowledge(self, receipt: Receipt) -> None:
        """Take one receipt for each region, on the thread that opened the sink."""
        self._missing -= receipt.voxels

    def checksum(self, region: Region) -> int | None:
        """Of what is stored for a region, by which a resumed job checks it. None if any of it is missing."""
        return None

    def written(self) -> Voxels:
        """A pyramid's level, once all of it is written."""
        raise NotImplementedError(f"{self._output.path} cannot be read back")

    def finish(self, keeps_scale: bool) -> None:  # noqa: B027 - most formats have nothing left to write
        """Write the last metadata. `keeps_scale` is false if the filter changed it, or clipped voxels."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *details: object) -> None:
        """No write outlasts this, and a clean exit means that no voxel is missing."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._writers)
        if self._missing and not failure:
            raise ValueError(f"{self._output.path} was closed with voxels missing, or counted twice")


class PlainSink(Sink):
    """Hands each region to a function."""

    def __init__(self, output: OutputPlan, store: WriteRegion) -> None:
        super().__init__(output)
        self._store = store

    def _write(self, region: Region, voxels: np.ndarray, compress: Compress | None) -> Any:
        return self._store(region, voxels)


class FileOutput(OutputPlan):
    @abstractmethod
    def encode(self, file: BinaryIO) -> AbstractContextManager[WriteRegion]:
        """Start the file, hand out the function that writes a region, and end the file."""

    def check_place(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise OutputError(f"{path} is {kind}, and cannot be replaced by a file", "Choose another name")

    @contextmanager
    def open(self, chunk_shape: Shape) -> Iterator[Sink]:
        with atomic_file(self.path) as file, self.encode(file) as write, PlainSink(self, write) as sink:
            yield sink


class RawOutput(FileOutput):
    """A file that holds the voxels uncompressed and in C order, so that each row's place is known."""

    @abstractmethod
    def write_header(self, file: BinaryIO) -> int:
        """Write all but the voxels, and return their offset."""

    @property
    def chunk_shapes(self) -> list[Shape]:
        return [self.info.rows(1)]

    @property
    def voxel_bytes(self) -> int:
        return self.info.dtype.itemsize

    @contextmanager
    def encode(self, file: BinaryIO) -> Iterator[WriteRegion]:
        offset = self.write_header(file)
        if self.options.threads >= _THREADS_FOR_MAPPING:
            size = math.prod(self.info.shape) * self.voxel_bytes
            cast(BulkFile, file).share(offset, size, threads_each(self.options.threads, self.writers))
        yield partial(self.write_voxels, file, offset)

    def write_voxels(self, file: BinaryIO, offset: int, region: Region, voxels: np.ndarray) -> None:
        write_runs(file, offset, self.info.shape, region, voxels)


def write_runs(file: BinaryIO, offset: int, shape: Shape, region: Region, voxels: np.ndarray) -> None:
    """Put a region into the array of that shape which begins at `offset`."""
    last_cut = max((axis for axis, span in enumerate(region) if len(span) < shape[axis]), default=0)
    starts = run_starts(region, shape, last_cut)
    for start, run in zip(starts, voxels.reshape(len(starts), -1), strict=True):
        cast(BulkFile, file).write_at(offset + start * voxels.itemsize, run)


def padded(voxels: np.ndarray, chunk_shape: Shape) -> np.ndarray:
    """A chunk at the image's edge, filled up with zeros. `np.pad` would take far more steps."""
    if voxels.shape == chunk_shape:
        return voxels
    chunk = np.zeros(chunk_shape, voxels.dtype)
    chunk[tuple(map(slice, voxels.shape))] = voxels
    return chunk


def display_losses(info: ImageInfo, holder: str) -> list[str]:
    """The warning of a format that has no place for how the values are shown."""
    is_lost = info.metadata.photometric == MIN_IS_WHITE or info.metadata.orientation != 1
    return (
        [f"{holder} cannot hold min-is-white or orientation: it has the values as stored"] if is_lost else []
    )


def lut_losses(info: ImageInfo, holder: str) -> list[str]:
    """The warning of a format that shows each channel from black to one colour."""
    luts = info.metadata.channel_luts
    if all(np.abs(lut - np.linspace(0, lut[:, -1], lut.shape[1], axis=1)).max() <= 1 for lut in luts):
        return []
    return [f"{holder} holds one colour for each channel: a LUT is reduced to its last colour"]


def printable(text: str, keep: str = "") -> str:
    """With escapes for what metadata cannot hold: control characters, and a name's undecodable bytes."""
    return "".join(
        character if character.isprintable() or character in keep else ascii(character)[1:-1]
        for character in text
    )
