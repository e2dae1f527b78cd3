"""Which inputs are the parts, and in what order."""

import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from gpufilt.errors import InputError
from gpufilt.formats.registry import folder_format, named_format
from gpufilt.formats.shared.names import is_pattern
from gpufilt.formats.slices.listing import natural_key, without_suffix
from gpufilt.formats.slices.numbering import before_number


def holds_parts(name: str) -> bool:
    """A Zarr and a folder of DICOM files are one part each."""
    return is_pattern(name) or (os.path.isdir(name) and not folder_format(Path(name)))  # noqa: PTH112


def members(name: str) -> list[str]:
    """The images in a folder, or all that a pattern matches, in natural order.

    They are text, since a `Path` for each of thousands takes as long as checking its header.
    """
    if is_pattern(name):
        names = [match.rstrip("/" + os.sep) for match in glob.glob(name)]  # noqa: PTH207 - it may be absolute
    else:
        names = [member.path for member in os.scandir(Path(name)) if _is_named_as_image(member)]
    if not names:
        raise InputError(f"{name} {'matches' if is_pattern(name) else 'holds'} no image", "Check the name")
    return sorted(names, key=natural_key)


def _is_named_as_image(member: os.DirEntry[str]) -> bool:
    name = member.name.lower()
    is_other_archive = name.endswith(".zip") and not name.endswith(".zarr.zip")  # such as Fiji's ROIs
    is_image = (format := named_format(member)) is not None and not format.is_sidecar
    return is_image and name[0] != "." and not is_other_archive


def order_warnings(names: Sequence[str]) -> list[str]:
    """For names that differ only in one number, and do not count up one by one."""
    stems = [without_suffix(name).lower() for name in names]
    start, end = len(before_number(stems)), len(before_number([stem[::-1] for stem in stems]))
    numbers = [stem[start : len(stem) - end] for stem in stems]
    if len(set(numbers)) == 1 or not all(map(str.isdecimal, numbers)):
        return []
    steps = [after - before for before, after in itertools.pairwise(map(int, numbers))]
    if min(steps) < 0 and list(names) == sorted(names):
        at = steps.index(min(steps))
        return [
            f"The parts are joined in the order given, in which {names[at]} comes before {names[at + 1]}. "
            "For the order of their numbers, put the pattern in quotes"
        ]
    if min(steps) == 1 < max(steps):
        at = steps.index(max(steps))
        return [f"The parts' numbers have a gap, between {names[at]} and {names[at + 1]}"]
    return []
