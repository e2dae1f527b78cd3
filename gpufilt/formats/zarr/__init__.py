"""OME-Zarr and plain Zarr arrays. They are read and written in regions, so no plane has to fit in memory.

This file alone works without the `cluster` extra.
"""

import os
from importlib.util import find_spec
from pathlib import Path

from gpufilt.formats.files.names import kind_of

INSTALL_EXTRA = "In gpufilt's source folder, run: pip install '.[cluster]'"
NODE_FILES = ("zarr.json", ".zarray", ".zgroup")  # one of them makes a folder an array or a group


def is_installed() -> bool:
    return find_spec("zarr") is not None


def is_node(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in NODE_FILES)  # noqa: PTH113 - never raises


def is_zarr(path: Path) -> bool:
    """By its name or its content: an image inside a plate, or one level of a pyramid, has no suffix."""
    return kind_of(path) == "zarr" or is_node(path)
