"""How a back end compresses a block's chunks for a format, while neither knows the other."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from gpufilt.core.regions import Region, Shape

MOST_AXES = 5  # along which a chunk is longer than 1
MOST_CHUNK_BYTES = 16 << 20


class Framing(NamedTuple):
    """Each chunk is filled up with zeros, laid out in little-endian C order, and cut into zstd frames."""

    chunk: Shape
    order: tuple[int, ...]  # of the block's axes, as they are stored
    frame_bytes: int  # before compression: a multiple of 16, or the whole chunk. The last may be shorter
    shuffles: bool  # a frame holds the first bytes of all its voxels, then the second ones, and so on

    def frame_lengths(self, dtype: np.dtype) -> list[int]:
        """Of one chunk, before compression."""
        size = math.prod(self.chunk) * dtype.itemsize
        return [min(self.frame_bytes, size - start) for start in range(0, size, self.frame_bytes)]


Frames = Sequence[memoryview]

Compress = Callable[[np.ndarray, Sequence[Region], Framing], Generator[Frames | None]]
"""Gives the frames of each of those chunks of a block, in turn. They are valid until the next are asked for.

A chunk that it gives None for is left to the caller.
"""
