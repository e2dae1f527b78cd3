"""Opens a Zarr's arrays and groups."""

import json
from contextlib import suppress
from dataclasses import replace

from gpufilt.formats.zarr import NODE_FILES
from gpufilt.formats.zarr.descriptions import Array, Group, plain_node
from gpufilt.formats.zarr.storage import Folder


def open_node(folder: Folder, with_attributes: bool = True) -> Array | Group:
    """Format 2 has the attributes in a file of their own, which a server may refuse to say is absent."""
    name = next(filter(folder.has, NODE_FILES), None)
    node = plain_node(_parsed(folder, name)) if name else None
    if node is None:
        from gpufilt.formats.zarr import library

        node = library.open_node(folder, name)
    if name == "zarr.json" or not with_attributes:
        return node
    with suppress(FileNotFoundError):
        return replace(node, attributes=dict(_parsed(folder, ".zattrs")))
    return node


def open_array(folder: Folder) -> Array:
    """For its voxels."""
    node = open_node(folder, with_attributes=False)
    if not isinstance(node, Array):
        raise ValueError(f"{folder} is a group, not an array")
    return node


def _parsed(folder: Folder, name: str) -> dict:
    return json.loads(bytes(folder.storage.read(folder.key_of(name))))
