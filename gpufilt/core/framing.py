"""How a back end compresses a block's chunks for a format, while neither knows the other."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from gpufilt.core.regions import Region, Shape

MOST_AXES = 5  # along which a chunk is longer than 1
MOST_CHUNK_BYTES = 32 << 20
FRAME_BYTES = 32 << 10  # a GPU needs many frames to be busy, and longer ones pack no better


class Framing(NamedTuple):
    """Each chunk is filled up with zeros, laid out in little-endian C order, and cut into frames.

    A frame holds the first bytes of all its voxels, then the second ones, and so on, compressed by zstd.
    """

    chunk: Shape
    order: tuple[int, ...]  # of the block's axes, as they are stored
    voxel_bytes: int

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.voxel_bytes

    @property
    def frame_lengths(self) -> list[int]:
        """Of one chunk, before compression."""
        whole, rest = divmod(self.chunk_bytes, FRAME_BYTES)
        return [FRAME_BYTES] * whole + [rest] * (rest > 0)


Frames = Sequence[memoryview]

Compress = Callable[[np.ndarray, Sequence[Region], Framing], Generator[Frames | None]]
"""Gives the frames of each of those chunks of a block, in turn. They are valid until the next are asked for.

A chunk that it gives None for is left to the caller.
"""
