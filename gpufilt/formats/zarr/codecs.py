"""The codecs that most Zarr arrays use, without zarr-python and numcodecs, which are slow to import."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import imagecodecs
import numpy as np

from gpufilt.core.regions import Shape
from gpufilt.formats.shared.zstd_frames import all_unpack_to

INDEX_TYPE = np.dtype(np.uint64)  # of a shard
CHECKSUM_BYTES = 4
_WRAPPING_BYTES = 1024  # more than any codec adds to a small chunk
_JOINED_BYTES = 1 << 19  # of the small chunks that are decoded in one call


def with_checksum(content: bytes) -> bytes:
    """As the codec crc32c stores it."""
    return content + google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little")


def _without_checksum(stored: Any) -> bytes:
    content = bytes(stored[:-CHECKSUM_BYTES])
    checksum = int.from_bytes(stored[-CHECKSUM_BYTES:], "little")
    if len(stored) < CHECKSUM_BYTES or google_crc32c.value(content) != checksum:
        raise ValueError("its checksum does not match")
    return content


# The codecs that decode without settings. A compressor unpacks into `out`, and refuses what does not fit.
_DECODERS: dict[str, Callable[..., Any]] = {
    "blosc": lambda content, out: imagecodecs.blosc_decode(content, numthreads=1, out=out),
    "lz4": lambda content, out: imagecodecs.lz4_decode(content, header=True, out=out),
    "zstd": lambda content, out: imagecodecs.zstd_decode(content, out=out),
    "gzip": lambda content, out: imagecodecs.gzip_decode(content, out=out),
    "zlib": lambda content, out: imagecodecs.deflate_decode(content, out=out),
    "crc32c": lambda content, out: _without_checksum(content),
}


class CodecChain:
    """A list of codecs as Zarr 3 describes it. It is common if it only compresses and adds checksums."""

    def __init__(self, codecs: Sequence[Mapping[str, Any]], dtype: np.dtype, order: Any = "C") -> None:
        first, *names = (codec["name"] for codec in codecs)
        # numcodecs' crc32c keeps its prefix, and so is left to zarr-python: it may stand before the content.
        ids = [name if name.endswith("crc32c") else name.removeprefix("numcodecs.") for name in names]
        self.is_common = first == "bytes" and all(own in _DECODERS for own in ids)
        self.is_raw = self.is_common and not ids and order == "C"
        self.ends_in_blosc = ids[-1:] == ["blosc"]
        endian = codecs[0].get("configuration", {}).get("endian")
        self.dtype, self._order = dtype.newbyteorder(endian or "|"), order
        self._ids = ids

    def decode(self, content: Any, shape: Shape) -> np.ndarray:
        """Raises ValueError for a chunk of another size, and takes no more memory if it is far too large."""
        size = math.prod(shape) * self.dtype.itemsize
        problem = f"it does not unpack to the {size:,} bytes of a chunk"
        for place, name in reversed(list(enumerate(self._ids))):
            gives_voxels = place == 0  # the others give encoded bytes, which may be more than the voxels
            out = np.empty(size if gives_voxels else 2 * size + _WRAPPING_BYTES, np.uint8)
            try:
                content = _DECODERS[name](content, out)
            except RuntimeError as error:
                raise ValueError(problem) from error
        if len(content) != size:
            raise ValueError(problem)
        return np.frombuffer(content, self.dtype).reshape(shape, order=self._order)

    def decode_in_stacks(self, contents: Sequence[Any], shape: Shape) -> Iterator[np.ndarray]:
        """The chunks in their order, in stacks of one or more. zstd's small chunks share a call."""
        size = math.prod(shape) * self.dtype.itemsize
        can_join = self._ids == ["zstd"] and self._order == "C"
        step = max(1, _JOINED_BYTES // size) if can_join else 1
        for start in range(0, len(contents), step):
            some = contents[start : start + step]
            if len(some) > 1 and all_unpack_to(size, some):
                yield self.decode(b"".join(some), (len(some), *shape))
            else:
                yield from (self.decode(content, shape)[np.newaxis] for content in some)


def format_2_codecs(described: Mapping[str, Any]) -> list[dict[str, str]]:
    steps = [*(described["filters"] or ()), described["compressor"]]
    return [{"name": "bytes"}, *({"name": "numcodecs." + step["id"]} for step in steps if step)]
