"""Regions of an image, read from and written to a Zarr array that may hold its axes in another order."""

import gzip
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numcodecs
import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.buffer.cpu import NDBuffer
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec
from zarr.storage import LocalStore, MemoryStore

from gpufilt.errors import InputError
from gpufilt.formats.files.parallel import Task, run_tasks
from gpufilt.formats.files.stored import reading
from gpufilt.formats.zarr import is_node
from gpufilt.formats.zarr.chunks import ChunkFiles
from gpufilt.stencils.regions import Region, Shape, tiles, within

COPIES_IN_CODEC = 3  # of a chunk: as stored, unpacked, and the codec's own
_CALL_BYTES = 1 << 20  # small chunks are asked for several at a time, since each call has its cost
_MOST_CHUNKS_A_CALL = 8
_LEVEL = 1  # noisy images gain next to nothing from a higher one


@dataclass(frozen=True)
class ZarrArray:
    """Where an image lies. `shape` and `chunks` follow `axes`, the image's own.

    `dims` has the image's letters for each stored dimension: none for a spare one of length 1, and several
    where axes are folded into one, which then have chunks of 1.
    """

    path: Path
    axes: str
    shape: Shape
    chunks: Shape
    dtype: np.dtype
    dims: tuple[str, ...]

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def stored_shape(self, shape: Shape) -> Shape:
        return tuple(math.prod(shape[self.axes.index(axis)] for axis in dim) for dim in self.dims)

    def stored_index(self, index: Shape) -> Shape:
        flat = [0] * len(self.dims)
        for place, dim in enumerate(self.dims):
            for axis in map(self.axes.index, dim):
                flat[place] = flat[place] * self.shape[axis] + index[axis]
        return tuple(flat)

    def stored_view(self, block: np.ndarray) -> np.ndarray:
        """Of a block that is one voxel thick along folded axes."""
        stored = "".join(self.dims)
        ordered = block.transpose(sorted(range(block.ndim), key=lambda axis: stored.find(self.axes[axis])))
        return ordered.reshape(self.stored_shape(block.shape))


def open_array(path: Path) -> zarr.Array:
    # A store, because a name could be taken for a URL.
    return zarr.open_array(LocalStore(path, read_only=True), mode="r")


class Reader:
    """Reads a few chunks a call, which bounds the memory that the library holds."""

    def __init__(self, array: ZarrArray, name: str) -> None:
        self._array, self._name = array, name
        with reading(name):
            self._stored = open_array(array.path)
        self.files = ChunkFiles(array.path, self._stored)
        together = max(1, min(_MOST_CHUNKS_A_CALL, _CALL_BYTES // array.chunk_bytes))
        self._step = tuple(
            side * together if axis == "X" else side
            for axis, side in zip(array.axes, array.chunks, strict=True)
        )
        self.thread_memory = COPIES_IN_CODEC * together * array.chunk_bytes

    def read(self, region: Region, out: np.ndarray, threads: int = 1) -> None:
        """Positions past either end of an axis are taken modulo its length."""
        with reading(self._name):
            run_tasks(self._tasks(region, out), threads, out.nbytes)
        if not is_node(self._array.path):  # its chunks would have been read as the fill value
            raise InputError(f"{self._name} vanished while it was read", "Run again once it is back")
        if self._stored.dtype.kind == "b":
            out *= 255

    def _tasks(self, region: Region, out: np.ndarray) -> Iterator[Task]:
        shape = self._array.shape
        for lap in tiles(region, shape):
            inside = tuple(
                range(span.start % length, span.start % length + len(span))
                for span, length in zip(lap, shape, strict=True)
            )
            target = out[within(lap, region)]
            for part in tiles(inside, self._step):
                yield partial(self._read_part, part, target[within(part, inside)])

    def _read_part(self, part: Region, out: np.ndarray) -> None:
        view = self._array.stored_view(out)
        corner = self._array.stored_index(tuple(span.start for span in part))
        selection = tuple(slice(start, start + side) for start, side in zip(corner, view.shape, strict=True))
        self.files.check(selection)
        self._stored.get_basic_selection(selection, out=NDBuffer.from_numpy_array(view))


@dataclass(frozen=True)
class Level(ZarrArray):
    """An array of an output. Each voxel is the mean of `factors` voxels of the level before."""

    factors: Shape
    compression: str

    def create(self, dimension_names: list[str]) -> None:
        codecs = {
            "blosc": BloscCodec(cname="zstd", clevel=_LEVEL, shuffle="shuffle", typesize=self.dtype.itemsize),
            "zstd": ZstdCodec(level=_LEVEL),
            "zlib": GzipCodec(level=_LEVEL),
            "none": None,
        }
        # The library writes on a thread of its own, which would go on after a signal and make the removed
        # folder anew. So it writes to memory.
        files: dict[str, Buffer] = {}
        zarr.create_array(
            MemoryStore(files),
            shape=self.stored_shape(self.shape),
            chunks=self.stored_shape(self.chunks),
            dtype=self.dtype,
            compressors=codecs[self.compression],
            fill_value=0,
            dimension_names=dimension_names,
            chunk_key_encoding={"name": "default", "separator": "/"},
            zarr_format=3,
        )
        self.path.mkdir()
        (self.path / "zarr.json").write_bytes(files["zarr.json"].to_bytes())

    def write(self, region: Region, block: np.ndarray, threads: int = 1) -> None:
        """Store the whole chunks that make up the region."""
        parts = tiles(region, self.chunks)
        tasks = (partial(self._write_chunk, part, block[within(part, region)]) for part in parts)
        run_tasks(tasks, threads, block.nbytes)

    def _write_chunk(self, part: Region, voxels: np.ndarray) -> None:
        # The library's own writing would leave a killed worker's temporary files inside the image, and
        # let a worker that is still running make an abandoned output's folders anew.
        if voxels.shape != self.chunks:
            voxels = np.pad(voxels, [(0, side - len(s)) for side, s in zip(self.chunks, part, strict=True)])
        content = self._encoded(np.ascontiguousarray(self.stored_view(voxels), self.dtype.newbyteorder("<")))
        index = tuple(span.start // side for span, side in zip(part, self.chunks, strict=True))
        key = ["c", *map(str, self.stored_index(index))]
        path = self.path.joinpath(*key)
        if not path.parent.is_dir():
            for depth in range(1, len(key)):
                self.path.joinpath(*key[:depth]).mkdir(exist_ok=True)
        # Not emptied first, so that a task which runs twice never takes back what it has written.
        with os.fdopen(
            os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666), "wb"
        ) as file:
            file.write(content)
            file.truncate()

    def _encoded(self, chunk: np.ndarray) -> bytes | memoryview:
        if self.compression == "blosc":
            return numcodecs.Blosc("zstd", _LEVEL, numcodecs.Blosc.SHUFFLE).encode(chunk)
        if self.compression == "zstd":
            return numcodecs.Zstd(_LEVEL).encode(chunk)
        content = chunk.reshape(-1).view(np.uint8).data
        return gzip.compress(content, _LEVEL, mtime=0) if self.compression == "zlib" else content
