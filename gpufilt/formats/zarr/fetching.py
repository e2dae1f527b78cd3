"""The chunks of a remote array. Many are asked for at once, since each answer takes a while to come."""

import math
import operator
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial

import numpy as np

from gpufilt.core.regions import Region, Shape, shape_of
from gpufilt.formats.shared.image import ReadOptions
from gpufilt.formats.shared.parallel import Task
from gpufilt.formats.shared.stored import reading
from gpufilt.formats.shared.voxels import ChunkCache, tile_at
from gpufilt.formats.zarr.chunks import NOT_STORED, ZarrChunks
from gpufilt.formats.zarr.descriptions import Array
from gpufilt.formats.zarr.storage import Folder

_MOST_REQUESTS = 64
_BUNDLE_BYTES = 2 << 20


class RemoteChunks(ZarrChunks):
    def __init__(self, folder: Folder, stored: Array, options: ReadOptions) -> None:
        super().__init__(folder, stored)
        # A shard's small chunks are fetched in bundles, which then count as the array's chunks.
        self._bundle = self._bundle_of_chunks()
        if self._bundle:
            self.chunk_shape = tuple(map(min, map(operator.mul, self._bundle, self._chunk), self.shape))
            self.task_memory += math.prod(self._bundle) * self._chunk_bytes
        chunk_bytes = math.prod(self.chunk_shape) * stored.dtype.itemsize
        requests = max(1, min(_MOST_REQUESTS, options.download_memory // chunk_bytes))
        self._requesting = ThreadPoolExecutor(requests, "gpufilt-download")  # for all reads together
        self._decoding = threading.Semaphore(min(requests, options.threads))
        self.task_memory += requests * chunk_bytes // options.threads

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
        yield partial(self._run_side_by_side, super().tasks(region, out, cache))

    def _run_side_by_side(self, tasks: Iterator[Task]) -> None:
        futures = list(map(self._requesting.submit, tasks))
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            wait([future for future in futures if not future.cancel()])  # they write into the caller's buffer

    def _decode_chunk(self, index: Shape) -> np.ndarray:
        if self._bundle:
            return self._decode_bundle(index, self._bundle)
        fetched = self._fetch(index)
        with self._decoding:
            return self._decoded(index, *fetched)

    def _decode_bundle(self, index: Shape, counts: Shape) -> np.ndarray:
        shape = shape_of(tile_at(index, self.chunk_shape, self.shape))
        file_index, first = zip(
            *map(divmod, map(operator.mul, index, counts), self._chunks_in_file), strict=True
        )
        key = self._key(file_index)
        spans = self._spans(self._index_of(key)[tuple(slice(at, None) for at in first)], shape)
        with reading(name := self._storage.name(key)):
            parts = self._storage.read_parts(key, list(spans.values())) if spans else []
            with self._decoding:
                values = self._assembled(shape, name, dict(zip(spans, parts, strict=True)))
        assert values is not None
        return values
