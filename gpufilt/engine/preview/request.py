"""A preview as it is asked for: where it goes, and where its sections lie."""

import os
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from gpufilt import formats
from gpufilt.core.regions import Region, whole
from gpufilt.engine.crops import Crop
from gpufilt.engine.preview.drawing import Drawing
from gpufilt.engine.preview.sections import Sections
from gpufilt.engine.segments import Cropped, Outline
from gpufilt.errors import InputError, OptionError
from gpufilt.formats import ImageInfo
from gpufilt.messages import Message


class Preview:
    """Making one refuses all that is wrong whatever the input holds."""

    def __init__(
        self, typed: str, at: str | None, names: Sequence[str], output: Path | None, also_read: Sequence[Path]
    ) -> None:
        self.path = path = Path(typed)
        self._at = None if at is None else Crop(at, "--preview-at")
        if self._at and ("X" in self._at.parts or ":" in "".join(self._at.parts.values())):
            raise OptionError(
                Message("{--preview-at} cannot be '{at}'", at=at),
                "Give single places, and no x: t=3,c=1,z=12",
            )
        if len(names) > 1 and path.suffix.lower() == ".png":
            raise OptionError(
                Message("{--preview} shows one input, but there are several"), "Try the filter on one first"
            )
        if path.suffix.lower() != ".png":
            raise OptionError(f"the preview '{path}' would be a PNG", "End its name in .png")
        formats.refuse_writing_to_inputs(path, [Path(names[0]), *also_read])
        real = Path(os.path.realpath(path))
        for what, place in ("input", names[0]), ("output", output):
            if place and (
                real.is_relative_to(os.path.realpath(place)) or fnmatch(str(real), os.path.realpath(place))
            ):
                raise OptionError(f"the preview '{path}' would become part of the {what}", "Put it elsewhere")

    def drawing(
        self, info: ImageInfo, wanted: Region, written: ImageInfo, outline: Outline, also_read: Sequence[Path]
    ) -> Drawing:
        """For a job that makes `written` of the `wanted` part of an input."""
        formats.refuse_writing_to_inputs(self.path, [*info.files, *also_read])
        at = self._place(info, wanted)
        before = Sections(info, wanted, at)
        if all(isinstance(change, Cropped) for change in outline.changes):
            return Drawing(self.path, before, Sections(info, wanted, at), outline)
        moved = {}
        for axis, each in written.metadata.axis_maps.items():
            if axis in at and each.letter in written.axes and each.letter != "X":
                moved[each.letter] = min(
                    max(round((at[axis] - each.offset) / each.scale), 0), each.length - 1
                )
        # The last pass may still have axes of one voxel, which the output lacks.
        result = replace(written, axes=outline.output_kind.axes, shape=outline.output_kind.shape)
        return Drawing(self.path, before, Sections(result, whole(result.shape), moved, before), outline)

    def _place(self, info: ImageInfo, wanted: Region) -> dict[str, int]:
        at = {}
        for axis, span, crop in zip(
            info.axes, self._at.region_in(info) if self._at else wanted, wanted, strict=True
        ):
            if self._at and axis in self._at.parts_in(info):
                at[axis] = span.start
                if span.start not in crop:
                    limits = f"{axis.lower()}={crop.start}:{crop.stop}"
                    raise InputError(
                        Message("{--preview-at} lies outside the crop"),
                        f"It counts in the input: keep within {limits}",
                    )
        return at
