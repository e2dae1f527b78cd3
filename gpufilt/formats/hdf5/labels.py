"""What a dataset's axes mean, by the attributes of ilastik, NeXus, DXchange, Fiji and gpufilt itself."""

import json
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from gpufilt.core.optics import Optics
from gpufilt.core.regions import Shape
from gpufilt.core.units import Quantity, quantities, spacings
from gpufilt.errors import InputError
from gpufilt.formats.hdf5 import nexus
from gpufilt.formats.hdf5.tree import attribute, listed
from gpufilt.formats.shared.arranging import in_stack_order, stack_order
from gpufilt.formats.shared.image import ImageInfo, Metadata
from gpufilt.formats.shared.provenance import HISTORY_KEY
from gpufilt.formats.shared.sink import printable

_OWN = "gpufilt"  # an attribute of each dataset that gpufilt wrote

_LETTERS = {
    name: letter
    for letter, names in {
        "X": "x",
        "Y": "y",
        "Z": "z",
        "C": "c channel channels",
        "T": "t time theta theta_dark theta_white angle angles rotation_angle",
    }.items()
    for name in names.split()
}
_ANGLE = re.compile("deg(rees?)?|°|rad(ians?)?")
_PROJECTIONS = re.compile(r"/exchange(_?\d+)?/data(_dark|_white)?")
_COLOUR_PICTURES = ("rgb-image", "rgba-image", "hsl-image", "hsla-image", "cmyk-image")
_ILASTIK_FLAGS = {"c": 1, "x": 2, "y": 2, "z": 2, "t": 8}


@dataclass(frozen=True)
class Place:
    """Where in its HDF5 file an image lies."""

    path: str
    shape: Shape  # the dataset's, together with its further parts
    order: tuple[int, ...]  # the image's axis `i` is the dataset's axis `order[i]`
    runs: int = 0  # how often gpufilt has written to the file
    further_parts: tuple[str, ...] = ()  # the paths of the datasets in which a detector's scan goes on
    is_scaled: bool = False  # NeXus's or netCDF's scaling is applied to the stored values
    is_series: bool = False  # it was picked by its number, among several
    is_beside_other_data: bool = False  # the file has datasets that are no images

    @property
    def is_transposed(self) -> bool:
        long_axes = [axis for axis in self.order if self.shape[axis] > 1]
        return long_axes != sorted(long_axes)


def own_record(dataset: h5py.Dataset) -> dict[str, Any]:
    """Empty unless gpufilt wrote the dataset. Other programs may copy attributes to one of another shape."""
    record = _json(dataset, _OWN)
    return record if tuple(record.get("stored_shape", ())) == dataset.shape else {}


def _json(dataset: h5py.Dataset, name: str) -> dict[str, Any]:
    """Empty if the attribute is missing, or means something else in this file."""
    try:
        return dict(json.loads(attribute(dataset, name)))
    except (TypeError, ValueError):
        return {}


def labelled(info: ImageInfo, root: h5py.File, path: str, stored_shape: Shape) -> ImageInfo:
    """`info` with the axes, shape and metadata of the image that is, or begins, at `path`."""
    dataset, group = root[path], root[posixpath.dirname(path)]
    if stored_shape == dataset.shape and (record := own_record(dataset)):
        metadata = Metadata(
            spacing=spacings(**record["spacing"]),
            origin=quantities(**record["origin"]),
            channel_names=tuple(record["channel_names"]),
            channel_optics=tuple(Optics(*each) for each in record.get("optics", ())),
            photometric=record["photometric"],
            extra_samples=tuple(record["extra_samples"]),
            history=attribute(dataset, HISTORY_KEY),
            hdf5=Place(path, dataset.shape, tuple(record["order"])),
        )
        shape, alpha = tuple(record["shape"]), tuple(record["alpha"])
        return replace(info, axes=record["axes"], shape=shape, alpha=alpha, metadata=metadata)

    names = _axis_names(dataset, group, path, stored_shape)
    letters = _letters(names, group)
    spacing, origin = _calibration(dataset, group, letters, names, stored_shape)
    metadata = Metadata(spacing, origin, hdf5=Place(path, stored_shape, stack_order(letters)))
    axes, shape = in_stack_order(letters, stored_shape)
    return replace(info, axes=axes, shape=shape, metadata=metadata)


def _axis_names(dataset: h5py.Dataset, group: h5py.Group, path: str, shape: Shape) -> list[str]:
    """One for each axis, empty where it has none."""
    is_signal = nexus.signal(group) == posixpath.basename(path)
    tags = _json(dataset, "axistags")
    candidates = [
        [axis["key"] for axis in tags.get("axes", ())],
        nexus.axis_names(group, dataset.ndim) if is_signal else [],
        listed(dataset, "axes", dataset.ndim),
        listed(dataset, "DIMENSION_LABELS", dataset.ndim),
        _dimension_scales(dataset),
    ]
    whole = (names for names in candidates if len(names) == dataset.ndim and any(names))
    names = next(whole, [""] * dataset.ndim)
    # DXchange's default, and NXtomo's: projections come first.
    is_rotated = getattr(group.get("rotation_angle"), "shape", None) == shape[:1]
    if dataset.ndim == 3 and names[0] in ("", ".") and (is_rotated or _PROJECTIONS.fullmatch(path)):
        names[0] = "theta"
    if dataset.ndim >= 3 and (colours := _colour_axis(dataset)) is not None:
        names[colours] = "c"
    return names


def _dimension_scales(dataset: h5py.Dataset) -> list[str]:
    """The names of the coordinates that are attached to the axes, as netCDF does it."""
    try:
        return [posixpath.basename(scales[0].name or "") if len(scales) else "" for scales in dataset.dims]
    except (OSError, RuntimeError, KeyError):  # a dataset that was copied without its scales
        return []


def _colour_axis(dataset: h5py.Dataset) -> int | None:
    """Where HDF5's image specification, or NeXus, says that a picture has its colours."""
    interlace = attribute(dataset, "INTERLACE_MODE")
    if interlace == "INTERLACE_PIXEL" or attribute(dataset, "interpretation") in _COLOUR_PICTURES:
        return -1
    return -3 if interlace == "INTERLACE_PLANE" else None


def _letter(name: str, group: h5py.Group) -> str:
    """By its name, or else by the unit of its coordinates."""
    unit = attribute(group.get(name or "."), "units")
    is_time = Quantity(1, unit).seconds or _ANGLE.fullmatch(unit)
    return _LETTERS.get(name.lower(), "T" if is_time else "Q")


def _letters(names: list[str], group: h5py.Group) -> str:
    letters = "".join(_letter(name, group) for name in names)
    letters = re.sub("(.)(?=.*\\1)", "Q", letters)  # such as a scan over two angles
    if letters.count("Y") == letters.count("X") == 1:
        return letters
    channels = "C" if letters.endswith("C") and len(letters) > 2 else ""
    return re.sub("[YX]", "Q", letters.removesuffix(channels)[:-2]) + "YX" + channels


def _calibration(
    dataset: h5py.Dataset, group: h5py.Group, letters: str, names: list[str], shape: Shape
) -> tuple[dict[str, Quantity], dict[str, Quantity]]:
    """Spacing and origin, from Fiji's attribute or from evenly spaced coordinates beside the dataset."""
    sizes = np.ravel(dataset.attrs.get("element_size_um", ()))
    steps = {axis: (size, "µm") for axis, size in zip("XYZ", sizes[::-1], strict=False)}
    origin = {}
    if "Z" not in letters and letters.count("Q") == 1:  # which will be taken as Z
        letters = letters.replace("Q", "Z")
    for axis, name, length in zip(letters, names, shape, strict=True):
        values = _centres(group, name, length) if axis in "TZYX" else np.empty(0)
        unit, gaps = attribute(group.get(name or "."), "units"), np.diff(values)
        is_known = Quantity(1, unit).seconds if axis == "T" else Quantity(1, unit).micrometres
        if is_known and gaps.size and np.allclose(gaps, gaps.mean(), rtol=0.01, atol=0):
            steps[axis] = float(f"{abs(gaps.mean()):.12g}"), unit
            if axis != "T" and gaps[0] > 0:
                origin[axis] = values[0], unit
    return spacings(**steps), quantities(**origin)


def _centres(group: h5py.Group, name: str, length: int) -> np.ndarray:
    """The coordinates of the voxels along an axis, if a field has them. One value more gives their edges."""
    field = group.get(name or ".")
    if getattr(field, "shape", None) not in ((length,), (length + 1,)) or field.dtype.kind not in "uif":
        return np.empty(0)
    try:
        scaling = nexus.scaling(group, name)
    except InputError:
        return np.empty(0)
    values = (field[()].astype(float) + scaling.offset) * scaling.factor
    return values if len(values) == length else (values[:-1] + values[1:]) / 2


def record(dataset: h5py.Dataset, info: ImageInfo, place: Place, history: str, contents: str) -> None:
    """Write what `labelled` reads back, the digest of the file's contents, and the voxel size for Fiji."""
    metadata = info.metadata
    dataset.attrs[HISTORY_KEY] = printable(history, keep="\n\t")
    dataset.attrs[_OWN] = json.dumps(
        {
            "run": place.runs + 1,
            "contents": contents,
            "stored_shape": place.shape,
            "order": place.order,
            "axes": info.axes,
            "shape": info.shape,
            "spacing": dict(metadata.spacing),
            "origin": dict(metadata.origin),
            "channel_names": metadata.channel_names,
            "optics": info.optics,
            "photometric": metadata.photometric,
            "extra_samples": metadata.extra_samples,
            "alpha": info.alpha,
        },
        default=int,
    )
    sizes = [info.voxel_size.get(axis) for axis in "ZYX" if axis in info.axes]
    if None not in sizes:
        earlier = np.ravel(dataset.attrs.get("element_size_um", ()))
        dataset.attrs["element_size_um"] = [*earlier[: -len(sizes)], *sizes]


def name_axes(dataset: h5py.Dataset, axes: str) -> list[str]:
    """As HDF5's own labels, and for ilastik if it knows them all. Returns the names."""
    names = list((axes if "C" in axes else axes.replace("S", "C")).lower())
    for dimension, name in zip(dataset.dims, names, strict=True):
        dimension.label = name
    if set(names) <= set(_ILASTIK_FLAGS):
        tags = [
            {"key": name, "typeFlags": _ILASTIK_FLAGS[name], "resolution": 0, "description": ""}
            for name in names
        ]
        dataset.attrs["axistags"] = json.dumps({"axes": tags})
    return names
