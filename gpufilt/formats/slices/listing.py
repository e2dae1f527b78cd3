"""Which files of a folder or a pattern are its slices."""

import glob
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gpufilt.formats.registry import Slice, named_format, slice_rank, split_suffix
from gpufilt.formats.shared.names import NUMBERS, is_pattern, pattern_folder


def _members(name: str) -> list[Path]:
    """Without folders."""
    if is_pattern(name):
        folder, rest = _split_pattern(name)
        matches = (folder / match for match in glob.glob(rest, root_dir=folder))  # noqa: PTH207
        return [path for path in matches if not path.is_dir()]
    with os.scandir(folder := Path(name)) as entries:  # which know their kind with no further system call
        return [folder / entry.name for entry in entries if not entry.is_dir()]


def other_images(name: str) -> list[Path]:
    """Files of formats that are never slices. A raw file may be anything, and DICOM has its own rule."""
    formats = {path: named_format(path) for path in _members(name)}
    return sorted(
        path
        for path, format in formats.items()
        if format
        and not (format.as_slice or format.is_sidecar)
        and format.name not in ("raw", "dicom", "ozx")
        and path.name[0] != "."
        and path.is_file()
    )


def list_slices(name: str) -> list[Path]:
    """In natural order."""
    ranks = {path: rank for path in _members(name) if (rank := slice_rank(path))}
    highest = max(ranks.values(), default=None)
    if list(ranks.values()).count(Slice.ALWAYS) == 1 and len(ranks) > 2:  # a preview of several arrays
        highest = Slice.IF_ALONE
    return sorted((path for path in ranks if ranks[path] == highest), key=natural_key)


def would_be_listed(path: Path, name: str) -> bool:
    """Whether a new file at the real path `path` would be among the slices of a folder or pattern."""
    folder, rest = _split_pattern(name) if is_pattern(name) else (Path(name), "*")
    parts = Path(rest).parts
    if path.parts[: -len(parts)] != Path(os.path.realpath(folder)).parts:
        return False
    if not all(map(fnmatch, path.parts[-len(parts) :], parts)):
        return False
    return slice_rank(path) == Slice.ALWAYS or slice_rank(path) in map(slice_rank, list_slices(name))


def _split_pattern(pattern: str) -> tuple[Path, str]:
    """Its folder, which may have brackets in its own name, and the rest, for a suffix in any letter case."""
    folder = pattern_folder(pattern)
    stem, _ = split_suffix(rest := str(Path(pattern).relative_to(folder)))
    return folder, stem + "".join(f"[{c.lower()}{c.upper()}]" for c in rest[len(stem) :])


def without_suffix(path: Path | str) -> str:
    return split_suffix(str(path))[0]


def natural_key(path: Path | str) -> tuple[list[str | int], str]:
    parts: list[Any] = NUMBERS.split(without_suffix(path).lower())
    parts[1::2] = map(int, parts[1::2])
    return parts, str(path)
