"""From the name of an input to its source."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufilt.errors import InputError
from gpufilt.formats import zarr
from gpufilt.formats.axes import interpret
from gpufilt.formats.files.names import TIFF_KINDS, is_pattern, is_slice_name, kind_of
from gpufilt.formats.files.stored import StoredFile, reading
from gpufilt.formats.image import ImageInfo, ReadOptions, pick_series
from gpufilt.formats.planes import FileSource, StoredImage
from gpufilt.formats.slices.numbering import are_numbered_alike
from gpufilt.formats.slices.read import read_slices
from gpufilt.formats.source import Source

_SIGNATURES = {
    "tif": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "png": (b"\x89PNG\r\n\x1a\n",),
    "npy": (b"\x93NUMPY",),
    "jpeg": (b"\xff\xd8\xff",),
    "bmp": (b"BM",),
}
_READABLE = "gpufilt reads TIFF, PNG, JPEG, BMP, .npy and OME-Zarr, and folders of slices"


def open_source(name: str | os.PathLike[str], options: ReadOptions | None = None) -> Source:
    """Open a file, a folder of slices or a pattern. Raises InputError, naming the file.

    A file of several images without `options.series` raises SeveralImagesError, whose `series` lists them.
    """
    name, options = os.fspath(name), options or ReadOptions()
    path = Path(name)
    with reading(name):
        if name and path.is_dir() and zarr.is_zarr(path):
            if not zarr.is_installed():
                raise InputError(f"{name} is a Zarr, which needs the cluster extra", zarr.INSTALL_EXTRA)
            from gpufilt.formats.zarr.source import open_zarr

            return open_zarr(name, options)
        if "://" in name and not path.exists():
            raise InputError(f"{name} is a URL, and cannot be read", "Download it, or mount its file system")
        if is_pattern(name) or (name and path.is_dir()):
            stored = read_slices(name, options, read_file)
        elif name and path.exists():
            stored = read_file(path, options.series)
        else:
            raise InputError(f"{name} does not exist", "Check the name and the working folder")
        info = interpret(replace(stored.info, name=name), options)
    if not stored.info.series:
        pick_series(name, info.series, options.series)
    return FileSource(info, stored.planes, options.threads)


def read_file(path: Path, series: int | None) -> StoredImage:
    """The headers of one image file."""
    file = StoredFile(path)
    with reading(path):
        kind = _checked_kind(file)
        if kind == "tif":
            from gpufilt.formats.tiff.read import read_tiff

            return read_tiff(file, series)
        if kind == "npy":
            from gpufilt.formats.npy import read_npy

            return read_npy(file)
        if kind == "png":
            from gpufilt.formats.png.read import read_png

            return read_png(file)
        from gpufilt.formats.pictures import read_picture

        return read_picture(file, kind)


def _checked_kind(file: StoredFile) -> str:
    """The kind of a file's content, which must be what its suffix promises."""
    with file.open() as handle:
        start = handle.read(8)
    found = next((kind for kind, signatures in _SIGNATURES.items() if start.startswith(signatures)), None)
    promised = "tif" if kind_of(file.path) in TIFF_KINDS else kind_of(file.path)
    if found is not None and found == promised:
        return found
    if found is not None:
        raise InputError(
            f"{file.path} has the wrong suffix: it is a {_title(found)} file", f"Rename it to end in .{found}"
        )
    if start.startswith(b"PK\3\4"):
        raise InputError(f"{file.path} is a ZIP archive", "Unzip it first")
    if promised is None:
        raise InputError(f"{file.path} is not an image of a known format", _READABLE)
    file.require(8, "a header")
    raise InputError(f"{file.path} is not a {_title(promised)} file, despite its suffix", _READABLE)


def _title(kind: str) -> str:
    return {"tif": "TIFF", "npy": "NumPy"}.get(kind, kind.upper())


def batch_warning(infos: Sequence[ImageInfo]) -> str | None:
    """The warning due when the inputs seen so far are numbered single planes, each filtered in 2D."""
    planes = [Path(info.name) for info in infos if not set(info.leading_axes) - set("CS")]
    slices = [path for path in planes if is_slice_name(path.name)]
    if not are_numbered_alike(slices):
        return None
    return (
        "The inputs are numbered single planes, and each is filtered on its own in 2D. "
        f"To filter them as one volume, pass their folder ({slices[-1].parent}) or a pattern in quotes"
    )
