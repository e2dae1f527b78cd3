"""What each output format can hold: which one a result gets, what is refused, and what is lost."""

from importlib.util import find_spec

import numpy as np

from gpufilt.errors import OutputError
from gpufilt.formats import zarr
from gpufilt.formats.image import MIN_IS_BLACK, MIN_IS_WHITE, RGB, ImageInfo, shape_text
from gpufilt.formats.slices.write import slice_info
from gpufilt.formats.targets import SUCCESSORS, Target, compression_problem
from gpufilt.formats.tiff.limits import hyperstack_problem
from gpufilt.formats.values import adapt_values

OME_TYPES = {
    **{name: name for name in ("uint8", "uint16", "uint32", "int8", "int16", "int32")},
    "float32": "float",
    "float64": "double",
}
# OME has only Z, C and T. A further axis is folded into one of them, and annotated as one of these kinds.
OME_MODULO_KINDS = {"R": "tile", "A": "angle", "P": "phase", "H": "lifetime", "E": "lambda"}


def choose_format(info: ImageInfo, target: Target, compression: str | None) -> str:
    """The format of the result's file or slices. Raises OutputError if it cannot hold the result."""
    wanted = target.format or SUCCESSORS.get(info.format, info.format)
    if wanted == "imagej" or (wanted == "zarr" and target.is_slices):
        wanted = "tif"
    if problem := compression_problem(wanted, compression):
        raise OutputError(f"{target.path} cannot be written: {problem}", "Pass --format tif")
    if wanted == "zarr":
        if not zarr.is_installed():
            raise OutputError(f"{target.path} is a Zarr, which needs the cluster extra", zarr.INSTALL_EXTRA)
        return wanted
    if compression in ("zstd", "lzw") and not find_spec("imagecodecs"):
        raise OutputError(f"{compression} compression needs imagecodecs", "Run: pip install imagecodecs")
    one_file = slice_info(info, wanted) if target.is_slices else info
    if wanted == "png":
        _check_png(one_file, target)
    if wanted == "ome.tif" and (problem := _ome_problem(one_file)):
        raise OutputError(
            f"{target.path} cannot be written: OME-TIFF cannot hold {problem}",
            "Write a plain .tif (--format tif) or a .npy"
            + ("" if info.dtype.name in OME_TYPES else ", or pass --dtype float64"),
        )
    return _tiff_flavour(one_file) if wanted == "tif" else wanted


def adapt(
    info: ImageInfo, input_dtype: np.dtype, file_format: str, keeps_scale: bool
) -> tuple[ImageInfo, tuple[str, ...]]:
    """The result without the metadata that no longer holds, and warnings about what is lost."""
    info, warnings = adapt_values(info, input_dtype, file_format, keeps_scale)
    metadata = info.metadata
    if file_format == "npy":
        if info.voxel_size:
            warnings.append("A .npy file cannot hold the voxel size")
        if metadata.photometric == MIN_IS_WHITE or metadata.orientation != 1:
            warnings.append(
                "A .npy file cannot hold min-is-white or orientation: it has the values as stored"
            )
    if file_format == "ome.tif":
        fits_palette = (
            metadata.colormap is not None and metadata.colormap.shape[1] == 256**info.dtype.itemsize
        )
        if not all(map(_is_ramp, metadata.channel_luts)) and not (fits_palette and info.dtype.kind == "u"):
            warnings.append("OME-TIFF holds one colour for each channel: a LUT is reduced to its last colour")
    return info, tuple(warnings)


def _is_ramp(lut: np.ndarray) -> bool:
    return bool(np.abs(lut - np.linspace(0, lut[:, -1], lut.shape[1], axis=1)).max() <= 1)


def _tiff_flavour(info: ImageInfo) -> str:
    """The input's own kind of TIFF if it can hold the result, else the first that holds the calibration."""
    metadata = info.metadata
    fits_ome = _ome_problem(info) is None
    if info.format in ("ome.tif", "lsm", "stk"):
        return "ome.tif" if fits_ome else "tif"
    keeps_unit_axes = bool(metadata.shaped) and metadata.stored_shape != info.shape
    is_calibrated_json = "spacing" in metadata.shaped or "finterval" in metadata.shaped
    needs_more_than_tags = (
        set(metadata.spacing) & set("ZT") or metadata.channel_names or metadata.channel_luts
    )
    fits_imagej = hyperstack_problem(info) is None
    if info.format == "imagej" or (needs_more_than_tags and not keeps_unit_axes and not is_calibrated_json):
        return "imagej" if fits_imagej else "ome.tif" if fits_ome else "tif"
    # ImageJ takes all pages of a plain file for Z.
    return "imagej" if fits_imagej and info.format != "tif" and set(info.axes) & set("TC") else "tif"


def _ome_problem(info: ImageInfo) -> str | None:
    if info.dtype.name not in OME_TYPES:
        return f"{info.dtype} values"
    if len(set(info.axes) - set("TZCSYX")) > 3:
        return f"the axes {info.axes}"
    return None


def _check_png(info: ImageInfo, target: Target) -> None:
    as_tiff = "write TIFF (a name ending in .tif, or --format tif)"
    cannot = f"{target.path} cannot be written: a PNG cannot hold"
    if info.leading_axes not in ("", "S"):
        raise OutputError(
            f"{cannot} a stack ({info.axes} {shape_text(info.shape)})",
            f"Write a folder of slices (-o NAME/ --format png), or {as_tiff}",
        )
    if info.dtype.name not in ("uint8", "uint16"):
        raise OutputError(
            f"{cannot} {info.dtype} values", f"Pass --dtype uint8 or --dtype uint16, or {as_tiff}"
        )
    colours = {MIN_IS_WHITE: 1, MIN_IS_BLACK: 1, RGB: 3}.get(info.metadata.photometric)
    if colours is None or info.size("S") - colours not in (0, int(colours == 3 or bool(info.alpha))):
        raise OutputError(
            f"{cannot} these {info.size('S')} samples a pixel, only grey or RGB with or without alpha",
            f"Instead, {as_tiff}",
        )
