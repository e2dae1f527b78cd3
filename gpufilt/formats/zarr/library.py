"""What is left to zarr-python: metadata that is not plain, and the rarer codecs."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Iterable
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore

from gpufilt.formats.shared.stored import Content
from gpufilt.formats.zarr.codecs import format_2_codecs
from gpufilt.formats.zarr.descriptions import Array, Group
from gpufilt.formats.zarr.storage import Folder


def open_node(folder: Folder, node_file: str | None) -> Array | Group:
    """In format 2, without its attributes."""
    # Told what is there, the library asks for nothing else. Some servers refuse to say that a file is absent.
    store: Store = LocalStore(folder.path, read_only=True) if folder.path else _ReadOnly(folder)
    if node_file == ".zarray":
        return _described(zarr.open_array(store, mode="r", zarr_format=2))
    if node_file == "zarr.json":
        node = zarr.open(store, mode="r", zarr_format=3)
    else:
        node = zarr.open_group(store, mode="r", zarr_format=2, use_consolidated=False)
    return _described(node) if isinstance(node, zarr.Array) else Group(node.attrs.asdict())


def _described(array: zarr.Array) -> Array:
    described: dict[str, Any] = array.metadata.to_dict()
    return Array(
        array.shape,
        array.dtype,
        array.chunks,
        array.shards,
        described.get("codecs") or format_2_codecs(described),
        array.fill_value,
        array.metadata.encode_chunk_key,
        described.get("order", "C"),
        described.get("dimension_separator") == ".",
        array.attrs.asdict(),
        described.get("dimension_names"),
        opened=array,
    )


def has_gaps(array: zarr.Array, box: tuple[slice, ...], values: np.ndarray) -> bool:
    """In a shard that the library decodes, they are the voxels that change with the fill value."""
    fill = array.fill_value
    if not ((values == fill) | np.isnan(values)).any():
        return False
    metadata: Any = dataclasses.replace(array.metadata, fill_value=values.dtype.type(not fill))
    refilled = zarr.Array(zarr.AsyncArray(metadata, array.store_path))[box]
    return not np.array_equal(values, refilled, equal_nan=True)


class _ReadOnly(Store):
    """A folder, as zarr-python wants it."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, folder: Folder) -> None:
        super().__init__(read_only=True)
        self._folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ReadOnly) and other._folder == self._folder

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if key == ".zattrs":
            return None
        try:
            content = await asyncio.to_thread(self._read, self._folder.key_of(key), byte_range)
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(bytes(content))

    def _read(self, key: str, part: ByteRequest | None) -> Content:
        storage = self._folder.storage
        if part is None:
            return storage.read(key)
        if isinstance(part, OffsetByteRequest):
            return storage.read(key)[part.offset :]
        if isinstance(part, RangeByteRequest):
            offset, length = part.start, part.end - part.start
        else:
            offset, length = -part.suffix, part.suffix
        if storage.has_cheap_parts(key):
            return storage.read_part(key, offset, length)
        return storage.read(key)[offset:][:length]

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._folder.has, key)

    async def _refuse(self, *arguments: Any) -> None:
        raise NotImplementedError("an input is never changed")

    def _unlisted(self, *arguments: Any) -> AsyncIterator[str]:
        raise NotImplementedError("folders are listed by their storage")

    set = delete = _refuse  # type: ignore[assignment]
    list = list_prefix = list_dir = _unlisted  # type: ignore[assignment]
