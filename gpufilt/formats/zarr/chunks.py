"""The chunks of a Zarr array, decoded in the thread that asks for them.

zarr-python sends every chunk through one event loop, which many threads would queue for, and reads some
damaged files as zeros or noise. So it is left only the codecs that few stores use.
"""

import functools
import itertools
import math
import operator
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpufilt.core.regions import Shape, grid_shape, shape_of, whole, within
from gpufilt.errors import InputError
from gpufilt.formats.shared.stored import Content, StoredFile, reading
from gpufilt.formats.shared.voxels import ChunkCache, ChunkedVoxels, RawVoxels, by_chunk, tile_at
from gpufilt.formats.zarr.codecs import CHECKSUM_BYTES, INDEX_TYPE, CodecChain
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.storage import Folder, require

COPIES_IN_CODEC = 3  # of a chunk: as stored, unpacked, and the codec's own
_MOST_LOOKS = 1000  # for absent files before any work; reading finds the rest
_MOST_LOOKS_IN_SHARDS = 32  # each may read an index
_INDEX_MEMORY = 1 << 20  # for the indices of the shards that were read last
_BLOSC_HEADER = 16  # it ends with the length of the whole chunk
NOT_STORED = np.iinfo(INDEX_TYPE).max  # in a shard's index
_LEAST_PARTED_BYTES = 1 << 17  # a smaller chunk is read whole as quickly


class ZarrChunks(ChunkedVoxels):
    """An array along its stored dimensions. Each of its files holds a chunk, or a shard of several."""

    warnings: list[str]

    def __init__(self, folder: Folder, stored: Array) -> None:
        self._folder, self._storage, self._stored, self.warnings = folder, folder.storage, stored, []
        self._sharding: dict[str, Any] = stored.codecs[0]["configuration"] if stored.shards else {}
        if self._sharding and not CodecChain(self._sharding["index_codecs"], INDEX_TYPE).is_common:
            self._sharding = {}  # each shard is then one chunk, for zarr-python to decode
        self._file_shape = stored.shards or stored.chunks
        self._chunk = stored.chunks if self._sharding else self._file_shape
        self._chunks_in_file = grid_shape(self._file_shape, self._chunk)
        codecs = self._sharding.get("codecs", stored.codecs)
        self._codecs = CodecChain(codecs, stored.dtype, stored.order)
        self._codec_names = [codec["name"] for codec in codecs]
        self._chunk_bytes = math.prod(self._chunk) * stored.dtype.itemsize
        is_large = self._chunk_bytes >= _LEAST_PARTED_BYTES
        self._can_read_rows = self._codecs.is_raw and is_large and bool(folder.path)
        self._index_bytes = 16 * math.prod(self._chunks_in_file)  # each chunk's offset and length

        self._first_shard = self._find_a_shard() if self._sharding else None
        self._reads_whole_shards = bool(
            self._first_shard and not self._storage.has_cheap_parts(self._first_shard)
        )
        unit = self._file_shape if self._reads_whole_shards else self._chunk
        memory = COPIES_IN_CODEC * math.prod(unit) * stored.dtype.itemsize
        super().__init__(stored.shape, unit, self._decode_chunk, memory)
        self._indices = ChunkCache(max(2 * ChunkCache.cost(self._index_bytes), _INDEX_MEMORY))
        if self._sharding:
            self.task_memory += self._indices.capacity

    def _find_a_shard(self) -> str | None:
        """The key of one that is stored."""
        indices = _spread(grid_shape(self._stored.shape, self._file_shape), _MOST_LOOKS_IN_SHARDS)
        keys = map(self._key, indices)
        return next((key for key in keys if self._storage.has_shard(key, *self._index_place())), None)

    def survey(self) -> None:
        """Look for absent chunks, among some that are spread from the first to the last."""
        grid = grid_shape(self.shape, self._file_shape)
        if self._stored.has_dotted_keys and self._has_folders(grid):
            raise InputError(
                f"{self._folder} keeps its chunks in folders, but its .zarray does not say so",
                'Add "dimension_separator": "/" to that file',
            )
        if self._storage.is_remote:
            return  # each look would cost a request
        for index in _spread(grid, _MOST_LOOKS):
            if not self._storage.exists(key := self._key(index)):
                self._note_absent(key)
        if self._sharding and not self._reads_whole_shards:
            for index in _spread(grid_shape(self.shape, self._chunk), _MOST_LOOKS_IN_SHARDS):
                self._locate(index)

    def _has_folders(self, grid: Shape) -> bool:
        if path := self._folder.path:
            return any((path / str(index)).is_dir() for index in range(min(grid[0], _MOST_LOOKS)))
        first = ["0"] * len(grid)
        return not self._folder.has(".".join(first)) and self._folder.has("/".join(first))

    def _key(self, file_index: Shape) -> str:
        return self._folder.key_of(self._stored.chunk_key(file_index))

    def _decode_chunk(self, index: Shape) -> np.ndarray:
        return self._decoded(index, *self._fetch(index))

    def _fetch(self, index: Shape) -> tuple[str, Content | None]:
        """The name of a chunk's file, and the chunk as it is stored, if it is."""
        if self._sharding and not self._reads_whole_shards:
            key, span = self._locate(index)
            if span is None:
                return self._storage.name(key), None
        else:
            key, span = self._key(index), None
        with reading(name := self._storage.name(key)):
            try:
                if span is None:
                    return name, self._storage.read(key)
                return name, self._storage.read_part(key, span.start, len(span))
            except FileNotFoundError:
                self._note_absent(key)
                return name, None

    def _decoded(self, index: Shape, name: str, content: Content | None) -> np.ndarray:
        with reading(name):
            if content is None:
                return self._filled(self.chunk_shape)
            if self._reads_whole_shards:
                values = self._decoded_shard(index, name, content)
            else:
                values = self._decoded_alone(name, content)
            return self._decoded_by_library(index) if values is None else values

    def _decoded_by_library(self, index: Shape) -> np.ndarray:
        from gpufilt.formats.zarr import library

        box = within(tile_at(index, self.chunk_shape, self.shape), whole(self.shape))
        values = np.asarray(self._stored.opened[box])
        may_hide_gaps = "sharding_indexed" in self._codec_names and not self.warnings
        if may_hide_gaps and library.has_gaps(self._stored.opened, box, values):
            self._warn_of_gaps()
        return values

    def _filled(self, shape: Shape) -> np.ndarray:
        return np.full(shape, self._stored.fill_value or 0, self._stored.dtype)

    def _decoded_alone(self, name: str, content: Content) -> np.ndarray | None:
        """None if it looks whole, and only zarr-python can decode it."""
        self._require_whole(name, content)
        return self._codecs.decode(content, self._chunk) if self._codecs.is_common else None

    def _require_whole(self, name: str, content: Content) -> None:
        require(name, len(content), 1)
        # Blosc trusts its header, and decodes whatever lies past the end of a chunk that is cut short.
        if self._codecs.ends_in_blosc:
            require(name, len(content), max(_BLOSC_HEADER, int.from_bytes(content[12:16], "little")))

    def _decoded_shard(self, file_index: Shape, name: str, content: Content) -> np.ndarray | None:
        """Likewise for each of its chunks."""
        offset, length = self._index_place()
        require(name, len(content), length)
        content = memoryview(content)
        places = self._decoded_index(content[offset:][:length])
        shape = shape_of(tile_at(file_index, self._file_shape, self.shape))
        spans = self._spans(places, shape)
        require(name, len(content), max((span.stop for span in spans.values()), default=0))
        return self._assembled(
            shape, name, {at: content[span.start : span.stop] for at, span in spans.items()}
        )

    def _spans(self, places: np.ndarray, shape: Shape) -> dict[Shape, range]:
        """The bytes of the stored chunks in a box of that shape, given a shard's index from its corner on."""
        grid = grid_shape(shape, self._chunk)
        spans = itertools.starmap(self._span, places[tuple(map(slice, grid))].reshape(-1, 2).tolist())
        return {
            at: span for at, span in zip(itertools.product(*map(range, grid)), spans, strict=True) if span
        }

    def _assembled(self, shape: Shape, name: str, chunks: Mapping[Shape, Content]) -> np.ndarray | None:
        """A box of that shape, from those of its chunks that are stored, by their indices in it."""
        for content in chunks.values():
            self._require_whole(name, content)
        if not self._codecs.is_common:
            return None
        grid = grid_shape(shape, self._chunk)
        padded = tuple(map(operator.mul, grid, self._chunk))
        values = (
            np.empty(padded, self._stored.dtype) if len(chunks) == math.prod(grid) else self._filled(padded)
        )
        in_place, places = by_chunk(values, self._chunk), iter(chunks)
        for stack in self._codecs.decode_in_stacks(list(chunks.values()), self._chunk):
            indices_by_axis = zip(*itertools.islice(places, len(stack)), strict=True)
            in_place[tuple(indices_by_axis)] = stack
        return values[tuple(map(slice, shape))]

    def _read(self, index: Shape, in_chunk: tuple[slice, ...], out: np.ndarray, cache: ChunkCache) -> None:
        """A few rows of an uncompressed chunk are read alone, unless a cache keeps it for the next ones."""
        are_few = 4 * math.prod(out.shape[:-1]) <= math.prod(self._chunk[:-1])
        if self._can_read_rows and not cache.capacity and are_few and (rows := self._as_rows(index)):
            rows.read(tuple(range(part.start, part.stop) for part in in_chunk), out)
        else:
            super()._read(index, in_chunk, out, cache)

    def _as_rows(self, index: Shape) -> RawVoxels | None:
        """An uncompressed chunk, if it is whole."""
        key, span = self._locate(index) if self._sharding else (self._key(index), range(self._chunk_bytes))
        path = self._storage.path(key)
        if not (path and span and len(span) == self._chunk_bytes and path.is_file()):
            return None
        file = StoredFile(path)
        if not self._sharding and file.size != self._chunk_bytes:
            return None
        return RawVoxels(file, self._codecs.dtype, self._chunk, [span.start])

    def _locate(self, index: Shape) -> tuple[str, range | None]:
        """A chunk's shard, and which of its bytes the chunk is; None if it is not stored."""
        file_index, place = zip(*map(divmod, index, self._chunks_in_file), strict=True)
        key = self._key(file_index)
        return key, self._span(*self._index_of(key)[place].tolist())

    def _index_of(self, key: str) -> np.ndarray:
        return self._indices.get(key, functools.partial(self._read_index, key))

    def _span(self, offset: int, length: int) -> range | None:
        if offset == NOT_STORED:
            self._warn_of_gaps()
            return None
        return range(offset, offset + max(1, length))

    def _read_index(self, key: str) -> np.ndarray:
        with reading(self._storage.name(key)):
            try:
                return self._decoded_index(self._storage.read_part(key, *self._index_place()))
            except FileNotFoundError:
                self._note_absent(key)
                return np.full((*self._chunks_in_file, 2), NOT_STORED, INDEX_TYPE)

    def _index_place(self) -> tuple[int, int]:
        """Its offset in a shard, which is negative if it counts from the end, and its length."""
        checksums = len(self._sharding["index_codecs"]) - 1
        length = self._index_bytes + CHECKSUM_BYTES * checksums
        return 0 if self._sharding.get("index_location") == "start" else -length, length

    def _decoded_index(self, content: Content) -> np.ndarray:
        codecs = CodecChain(self._sharding["index_codecs"], INDEX_TYPE)
        return codecs.decode(content, (*self._chunks_in_file, 2))

    def _note_absent(self, key: str) -> None:
        if (path := self._storage.path(key)) and os.path.islink(path):  # noqa: PTH114 - never raises
            raise InputError(f"{path} is a link to a file that is not there", "Fetch the data set's content")
        if not self._storage.is_still_node(self._folder.key):
            raise InputError(f"{self._folder} vanished while it was read", "Run again once it is back")
        self._warn_of_gaps()

    def _warn_of_gaps(self) -> None:
        self.warnings[:] = [
            f"Some chunks are not stored, and are read as {self._stored.fill_value or 0}: "
            "that is right for a sparse Zarr, but not for an unfinished copy"
        ]


def _spread(grid: Shape, most: int) -> list[Shape]:
    """Up to so many indices, evenly from the first to the last."""
    count = math.prod(grid)
    looks = min(count, most)
    spread = np.unravel_index([look * (count - 1) // max(1, looks - 1) for look in range(looks)], grid)
    return list(map(tuple, np.transpose(spread).tolist()))
