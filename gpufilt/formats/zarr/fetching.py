"""The chunks of a remote array. Many are asked for at once, since each answer takes a while to come."""

import math
import operator
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from gpufilt.core.regions import Region, Shape, shape_of
from gpufilt.formats.shared.image import ReadOptions
from gpufilt.formats.shared.parallel import Task
from gpufilt.formats.shared.stored import Content, reading
from gpufilt.formats.shared.voxels import ChunkCache, tile_at
from gpufilt.formats.zarr.chunks import NOT_STORED, ZarrChunks
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.downloads import Download, Downloads
from gpufilt.formats.zarr.storage import Folder

_BUNDLE_BYTES = 2 << 20

_downloads: WeakKeyDictionary[ChunkCache, Downloads] = WeakKeyDictionary()
"""Each pass has one cache for all parts of an image. So they share its downloads, which end with the pass."""


class RemoteChunks(ZarrChunks):
    def __init__(self, folder: Folder, stored: Array, options: ReadOptions) -> None:
        super().__init__(folder, stored)
        # A shard's small chunks are fetched in bundles, which then count as the array's chunks.
        self._bundle = self._bundle_of_chunks()
        if self._bundle:
            self.chunk_shape = tuple(map(min, map(operator.mul, self._bundle, self._chunk), self.shape))
            self.task_memory += math.prod(self._bundle) * self._chunk_bytes
        self._download_bytes = math.prod(self.chunk_shape) * stored.dtype.itemsize
        self._download_memory = options.download_memory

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

    def tasks(self, region: Region, out: np.ndarray, cache: ChunkCache) -> Iterator[Task]:
        self._ask_for(region, cache, is_urgent=True)
        return super().tasks(region, out, cache)

    def expect(self, region: Region, cache: ChunkCache) -> None:
        self._ask_for(region, cache, is_urgent=False)

    def _ask_for(self, region: Region, cache: ChunkCache, is_urgent: bool) -> None:
        lacking = (index for index in self.chunks_under(region) if not cache.has_or_awaits((self, index)))
        self._downloads_for(cache).ask_for(map(self._download, lacking), is_urgent)

    def _downloads_for(self, cache: ChunkCache) -> Downloads:
        return _downloads.get(cache) or _downloads.setdefault(cache, Downloads(self._download_memory))

    def _download(self, index: Shape) -> Download:
        return Download(self._fetch_bundle if self._bundle else self._fetch, index, self._download_bytes)

    def _decoded_for(self, index: Shape, cache: ChunkCache) -> np.ndarray:
        name, content = self._downloads_for(cache).take(self._download(index))
        if not self._bundle:
            return self._decoded(index, name, content)
        with reading(name):
            values = self._assembled(shape_of(tile_at(index, self.chunk_shape, self.shape)), name, content)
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
            parts = self._storage.read_parts(key, list(spans.values())) if spans else []
        return name, dict(zip(spans, parts, strict=True))
