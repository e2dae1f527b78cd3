"""One array of a Zarr output: its metadata, and how its chunks and shards are encoded and stored."""

import json
import math
import zlib
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, cast

import imagecodecs
import numpy as np

from gpufilt.core.framing import MOST_CHUNK_BYTES, Compress, Framing
from gpufilt.core.regions import Region, Shape, grid_shape, relative_to, shape_of, tiles, whole, within
from gpufilt.errors import OutputError
from gpufilt.formats.shared.arranging import TransposedVoxels, reshaped_voxels
from gpufilt.formats.shared.parallel import Task, run_tasks
from gpufilt.formats.shared.sink import padded
from gpufilt.formats.shared.stored import Content
from gpufilt.formats.shared.voxels import Voxels
from gpufilt.formats.zarr import blosc
from gpufilt.formats.zarr.chunks import NOT_STORED, ZarrChunks
from gpufilt.formats.zarr.codecs import INDEX_TYPE, with_checksum
from gpufilt.formats.zarr.descriptions import Array, Json, describe_format_2, describe_format_3, plain_node
from gpufilt.formats.zarr.layout import Layout, channel_axes
from gpufilt.formats.zarr.storage import Folder

_LEVEL = 1  # of compression: noisy images gain next to nothing from a higher one
_BLOSC_COMPRESSOR = "zstd"
_BLOSC_SHUFFLE = 1  # Blosc's code for shuffling bytes, not bits
_BLOSC_BLOCK_BYTES = 1 << 19  # with Blosc's own 32 KiB, zstd takes half as long again and packs less well
_COMPRESSORS: dict[str, Json | None] = {  # as format 2 describes them
    "blosc": {
        "id": "blosc",
        "cname": _BLOSC_COMPRESSOR,
        "clevel": _LEVEL,
        "shuffle": _BLOSC_SHUFFLE,
        "blocksize": _BLOSC_BLOCK_BYTES,
    },
    "zstd": {"id": "zstd", "level": _LEVEL},
    "zlib": {"id": "gzip", "level": _LEVEL},
    "none": None,
}

Ranges = dict[int, tuple[float, float]]
"""The least and the greatest value, by index along the channel dimension."""


class _WrittenChunks(ZarrChunks):
    """Every chunk of an output is stored, so a gap is a loss."""

    def _note_absent(self, key: str) -> None:
        self._warn_of_gaps()

    def _warn_of_gaps(self) -> None:
        raise OutputError(
            f"chunks that were written to {self._folder} are not there",
            "Check that nothing deletes them, and that every worker sees the others' files at once",
        )


@dataclass(frozen=True)
class Level:
    """An array of an output. `shape`, `layout` and `factors` follow `axes`, the image's own.

    `dims` has the image's letters for each stored dimension: none for a spare one of length 1, and several
    where axes are folded into one, which then have chunks of 1.
    """

    folder: Folder
    axes: str
    shape: Shape
    layout: Layout
    dtype: np.dtype
    dims: tuple[str, ...]
    dimension_names: tuple[str, ...]
    factors: Shape  # each voxel is the mean of so many of the level before
    compression: str
    zarr_format: Literal[2, 3] = 3

    def stored_shape(self, shape: Shape) -> Shape:
        return tuple(math.prod(shape[self.axes.index(axis)] for axis in dim) for dim in self.dims)

    def _folded_index(self, index: Shape, dim: str) -> int:
        flat = 0
        for axis in map(self.axes.index, dim):
            flat = flat * self.shape[axis] + index[axis]
        return flat

    @cached_property
    def _stored_order(self) -> list[int]:
        return [self.axes.index(axis) for axis in "".join(self.dims)]

    def voxels(self) -> Voxels:
        """What was written, along the image's axes."""
        order, chunks = (
            self._stored_order,
            _WrittenChunks(self.folder, cast(Array, plain_node(self._described))),
        )
        unfolded = reshaped_voxels(chunks, tuple(self.shape[axis] for axis in order))
        return TransposedVoxels(unfolded, [order.index(axis) for axis in range(len(order))])

    def metadata(self) -> dict[str, bytes]:
        """The files that make the folder an array, by their names."""
        files = (
            {"zarr.json": self._described}
            if self.zarr_format == 3
            else {".zarray": self._described, ".zattrs": {}}
        )
        return {name: json.dumps(fields, indent=2).encode() for name, fields in files.items()}

    @property
    def _described(self) -> Json:
        chunks = self.stored_shape(self.layout.chunks)
        shards = self.stored_shape(self.layout.shards) if self.layout.shards else None
        shape = self.stored_shape(self.shape)
        if self.zarr_format == 2:
            return describe_format_2(shape, chunks, self.dtype, _COMPRESSORS[self.compression])
        return describe_format_3(
            shape, chunks, shards, self.dtype, self._format_3_compressor, self.dimension_names
        )

    @property
    def _format_3_compressor(self) -> Json | None:
        if not (settings := dict(_COMPRESSORS[self.compression] or {})):
            return None
        name = settings.pop("id")
        more: Json = {
            "blosc": {"shuffle": "shuffle", "typesize": self.dtype.itemsize},
            "zstd": {"checksum": False},
        }
        return {"name": name, "configuration": {**settings, **more.get(name, {})}}

    def write(self, region: Region, block: np.ndarray, threads: int, compress: Compress | None) -> None:
        """Store the whole files that make up the region."""
        files = {
            part: list(tiles(part, self.layout.chunks)) for part in tiles(region, self.layout.file_shape)
        }
        chunks = [relative_to(chunk, region) for in_file in files.values() for chunk in in_file]
        with closing(self._compressed(block, chunks, compress)) as compressed:

            def task(part: Region) -> Task:
                ready = {chunk: next(compressed) for chunk in files[part]}
                return partial(self._write_file, part, block[within(part, region)], ready, threads)

            # Threads share the chunks of a shard, so that only one shard at a time is held.
            run_tasks(map(task, files), 1 if self.layout.shards else threads, block.nbytes)

    def _compressed(
        self, block: np.ndarray, chunks: list[Region], compress: Compress | None
    ) -> Generator[Content | None]:
        """Each chunk as it is stored, if the back end compresses it."""
        framing = Framing(self.layout.chunks, tuple(self._stored_order), self.dtype.itemsize)
        if not compress or framing.chunk_bytes > MOST_CHUNK_BYTES:
            yield from [None] * len(chunks)
            return
        with closing(compress(block, chunks, framing)) as framed:
            for frames in framed:
                yield blosc.container(frames, framing) if frames else None

    def _write_file(
        self, part: Region, voxels: np.ndarray, ready: Mapping[Region, Content | None], threads: int
    ) -> None:
        """`ready` has the file's chunks in their order, with those that are compressed already."""
        encoded = {chunk: content for chunk, content in ready.items() if content}

        def encode(chunk: Region) -> None:
            encoded[chunk] = self._encoded(voxels[within(chunk, part)])

        missing = [partial(encode, chunk) for chunk in ready if chunk not in encoded]
        run_tasks(missing, min(threads, len(missing)), voxels.nbytes)
        contents = [encoded[chunk] for chunk in ready]
        if self.layout.shards:
            contents.append(self._shard_index(part, list(map(len, contents))))
        # The library's own writing would leave a killed worker's temporary files inside the image, and
        # let a worker that is still running make an abandoned output's folders anew.
        self.folder.storage.write(self._key(part), contents)

    def _encoded(self, voxels: np.ndarray) -> Content:
        voxels = padded(voxels, self.layout.chunks)
        chunk = np.ascontiguousarray(voxels.transpose(self._stored_order), self.dtype.newbyteorder("<"))
        content = chunk.reshape(-1).view(np.uint8).data
        if self.compression == "blosc":
            return imagecodecs.blosc_encode(
                content,
                _LEVEL,
                compressor=_BLOSC_COMPRESSOR,
                shuffle=_BLOSC_SHUFFLE,
                typesize=self.dtype.itemsize,
                blocksize=_BLOSC_BLOCK_BYTES,
                numthreads=1,
            )
        if self.compression == "zstd":
            return imagecodecs.zstd_encode(content, _LEVEL)
        if self.compression == "zlib":
            return imagecodecs.gzip_encode(content, _LEVEL)  # with no date, so the bytes are always the same
        return content

    def _shard_index(self, part: Region, lengths: list[int]) -> bytes:
        """Each chunk's offset and length, and a checksum. Only those beyond the image are not stored."""
        chunks = self.layout.chunks
        index = np.full((*grid_shape(self.layout.file_shape, chunks), 2), NOT_STORED, INDEX_TYPE)
        inside = index[tuple(map(slice, grid_shape(shape_of(part), chunks)))]
        inside[..., 0] = np.cumsum([0, *lengths[:-1]]).reshape(inside.shape[:-1])
        inside[..., 1] = np.reshape(lengths, inside.shape[:-1])
        stored = index.transpose(*self._stored_order, -1).astype("<u8").tobytes()
        return with_checksum(stored)

    def checksum(self, region: Region) -> int | None:
        """Of the files that make up the region. None if one is missing."""
        checksum = 0
        for part in tiles(region, self.layout.file_shape):
            try:
                checksum = zlib.crc32(self.folder.storage.read(self._key(part)), checksum)
            except FileNotFoundError:
                return None
        return checksum

    def _key(self, part: Region) -> str:
        index = tuple(span.start // side for span, side in zip(part, self.layout.file_shape, strict=True))
        numbers = "/".join(str(self._folded_index(index, dim)) for dim in self.dims)
        return self.folder.key_of(numbers if self.zarr_format == 2 else f"c/{numbers}")

    def channel_ranges(self, region: Region, voxels: np.ndarray) -> Ranges:
        """Of the finite values in a region. Viewers get their display window from them."""
        folded, ranges = channel_axes(self.axes), {}
        one_channel = tuple(1 if axis in folded else n for axis, n in zip(self.axes, self.shape, strict=True))
        for part in tiles(region, one_channel):
            low, high = self._finite_range(voxels[within(part, region)])
            if low <= high:
                ranges[self._folded_index(tuple(span.start for span in part), folded)] = low, high
        return ranges

    def _finite_range(self, voxels: np.ndarray) -> tuple[float, float]:
        low, high = voxels.min().item(), voxels.max().item()
        if math.isfinite(low) and math.isfinite(high):
            return low, high
        everything = whole(voxels.shape)  # in pieces, so that the masks are small
        pieces = [voxels[within(part, everything)] for part in tiles(everything, self.layout.chunks)]
        low = min(piece.min(where=np.isfinite(piece), initial=np.inf).item() for piece in pieces)
        return low, max(piece.max(where=np.isfinite(piece), initial=-np.inf).item() for piece in pieces)
