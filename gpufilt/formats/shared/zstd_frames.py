"""zstd takes long to set up, but reads frames that lie end to end. So small ones can share a call."""

from collections.abc import Sequence
from typing import Any

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def _zstd_size(content: Any) -> tuple[int, bytes]:
    """From a frame's header, as RFC 8878 lays it out. With the header up to there."""
    header = bytes(content[:18])
    if not header.startswith(_ZSTD_MAGIC):
        return 0, b""
    flags = int.from_bytes(header[4:5])
    is_one_segment = flags >> 5 & 1
    start = 6 - is_one_segment + (0, 1, 2, 4)[flags & 3]
    length = (is_one_segment, 2, 4, 8)[flags >> 6]
    size = int.from_bytes(header[start : start + length], "little") + 256 * (length == 2)
    return size, header[: start + length]


def all_unpack_to(size: int, contents: Sequence[Any]) -> bool:
    """Whether zstd frames say so. One writer gives them all the same header, so only the first is parsed."""
    stated, header = _zstd_size(contents[0])
    return stated == size and all(content[: len(header)] == header for content in contents)
