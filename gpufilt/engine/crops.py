"""Parts of an image as users type them: `z=10:110,y=:256,c=0`."""

import re

from gpufilt.core.regions import Region
from gpufilt.errors import InputError, OptionError
from gpufilt.filters.shared.channels import channel_number
from gpufilt.filters.shared.kinds import COLOURS
from gpufilt.formats import ImageInfo, has_stated_axes
from gpufilt.messages import Message, mention

_RANGE = re.compile(r" *([0-9]{0,18}) *(?:(:) *([0-9]{0,18}) *)?")


class Crop:
    """Making one refuses what suits no image."""

    def __init__(self, typed: str, flag: str) -> None:
        self._flag = mention(flag)
        self.parts: dict[str, str] = {}  # what follows each axis's equals sign
        for part in str(typed).split(","):
            letter, _, span = (each.strip() for each in part.partition("="))
            axis, match = letter.upper(), _RANGE.fullmatch(span)
            is_name = axis == "C" and span and not re.search("^-|:", span)
            if not re.fullmatch("[A-Z]", axis) or axis in self.parts or not span or not (match or is_name):
                raise OptionError(
                    Message("{flag} cannot have '{part}'", flag=self._flag, part=part),
                    "Name each axis once, with a range from 0 or one index, as in z=10:110,y=:256,c=0",
                )
            if match and match[3] and int(match[1] or 0) >= int(match[3]):
                raise OptionError(
                    Message("{flag} {part} is empty", flag=self._flag, part=part),
                    "A range leaves out its end: 10:11 holds only 10",
                )
            self.parts[axis] = span

    def region_in(self, info: ImageInfo) -> Region:
        spans = {axis: self._span(axis, typed, info) for axis, typed in self.parts_in(info).items()}
        return tuple(
            spans.get(axis, range(length)) for axis, length in zip(info.axes, info.shape, strict=True)
        )

    def parts_in(self, info: ImageInfo) -> dict[str, str]:
        """Where there is no C, the colours count as channels."""
        renamed = {"C": "S"} if "S" in info.axes and "C" not in info.axes else {}
        return {renamed.get(axis, axis): typed for axis, typed in self.parts.items()}

    def _span(self, axis: str, typed: str, info: ImageInfo) -> range:
        length = info.size(axis)
        if match := _RANGE.fullmatch(typed):
            start = int(match[1] or 0)
            span = range(start, int(match[3] or length) if match[2] else start + 1)
        else:
            start = channel_number(typed, length, info.metadata.channel_names if axis == "C" else COLOURS)
            span = range(start, start + 1)
        part = Message("{flag} {axis}={typed}", flag=self._flag, axis=axis.lower(), typed=typed)
        if axis not in info.axes:
            _check_is_left_out(axis, span, info, part)
        if not span or span.stop > length:
            raise InputError(
                Message("{part} lies outside the image", part=part), f"Keep within {axis.lower()}=0:{length}"
            )
        return span


def _check_is_left_out(axis: str, span: range, info: ImageInfo, part: Message) -> None:
    """An axis of one voxel is left out of an image's axes, but that voxel is still there to be named."""
    is_labelled = has_stated_axes(info)
    if is_labelled and axis in "TZC" and span == range(1):
        return
    hint = "Its axes are {axes}" if is_labelled else "Its axes are {axes}, unless {--axes} names others"
    raise InputError(Message("{part} names an axis that it lacks", part=part), Message(hint, axes=info.axes))
