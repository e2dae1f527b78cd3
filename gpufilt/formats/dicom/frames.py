"""The frames in one DICOM file. Only what is named here is kept, and nothing is about the patient."""

import io
import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydicom import uid

from gpufilt.formats.dicom.contrasts import Contrast, read_contrast
from gpufilt.formats.dicom.datasets import DatasetReader
from gpufilt.formats.dicom.header import Attributes, discreetly, read_header
from gpufilt.formats.dicom.moments import Moment, read_moment
from gpufilt.formats.dicom.pixels import Pixels, locate_pixels
from gpufilt.formats.shared.stored import StoredFile

IDENTITY = (1.0, 0.0)
# The private attributes that count the slices in a mosaic: Siemens' and United Imaging's.
_MOSAIC_COUNTS = (("SIEMENS MR HEADER", 0x0019, 0x0A), ("Image Private Header", 0x0065, 0x50))
_PIXEL_SPACINGS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
)


@dataclass(frozen=True)
class Plane:
    """Where a frame lies, in millimetres. What the file does not say is empty, 0 or None."""

    position: tuple[float, ...]  # of the centre of its first pixel
    orientation: tuple[float, ...]  # the directions along a row and along a column
    spacing: tuple[float, ...]  # between rows and between columns
    slice_step: float  # as stated; negative if the file's frames run against the normal
    slice_number: float | None  # orders the slices where `position` cannot


class Refusal(NamedTuple):
    content: str
    hint: str


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Pixels
    index: int  # within the file
    instance: str
    number: float | None  # of the file within its series
    series: str
    series_number: float | None
    stands_alone: bool  # its file is a whole image, which no other file continues
    plane: Plane
    moment: Moment
    contrast: Contrast
    is_ct: bool
    rescale: tuple[float, float]  # slope and intercept
    refusal: Refusal | None  # if it cannot be read rightly

    @property
    def numbering(self) -> tuple[float, int]:
        return self.number or 0, self.index

    @property
    def file_name(self) -> str:
        return self.pixels.file.path.name


def read_frames(file: StoredFile, datasets: DatasetReader) -> tuple[uid.UID, list[Frame]]:
    """The file's SOP class, and its frames. It has none if it is cut short, or is no image."""
    with file.open() as raw, discreetly(file):
        handle = io.BufferedReader(raw)
        try:
            header = read_header(handle, datasets)
            if header.pixel_element is None:
                return header.sop_class, []
            pixels = locate_pixels(file, handle, header, header.pixel_element)
        finally:
            handle.detach()  # or it would close the file
        return header.sop_class, _frames(Attributes([header.dataset]), pixels)


def _frames(top: Attributes, pixels: Pixels) -> list[Frame]:
    shared = Attributes(top.values("SharedFunctionalGroupsSequence"), top)
    groups = top.values("PerFrameFunctionalGroupsSequence")[: pixels.count]
    if 0 < len(groups) < pixels.count:
        raise pixels.file.damaged(f"it describes {len(groups)} frames, but holds {pixels.count}")
    by_frame = [Attributes([group], shared) for group in groups] or [shared] * pixels.count
    # Otherwise a position at the top of the file is that of its first frame alone.
    has_positions = bool(by_frame[0].values("PlanePositionSequence"))
    movie_times = [] if has_positions else _movie_times(top, pixels.count)
    moments = [read_moment(attributes, index, movie_times) for index, attributes in enumerate(by_frame)]
    is_one_time = len({moment.position for moment in moments}) == 1
    is_stack = pixels.count > 1 and is_one_time and not has_positions
    refusal = _refusal(top, pixels, has_positions)

    frames = []
    for index, (attributes, moment) in enumerate(zip(by_frame, moments, strict=True)):
        plane = _plane(attributes, index, is_stack)
        is_located = bool(plane.position) and plane.slice_number is None
        orders_itself = bool(moment.position) or plane.slice_number is not None
        frames.append(
            Frame(
                pixels,
                index,
                instance=top.text("SOPInstanceUID"),
                number=top.number("ImageIndex", "InstanceNumber"),
                series=top.text("SeriesInstanceUID"),
                series_number=top.number("SeriesNumber"),
                stands_alone=pixels.count > 1 and orders_itself and not (groups or is_located),
                plane=plane,
                moment=moment,
                contrast=read_contrast(attributes, index),
                is_ct=top.text("Modality") == "CT",
                rescale=_rescale(attributes),
                refusal=refusal or _mapping_refusal(attributes),
            )
        )
    return frames


def _movie_times(top: Attributes, count: int) -> list[float]:
    """The seconds from the first frame to each; none unless the file is a movie."""
    if count == 1 or top.values("GridFrameOffsetVector") or top.values("SliceLocationVector"):
        return []
    if len(steps := top.numbers("FrameTimeVector")) >= count:
        return [milliseconds / 1000 for milliseconds in itertools.accumulate(steps)]
    if (step := top.number("FrameTime")) is not None:
        return [index * step / 1000 for index in range(count)]
    return []


def _plane(attributes: Attributes, index: int, is_stack: bool) -> Plane:
    """`is_stack` says that the file's frames are slices, and that it places only the first."""
    slice_vector = attributes.values("SliceVector")  # of a reconstruction in nuclear medicine
    placing = attributes
    if slice_vector and not attributes.values("ImagePositionPatient"):
        placing = Attributes(attributes.values("DetectorInformationSequence")[:1], attributes)
    position, orientation = (
        placing.numbers("ImagePositionPatient"),
        placing.numbers("ImageOrientationPatient"),
    )
    normal = _normal(orientation)
    if len(position) != 3 or normal is None:
        position, orientation = (), ()
    spacing = attributes.numbers(*_PIXEL_SPACINGS)
    if len(spacing) != 2 or min(spacing) <= 0:
        spacing = ()
    step = attributes.number("SpacingBetweenSlices") or attributes.number("SliceThickness") or 0

    offsets = attributes.values("GridFrameOffsetVector") or attributes.values("SliceLocationVector")
    slice_number: float | None = None
    if offsets:
        slice_number, step = float(offsets[index]), abs(step)
        distance = slice_number - float(offsets[0])
    elif slice_vector or (is_stack and position):
        slice_number = slice_vector[index] - 1 if slice_vector else index
        distance = slice_number * step
    else:
        if not position:
            in_volume = attributes.numbers("ImagePositionVolume")  # of 3D ultrasound
            slice_number = in_volume[2] if in_volume else attributes.number("InStackPositionNumber")
        return Plane(position, orientation, spacing, abs(step), slice_number)

    if position and normal is not None and (offsets or step):
        return Plane(tuple((position + distance * normal).tolist()), orientation, spacing, step, None)
    return Plane(position, orientation, spacing, step, slice_number)


@lru_cache(1)  # since most frames lie like the one before
def _normal(orientation: tuple[float, ...]) -> np.ndarray | None:
    if len(orientation) != 6:
        return None
    normal = np.cross(orientation[:3], orientation[3:])
    return normal / np.linalg.norm(normal) if normal.any() else None


def _rescale(attributes: Attributes) -> tuple[float, float]:
    """The modality's rescale or, where there is none, the mapping to real-world values."""
    return next(filter(None, _real_world_lines(attributes)), _modality_rescale(attributes))


def _modality_rescale(attributes: Attributes) -> tuple[float, float]:
    slope = attributes.numbers("RescaleSlope", "DoseGridScaling") or (1.0,)
    return slope[0], (attributes.numbers("RescaleIntercept") or (0.0,))[0]


def _real_world_lines(attributes: Attributes) -> set[tuple[float, float] | None]:
    """The slope and intercept of each mapping that stands in place of a rescale. None for a LUT."""
    lines: set[tuple[float, float] | None] = set()
    if _modality_rescale(attributes) == IDENTITY:
        for item in attributes.values("RealWorldValueMappingSequence"):
            mapping = Attributes([item])
            slope = mapping.numbers("RealWorldValueSlope") or (1.0,)
            intercept = mapping.numbers("RealWorldValueIntercept") or (0.0,)
            lines.add(None if mapping.values("RealWorldValueLUTData") else (slope[0], intercept[0]))
    return lines


def _mapping_refusal(attributes: Attributes) -> Refusal | None:
    lines = _real_world_lines(attributes)
    if None in lines:
        return Refusal("values that go through a real-world LUT", "Apply it first, as with highdicom")
    if len(lines) > 1:
        return Refusal("values with several real-world mappings", "Apply one first, as with highdicom")
    return None


def _refusal(top: Attributes, pixels: Pixels, has_positions: bool) -> Refusal | None:
    is_mosaic = bool({"MOSAIC", "VFRAME"} & set(top.words("ImageType")))
    is_mosaic |= any((top.private_number(*count) or 0) > 1 for count in _MOSAIC_COUNTS)
    if is_mosaic and not has_positions:  # a scanner that unpacks a mosaic may leave its name
        return Refusal("a mosaic of slices", "Convert it first, as with dcm2niix")
    if top.values("TotalPixelMatrixRows"):
        return Refusal("a slide in tiles", "Convert it first, as with Bio-Formats")
    if top.values("ModalityLUTSequence"):
        return Refusal(
            "values that go through a modality LUT", "Apply it first, as with pydicom's apply_modality_lut"
        )
    if pixels.photometric == "PALETTE COLOR":
        return Refusal("palette colours", "Convert it to RGB first, as with gdcmconv --apply-lut")
    if not pixels.is_decodable:
        compression = "a private compression"
        if not pixels.syntax.is_private:
            compression = f"the compression {pixels.syntax.name}"
        return Refusal(compression, "Decompress it first, as with gdcmconv --raw")
    return None
