"""Writing PNG images, in strips of rows that are compressed side by side."""

import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np

from gpufilt.formats.files.parallel import run_tasks
from gpufilt.formats.image import MIN_IS_WHITE, ImageInfo
from gpufilt.formats.png.read import SIGNATURE, VOXEL_SIZE_KEY
from gpufilt.formats.sink import SOFTWARE, Encoding, WritePlanes, printable
from gpufilt.stencils.units import voxel_size

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by samples
_STRIP_BYTES = 1 << 19
_FILTER_UP = 2
_ZLIB_HEADER = b"\x78\x01"
_LAST_BLOCK = b"\x03\x00"  # an empty one


@contextmanager
def write_png(file: BinaryIO, info: ImageInfo, encoding: Encoding) -> Iterator[WritePlanes]:
    """One image, whose colours may arrive as separate planes."""
    gathered: list[np.ndarray] = []

    def write(planes: np.ndarray) -> None:
        if info.leading_axes:
            gathered.extend(planes.copy())
            if len(gathered) == info.plane_count:
                _write_image(file, np.stack(gathered, axis=-1), info, encoding)
        else:
            _write_image(file, planes.reshape(*info.plane_shape[:2], -1), info, encoding)

    yield write


def _write_image(file: BinaryIO, image: np.ndarray, info: ImageInfo, encoding: Encoding) -> None:
    def write_chunk(kind: bytes, content: bytes) -> None:
        file.write(struct.pack(">I4s", len(content), kind))
        file.write(content)
        file.write(struct.pack(">I", zlib.crc32(content, zlib.crc32(kind))))

    image = _as_displayed(image, info)
    height, width, samples = image.shape
    file.write(SIGNATURE)
    write_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * image.itemsize, _COLOUR_TYPES[samples]))
    for kind, content in _metadata_chunks(info, encoding.command):
        write_chunk(kind, content)
    for piece in _compressed(image, encoding.threads):
        write_chunk(b"IDAT", piece)
    write_chunk(b"IEND", b"")


def _as_displayed(image: np.ndarray, info: ImageInfo) -> np.ndarray:
    """PNG has no min-is-white, and few viewers heed its orientation, so both are applied to the pixels."""
    if info.metadata.photometric == MIN_IS_WHITE:
        image = image.copy()
        np.invert(image[..., 0], out=image[..., 0])
    orientation = info.metadata.orientation
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    return image[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _metadata_chunks(info: ImageInfo, command: str) -> Iterator[tuple[bytes, bytes]]:
    yield from info.metadata.png_chunks
    if info.metadata.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(info.metadata.icc_profile)
    size = voxel_size(info.metadata.spacing, "ZYX")
    if info.metadata.orientation in (5, 6, 7, 8):
        size = {{"Y": "X", "X": "Y"}.get(axis, axis): length for axis, length in size.items()}
    if size:
        yield b"tEXt", VOXEL_SIZE_KEY + json.dumps(size).encode()
    per_metre = [round(1e6 / size[axis]) for axis in "XY" if axis in size]
    if len(per_metre) == 2 and all(0 < count < 2**31 for count in per_metre):
        yield b"pHYs", struct.pack(">IIB", *per_metre, 1)
    yield b"tEXt", b"Software\0" + SOFTWARE.encode()
    if command:
        yield b"iTXt", b"Comment\0\0\0\0\0" + printable(command, keep="\n").encode()


def _compressed(image: np.ndarray, threads: int) -> Iterator[bytes]:
    """The pieces of one zlib stream. Each strip ends on a byte boundary, so that strips can be joined."""
    height = len(image)
    step = max(1, _STRIP_BYTES // image[0].nbytes)
    strips: dict[int, tuple[np.ndarray, bytes]] = {}

    def compress(top: int) -> None:
        rows = np.ascontiguousarray(image[max(top - 1, 0) : top + step], image.dtype.newbyteorder(">"))
        rows = rows.reshape(len(rows), -1).view(np.uint8)
        if top == 0:
            rows = np.concatenate([np.zeros_like(rows[:1]), rows])
        filtered = np.full((len(rows) - 1, 1 + rows.shape[1]), _FILTER_UP, np.uint8)
        np.subtract(rows[1:], rows[:-1], out=filtered[:, 1:])
        packer = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
        strips[top] = filtered, packer.compress(filtered.data) + packer.flush(zlib.Z_SYNC_FLUSH)

    checksum, prefix = zlib.adler32(b""), _ZLIB_HEADER
    for first in range(0, height, 4 * threads * step):
        tops = range(first, min(first + 4 * threads * step, height), step)
        run_tasks((partial(compress, top) for top in tops), threads, image[first : tops.stop].nbytes)
        for top in tops:
            filtered, packed = strips.pop(top)
            checksum = zlib.adler32(filtered.data, checksum)
            suffix = _LAST_BLOCK + struct.pack(">I", checksum) if top + step >= height else b""
            yield prefix + packed + suffix
            prefix = b""
