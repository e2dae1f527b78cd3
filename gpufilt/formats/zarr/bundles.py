"""Reads a shard's small chunks several at a time, since each read and each copy has its cost."""

import math
import operator

import numpy as np

from gpufilt.core.regions import Shape, shape_of
from gpufilt.formats.shared.stored import Content, reading
from gpufilt.formats.shared.voxels import tile_at
from gpufilt.formats.zarr.chunks import COPIES_IN_CODEC, NOT_STORED, ZarrChunks
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.storage import Folder

_BUNDLE_BYTES = 2 << 20
_LARGEST_ON_DISK = 1 << 18  # bytes. Larger chunks gain less than it costs to copy them into a bundle


class BundledChunks(ZarrChunks):
    """Where there are bundles, they count as the array's chunks."""

    def __init__(self, folder: Folder, stored: Array) -> None:
        super().__init__(folder, stored)
        are_small = self._storage.is_remote or self._chunk_bytes <= _LARGEST_ON_DISK
        self._bundle = self._bundle_of_chunks() if are_small and not self._can_read_rows else None
        if self._bundle:
            self.chunk_shape = tuple(map(min, map(operator.mul, self._bundle, self._chunk), self.shape))
            self.task_memory += COPIES_IN_CODEC * math.prod(self._bundle) * self._chunk_bytes

    def _bundle_of_chunks(self) -> Shape | None:
        """How many along each axis. Those that lie together in the first shard, or else near a cube."""
        if not self._first_shard or self._reads_whole_shards or not self._codecs.is_common:
            return None
        offsets = self._index_of(self._first_shard)[..., 0]

        def scatter(counts: Shape) -> tuple[int, int]:
            first = offsets[tuple(map(slice, counts))]
            stored = first[first != NOT_STORED]
            return int(np.ptp(stored)) if stored.size == first.size else 2**64, max(counts)

        counts = (1,) * len(self.shape)
        while 2 * math.prod(counts) * self._chunk_bytes <= _BUNDLE_BYTES:
            doubled = [
                (*counts[:axis], 2 * counts[axis], *counts[axis + 1 :])
                for axis, most in enumerate(self._chunks_in_file)
                if most % (2 * counts[axis]) == 0
            ]
            if not doubled:
                break
            counts = min(doubled, key=scatter)
        return counts if max(counts) > 1 else None

    def _decode_chunk(self, index: Shape) -> np.ndarray:
        if not self._bundle:
            return super()._decode_chunk(index)
        return self._decoded_bundle(index, *self._fetch_bundle(index))

    def _decoded_bundle(self, index: Shape, name: str, chunks: dict[Shape, Content]) -> np.ndarray:
        with reading(name):
            values = self._assembled(shape_of(tile_at(index, self.chunk_shape, self.shape)), name, chunks)
        assert values is not None
        return values

    def _fetch_bundle(self, index: Shape) -> tuple[str, dict[Shape, Content]]:
        """The name of its shard, and those of its chunks that are stored, by their indices in it."""
        assert self._bundle
        shape = shape_of(tile_at(index, self.chunk_shape, self.shape))
        file_index, first = zip(
            *map(divmod, map(operator.mul, index, self._bundle), self._chunks_in_file), strict=True
        )
        key = self._key(file_index)
        spans = self._spans(self._index_of(key)[tuple(slice(at, None) for at in first)], shape)
        with reading(name := self._storage.name(key)):
            try:
                parts = self._storage.read_parts(key, list(spans.values())) if spans else []
            except FileNotFoundError:
                self._note_absent(key)
                return name, {}
        return name, dict(zip(spans, parts, strict=True))
