"""OME-Zarr and plain Zarr arrays. They are read and written in regions, so no plane has to fit in memory.

This file alone works without the `cluster` extra.
"""

import os
from pathlib import Path

NODE_FILES = ("zarr.json", ".zarray", ".zgroup")  # one of them makes a folder an array or a group


def is_node(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in NODE_FILES)  # noqa: PTH113 - never raises
