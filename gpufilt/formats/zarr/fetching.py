"""The chunks of a remote array. Many are asked for at once, since each answer takes a while to come."""

import math
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from gpufilt.core.regions import Region, Shape
from gpufilt.formats.shared.image import ReadOptions
from gpufilt.formats.shared.parallel import Task
from gpufilt.formats.shared.stored import Content
from gpufilt.formats.shared.voxels import ChunkCache, tile_at
from gpufilt.formats.zarr.bundles import BundledChunks
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.downloads import Download, Downloads
from gpufilt.formats.zarr.storage import Folder

_downloads: WeakKeyDictionary[ChunkCache, Downloads] = WeakKeyDictionary()
"""Each pass has one cache for all parts of an image. So they share its downloads, which end with the pass."""


class RemoteChunks(BundledChunks):
    def __init__(self, folder: Folder, stored: Array, options: ReadOptions) -> None:
        super().__init__(folder, stored)
        self._download_bytes = math.prod(self.chunk_shape) * stored.dtype.itemsize
        self._download_memory = options.download_memory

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
        return Download(self._fetch_bundle if self._has_bundles else self._fetch, index, self._download_bytes)

    def _decoded_for(self, index: Shape, cache: ChunkCache) -> np.ndarray:
        name, content = self._downloads_for(cache).take(self._download(index))
        if not self._has_bundles:
            return self._decoded(index, name, content)
        return self._decoded_box(tile_at(index, self.chunk_shape, self.shape), name, content)

    def _fetch_bundle(self, index: Shape) -> tuple[str, dict[Shape, Content]]:
        return self._fetch_from_shard(tile_at(index, self.chunk_shape, self.shape))
