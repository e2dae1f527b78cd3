"""What every writable format provides."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpufilt.formats.files.atomic import writing
from gpufilt.formats.image import ImageInfo
from gpufilt.version import VERSION

SOFTWARE = f"gpufilt {VERSION}"


@dataclass(frozen=True)
class Encoding:
    """How one file is written."""

    format: str  # "tif", "imagej", "ome.tif", "png", "npy" or "zarr"
    compression: str
    threads: int
    command: str


WritePlanes = Callable[[np.ndarray], object]
# A format's writer: it starts the file, hands out the function that appends planes, and ends the file.
Writer = Callable[[BinaryIO, ImageInfo, Encoding], AbstractContextManager[WritePlanes]]


class Sink:
    """An output under way."""

    def __init__(self, path: Path, info: ImageInfo, write: WritePlanes) -> None:
        self._path, self._info, self._write = path, info, write
        self.planes_left = info.plane_count

    def write(self, planes: np.ndarray) -> None:
        """Append planes in file order: C-contiguous `(n, *plane_shape)` of the plan's type.

        The buffer is free again on return. Call from one thread at a time. Raises OutputError.
        """
        planes = np.ascontiguousarray(planes).reshape(-1, *self._info.plane_shape)
        if planes.dtype != self._info.dtype or len(planes) > self.planes_left:
            raise ValueError(f"{len(planes)} {planes.dtype} planes do not belong in {self._path}")
        if len(planes):
            with writing(self._path):
                self._write(planes)
            self.planes_left -= len(planes)


def printable(text: str, keep: str = "") -> str:
    """With escapes for what metadata cannot hold: control characters, and a name's undecodable bytes."""
    return "".join(
        character if character.isprintable() or character in keep else ascii(character)[1:-1]
        for character in text
    )
