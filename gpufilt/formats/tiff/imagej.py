"""ImageJ's metadata: lines of key=value in the description, and a binary tag for the rest."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import imagej_metadata_tag

from gpufilt.core.units import Quantity, quantities, spacing_from_density, spacings
from gpufilt.formats.pictures.tags import INCH
from gpufilt.formats.shared.image import PIXEL, ImageInfo, Metadata, WriteOptions
from gpufilt.formats.shared.provenance import HISTORY_KEY, logged_commands, packed, unpacked
from gpufilt.formats.tiff.channels import CHANNELS_KEY, channel_keys
from gpufilt.formats.tiff.limits import is_deep_colour
from gpufilt.version import VERSION

_BINARY_KEYS = ("Info", "Labels", "Ranges", "LUTs", "Plot", "ROI", "Overlays", "Properties")
_DRAWING_KEYS = ("ROI", "Overlays")
AXIS_KEYS = {"C": "channels", "Z": "slices", "T": "frames"}
_REWRITTEN_KEYS = (
    "ImageJ",
    "SCIFIO",
    "images",
    *AXIS_KEYS.values(),
    "order",
    "hyperstack",
    HISTORY_KEY,
    CHANNELS_KEY,
)
UNIT_KEYS = ("unit", "xunit", "yunit", "zunit")
_BIOFORMATS_LABEL = re.compile(r"\s*[czt]:\d+(/\d+)?")


def calibration(header: Mapping[str, Any], tags: Metadata) -> dict[str, Quantity]:
    """The spacing that ImageJ's keys give, together with the resolution tags."""
    unit = str(header.get("unit", "")).strip()
    steps = {
        "Z": (str(header.get("spacing")).lstrip("-"), header.get("zunit", unit)),
        "T": (header.get("finterval"), header.get("tunit", "sec")),
    }
    if tags.resolution and (unit or ("unit" in header and tags.resolution[:2] != ((1, 1), (1, 1)))):
        for axis, (pixels, length) in zip("XY", tags.resolution[:2], strict=True):
            steps[axis] = (length / pixels if pixels else None, header.get(f"{axis.lower()}unit", unit))
    spacing = {**tags.spacing, **spacings(**steps)}
    # A step of several "pixels" has no unit: only an origin counts pixels.
    spacing |= {
        a: Quantity(step.value, "") for a, step in spacing.items() if step.unit == PIXEL and step.value != 1
    }
    if unit in ("inch", "inches") and tags.resolution and tags.resolution[2] == INCH:
        dpi_x, dpi_y = (pixels / length for pixels, length in tags.resolution[:2])
        if not spacing_from_density(dpi_y, dpi_x, unit):  # a default such as 72 dpi, which ImageJ passed on
            return {axis: step for axis, step in spacing.items() if axis not in "YX"}
    return spacing


def calibration_keys(spacing: Mapping[str, Quantity]) -> dict[str, Any]:
    """The inverse of `calibration`. X and Y themselves go into the resolution tags."""
    keys: dict[str, Any] = {}
    units = {axis: spacing[axis].unit for axis in "XYZ" if axis in spacing}
    units = {axis: "um" if unit == "µm" else unit for axis, unit in units.items()}
    if any(units.values()):
        keys["unit"] = units.get("X", "pixel")  # or a resolution of 1 would pass for a pixel size
        keys |= {f"{axis.lower()}unit": unit for axis, unit in units.items() if unit != units.get("X")}
    elif any(spacing[axis].value != 1 for axis in "YX" if axis in spacing):
        keys["unit"] = ""  # which tells the resolution tags from those that only copy a default
    if "Z" in spacing:
        keys["spacing"] = spacing["Z"].value
    if "T" in spacing:
        keys |= {"finterval": spacing["T"].value, "tunit": spacing["T"].unit}
    return keys


def read_metadata(header: Mapping[str, Any], tags: Metadata, axes: str, shape: tuple[int, ...]) -> Metadata:
    spacing = calibration(header, tags)
    # ImageJ gives the origin as the pixel at which the coordinates are 0.
    pixel = quantities(**{axis: (header.get(f"{axis.lower()}origin"), "") for axis in "TZYX"})
    steps = {axis: spacing.get(axis, Quantity(1, PIXEL)) for axis in pixel}
    origin = {axis: Quantity(-pixel[axis].value * step.value, step.unit) for axis, step in steps.items()}
    luts = tuple(np.asarray(lut) for lut in _as_list(header.get("LUTs", []))) or tags.channel_luts
    return replace(
        tags,
        spacing=spacing,
        origin=origin,
        channel_names=_channel_names(_as_list(header.get("Labels", [])), axes, shape),
        channel_luts=luts,
        description=str(header.get("Info", "")),
        history=unpacked(header.get(HISTORY_KEY)),
        commands=logged_commands(str(header.get("Info", ""))),
        imagej=header,
    )


def _as_list(value: Any) -> list[Any]:
    """tifffile unwraps a list of one."""
    return value if isinstance(value, list) else [value]


def _channel_names(labels: list[str], axes: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    """ImageJ labels planes, not channels: a channel's name is the label that all its planes share."""
    lengths = shape[: axes.index("Y")]
    if "C" not in axes or shape[axes.index("C")] == 1 or len(labels) != np.prod(lengths):
        return ()
    names = np.array([_BIOFORMATS_LABEL.sub("", label).removeprefix(" - ") for label in labels], object)
    by_channel = np.moveaxis(names.reshape(lengths), axes.index("C"), 0).reshape(shape[axes.index("C")], -1)
    is_shared = (by_channel == by_channel[:, :1]).all() and len(set(by_channel[:, 0])) == len(by_channel)
    return tuple(by_channel[:, 0]) if is_shared else ()


def description(info: ImageInfo, options: WriteOptions) -> bytes:
    header = info.metadata.imagej
    keys: dict[str, Any] = {"ImageJ": header.get("ImageJ") or "1.11a", "images": info.plane_count}
    keys |= {key: info.size(axis) for axis, key in AXIS_KEYS.items() if axis in info.axes}
    if len(info.leading_axes) > 1 or header.get("hyperstack"):
        keys["hyperstack"] = True
    if "C" in info.axes and "S" not in info.axes:
        keys["mode"] = "color" if info.metadata.channel_luts else "grayscale"
    for axis, place in info.metadata.origin.items():
        if step := info.metadata.spacing.get(axis, Quantity(1, PIXEL) if place.unit == PIXEL else None):
            keys[f"{axis.lower()}origin"] = -place.value_in(step.unit) / step.value
    is_as_read = info.format == "imagej" and info.metadata.resolution
    own = {} if is_as_read else calibration_keys(info.metadata.spacing)
    skipped = _BINARY_KEYS + _REWRITTEN_KEYS + (UNIT_KEYS if "unit" in own else ())
    keys |= {key: value for key, value in header.items() if key not in skipped} | own
    names = info.metadata.channel_names  # labels tell them only if there are several, which differ
    keys |= channel_keys(info, are_names_held=len(set(names)) == len(names) > 1)
    keys["gpufilt"] = VERSION
    if options.history:
        keys[HISTORY_KEY] = packed(options.history)
    is_split = is_deep_colour(info) and info.plane_count > 1
    if is_split:
        del keys["images"]
        keys["mode"] = "composite"
    lines = [
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in keys.items()
    ]
    if is_split:  # ImageJ makes a channel of each colour. Other readers do not, and skip a line with a colon.
        lines.append(f"channels: {3 * info.size('C')}")
    return "".join(_escaped(line) + "\n" for line in lines).encode("ascii")


def _escaped(text: str) -> str:
    """With Java's escapes, which ImageJ undoes."""

    def escape(match: re.Match[str]) -> str:
        return "\\u" + match[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).upper().replace(" ", "\\u")

    return re.sub("[^ -~]", escape, text)


def drawing_losses(info: ImageInfo) -> list[str]:
    is_lost = info.metadata.axis_maps and any(key in info.metadata.imagej for key in _DRAWING_KEYS)
    return ["ImageJ's selection and overlay are dropped: they would not fit the new shape"] if is_lost else []


def binary_tags(info: ImageInfo) -> tuple[Any, ...]:
    metadata = info.metadata
    dropped = _DRAWING_KEYS if metadata.axis_maps else ()
    entries = {key: metadata.imagej[key] for key in _BINARY_KEYS if key in metadata.imagej.keys() - dropped}
    if text := str(entries.pop("Info", metadata.description)).rstrip("\n"):
        entries["Info"] = text + "\n"
    if len(_as_list(entries.get("Labels", []))) != info.plane_count:
        entries.pop("Labels", None)
        if len(metadata.channel_names) == info.size("C"):
            entries["Labels"] = list(metadata.channel_names) * (info.plane_count // info.size("C"))
    if len(_as_list(entries.get("LUTs", []))) != info.size("C"):
        entries.pop("LUTs", None)
        if len(metadata.channel_luts) == info.size("C") > 1:
            entries["LUTs"] = list(metadata.channel_luts)
    if len(entries.get("Ranges", ())) != 2 * info.size("C"):
        entries.pop("Ranges", None)
    return imagej_metadata_tag(entries, "<" if np.little_endian else ">")
