"""Reads a shard's small chunks several at a time, since each read and each copy has its cost."""

import math
import operator

import numpy as np

from gpufilt.core.regions import Region, Shape, shape_of, tile_count, within
from gpufilt.formats.shared.stored import Content, reading
from gpufilt.formats.shared.voxels import ChunkCache, deliver, tile_at
from gpufilt.formats.zarr.chunks import COPIES_IN_CODEC, NOT_STORED, ZarrChunks
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.storage import Folder

_BUNDLE_BYTES = 2 << 20
_LARGEST_ON_DISK = 1 << 18  # bytes. Larger chunks gain less than it costs to copy them into a bundle
_SMALL_SHARE = 1 / 8  # of a bundle's chunks. A read that needs no more, such as a crop, takes only those


class BundledChunks(ZarrChunks):
    """Where there are bundles, they count as the array's chunks.

    A `box` is a bundle, or a part of one that starts at the corner of a stored chunk.
    """

    def __init__(self, folder: Folder, stored: Array) -> None:
        super().__init__(folder, stored)
        counts = self._chunks_in_bundle()
        self._has_bundles = counts is not None
        if counts:
            self.chunk_shape = tuple(map(min, map(operator.mul, counts, self._chunk), self.shape))
            self.task_memory += COPIES_IN_CODEC * math.prod(counts) * self._chunk_bytes

    def _chunks_in_bundle(self) -> Shape | None:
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

    def _fetch_from_shard(self, box: Region) -> tuple[str, dict[Shape, Content]]:
        """The name of the box's shard, and the box's stored chunks, by their indices in the box."""
        corner = (span.start // side for span, side in zip(box, self._chunk, strict=True))
        file_index, first = zip(*map(divmod, corner, self._chunks_in_file), strict=True)
        key = self._key(file_index)
        spans = self._spans(self._index_of(key)[tuple(slice(at, None) for at in first)], shape_of(box))
        with reading(name := self._storage.name(key)):
            try:
                parts = self._storage.read_parts(key, list(spans.values())) if spans else []
            except FileNotFoundError:
                self._note_absent(key)
                return name, {}
        return name, dict(zip(spans, parts, strict=True))

    def _decoded_box(self, box: Region, name: str, chunks: dict[Shape, Content]) -> np.ndarray:
        with reading(name):
            values = self._assembled(shape_of(box), name, chunks)
        assert values is not None
        return values


class LocalChunks(BundledChunks):
    """On a disk or in a ZIP, where a read is cheap enough to take only a part of a bundle."""

    def _chunks_in_bundle(self) -> Shape | None:
        are_small = self._chunk_bytes <= _LARGEST_ON_DISK and not self._can_read_rows
        return super()._chunks_in_bundle() if are_small else None

    def _read(self, index: Shape, in_chunk: tuple[slice, ...], out: np.ndarray, cache: ChunkCache) -> None:
        if self._has_bundles and not cache.has_or_awaits((self, index)):
            wanted = tuple(map(range.__getitem__, tile_at(index, self.chunk_shape, self.shape), in_chunk))
            box = tuple(
                range(span.start - span.start % side, span.stop)
                for span, side in zip(wanted, self._chunk, strict=True)
            )
            needed = tile_count(shape_of(box), self._chunk) / tile_count(self.chunk_shape, self._chunk)
            if needed <= _SMALL_SHARE or not cache.capacity:
                deliver(self._read_box(box)[within(wanted, box)], out)
                return
        super()._read(index, in_chunk, out, cache)

    def _decode_chunk(self, index: Shape) -> np.ndarray:
        if not self._has_bundles:
            return super()._decode_chunk(index)
        return self._read_box(tile_at(index, self.chunk_shape, self.shape))

    def _read_box(self, box: Region) -> np.ndarray:
        return self._decoded_box(box, *self._fetch_from_shard(box))
