"""The codecs that most Zarr arrays use, called without zarr-python."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numcodecs
import numpy as np

from gpufilt.core.regions import Shape

INDEX_TYPE = np.dtype(np.uint64)  # of a shard
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_WRAPPING_BYTES = 1024  # more than any codec adds to a small chunk
_JOINED_BYTES = 1 << 19  # of the small chunks that are decoded in one call


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")


def _zstd_size(content: Any) -> int:
    """From a frame's header, as RFC 8878 lays it out."""
    header = bytes(content[:18])
    if not header.startswith(_ZSTD_MAGIC):
        return 0
    flags = _number(header[4:5])
    is_one_segment = flags >> 5 & 1
    start = 6 - is_one_segment + (0, 1, 2, 4)[flags & 3]
    length = (is_one_segment, 2, 4, 8)[flags >> 6]
    return _number(header[start : start + length]) + 256 * (length == 2)


# The compressors that decode without settings, each with how many bytes a chunk says it holds (0 if unsaid).
_DECLARED_SIZES: dict[str, Callable[[Any], int]] = {
    "blosc": lambda content: _number(content[4:8]),
    "lz4": lambda content: _number(content[:4]),
    "zstd": _zstd_size,
    "gzip": lambda content: 0,
    "zlib": lambda content: 0,
}


def _decoder(name: str) -> Callable[[Any, int], Any]:
    """It is given a chunk, and the most bytes that this may hold."""
    if name in ("gzip", "zlib"):  # numcodecs takes Python's own zlib, which is half as fast
        import imagecodecs

        inflate = imagecodecs.gzip_decode if name == "gzip" else imagecodecs.deflate_decode
        return lambda content, most: inflate(content, out=np.empty(most, np.uint8))
    codec = numcodecs.get_codec({"id": name})
    return lambda content, most: codec.decode(content)


class CodecChain:
    """A list of codecs as Zarr 3 describes it. It is common if it only compresses and adds checksums."""

    def __init__(self, codecs: Sequence[Mapping[str, Any]], dtype: np.dtype, order: Any = "C") -> None:
        first, *self.names = (codec["name"] for codec in codecs)
        ids = [name.removeprefix("numcodecs.") for name in self.names]
        self.is_common = first == "bytes" and all(
            name == "crc32c" or own in _DECLARED_SIZES for name, own in zip(self.names, ids, strict=True)
        )
        self.is_raw = self.is_common and not ids and order == "C"
        self.ends_in_blosc = ids[-1:] == ["blosc"]
        endian = codecs[0].get("configuration", {}).get("endian")
        self.dtype, self._order = dtype.newbyteorder(endian or "|"), order
        self._codecs = [(own, _decoder(own)) for own in ids if self.is_common]

    def decode(self, content: Any, shape: Shape) -> np.ndarray:
        """Raises ValueError for a chunk of another size: before decoding, if it is far too large."""
        size = math.prod(shape) * self.dtype.itemsize
        most = 2 * size + _WRAPPING_BYTES  # an inner compressor may have enlarged it
        for name, decode in reversed(self._codecs):
            declared = _DECLARED_SIZES[name](content) if name in _DECLARED_SIZES else 0
            if declared > most:
                raise ValueError(f"it claims {declared:,} bytes, but a chunk has {size:,}")
            content = decode(content, most)
        return np.frombuffer(content, self.dtype).reshape(shape, order=self._order)

    def decode_in_stacks(self, contents: Sequence[Any], shape: Shape) -> Iterator[np.ndarray]:
        """The chunks in their order, in stacks of one or more.

        zstd takes long to set up, but reads frames that lie end to end. So its small chunks share a call.
        """
        size = math.prod(shape) * self.dtype.itemsize
        can_join = [name for name, _ in self._codecs] == ["zstd"] and self._order == "C"
        step = max(1, _JOINED_BYTES // size) if can_join else 1
        for start in range(0, len(contents), step):
            some = contents[start : start + step]
            if len(some) > 1 and all(_zstd_size(content) == size for content in some):
                yield self.decode(b"".join(some), (len(some), *shape))
            else:
                yield from (self.decode(content, shape)[np.newaxis] for content in some)


def format_2_codecs(described: Mapping[str, Any]) -> list[dict[str, str]]:
    steps = [*(described["filters"] or ()), described["compressor"]]
    return [{"name": "bytes"}, *({"name": "numcodecs." + step["id"]} for step in steps if step)]
