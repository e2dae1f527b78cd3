"""The formats: a record for each, and how a file or a folder is matched to one.

A format's own modules never import this one, and are loaded when a file first needs them.
"""

import functools
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpufilt.errors import GpufiltError, InputError
from gpufilt.formats import dicom, hdf5, pictures, tiff, zarr
from gpufilt.formats.shared import lookalikes
from gpufilt.formats.shared.image import ReadOptions
from gpufilt.formats.shared.stored import StoredFile, reading
from gpufilt.formats.shared.voxels import StoredImage

_HEAD_BYTES = 1 << 14  # in which a signature is looked for


class Slice(IntEnum):
    """Whether a file counts as a slice. In a folder, only those of the highest rank do."""

    NEVER = 0
    IF_ALONE = 1
    ALWAYS = 2


@dataclass(frozen=True)
class Format:
    """Functions are named as "module:function", from this package down."""

    name: str  # in --format and `ImageInfo.format`
    title: str  # in messages
    suffixes: tuple[str, ...]  # the first is written
    signature: bytes | None = None  # a regular expression for a file's start; empty if any start will do
    reader: str = ""  # (StoredFile, ReadOptions) -> StoredImage
    writer: str = ""  # (Path, ImageInfo, WriteOptions) -> OutputPlan, which refuses what it cannot hold
    header_joiner: str = ""  # (parts, axis) -> the `Metadata.header` of the joined image
    attachment: str = ""  # (Path) -> the Path of a file that may belong to it, and is no image by itself
    becomes: str = ""  # in a batch; by default itself, or ome.tif if it has no writer
    axis_order: str = ""  # if it holds axes in this order only, into which an input is then read
    compressions: tuple[str, ...] = ("none",)  # the first is the default
    as_slice: Slice = Slice.NEVER
    holds_channels: bool = True  # so that a slice keeps them in one file
    is_folder: Callable[[Path], bool] | None = None  # recognises a folder that is one input
    folder_reader: str = ""  # (name, ReadOptions) -> StoredImage
    is_shared: bool = False  # it is written as a folder, which several machines can fill side by side
    is_sidecar: bool = False  # it describes files beside it, and is no further image in their folder
    is_self_contained: bool = False  # its reader looks at no other file, and at no voxel
    holds_placement: bool = False
    holds_bare_spacing: bool = False  # one that has no unit
    holds_channel_names: bool = False
    holds_optics: bool = False
    needs: tuple[str, str] | None = None  # a library, and the extra that installs it
    newest_python: tuple[int, int] | None = None  # if the extra leaves the library out on later ones
    is_file: Callable[[Path], bool] | None = None  # recognises a file whose signature is not at its start

    @property
    def kinds(self) -> tuple[str, ...]:
        """What `ImageInfo.format` may be. A record for several kinds of file names each in its signature."""
        return tuple(re.compile(self.signature or b"").groupindex) or (self.name,)

    @property
    def successor(self) -> "Format":
        return FORMATS[self.becomes or (self.name if self.writer else "ome.tif")]

    def recognises(self, path: Path, head: bytes) -> bool:
        """By its content, of which `head` is the start."""
        if self.signature is not None and re.match(self.signature, head, re.DOTALL):
            return True
        return bool(self.is_file and self.is_file(path))

    def load(self, function: str, name: object, error: type[GpufiltError]) -> Callable[..., Any]:
        """One of its functions, for the file `name`. Raises `error` if an extra is missing."""
        if self.needs and not find_spec(self.needs[0]):
            library, extra = self.needs
            if self.newest_python and sys.version_info[:2] > self.newest_python:
                python = "Python {}.{}".format(*self.newest_python)
                raise error(
                    f"{name} is in the {self.title} format, which needs {library}, "
                    f"and the {extra} extra has that only up to {python}",
                    f"Install gpufilt under {python}. {install_hint(extra)}",
                )
            raise error(
                f"{name} is in the {self.title} format, which needs the {extra} extra", install_hint(extra)
            )
        module, _, attribute = function.partition(":")
        return getattr(import_module(f"{__package__}.{module}"), attribute)


_WITH_CHANNELS: dict[str, Any] = {"holds_channel_names": True, "holds_optics": True}
_TIFF: dict[str, Any] = {"signature": rb"II[*+]\0|MM\0[*+]", "reader": "tiff.read:read_tiff"}
_WRITTEN_TIFF: dict[str, Any] = {
    **_TIFF,
    **_WITH_CHANNELS,
    "writer": "tiff.write:plan_tiff",
    "compressions": ("none", "zlib", "zstd", "lzw"),
    "as_slice": Slice.ALWAYS,
}
_HDF5: dict[str, Any] = {"signature": hdf5.SIGNATURE, "is_file": hdf5.is_hdf5, "needs": ("h5py", "formats")}
_NIFTI: dict[str, Any] = {
    **_WITH_CHANNELS,
    "reader": "nifti.read:read_nifti",
    "writer": "nifti.write:plan_nifti",
    "header_joiner": "nifti.write:joined_header",
    "needs": ("nibabel", "formats"),
    "holds_placement": True,
    "holds_bare_spacing": True,
}
_NRRD: dict[str, Any] = {
    **_WITH_CHANNELS,
    "signature": rb"NRRD000",
    "reader": "nrrd.read:read_nrrd",
    "header_joiner": "nrrd.keys:joined_header",
    "needs": ("nrrd", "formats"),
}
_MRC: dict[str, Any] = {"header_joiner": "mrc.write:joined_header", "needs": ("mrcfile", "formats")}
_MRC_SIGNATURE = rb".{208}MAP|.{64}(\0{0,3}[\1-\3]\0{0,3}){3}"  # or, in an old file, the numbers of the axes


def _is_dicom_folder(path: Path) -> bool:
    """JPEGs and their like beside a scan are previews. Other slices win if they are more and larger."""
    with suppress(OSError):
        members = list(os.scandir(path))
        scans = filter(dicom.is_dicom, (Path(member) for member in members if not slice_rank(member)))
        if first := next(scans, None):
            images = (member for member in members if named_format(member) is not FORMATS["picture"])
            if not (slices := [member for member in images if slice_rank(member) and member.is_file()]):
                return True
            scan_sizes = [scan.stat().st_size for scan in (first, *scans)]
            slice_bytes = sum(each.stat().st_size for each in slices)
            return len(scan_sizes) >= len(slices) or sum(scan_sizes) >= slice_bytes
    return False


# fmt: off
FORMATS = {format.name: format for format in (
    Format("tif", "TIFF", tiff.SUFFIXES, **_WRITTEN_TIFF, holds_bare_spacing=True, is_self_contained=True),
    Format("ome.tif", "TIFF", tuple(f".ome{suffix}" for suffix in tiff.SUFFIXES), **_WRITTEN_TIFF),
    Format("imagej", "TIFF", tiff.SUFFIXES, **_WRITTEN_TIFF, becomes="tif", axis_order="TZCYXS",
           holds_bare_spacing=True, is_self_contained=True),
    Format("companion", "OME-XML", (".ome",), b"", "tiff.read:read_companion", is_sidecar=True),
    Format("lsm", "TIFF", (".lsm",), **_TIFF),
    Format("stk", "TIFF", (".stk",), **_TIFF),
    Format("png", "PNG", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n", "png.read:read_png", "png.write:plan_png",
           compressions=("zlib",), as_slice=Slice.ALWAYS, holds_channels=False),
    Format("picture", "JPEG, BMP, GIF, WebP or JPEG 2000", pictures.SUFFIXES, pictures.SIGNATURE,
           "pictures.read:read_picture", becomes="png", as_slice=Slice.ALWAYS),
    Format("npy", "NumPy", (".npy",), rb"\x93NUMPY", "npy:read_npy", "npy:plan_npy",
           as_slice=Slice.IF_ALONE, is_self_contained=True),
    Format("zarr", "Zarr", (".zarr", ".ome.zarr"), writer="zarr.store:plan_zarr", is_shared=True,
           compressions=("blosc", "none", "zlib", "zstd"), needs=("zarr", "cluster"),
           is_folder=zarr.is_node, folder_reader="zarr.source:read_zarr", holds_bare_spacing=True,
           holds_channel_names=True),
    Format("ozx", "zipped Zarr", (".ozx", ".zip", ".zarr.zip", ".ome.zarr.zip"), b"",
           "zarr.source:read_zipped", becomes="zarr", needs=("zarr", "cluster")),
    Format("h5", "HDF5", hdf5.SUFFIXES, reader="hdf5.read:read_hdf5",
           writer="hdf5.write:plan_hdf5", compressions=("none", "zlib"), attachment="hdf5.bdv:description",
           **_HDF5, **_WITH_CHANNELS),
    Format("bdv", "BigDataViewer", (".h5",), reader="hdf5.read:read_hdf5", becomes="h5", **_HDF5),
    Format("ims", "Imaris", (".ims",), reader="hdf5.imaris:read_imaris", **_HDF5),
    Format("czi", "CZI", (".czi",), rb"ZISRAWFILE", "czi.read:read_czi", needs=("pylibCZIrw", "formats"),
           newest_python=(3, 13)),
    Format("nd2", "ND2", (".nd2",), rb"\xda\xce\xbe\x0a|\0\0\0\x0cjP  ", "nd2:read_nd2",
           needs=("nd2", "formats")),
    Format("lif", "LIF", (".lif",), rb"p\0\0\0.{4}\*", "lif:read_lif", needs=("liffile", "formats")),
    Format("dicom", "DICOM", dicom.SUFFIXES, b"", "dicom.read:read_dicom", needs=("pydicom", "formats"),
           is_folder=_is_dicom_folder, folder_reader="dicom.read:read_dicom_folder"),
    Format("nii", "NIfTI", (".nii",), rb".{344}n\+1|.{4}n\+2", **_NIFTI, is_self_contained=True),
    Format("nii.gz", "gzipped NIfTI", (".nii.gz",), b"", **_NIFTI, compressions=("zlib",)),
    Format("nrrd", "NRRD", (".nrrd",), **_NRRD, writer="nrrd.write:plan_nrrd", holds_placement=True,
           holds_bare_spacing=True, compressions=("none", "zlib")),
    Format("nhdr", "NRRD", (".nhdr",), **_NRRD, attachment="nrrd.read:detached_data"),
    Format("mrc", "MRC", (".mrc", ".map", ".rec", ".st", ".ali", ".mrcs"), _MRC_SIGNATURE,
           "mrc.read:read_mrc", "mrc.write:plan_mrc", **_MRC, is_self_contained=True),
    Format("mrc.gz", "MRC", (".map.gz", ".mrc.gz", ".rec.gz", ".st.gz", ".ali.gz", ".mrcs.gz"), b"",
           "mrc.read:read_mrc", becomes="mrc", **_MRC),
    Format("raw", "raw", (".raw", ".vol", ".bin"), b"", "raw:read_raw", "raw:plan_raw"),
)}
# fmt: on
REMOTE_ZARR = replace(
    FORMATS["zarr"],
    title="remote Zarr",
    reader="zarr.source:read_remote",  # (Url, ReadOptions) -> StoredImage
    writer="zarr.upload:plan_upload",
    needs=("obstore", "cluster"),
)
WRITTEN = {name: format for name, format in FORMATS.items() if format.writer}

# The earliest record has a suffix that several share.
_BY_SUFFIX = {suffix: format for format in reversed(FORMATS.values()) for suffix in format.suffixes}


def written_name(typed: str) -> str:
    """--format also takes a format's suffixes, such as ome.zarr or .tiff, in any letter case."""
    format = _BY_SUFFIX.get("." + typed.lower().removeprefix("."))
    return format.name if format and format.writer else typed


def install_hint(extra: str) -> str:
    return f'In gpufilt\'s source folder, run: pip install ".[{extra}]"'


def split_suffix(name: str) -> tuple[str, Format | None]:
    """A name's stem, and the format that its suffix promises in any letter case."""
    dot = name.find(".")
    while dot >= 0:  # the longest suffix decides
        if format := _BY_SUFFIX.get(name[dot:].lower()):
            return name[:dot], format
        dot = name.find(".", dot + 1)
    return name, None


@functools.cache
def format_of_kind(kind: str) -> Format:
    return next(format for format in FORMATS.values() if kind in format.kinds)


def named_format(path: Path | os.DirEntry[str]) -> Format | None:
    return split_suffix(path.name)[1]


def slice_rank(path: Path | os.DirEntry[str]) -> Slice:
    format = named_format(path)
    return format.as_slice if format and not path.name.startswith(".") else Slice.NEVER


def file_format(path: Path) -> Format | None:
    """By its name, unless it is one of DICOM's nameless files."""
    return named_format(path) or (FORMATS["dicom"] if dicom.is_dicom(path) else None)


def folder_format(path: Path) -> Format | None:
    """By its name or its content: an image inside a plate, or one level of a pyramid, has no suffix."""
    named = named_format(path)
    if named and named.is_shared:
        return named
    return next((one for one in FORMATS.values() if one.is_folder and one.is_folder(path)), None)


def attachment_of(path: Path) -> Path | None:
    """Such as a detached header's data. None too for a file that cannot be read."""
    if (format := named_format(path)) and format.attachment:
        with suppress(GpufiltError), reading(path):
            return format.load(format.attachment, path, InputError)(path)
    return None


def read_file(path: Path, options: ReadOptions) -> StoredImage:
    """The headers of one image file."""
    if image := lookalikes.read_like_last(path, options):
        return image
    file = StoredFile(path)
    with reading(path):
        format = _checked_format(file)
        image = format.load(format.reader, path, InputError)(file, options)
        if format_of_kind(image.info.format).is_self_contained:
            lookalikes.remember(file, image, options)
        return image


def _checked_format(file: StoredFile) -> Format:
    """The one that the file's suffix promises, if its content agrees."""
    with file.open() as handle:
        head = handle.read(_HEAD_BYTES)
    promised = file_format(file.path)
    if promised and promised.recognises(file.path, head):
        return promised
    for found in FORMATS.values():
        if found.signature and found.recognises(file.path, head):
            title, suffix = found.title, found.suffixes[0]
            if (match := re.match(found.signature, head, re.DOTALL)) and (kind := match.lastgroup):
                title, suffix = kind.upper(), f".{kind}"
            raise InputError(
                f"{file.path} has the wrong suffix: it is a {title} file", f"Rename it to end in {suffix}"
            )
    if head.startswith(b"\x0e\x03\x13\x01"):
        raise InputError(f"{file.path} is in the older HDF4 format", "Convert it to HDF5 with h4toh5")
    if head.startswith(b"PK\3\4"):
        raise InputError(f"{file.path} is a ZIP archive", "Unzip it first")
    if head.startswith(b"\x1f\x8b"):
        raise InputError(f"{file.path} is gzipped", "Unpack it first")
    if file.path.suffix == ".xml" and (data := file.path.with_suffix(".h5")).is_file():
        raise InputError(f"{file.path} only describes an image", f"Open {data}, which is calibrated by it")
    titles = ", ".join(dict.fromkeys(format.title for format in FORMATS.values()))
    readable = f"gpufilt reads {titles}, and folders of slices"
    if promised is None:
        raise InputError(f"{file.path} is not an image of a known format", readable)
    file.require(8, "a header")
    raise InputError(f"{file.path} is not a {promised.title} file, despite its suffix", readable)
