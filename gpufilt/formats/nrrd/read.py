"""Reading NRRD files, whose voxels may be in a file of their own."""

import bz2
import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpufilt.core.regions import Shape
from gpufilt.errors import InputError
from gpufilt.formats.nrrd.geometry import axis_letters, calibration
from gpufilt.formats.nrrd.header import COLOUR_KINDS, LONGEST_HEADER, TEXT_ENCODINGS, read_header, stored_type
from gpufilt.formats.shared import notes
from gpufilt.formats.shared.arranging import TransposedVoxels, in_pieces, in_stack_order, stack_order
from gpufilt.formats.shared.gzipped import GzippedFile
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    RGB,
    UNASSOCIATED_ALPHA,
    ImageInfo,
    ReadOptions,
    shape_text,
)
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import ChunkedVoxels, RawVoxels, StoredImage, Voxels, delivered_dtype


def read_nrrd(file: StoredFile, options: ReadOptions) -> StoredImage:
    header, start = read_header(file)
    fields = header.fields
    for name in "type", "sizes", "encoding":
        if name not in fields:
            raise file.damaged(f"its header has no {name}")
    sides = tuple(map(int, fields["sizes"]))
    if len(sides) != fields.get("dimension") or min(sides) < 1:
        raise file.damaged(f"its header's sizes are impossible ({shape_text(sides)})")
    header = header._replace(letters=axis_letters(header))
    if "Y" not in header.letters:
        raise InputError(f"{file.path} has fewer than two axes in space, and is no image")
    axes, shape, dtype = header.letters[::-1], sides[::-1], stored_type(file, fields)
    if not {"kinds", "space directions"} & set(fields):
        axes = axes.replace("Z", "I")
    delivered, data = delivered_dtype(dtype, file.path), _data_file(file, fields)
    voxels = _voxels(data, start if data is file else 0, fields, dtype, shape)
    if not axes.endswith(("YX", "YXS")):  # time, say, is the fastest axis
        voxels = TransposedVoxels(in_pieces(voxels, dtype), stack_order(axes))
        axes, shape = in_stack_order(axes, shape)

    kind = dict(zip(header.letters, header.per_axis("kinds"), strict=True)).get("S")
    colours = {name.lower(): count for count, name in COLOUR_KINDS.items()}.get(kind or "")
    is_rgb = "S" in axes and shape[axes.index("S")] == colours
    alpha = (3,) if is_rgb and colours == 4 else ()
    metadata = replace(
        calibration(file.path, header),
        photometric=RGB if is_rgb else MIN_IS_BLACK,
        extra_samples=(UNASSOCIATED_ALPHA,) * len(alpha),
        header=header,
    )
    format = "nhdr" if file.path.suffix.lower() == ".nhdr" else "nrrd"
    files = tuple(dict.fromkeys([file.path, data.path]))
    info = ImageInfo(str(file.path), format, axes, shape, delivered, files, {}, alpha, metadata)
    return StoredImage(notes.with_notes(info, header.keys), voxels)


def detached_data(header: Path) -> Path:
    file = StoredFile(header)
    return _data_file(file, read_header(file)[0].fields).path


def _data_file(file: StoredFile, fields: Mapping[str, Any]) -> StoredFile:
    name = fields.get("data file")
    if name is None:
        return file
    if not (path := file.path.parent / name).exists():
        raise InputError(f"{file.path} has its data in {path}, which is missing", "Keep the two together")
    return StoredFile(path)


def _voxels(file: StoredFile, start: int, fields: Mapping[str, Any], dtype: np.dtype, shape: Shape) -> Voxels:
    encoding, size = fields["encoding"], math.prod(shape) * dtype.itemsize
    lines, skip = fields.get("line skip", 0), fields.get("byte skip", 0)
    with file.path.open("rb") as handle:
        handle.seek(start)
        if lines < 0 or skip < -1 or not all(handle.readline(LONGEST_HEADER) for _ in range(lines)):
            raise file.damaged("its header skips more than there is")
        start = handle.tell()
        handle.seek(max(0, file.size - 4))
        unpacked_size = int.from_bytes(handle.read(4), "little")  # as a gzip stream ends, in 32 bits
    # A skip of -1 says that the voxels come last.
    if encoding == "raw":
        return RawVoxels(file, dtype, shape, [start + skip if skip >= 0 else max(start, file.size - size)])
    if encoding in ("gzip", "gz"):
        skip = skip if skip >= 0 else (unpacked_size - size) % 2**32
        return in_pieces(RawVoxels(GzippedFile(file, start, skip + size), dtype, shape, [skip]), dtype)
    is_text = encoding in TEXT_ENCODINGS
    if not (is_text or encoding in ("bzip2", "bz2")) or skip:
        what = f"the encoding {encoding} and a skip" if skip else f"the encoding {encoding}"
        raise InputError(f"{file.path} has {what}, which cannot be read", "Save it as raw or gzip")
    if is_text:
        file.require(start + 2 * math.prod(shape) - 1, "the numbers that its header declares")

    @functools.cache
    def decode_whole(index: Shape) -> np.ndarray:
        with file.open() as handle:
            handle.seek(start)
            if is_text:
                return np.fromfile(handle, dtype, math.prod(shape), sep=" ").reshape(shape)
            return np.frombuffer(bz2.BZ2File(handle).read(size + 1), dtype).reshape(shape)

    return ChunkedVoxels(shape, shape, decode_whole, size)
