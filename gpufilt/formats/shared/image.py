"""What is known of an image before a voxel is read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpufilt.core.optics import Optics
from gpufilt.core.units import Quantity
from gpufilt.errors import InputError
from gpufilt.formats.shared.axis_maps import AxisMaps, source_of
from gpufilt.formats.shared.headers import Headers, LastRead
from gpufilt.formats.shared.placement import Placement
from gpufilt.messages import Message

MIN_IS_WHITE, MIN_IS_BLACK, RGB, PALETTE, YCBCR = 0, 1, 2, 3, 6  # TIFF's photometric codes
UNASSOCIATED_ALPHA = 2  # TIFF's extra-sample code
PIXEL = "pixel"  # the unit of an origin along an axis whose spacing is unknown


class RawLayout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int


@dataclass(frozen=True)
class ReadOptions:
    """How the user asks for an input to be read."""

    axes: str | None = None
    series: int | None = None
    allow_gaps: bool = False
    voxel_size: Mapping[str, float] | None = None  # micrometres by "Z", "Y", "X"; overrides the file's
    threads: int = 1
    frame_interval: float | None = None  # seconds; overrides the file's
    dataset: str | None = None  # a path inside an HDF5 file
    raw: RawLayout | None = None
    unlabelled_like: str = ""  # a file with no labels takes the last of these axes
    wants_result: bool = False  # of an HDF5 file, the dataset that gpufilt wrote last, for its history
    join: str | None = None  # the axis along which the input's parts are put end to end
    parts: tuple[str, ...] = ()  # their names, if the input's own is only the first
    download_memory: int = 128 << 20  # for what a server was asked for, until it is decoded
    headers: Headers = field(default_factory=Headers, repr=False, compare=False)
    last_read: LastRead = field(default_factory=LastRead, repr=False, compare=False)


class ZarrOptions(NamedTuple):
    """None leaves the choice to the writer. Sides are along Z, Y and X."""

    levels: int | None = None
    chunks: tuple[int, ...] | None = None
    shards: tuple[int, ...] | None = None
    may_shard: bool = True
    ngff: str = "0.5"


@dataclass(frozen=True)
class WriteOptions:
    """How the user asks for results to be written."""

    output: str | None = None  # -o, as typed: a trailing slash means a folder of slices
    out_dir: str | None = None  # -d
    # Empty unless the user chose. In an output's plan both are settled.
    format: str = ""
    compression: str = ""
    overwrite: bool = False
    threads: int = 1
    kept_folder: Path | None = None  # in which a shared output is made, and which outlasts a failure
    history: str = ""  # a recipe of every run that led to the output
    zarr: ZarrOptions = field(default_factory=ZarrOptions)

    @property
    def is_compressed(self) -> bool:
        return self.compression != "none"


@dataclass(frozen=True)
class SeriesInfo:
    """One of the real images in a file."""

    index: int
    name: str
    axes: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Metadata:
    """What an output inherits from its input, beyond axes and voxel size. Only sinks look inside."""

    # Calibration, in the file's own units.
    spacing: Mapping[str, Quantity] = field(default_factory=dict)  # by "Z", "Y", "X" and "T"
    origin: Mapping[str, Quantity] = field(default_factory=dict)  # position and time of the first voxel
    placement: Placement | None = None  # of the input, even after a crop: see `Placement.following`
    channel_optics: tuple[Optics, ...] = ()
    # Display.
    channel_names: tuple[str, ...] = ()
    channel_luts: tuple[np.ndarray, ...] = ()  # uint8 (3, 256) each
    colormap: np.ndarray | None = None  # a TIFF palette that is only a display LUT
    photometric: int = MIN_IS_BLACK  # TIFF's code for what the samples mean
    extra_samples: tuple[int, ...] = ()  # TIFF's codes for the samples after the colours
    orientation: int = 1  # TIFF's and Exif's code
    icc_profile: bytes | None = None
    # The input's own arrangement: with axes of length 1, and "Q" or "I" where it has no label.
    stored_axes: str = ""
    stored_shape: tuple[int, ...] = ()
    slice_names: tuple[str, ...] = ()  # without suffix, if it is a set of slices
    slice_origins: tuple[Mapping[str, Quantity], ...] = ()  # and the origin of each
    axis_maps: AxisMaps = field(default_factory=dict)  # empty unless it was cropped, rescaled or projected
    # How it was made. Writers take neither from here, but from `WriteOptions`.
    history: str = ""
    commands: tuple[tuple[str, str], ...] = ()  # what versions up to 0.2 logged: version and command, by run
    # Passed on unread to an output of the same kind.
    title: str = ""
    description: str = ""
    resolution: tuple[tuple[int, int], tuple[int, int], int] | None = None  # TIFF's X, Y and unit tags
    imagej: Mapping[str, Any] = field(default_factory=dict)
    shaped: Mapping[str, Any] = field(default_factory=dict)  # the JSON description that tifffile writes
    ome_channels: tuple[Mapping[str, str], ...] = ()
    ome_planes: tuple[Mapping[str, str], ...] = ()
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()
    hdf5: Any = None  # an `hdf5.labels.Place`
    zarr: Any = None  # a `zarr.ngff_read.Pyramid`
    header: Any = None  # of an MRC, NIfTI or NRRD file, in the class that its module has for it

    def step_and_start(self, axis: str) -> tuple[Quantity, Quantity]:
        """Spacing and origin, for a format that must state them. Unknown ones count the input's voxels."""
        along = source_of(self.axis_maps, axis)[1]  # a projection is as thick as all its planes
        input_step = along.input_spacing or Quantity(1, "")
        step = self.spacing.get(axis) or input_step._replace(value=input_step.value * along.scale)
        start = self.origin.get(axis, Quantity(0, step.unit))
        return step, Quantity(start.value * step.value, step.unit) if start.unit == PIXEL else start


@dataclass(frozen=True)
class ImageInfo:
    """An image as it is read.

    `axes` names `shape`: leading axes in file order, then "YX", then "S" if samples (colours) are
    interleaved. No letter repeats. Only "Z", "Y" and "X" are filtered. "Z" may stand anywhere among the
    leading axes ("TZCYX"), and "S" last among them when colours are stored as planes. Leading axes of
    length 1 are left out.
    """

    name: str  # the input as the user gave it
    format: str  # the name of its record in the registry; of a slice, for slices
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype  # as delivered: native byte order, 1-bit as uint8 0/255, float16 as float32
    files: tuple[Path, ...]  # every file that is read
    voxel_size: Mapping[str, float] = field(default_factory=dict)  # micrometres; unknown axes are absent
    alpha: tuple[int, ...] = ()  # indices along "S" that are copied, not filtered
    metadata: Metadata = field(default_factory=Metadata)
    series: tuple[SeriesInfo, ...] = ()  # all real images of the file, the one that is read among them
    notes: tuple[str, ...] = ()  # for the report: how the file was understood
    warnings: tuple[str, ...] = ()
    # Gain and offset of a linear calibration that is not the identity: value = gain * voxel + offset.
    value_scale: tuple[float, float] | None = None

    @property
    def leading_axes(self) -> str:
        return self.axes[: self.axes.index("Y")]

    @property
    def plane_shape(self) -> tuple[int, ...]:
        """(Y, X) or (Y, X, S)."""
        return self.shape[self.axes.index("Y") :]

    @property
    def plane_count(self) -> int:
        return math.prod(self.shape[: self.axes.index("Y")])

    @property
    def plane_bytes(self) -> int:
        return math.prod(self.plane_shape) * self.dtype.itemsize

    @property
    def bare_spacing(self) -> dict[str, float]:
        """The steps that have no known unit, as ITK's. Empty if they are all 1, which says nothing."""
        steps = {axis: self.metadata.spacing.get(axis) for axis in self.axes}
        bare = {axis: step.value for axis, step in steps.items() if step and step.symbol is None}
        return {} if set(bare.values()) == {1} else bare

    @property
    def optics(self) -> tuple[Optics, ...]:
        """Those of each channel. Empty if the file states none, or describes other channels than it has."""
        stated = self.metadata.channel_optics
        return stated if len(stated) == self.size("C") and any(map(any, stated)) else ()

    @property
    def input_lengths(self) -> dict[str, int]:
        """By axis, before any change of shape."""
        if maps := self.metadata.axis_maps:
            return {axis: each.input_length for axis, each in maps.items()}
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def identity(self) -> frozenset[Path]:
        """Equal for two names of one image, such as two members of a multi-file OME set."""
        return frozenset(path.resolve() for path in self.files)

    def size(self, axis: str) -> int:
        """The length of an axis; 1 if the image has none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def rows(self, count: int) -> tuple[int, ...]:
        """The shape of so many whole rows of one plane."""
        return (1,) * len(self.leading_axes) + (count, *self.plane_shape[1:])


class SeveralImagesError(InputError):
    """A file holds several images and none was picked."""

    series: tuple[SeriesInfo, ...] = ()


def pick_series(name: str, series: Sequence[SeriesInfo], wanted: int | None) -> int:
    """The index of the image to read."""
    if wanted is None and len(series) == 1:
        return 0
    if wanted is not None and 0 <= wanted < len(series):
        return wanted
    shown = [
        f"{one.index}: {one.axes} {shape_text(one.shape)} {one.dtype} {one.name}".rstrip()
        for one in series[:20]
    ]
    listing = "; ".join(shown + ["..."] * (len(series) > len(shown)))
    if wanted is not None:
        raise InputError(f"{name} has no series {wanted}", f"Series count from 0, and it holds {listing}")
    error = SeveralImagesError(
        f"{name} holds {len(series)} images ({listing})", Message("Pick one with {--series:N}")
    )
    error.series = tuple(series)
    raise error


def colour_ramp(rgb: Sequence[int]) -> np.ndarray:
    """The LUT from black to a colour."""
    return np.linspace(0, list(rgb), 256, axis=1).round().astype(np.uint8)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
