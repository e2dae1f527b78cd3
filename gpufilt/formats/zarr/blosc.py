"""Blosc's container, around zstd frames that were made elsewhere. The layout is that of Blosc 1."""

import itertools
import struct

from gpufilt.core.framing import Frames, Framing

_HEADER = struct.Struct("<4B3I")
_VERSIONS = 2, 1  # of the container, and of its use of zstd
_SHUFFLED, _ONE_FRAME_A_BLOCK, _ZSTD = 1, 1 << 4, 4 << 5
_FIELD = struct.Struct("<I")


def container(frames: Frames, framing: Framing) -> bytes | None:
    """None if the frames have not shrunk enough.

    Blosc takes a block that is no shorter for one that was not compressed, and promises its readers that
    a chunk never grows by more than the header.
    """
    lengths = framing.frame_lengths
    steps = (_FIELD.size + len(frame) for frame in frames)
    *starts, total = itertools.accumulate(steps, initial=_HEADER.size + _FIELD.size * len(frames))
    if total > sum(lengths) or any(len(frame) >= n for frame, n in zip(frames, lengths, strict=True)):
        return None
    flags = _SHUFFLED | _ONE_FRAME_A_BLOCK | _ZSTD
    header = _HEADER.pack(*_VERSIONS, flags, framing.voxel_bytes, sum(lengths), lengths[0], total)
    blocks = (part for frame in frames for part in (_FIELD.pack(len(frame)), frame))
    return b"".join([header, *map(_FIELD.pack, starts), *blocks])
