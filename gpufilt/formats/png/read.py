"""Reading PNG images and animations."""

import json
import math
import struct
import zlib
from dataclasses import replace

import numpy as np

from gpufilt.core.regions import Shape
from gpufilt.core.units import spacings
from gpufilt.errors import InputError
from gpufilt.formats.pictures.tags import (
    INCHES_PER_METRE,
    ORIENTATION_TAG,
    resolution_metadata,
    valid_orientation,
)
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    RGB,
    UNASSOCIATED_ALPHA,
    ImageInfo,
    Metadata,
    ReadOptions,
)
from gpufilt.formats.shared.provenance import HISTORY_KEY, last_command, unpacked
from gpufilt.formats.shared.stored import DEFLATE_RATIO, StoredFile, reading
from gpufilt.formats.shared.voxels import ChunkedVoxels, StoredImage

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The pHYs chunk is rounded to whole pixels a metre and has no Z, so the voxel size is also kept as text.
VOXEL_SIZE_KEY = b"Voxel size in micrometres\0"
SOFTWARE_KEY, COMMAND_KEY = b"Software\0", b"Comment\0\0\0\0\0"  # the last in iTXt, with its empty fields
HISTORY_TEXT_KEY = HISTORY_KEY.encode() + b"\0"
_TEXT_KEYS = (VOXEL_SIZE_KEY, SOFTWARE_KEY, COMMAND_KEY, HISTORY_TEXT_KEY)
_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_READ_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"acTL", b"pHYs", b"eXIf", b"iCCP", *_COLOUR_CHUNKS)
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_PALETTE = 3
_BUFFER_BYTES = 1 << 17  # libpng ends a chunk of pixels every 8 kB, and each must be stepped over
LONGEST_SIDE = 1_000_000  # libpng neither reads nor writes more


def read_png(file: StoredFile, options: ReadOptions) -> StoredImage:
    chunks, order = _read_chunks(file)
    width, height, bits, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    if colour_type not in _SAMPLES or bits not in (1, 2, 4, 8, 16):
        raise file.damaged(f"no PNG has {bits} bits of colour type {colour_type}")
    samples = _SAMPLES[colour_type]
    file.require_plausible(height * width * samples * bits // 8, file.size, DEFLATE_RATIO)
    if max(height, width) > LONGEST_SIDE:
        raise InputError(
            f"{file.path} is a PNG of over {LONGEST_SIDE:,} pixels on a side", "Convert it to TIFF"
        )
    is_grey = colour_type in (0, 4)
    if colour_type == _PALETTE:
        colours = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
        is_grey = bool((colours == colours[:, :1]).all())
    has_alpha = colour_type in (4, 6) or b"tRNS" in chunks
    samples = (1 if is_grey else 3) + has_alpha
    dtype = np.dtype(np.uint16 if bits == 16 else np.uint8)

    frames, has_poster = 1, False
    if is_animated := b"acTL" in chunks:
        frames = int.from_bytes(chunks[b"acTL"][:4], "big")
        if order.count(b"fcTL") != frames:
            raise file.damaged(f"it declares {frames} frames, but holds {order.count(b'fcTL')}")
        has_poster = order.index(b"IDAT") < order.index(b"fcTL")
    shape = (frames, height, width, samples)

    def decode(index: Shape) -> np.ndarray:
        import imagecodecs

        with reading(file.path):
            decoded = (imagecodecs.apng_decode if is_animated else imagecodecs.png_decode)(file.read_all())
            decoded = decoded.reshape(frames + has_poster, height, width, -1)[int(has_poster) :]
            if is_grey and decoded.shape[-1] > 2:  # a grey palette, decoded as colours
                decoded = decoded[..., ::3].copy()
            return decoded.reshape(shape)

    size = math.prod(shape[1:])
    memory = file.size + (frames + 2) * size * dtype.itemsize * (4 if colour_type == _PALETTE else 1)
    keeps_profile = b"iCCP" in chunks and not (is_grey and colour_type == _PALETTE)
    text = {key: chunks.get(key, b"").decode(errors="replace") for key in _TEXT_KEYS}
    metadata = replace(
        _calibration(chunks),
        history=unpacked(text[HISTORY_TEXT_KEY]),
        commands=last_command(text[SOFTWARE_KEY], text[COMMAND_KEY]),
        photometric=MIN_IS_BLACK if is_grey else RGB,
        extra_samples=(UNASSOCIATED_ALPHA,) * has_alpha,
        orientation=_orientation(chunks[b"eXIf"]) if b"eXIf" in chunks else 1,
        icc_profile=_profile(chunks[b"iCCP"]) if keeps_profile else None,
        png_chunks=tuple((kind, chunks[kind]) for kind in _COLOUR_CHUNKS if kind in chunks),
    )
    info = ImageInfo(
        str(file.path),
        "png",
        "IYXS",
        shape,
        dtype,
        (file.path,),
        alpha=(samples - 1,) * has_alpha,
        metadata=metadata,
        notes=("The default image is no frame of the animation, and is left out",) * has_poster,
    )
    return StoredImage(info, ChunkedVoxels(shape, shape, decode, memory))


def _read_chunks(file: StoredFile) -> tuple[dict[bytes, bytes], list[bytes]]:
    """The content of the chunks that describe the image, and the kinds of all chunks in order."""
    chunks: dict[bytes, bytes] = {}
    order: list[bytes] = []
    position = len(SIGNATURE)
    with file.open() as unbuffered, open(unbuffered.fileno(), "rb", _BUFFER_BYTES, closefd=False) as handle:
        while order[-1:] != [b"IEND"]:
            file.require(position + 12, "its next chunk")
            handle.seek(position)
            length, kind = struct.unpack(">I4s", handle.read(8))
            if not kind.isalpha():
                raise file.damaged(f"there is no chunk at byte {position:,}")
            position += length + 12
            file.require(position, f"its {kind.decode()} chunk")
            order.append(kind)
            if kind == b"IDAT":  # the decoder checks these, and would pass over damage in most others
                continue
            content = handle.read(length)
            if zlib.crc32(content, zlib.crc32(kind)) != int.from_bytes(handle.read(4), "big"):
                raise file.damaged(f"its {kind.decode()} chunk does not match its checksum")
            if kind in _READ_CHUNKS:
                chunks[kind] = content
            elif kind in (b"tEXt", b"iTXt"):
                chunks |= {key: content.removeprefix(key) for key in _TEXT_KEYS if content.startswith(key)}
    if order[0] != b"IHDR" or len(chunks[b"IHDR"]) != 13 or b"IDAT" not in order:
        raise file.damaged("it lacks its header or its pixels")
    return chunks, order


def _calibration(chunks: dict[bytes, bytes]) -> Metadata:
    if VOXEL_SIZE_KEY in chunks:
        sizes = json.loads(chunks[VOXEL_SIZE_KEY])
        return Metadata(spacing=spacings(**{axis: (sizes.get(axis), "µm") for axis in "ZYX"}))
    per_x, per_y, is_metres = struct.unpack(">IIB", chunks.get(b"pHYs", bytes(9)))
    if not is_metres:
        return Metadata()
    return resolution_metadata(per_y / INCHES_PER_METRE, per_x / INCHES_PER_METRE)


def _orientation(exif: bytes) -> int:
    from PIL import Image

    tags = Image.Exif()
    tags.load(exif)
    return valid_orientation(tags.get(ORIENTATION_TAG))


def _profile(chunk: bytes) -> bytes:
    compressed = chunk[chunk.index(0) + 2 :]  # after a name and the method's code
    return zlib.decompressobj().decompress(compressed, 16 << 20)
