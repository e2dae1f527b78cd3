"""Checks on the files of a Zarr array, for what the library would read as zeros or noise without a word."""

import functools
import itertools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpufilt.errors import InputError
from gpufilt.formats.files.stored import COPY_AGAIN
from gpufilt.stencils.regions import Shape, grid_shape

_MOST_LOOKS = 1000  # before any work; reading finds the rest
_REMEMBERED_FILES = 1024
_BLOSC_HEADER = 16  # it ends with the length of the whole chunk
_NOT_STORED = np.iinfo(np.uint64).max  # in a shard's index


class ChunkFiles:
    """Each holds a chunk, or a shard of several. Indices count files along the stored dimensions."""

    def __init__(self, folder: Path, stored: zarr.Array) -> None:
        self._folder, self._stored = folder, stored
        self._step = stored.shards or stored.chunks
        described: dict[str, Any] = stored.metadata.to_dict()
        codec = described["codecs"][-1] if "codecs" in described else described.get("compressor") or {}
        # Blosc trusts its header, and decodes whatever lies past the end of a chunk that is cut short.
        self._is_blosc = (codec.get("name") or codec.get("id") or "").endswith("blosc")
        # An index at a shard's end has a checksum, which fails if the file is cut short.
        self._starts_with_index = codec.get("configuration", {}).get("index_location") == "start"
        self._check = functools.lru_cache(_REMEMBERED_FILES)(self._check_file)
        self.warnings: tuple[str, ...] = ()

    def survey(self) -> None:
        """Look for absent files, among some that are spread from the first to the last."""
        grid = grid_shape(self._stored.shape, self._step)
        if getattr(self._stored.metadata, "dimension_separator", "") == "." and any(
            (self._folder / str(index)).is_dir() for index in range(min(grid[0], _MOST_LOOKS))
        ):
            raise InputError(
                f"{self._folder} keeps its chunks in folders, but its .zarray does not say so",
                'Add "dimension_separator": "/" to that file',
            )
        count = math.prod(grid)
        looks = min(count, _MOST_LOOKS)
        for look in range(looks):
            index = np.unravel_index(look * (count - 1) // max(1, looks - 1), grid)
            if not (path := self._path(tuple(map(int, index)))).exists():
                self._note_absent(path)

    def check(self, selection: tuple[slice, ...]) -> None:
        """Refuse the files that hold these voxels if one is cut short, and note those that are absent."""
        spans = zip(selection, self._step, strict=True)
        for index in itertools.product(*(range(s.start // side, -(-s.stop // side)) for s, side in spans)):
            self._check(index)

    def _path(self, index: Shape) -> Path:
        return self._folder / self._stored.metadata.encode_chunk_key(index)

    def _check_file(self, index: Shape) -> None:
        path = self._path(index)
        try:
            size = path.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            self._note_absent(path)
            return
        if size < (needed := self._least_size(path)):
            raise InputError(f"{path} is cut short: it has {size:,} bytes, but needs {needed:,}", COPY_AGAIN)

    def _least_size(self, path: Path) -> int:
        if self._is_blosc:
            with path.open("rb", buffering=0) as file:
                return max(_BLOSC_HEADER, int.from_bytes(file.read(_BLOSC_HEADER)[12:], "little"))
        if self._starts_with_index:
            count = math.prod(grid_shape(self._step, self._stored.chunks))
            places = np.fromfile(path, "<u8", 2 * count).reshape(count, 2)  # each chunk's offset and length
            return int(places.sum(axis=1).max(where=places[:, 0] != _NOT_STORED, initial=0))
        return 1

    def _note_absent(self, path: Path) -> None:
        if os.path.lexists(path):
            raise InputError(f"{path} is a link to a file that is not there", "Fetch the data set's content")
        self.warnings = (
            f"Some chunks are not stored, and are read as {self._stored.fill_value or 0}: "
            "that is right for a sparse Zarr, but not for an unfinished copy",
        )
