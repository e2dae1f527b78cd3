"""Finds the images in a Zarr, and reads what their OME-NGFF metadata says."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpufilt.errors import InputError
from gpufilt.formats.shared.image import ImageInfo
from gpufilt.formats.shared.names import split_numbers
from gpufilt.formats.shared.stored import COPY_AGAIN, reading
from gpufilt.formats.zarr.descriptions import Array, Group, Json
from gpufilt.formats.zarr.nodes import open_array, open_node
from gpufilt.formats.zarr.storage import Folder, UnreachableError

_LETTERS_BY_TYPE = {"time": "T", "channel": "C"}
_LETTERS_BY_NAME = {"time": "T", "channel": "C", "channels": "C", **{name: name.upper() for name in "tczyx"}}
_VERSIONS = re.compile(r"0\.[1-6](?![0-9])")  # with their drafts, such as 0.6.dev2


@dataclass(frozen=True)
class Axis:
    """A stored dimension. Voxel `i` of the full resolution is at `shift + i * scale`."""

    name: str
    type: str | None = None
    unit: str | None = None
    scale: float = 1.0
    shift: float = 0.0


class ImageAxis(NamedTuple):
    """An axis of the full resolution, before the user's options apply."""

    letter: str
    length: int
    chunk: int
    shard: int  # the chunk's side, if there are no shards
    dim: int  # the stored dimension that it is, or is folded into


@dataclass(frozen=True)
class Pyramid:
    """One image: an entry of a group's `multiscales`, or a plain array. Travels as `info.metadata.zarr`."""

    folder: Folder
    arrays: tuple[Folder, ...]  # from the full resolution down
    axes: tuple[Axis, ...]
    scales: tuple[tuple[float, ...], ...] = ()  # of each level
    title: str = ""
    omero: Mapping[str, Any] = field(default_factory=dict)
    own: Mapping[str, Any] = field(default_factory=dict)  # what gpufilt noted when it wrote the image
    problem: InputError | None = None  # why it cannot be read, if it is one of several
    # Known once the full resolution is opened.
    image_axes: tuple[ImageAxis, ...] = ()  # in the order of a stack of planes
    is_sharded: bool = False

    def long_axes(self, info: ImageInfo) -> dict[str, ImageAxis]:
        """By the letters of `info` as it was read: --axes may rename axes, but never reorders them."""
        letters = (letter for letter, length in info.input_lengths.items() if length > 1)
        return dict(zip(letters, (axis for axis in self.image_axes if axis.length > 1), strict=True))

    @property
    def axes_by_letter(self) -> dict[str, Axis]:
        """With those that gpufilt left out for being one voxel long, which still say where the image lies."""
        dropped = {letter: Axis(**axis) for letter, axis in self.own.get("dropped_axes", {}).items()}
        return dropped | dict(zip(self.letters, self.axes, strict=True))

    @property
    def letters(self) -> str:
        """The meaning of each stored dimension, Q where there is none."""
        found = [
            _LETTERS_BY_TYPE.get(axis.type or "") or _LETTERS_BY_NAME.get(axis.name.lower(), "Q")
            for axis in self.axes
        ]
        space = [place for place, axis in enumerate(self.axes) if axis.type == "space"]
        if sorted(found[place] for place in space) not in (["X", "Y"], ["X", "Y", "Z"]):
            for place, letter in zip(reversed(space), "XYZ", strict=False):
                found[place] = letter
        # NGFF keeps one place for a channel or a custom axis, so what stands there is no depth.
        for letter in "XYC" if space else "XY":
            if letter not in found and "Q" in found:
                found["".join(found).rindex("Q")] = letter
        return "".join(found)


class _SceneStep(NamedTuple):
    """A scene's transformation from one of an image's coordinate systems into one of its own."""

    transformation: Json
    axes: list[Json]  # of the system that it leads into


_Scenes = Mapping[Folder, list[_SceneStep]]  # by the image's folder


def find_images(
    folder: Folder, scenes: _Scenes | None = None, is_in_plate: bool = False
) -> Iterator[Pyramid]:
    """The images of a group or an array, and so those of a plate, a well, a scene or a converted set too."""
    scenes = scenes or {}
    node = open_node(folder)
    attributes = node.attributes
    ome = attributes.get("ome", attributes)  # before 0.5, its keys stood among all others
    if isinstance(node, Array):
        names = node.dimension_names or attributes.get("_ARRAY_DIMENSIONS")
        if len(node.shape) >= 2:
            yield Pyramid(
                folder, (folder,), tuple(Axis(name or "") for name in names or [""] * len(node.shape))
            )
    elif "multiscales" in ome:
        for entry in ome["multiscales"]:
            version = str(ome.get("version") or entry.get("version") or "0.4")
            if not _VERSIONS.match(version):
                raise InputError(f"{folder} is OME-NGFF {version}", "Convert it to version 0.4, 0.5 or 0.6")
            pyramid = _pyramid(folder, entry, scenes.get(folder, []))
            yield replace(pyramid, omero=ome.get("omero") or {}, own=attributes.get("gpufilt") or {})
    else:
        if "scene" in ome:
            scenes = {**scenes, **_scene_steps(folder, ome["scene"])}
        is_in_plate = is_in_plate or "plate" in ome or "well" in ome
        for member in _members(folder, ome):
            # In a plate, a folder with arrays or groups in it is a group that has lost its metadata.
            if member.is_node() or (is_in_plate and any(map(Folder.is_node, _members(member)))):
                yield from _images_of_member(member, scenes, is_in_plate)


def _members(folder: Folder, ome: Json | None = None) -> list[Folder]:
    names = folder.storage.subfolders(folder.key)
    if names is None:
        names = _named_members(folder, ome or {})
    return [folder / name for name in sorted(names, key=split_numbers)]


def _named_members(folder: Folder, ome: Json) -> list[str]:
    """Those that a group's metadata leads to, where folders cannot be listed."""
    if "bioformats2raw.layout" in ome and "plate" not in ome:
        return list(itertools.takewhile(lambda name: (folder / name).is_node(), map(str, itertools.count())))
    steps = _transformations(ome.get("scene", {}))
    ends = [step.get(end) for step in steps for end in ("input", "output")]
    named = [*ome.get("plate", {}).get("wells", ()), *ome.get("well", {}).get("images", ()), *ends]
    return list({each["path"].strip("/") for each in named if isinstance(each, Mapping) and each.get("path")})


def _images_of_member(folder: Folder, scenes: _Scenes, is_in_plate: bool) -> list[Pyramid]:
    """One that cannot be read keeps its place, so that the others keep their numbers."""
    try:
        with reading(folder):
            return list(find_images(folder, scenes, is_in_plate))
    except UnreachableError:
        raise  # how many images it holds is unknown
    except InputError as error:
        problem = error if folder.is_node() else InputError(f"{folder} has lost its metadata", COPY_AGAIN)
    # A row's or a well's own metadata says nothing of the fields in it.
    inner = [each for each in _members(folder) if is_in_plate and each.name != "labels" and _is_group(each)]
    images = [image for each in inner for image in _images_of_member(each, scenes, is_in_plate)]
    return images or [Pyramid(folder, (), (), problem=problem)]


def _is_group(folder: Folder) -> bool:
    with suppress(InputError), reading(folder):
        return isinstance(open_node(folder), Group)
    return False


def _size(array: Folder) -> int:
    return math.prod(open_array(array).shape)


def _scene_steps(folder: Folder, scene: Json) -> _Scenes:
    systems = {system["name"]: system["axes"] for system in scene.get("coordinateSystems", ())}
    steps: dict[Folder, list[_SceneStep]] = {}
    for step in _transformations(scene):
        start, end = step.get("input"), _system_name(step.get("output"))
        if isinstance(start, Mapping) and start.get("path") and end in systems:
            steps.setdefault(folder / start["path"].strip("/"), []).append(_SceneStep(step, systems[end]))
    return steps


def _pyramid(folder: Folder, entry: Json, scene: Sequence[_SceneStep]) -> Pyramid:
    if not entry["datasets"]:
        raise InputError(f"{folder} lists no array in its multiscales metadata", COPY_AGAIN)
    described, shared = _coordinate_system(entry, scene)
    levels = [
        (
            *_placement(folder, len(described), [*_transformations(dataset), *shared]),
            folder / dataset["path"].lstrip("/"),
        )
        for dataset in entry["datasets"]
    ]
    (first_scale, _, first), (last_scale, _, last) = levels[0], levels[-1]
    # Some writers list the coarsest level first. Scales can be wrong too, so the arrays decide.
    if first_scale > last_scale and last.is_node() and _size(last) > _size(first):
        levels.reverse()
    scales, shifts, arrays = zip(*levels, strict=True)
    axes = tuple(
        Axis(str(axis["name"]), axis.get("type"), axis.get("unit"), scale, shift)
        for axis, scale, shift in zip(described, scales[0], shifts[0], strict=True)
    )
    return Pyramid(folder, arrays, axes, scales, str(entry.get("name") or "").strip("/"))


def _transformations(owner: Json) -> list[Json]:
    return owner.get("coordinateTransformations") or []


def _coordinate_system(entry: Json, scene: Sequence[_SceneStep]) -> tuple[list[Json], list[Json]]:
    """The axes that an image is placed along, and the transformations that all its levels share."""
    if "coordinateSystems" not in entry:
        # Version 0.3 has only names, and earlier ones always these five axes.
        axes = [{"name": axis} if isinstance(axis, str) else axis for axis in entry.get("axes", "tczyx")]
        return axes, _transformations(entry)
    # From 0.6 on, the levels lead into a named system, and further steps from there into others.
    systems = {system["name"]: system["axes"] for system in entry["coordinateSystems"]}
    own = _system_name(_transformations(entry["datasets"][0])[-1].get("output")) or next(iter(systems))
    onward = [
        step
        for step in _transformations(entry)
        if _system_name(step.get("input")) == own and _system_name(step.get("output")) in systems
    ]
    if len(scene) == 1:
        placing, axes_of_scene = scene[0]
        start = placing["input"].get("name", own)
        leading_there = [step for step in onward if _system_name(step["output"]) == start][:1]
        if start == own or leading_there:
            return axes_of_scene, [*leading_there, placing]
    if len(onward) == 1:
        return systems[_system_name(onward[0]["output"])], onward
    return systems[own], []  # none of several is more right than the others


def _system_name(end: Json | str | None) -> str | None:
    """At one end of a transformation; None if that lies in another group. Drafts of 0.6 give a bare name."""
    if isinstance(end, Mapping):
        return None if end.get("path") else end.get("name")
    return end


def _flattened(steps: Sequence[Json]) -> Iterator[Json]:
    for step in steps:
        if step["type"] == "sequence":
            yield from _flattened(step["transformations"])
        elif step["type"] != "identity":
            yield step


def _placement(
    folder: Folder, count: int, steps: Sequence[Json]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The scale and the shift that the transformations amount to, applied in order."""
    scale, shift = np.ones(count), np.zeros(count)
    for step in _flattened(steps):
        kind = step["type"]
        values = np.array(step.get(kind, ()) if kind in ("scale", "translation") else (), float)
        if values.shape != (count,) or not np.isfinite(values).all():
            raise InputError(
                f"{folder} has a transformation ({kind}) that is not a scale or a shift of its {count} axes",
                "Correct its multiscales metadata, or pass one of its arrays",
            )
        scale, shift = (scale * values, shift * values) if kind == "scale" else (scale, shift + values)
    return tuple(scale.tolist()), tuple(shift.tolist())
