"""Matches a second image to the input of its step: by the letters of its axes, and within the crop."""

from collections.abc import Mapping
from typing import NamedTuple

from gpufilt.core.regions import shape_of
from gpufilt.engine.sources import Layout
from gpufilt.errors import InputError
from gpufilt.filters.shared.kinds import ImageKind
from gpufilt.filters.shared.operands import Operand


class CroppedAxis(NamedTuple):
    """An axis of a step's input that is still just a part of the job's input."""

    span: range
    whole_length: int


def matched(
    operand: Operand, own: ImageKind, image: ImageKind, cropped: Mapping[str, CroppedAxis]
) -> tuple[Layout, ImageKind]:
    """How the step sees the operand: with the image's axes, and one voxel long where it is repeated."""
    part = []
    for axis, length in own.lengths.items():
        # Every image has Y and X, so there one voxel does not mean that it lacks the axis.
        may_repeat = axis not in "YX" or (operand.kept_axes is not None and axis not in operand.kept_axes)
        if axis in cropped and length == cropped[axis].whole_length:
            part.append(cropped[axis].span)
        elif length == image.lengths.get(axis, 1) or (length == 1 and may_repeat):
            part.append(range(length))
        else:
            raise InputError(
                f"{operand.title} is {_described(own)}, but the step's input is {_described(image)}",
                _how_to_match(axis),
            )
    names = own.cropped(tuple(part)).channel_names
    if names != image.channel_names and sorted(names) == sorted(image.channel_names):
        raise InputError(
            f"{operand.title} has the channels {', '.join(names)}, "
            f"but the step's input has {', '.join(image.channel_names)}",
            "Channels are matched by their place, so put them in the same order",
        )
    layout = Layout.by_letters(tuple(part), own.axes, image.axes)
    shape = layout.pick(shape_of(layout.part))
    return layout, ImageKind(image.axes, own.dtype, value_scale=own.value_scale, shape=shape)


def _how_to_match(axis: str) -> str:
    if axis in "YX":  # no label can mend that
        return "Their planes must be equally large. Use one that was taken with the same frame and binning"
    return (
        "Its axes are matched by letter. It may lack some, but the others must be equally long. "
        "To label a file's axes, copy it with gpufilt convert --axes"
    )


def _described(kind: ImageKind) -> str:
    return f"{kind.axes} {'x'.join(map(str, kind.shape))}"
