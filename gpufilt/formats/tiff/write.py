"""Writing plain, ImageJ and OME TIFF files. tifffile lays out the tags, and the pixels bypass it."""

import json
import math
from contextlib import AbstractContextManager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from tifffile import TiffWriter

from gpufilt.core.regions import Shape
from gpufilt.core.units import voxel_size
from gpufilt.formats.pictures.tags import ORIENTATION_TAG
from gpufilt.formats.shared.axes import UNLABELLED
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    MIN_IS_WHITE,
    PALETTE,
    RGB,
    YCBCR,
    ImageInfo,
    WriteOptions,
)
from gpufilt.formats.shared.provenance import HISTORY_KEY
from gpufilt.formats.shared.sink import (
    ENCODER_MEMORY,
    SOFTWARE,
    FileOutput,
    RawOutput,
    WriteRegion,
)
from gpufilt.formats.tiff import imagej, limits
from gpufilt.formats.tiff.channels import CHANNELS_KEY, channel_keys
from gpufilt.formats.tiff.compressing import compressed_strips, strip_rows
from gpufilt.formats.tiff.flavours import choose_flavour, ome_lut_losses

_COLOURS = {RGB: 3, 5: 4, YCBCR: 3, 8: 3, 9: 3, 10: 3}  # samples, by photometric code: CMYK and Lab too
_DESCRIPTION_TAG, _COLORMAP_TAG = 270, 320
_NO_UNIT, _CENTIMETRE = 1, 3
_LARGEST_LONG = 2**32 - 1
_FINEST_STEP = 1e4 / _LARGEST_LONG  # in micrometres, of a resolution in pixels a centimetre


class UncompressedTiff(RawOutput):
    def write_header(self, file: BinaryIO) -> int:
        return _write_pages(file, self.info, self.options, returnoffset=True)[0]  # with a hole for the pixels


class CompressedTiff(FileOutput):
    ordered = True

    @property
    def chunk_shapes(self) -> list[Shape]:
        return [self.info.rows(strip_rows(self.info))]

    def memory(self, chunk_shape: Shape) -> int:
        # Three batches are under way, each of a strip a thread at least, and LZW can enlarge them by half.
        return self.options.threads * max(
            ENCODER_MEMORY, 5 * math.prod(chunk_shape) * self.info.dtype.itemsize
        )

    def encode(self, file: BinaryIO) -> AbstractContextManager[WriteRegion]:
        write_pages = partial(_write_pages, file, self.info, self.options)
        return compressed_strips(write_pages, self.info, self.options)


def plan_tiff(path: Path, info: ImageInfo, options: WriteOptions) -> FileOutput:
    if options.format == "imagej":
        limits.refuse_what_imagej_cannot_read(path, info, options.compression)
    flavour = choose_flavour(path, info, options.format)
    unreadable = limits.imagej_warnings(info, flavour, options.compression, options.format == "ome.tif")
    kind = CompressedTiff if options.is_compressed else UncompressedTiff
    losses = (*ome_lut_losses(info, flavour), *imagej.drawing_losses(info))
    return kind(path, info, replace(options, format=flavour), (*losses, *unreadable))


def _write_pages(file: BinaryIO, info: ImageInfo, encoding: WriteOptions, **pixels: Any) -> Any:
    """`pixels` are further arguments of TiffWriter.write, whose result is returned."""
    page_shape = info.shape[-3:] if "S" in info.axes else info.shape[-2:]
    pages = math.prod(info.shape) // math.prod(page_shape)
    options = _page_options(info, encoding.format)
    options["extratags"] += _description_tags(info, encoding)
    layout = limits.layout(info, encoding.format, encoding.compression)
    shape = page_shape if layout == "continued" or pages == 1 else (pages, *page_shape)
    with TiffWriter(file, bigtiff=layout == "big", ome=False, shaped=False) as tiff:
        return tiff.write(shape=shape, dtype=info.dtype, **options, **pixels)


def _page_options(info: ImageInfo, file_format: str) -> dict[str, Any]:
    """The arguments of TiffWriter.write for the pages. Left to guess, it would see RGB in any 3."""
    metadata, samples = info.metadata, info.size("S")
    photometric = metadata.photometric
    if photometric != MIN_IS_WHITE and _COLOURS.get(photometric, math.inf) > samples:
        photometric = MIN_IS_BLACK
    options: dict[str, Any] = {
        "photometric": photometric,
        "metadata": None,
        "software": SOFTWARE,
        "iccprofile": metadata.icc_profile,
        "extratags": [],
    }
    if samples > 1:
        extra = samples - _COLOURS.get(photometric, 1)
        options["planarconfig"] = "contig" if info.axes.endswith("S") else "separate"
        codes = metadata.extra_samples
        options["extrasamples"] = codes if len(codes) == extra else (0,) * extra
    if photometric == YCBCR:
        options["subsampling"] = (1, 1)
    if metadata.orientation != 1:
        options["extratags"].append((ORIENTATION_TAG, "H", 1, metadata.orientation, False))
    colormap = metadata.colormap
    if colormap is None and file_format == "imagej" and len(metadata.channel_luts) == info.size("C") == 1:
        lut = metadata.channel_luts[0]  # ImageJ takes that of a lone channel from the palette
        colormap = None if (lut == range(256)).all() else lut.astype("uint16") * 257
    if colormap is not None and samples == 1 and file_format != "tif":  # in a plain file it means colours
        if info.dtype.kind == "u" and colormap.shape[1] == 256**info.dtype.itemsize:
            options |= {"photometric": PALETTE, "colormap": colormap}
        elif file_format == "imagej":  # which gives a LUT of 256 entries to any type
            options["extratags"].append((_COLORMAP_TAG, "H", colormap.size, colormap.ravel(), True))
    options["resolution"], options["resolutionunit"] = _resolution(info, file_format)
    return options


def _resolution(info: ImageInfo, file_format: str) -> tuple[Any, int | None]:
    metadata = info.metadata
    if metadata.resolution and (file_format == info.format or not metadata.spacing):
        return metadata.resolution[:2], metadata.resolution[2]
    is_in_own_unit = file_format == "imagej" or (file_format == "tif" and _json_calibration(info))
    size = voxel_size(metadata.spacing, "YX")
    if is_in_own_unit and "X" in metadata.spacing:
        steps = [metadata.spacing.get(axis, metadata.spacing["X"]).value for axis in "XY"]
        return tuple(map(_per_unit, steps)), _NO_UNIT
    if len(size) == 2 and min(size.values()) > _FINEST_STEP:
        return tuple(_per_unit(size[axis] / 1e4) for axis in "XY"), _CENTIMETRE
    return None, None


def _per_unit(step: float) -> tuple[int, int]:
    """1 / step as the nearest ratio of 32-bit integers."""
    ratio = Fraction(f"{step:.14g}")
    if ratio < 1:
        return ratio.limit_denominator(_LARGEST_LONG).as_integer_ratio()[::-1]
    return (1 / ratio).limit_denominator(_LARGEST_LONG).as_integer_ratio()


def _json_calibration(info: ImageInfo) -> dict[str, Any]:
    """ImageJ's keys for a plain file's description, where the resolution tags alone cannot say it all."""
    metadata = info.metadata
    if info.format == "tif" and metadata.resolution:  # the input's own keys still hold
        return {}
    is_tiny = any(length <= _FINEST_STEP for length in voxel_size(metadata.spacing, "YX").values())
    if set(metadata.spacing) & set("ZT") or "unit" in metadata.shaped or is_tiny or info.bare_spacing:
        return imagej.calibration_keys(metadata.spacing)
    return {}


def _description_tags(info: ImageInfo, encoding: WriteOptions) -> list[Any]:
    tags: list[Any] = []
    if encoding.format == "imagej":
        descriptions = [imagej.description(info, encoding)]
        tags += imagej.binary_tags(info)
    elif encoding.format == "ome.tif":
        from gpufilt.formats.tiff import ome_write

        descriptions = [ome_write.description(info, encoding)]
        if not ome_write.is_in_file_order(info):  # so that tifffile, at least, gives the input's shape
            descriptions.append(json.dumps({"shape": info.shape, "axes": info.axes}).encode())
    else:
        descriptions = [_shaped_description(info, encoding)]
    return tags + [(_DESCRIPTION_TAG, "s", 0, description, True) for description in descriptions]


def _shaped_description(info: ImageInfo, options: WriteOptions) -> bytes:
    """The JSON from which tifffile takes the array's shape and axes."""
    metadata = info.metadata
    axes, shape = _shaped_axes(info)
    header: dict[str, Any] = {"shape": shape, "axes": axes}
    own_calibration = _json_calibration(info)
    stale = {"shape", "axes", "truncated", HISTORY_KEY, CHANNELS_KEY}
    stale.update(imagej.UNIT_KEYS if own_calibration else ())
    header |= {key: value for key, value in metadata.shaped.items() if key not in stale} | own_calibration
    if metadata.description:
        header["description"] = metadata.description
    if metadata.origin:
        header["origin"] = dict(metadata.origin)
    if metadata.channel_names:
        header["channel_names"] = metadata.channel_names
    header |= channel_keys(info, are_names_held=True)
    header["software"] = SOFTWARE
    if options.history:
        header[HISTORY_KEY] = options.history
    return json.dumps(header).encode()


def _shaped_axes(info: ImageInfo) -> tuple[str, tuple[int, ...]]:
    """As in the input: with its axes of length 1, and with no label on an axis that was only taken for Z."""
    metadata = info.metadata
    stored = list(zip(metadata.stored_axes, metadata.stored_shape, strict=True))
    if not metadata.shaped:
        stored = [(axis, length) for axis, length in stored if length > 1 or axis in "YX"]
    is_z_known = "Z" in metadata.spacing or metadata.slice_names or info.format != "tif"
    if is_z_known and "Z" in info.axes and "Z" not in metadata.stored_axes:
        stored = [("Z" if axis in UNLABELLED and length > 1 else axis, length) for axis, length in stored]
    return "".join(axis for axis, _ in stored), tuple(length for _, length in stored)
