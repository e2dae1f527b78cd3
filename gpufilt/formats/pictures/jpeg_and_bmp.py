"""JPEG and BMP."""

import struct

import numpy as np

from gpufilt.errors import InputError
from gpufilt.formats.pictures.decoder import CONVERT_IT, Picture, as_imageio_reads, is_grey, palette_indices
from gpufilt.formats.shared.stored import StoredFile, reading

_BEST_RATIO = 2048  # flat JPEG spends a bit on 64 pixels; run-length BMP two bytes on 255
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN_MARKER = 0xDA
_JPEG_END = b"\xff\xd9"


def open_jpeg(file: StoredFile) -> Picture:
    content, position = file.read_all(), 2
    while True:
        file.require(position + 5, "its next marker")
        is_marked, marker, length, bits = struct.unpack_from(">BBHB", content, position)
        if is_marked != 0xFF or marker in (0, 0xFF):  # padding
            position += 1
            continue
        if marker == _JPEG_SCAN_MARKER:
            break
        if marker in _JPEG_FRAME_MARKERS and bits != 8:
            raise InputError(f"{file.path} is a JPEG of {bits} bits, and only 8 can be read", CONVERT_IT)
        position += 2 + length
    if content.rfind(_JPEG_END, position) < 0:
        raise file.damaged("it is cut short before the end-of-image marker")
    picture = as_imageio_reads(file, _BEST_RATIO)  # further images in a JPEG are previews

    def decode() -> np.ndarray:
        """In one call. Pillow takes a file in steps of 64 kB, and threads queue for the GIL after each."""
        from imagecodecs import jpeg8_decode

        with reading(file.path):
            return jpeg8_decode(file.read_all())

    # Inks may be stored inverted, which Pillow undoes.
    return picture if picture.mode == "CMYK" else picture._replace(decode=decode)


def open_bmp(file: StoredFile) -> Picture:
    file.require(30, "a header")
    with file.open() as handle:
        start = handle.read(2048)
    size, pixels_at, header_size = struct.unpack_from("<I4xII", start, 2)
    file.require(size, "the size that its header declares")
    picture = as_imageio_reads(file, _BEST_RATIO)
    is_os2 = header_size == 12
    bits = start[24 if is_os2 else 28]
    if bits > 8:
        return picture

    palette_at, entry_size = 14 + header_size, 3 if is_os2 else 4
    count = (0 if is_os2 else int.from_bytes(start[46:50], "little")) or 1 << bits
    if pixels_at > palette_at:
        count = min(count, (pixels_at - palette_at) // entry_size)
    palette = np.frombuffer(start, np.uint8, count * entry_size, palette_at).reshape(count, entry_size)
    colours = palette[:, :1] if is_grey(palette[:, :3]) else palette[:, 2::-1]  # blue is stored first

    def decode() -> np.ndarray:
        return colours[palette_indices(file, file.read_all(), palette_at)]

    return picture._replace(mode="L" if colours.shape[1] == 1 else "RGB", decode=decode)
