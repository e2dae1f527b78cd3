"""The parts' voxels and metadata, as those of one image."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpufilt.core import units
from gpufilt.errors import InputError
from gpufilt.formats.parts.listing import holds_parts, members, order_warnings
from gpufilt.formats.parts.metadata import joined_metadata
from gpufilt.formats.shared.arranging import TransposedVoxels, joined_voxels, reshaped_voxels
from gpufilt.formats.shared.axes import UNLABELLED, interpret, squeezed
from gpufilt.formats.shared.image import ImageInfo, ReadOptions, shape_text
from gpufilt.formats.shared.lookalikes import Lookalikes, read_all
from gpufilt.formats.shared.names import is_pattern
from gpufilt.formats.shared.recordings import Piece, whole_volumes
from gpufilt.formats.shared.voxels import StoredImage, Voxels
from gpufilt.messages import Message

Reader = Callable[[str, ReadOptions], StoredImage]
"""Reads one input as it is stored."""

_USUAL_ORDER = "TZCSYX"  # in which an axis that the parts lack finds its place


def read_parts(names: Sequence[str], axis: str, options: ReadOptions, read: Reader) -> StoredImage:
    """Unlike a single input's, the result has the user's options applied already."""
    names = [part for name in names for part in _parts_in(name, len(names), options, read)]
    runs = [_described(run, axis, options) for run in _runs(names, axis, options, read)]
    first = runs[0].info
    longest = next((run.info for run in runs if axis in run.info.axes), first)
    axes = _with_axis(longest.axes, axis)
    for run in runs:
        _check_alike(longest, run.info, axis)

    # Voxels are joined along their first axis.
    at = axes.index(axis)
    to_front = [at, *(place for place in range(len(axes)) if place != at)]
    joined = joined_voxels([_end_to_end(run, axes, to_front) for run in runs])
    joined.warnings = _PartsWarnings([run.voxels for run in runs])
    voxels = TransposedVoxels(joined, list(map(to_front.index, range(len(axes))))) if at else joined

    metadata = joined_metadata([run.info for run in runs for _ in range(run.length)], longest, axis)
    axes, shape = squeezed(axes, voxels.shape)
    warnings = (warning for run in runs for warning in run.info.warnings)
    info = replace(
        first,
        axes=axes,
        shape=shape,
        files=tuple(map(Path, dict.fromkeys(name for run in runs for name in run.file_names))),
        voxel_size=units.voxel_size(metadata.spacing, axes),
        metadata=replace(metadata, stored_axes=axes, stored_shape=shape),
        notes=(*first.notes, f"Joined along {axis}: {len(names):,} parts, {names[0]} to {names[-1]}"),
        warnings=tuple(dict.fromkeys([*order_warnings(names), *warnings])),
    )
    return StoredImage(info, voxels)


def _parts_in(name: str, inputs: int, options: ReadOptions, read: Reader) -> list[str]:
    """A folder of single planes beside other inputs is one part, a stack, unless --axes describes a plane."""
    if not holds_parts(name):
        return [name]
    inside = members(name)
    if inputs > 1 and not is_pattern(name) and Path(inside[0]).is_file():
        stored = read(inside[0], options).info
        own_axes = squeezed(stored.axes, stored.shape)[0]
        if set(own_axes) <= set("CSYX") and len(options.axes or "") != len(own_axes):
            return [name]
    return inside


def _runs(names: Sequence[str], axis: str, options: ReadOptions, read: Reader) -> list[Lookalikes]:
    """The parts, in runs of lookalikes. Files that cut a recording within its volumes become one part."""
    runs = read_all(names, lambda name: read(name, options), options)
    first = next(runs)
    if not isinstance(first.info.metadata.header, Piece):
        return [first, *runs]
    pieces = [StoredImage(first.info, first.voxels), *(read(name, options) for name in names[1:])]
    for each in pieces:
        _check_alike(first.info, each.info, axis)
    return [Lookalikes(*whole_volumes(pieces, options.allow_gaps), further=[])]


def _end_to_end(run: Lookalikes, axes: str, to_front: Sequence[int]) -> Voxels:
    """The run's images, transposed to the order `to_front` and joined along the axis that is then first."""
    shape = tuple(map(run.info.size, axes))
    if not run.further:
        voxels = reshaped_voxels(run.voxels, shape)
        return TransposedVoxels(voxels, to_front) if to_front[0] else voxels
    stacked = TransposedVoxels(run.stacked(shape), [0, *(place + 1 for place in to_front)])
    images, length, *others = stacked.shape
    return reshaped_voxels(stacked, (images * length, *others))


def _described(stored: Lookalikes, axis: str, options: ReadOptions) -> Lookalikes:
    own_axes, shape = squeezed(stored.info.axes, stored.info.shape)
    if options.axes is None and not set(own_axes).isdisjoint(UNLABELLED):
        guess = "".join("Z" if each in UNLABELLED else each for each in own_axes)
        examples = [guess.replace("Z", "T", 1), guess] if guess.count("Z") == 1 else ["TZYX"]
        raise InputError(
            f"{stored.info.name} is {shape_text(shape)}, and does not say what its stack's axis is",
            Message("Name each part's axes, as in {--axes:{axes}}", axes=examples[0 if axis == "T" else -1]),
        )
    if options.axes and len(options.axes) == len(own_axes) + 1 != len(stored.info.axes):
        options = replace(options, axes=options.axes.replace(axis, ""))  # a part of one step
    return stored._replace(info=interpret(stored.info, options))


def _with_axis(axes: str, axis: str) -> str:
    if axis in axes:
        return axes
    later = _USUAL_ORDER[_USUAL_ORDER.find(axis) + 1 :]
    at = next(place for place, each in enumerate(axes) if each in later)
    return axes[:at] + axis + axes[at:]


def _check_alike(model: ImageInfo, part: ImageInfo, axis: str) -> None:
    if what := next(_differences(model, part, axis), None):
        raise InputError(
            f"The parts differ in {what[0]}: {model.name} has {what[1]}, but {part.name} has {what[2]}",
            f"Parts may differ only in their length along {axis}",
        )


def _differences(one: ImageInfo, other: ImageInfo, axis: str) -> Iterator[tuple[str, object, object]]:
    """What differs, and how each has it."""
    pair = one, other
    lengths = [[each for each in zip(i.axes, i.shape, strict=True) if each[0] != axis] for i in pair]
    if lengths[0] != lengths[1] or (axis in other.axes and one.axes != other.axes):
        yield "shape", *(f"{info.axes} {shape_text(info.shape)}" for info in pair)  # type: ignore[misc]
    if one.dtype != other.dtype:
        yield "type", one.dtype, other.dtype
    for letter in other.axes:
        steps = [info.metadata.spacing.get(letter) for info in pair]
        if not _are_equal(*steps):
            shown = [f"{step.value:g} {step.unit}".strip() if step else "none" for step in steps]
            yield f"their spacing along {letter}", shown[0], shown[1]
    if one.value_scale != other.value_scale:
        yield "the gain and offset of their values", one.value_scale or "none", other.value_scale or "none"
    if axis != "C" and one.metadata.channel_names != other.metadata.channel_names:
        names = [", ".join(info.metadata.channel_names) or "none" for info in pair]
        yield "their channels' names", names[0], names[1]
    for what in "photometric", "orientation":
        if (codes := [getattr(info.metadata, what) for info in pair])[0] != codes[1]:
            yield f"their {what} code", codes[0], codes[1]


def _are_equal(one: units.Quantity | None, other: units.Quantity | None) -> bool:
    if one is None or other is None:
        return one is other
    sizes = [step.micrometres or step.seconds or step.value for step in (one, other)]
    return (one.symbol is None) == (other.symbol is None) and math.isclose(*sizes, rel_tol=1e-4)


class _PartsWarnings(Sequence[str]):
    """Those that reading the parts has led to so far."""

    def __init__(self, parts: Sequence[Voxels]) -> None:
        self._growing = [part.warnings for part in parts if isinstance(part.warnings, list)]

    def __len__(self) -> int:
        return sum(map(len, self._growing))

    def __getitem__(self, index: Any) -> Any:
        return list(itertools.chain.from_iterable(self._growing))[index]
