"""What names say: suffixes, patterns and natural order."""

import glob
import os
import re
from fnmatch import fnmatch
from pathlib import Path

# The kind of file that each suffix promises. Longer suffixes come first.
SUFFIXES = {
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf2", ".ome.tf8"), "ome.tif"),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf2", ".tf8"), "tif"),
    ".lsm": "lsm",
    ".stk": "stk",
    ".png": "png",
    ".apng": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".bmp": "bmp",
    ".npy": "npy",
    ".ome.zarr": "zarr",
    ".zarr": "zarr",
}
TIFF_KINDS = ("tif", "ome.tif", "lsm", "stk")
SLICE_KINDS = ("tif", "ome.tif", "png", "jpeg", "bmp")


def split_suffix(name: str) -> tuple[str, str | None]:
    """A file name's stem, and the kind of image that its suffix promises in any letter case."""
    for suffix, kind in SUFFIXES.items():
        if name[-len(suffix) :].lower() == suffix:
            return name[: -len(suffix)], kind
    return name, None


def kind_of(path: Path) -> str | None:
    return split_suffix(path.name)[1]


def is_slice_name(name: str) -> bool:
    return not name.startswith(".") and split_suffix(name)[1] in SLICE_KINDS


def is_pattern(name: str) -> bool:
    return any(wildcard in name for wildcard in "*?[") and not os.path.lexists(name)


def pattern_folder(pattern: str) -> Path:
    """The deepest folder of a pattern that has no wildcard."""
    return next(folder for folder in Path(pattern).parents if not is_pattern(str(folder)))


def list_slices(name: str) -> list[Path]:
    """The images in a folder or matching a pattern, in natural order. Arrays count if there is no other."""
    if is_pattern(name):
        folder, rest = _split_pattern(name)
        paths = [folder / match for match in glob.glob(rest, root_dir=folder)]  # noqa: PTH207
    else:
        paths = list(Path(name).iterdir())
    images = [path for path in paths if is_slice_name(path.name) and not path.is_dir()]
    return sorted(images or (path for path in paths if _is_array(path) and path.is_file()), key=_natural_key)


def would_be_listed(path: Path, name: str) -> bool:
    """Whether a new file at the real path `path` would be among the slices of a folder or pattern."""
    folder, rest = _split_pattern(name) if is_pattern(name) else (Path(name), "*")
    parts = Path(rest).parts
    if path.parts[: -len(parts)] != Path(os.path.realpath(folder)).parts:
        return False
    if not all(map(fnmatch, path.parts[-len(parts) :], parts)):
        return False
    return is_slice_name(path.name) or (_is_array(path) and any(map(_is_array, list_slices(name))))


def _is_array(path: Path) -> bool:
    return not path.name.startswith(".") and kind_of(path) == "npy"


def _split_pattern(pattern: str) -> tuple[Path, str]:
    """Its folder, which may have brackets in its own name, and the rest, for a suffix in any letter case."""
    folder = pattern_folder(pattern)
    stem, _ = split_suffix(rest := str(Path(pattern).relative_to(folder)))
    return folder, stem + "".join(f"[{c.lower()}{c.upper()}]" for c in rest[len(stem) :])


def split_numbers(text: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The words of a name, in lower case, and the numbers between them."""
    parts = re.split("([0-9]+)", text.lower())
    return tuple(parts[::2]), tuple(map(int, parts[1::2]))


def without_suffix(path: Path) -> str:
    return split_suffix(str(path))[0]


def _natural_key(path: Path) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]+)", without_suffix(path).lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
