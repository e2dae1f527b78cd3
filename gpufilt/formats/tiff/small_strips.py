"""Unpacks many small strips in one call. libtiff writes strips of 8 kB, and so do the programs that use it.

Each call of a codec hands the GIL on. With many threads, that takes longer than unpacking such a strip.
"""

import itertools
import struct
from collections.abc import Sequence

import numpy as np
from tifffile import COMPRESSION

from gpufilt.formats.shared.stored import Content
from gpufilt.formats.shared.zstd_frames import all_unpack_to

_DEFLATE = COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE
_FEWEST_STRIPS = 3
_LARGEST_STRIP = 1 << 15  # bytes. Larger ones gain too little to make up for libtiff's slower LZW
_ADLER_MODULUS = 65521
_LONG = 4  # TIFF's code for a tag of 32-bit numbers


def unpack_together(compression: int, strips: Sequence[Content], out: np.ndarray) -> bool:
    """Fill each row of bytes in `out` with a strip, if that pays and nothing is unusual.

    If not, the caller unpacks strip by strip, which tells an odd file from a damaged one.
    """
    size, flat = out.shape[1], out.reshape(-1)
    if len(strips) < _FEWEST_STRIPS or compression not in (COMPRESSION.ZSTD, COMPRESSION.LZW, *_DEFLATE):
        return False
    import imagecodecs

    try:
        if compression == COMPRESSION.ZSTD:
            if not all_unpack_to(size, strips):
                return False
            return len(imagecodecs.zstd_decode(b"".join(strips), out=flat)) == len(flat)
        if size > _LARGEST_STRIP:
            return False
        imagecodecs.tiff_decode(_as_tiff(compression, strips, size), out=out)
    except RuntimeError:
        return False
    # libtiff stops once a row is full, before it comes to the checksum of a strip that damage has lengthened.
    return compression not in _DEFLATE or imagecodecs.deflate_adler32(flat) == _checksum(strips, size)


def _as_tiff(compression: int, strips: Sequence[Content], size: int) -> bytes:
    """A file in which each strip is a row of `size` bytes. So libtiff is left nothing to interpret."""
    lengths, header = list(map(len, strips)), struct.Struct("<2sHI")
    # The header is followed by the strips' offsets, their lengths, the strips, and the tags.
    offsets_at, lengths_at, strips_at = (header.size + 4 * len(strips) * place for place in range(3))
    *offsets, tags_at = itertools.accumulate(lengths, initial=strips_at)
    tags = (  # the code, the count, and the value or where the values are
        (256, 1, size),  # width
        (257, 1, len(strips)),  # height
        (258, 1, 8),  # bits
        (259, 1, compression),
        (262, 1, 1),  # grey
        (273, len(strips), offsets_at),
        (278, 1, 1),  # rows in a strip
        (279, len(strips), lengths_at),
    )
    return b"".join(
        [
            header.pack(b"II", 42, tags_at),
            struct.pack(f"<{2 * len(strips)}I", *offsets, *lengths),
            *strips,
            struct.pack("<H", len(tags)),
            *(struct.pack("<HHII", code, _LONG, count, value) for code, count, value in tags),
            bytes(4),  # no further page
        ]
    )


def _checksum(strips: Sequence[Content], size: int) -> int:
    """The Adler-32 (RFC 1950) that all unpacked strips should have together. Each ends with its own.

    Its low half is 1 plus the sum of the bytes. Its high half adds up the low half after each byte.
    """
    low, high = 1, 0
    for strip in strips:
        own_high, own_low = divmod(int.from_bytes(strip[-4:], "big"), 1 << 16)
        high += own_high + (low - 1) * size
        low += own_low - 1
    return (high % _ADLER_MODULUS) << 16 | low % _ADLER_MODULUS
