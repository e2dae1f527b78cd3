"""The header of one DICOM file, and the attributes in it that apply to a frame."""

import io
import math
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pydicom
from pydicom import filereader, uid
from pydicom.datadict import tag_for_keyword
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag

from gpufilt.errors import GpufiltError
from gpufilt.formats.dicom.datasets import DatasetReader, PixelElement, PixelFinder
from gpufilt.formats.shared.stored import StoredFile

_DEFLATED_STEP = 1 << 12
# The functional groups, in which an enhanced file has for each frame what a classic one has at the top.
_GROUPS = (
    "PlanePositionSequence",
    "PlanePositionVolumeSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "TemporalPositionSequence",
    "CardiacSynchronizationSequence",
    "RespiratorySynchronizationSequence",
    "MRImageFrameTypeSequence",
    "MREchoSequence",
    "MRModifierSequence",
    "MRTimingAndRelatedParametersSequence",
    "MRDiffusionSequence",
    "DiffusionGradientDirectionSequence",
    "CTImageFrameTypeSequence",
    "CTXRayDetailsSequence",
    "CTReconstructionSequence",
    "MultienergyCTCharacteristicsSequence",
    "PETFrameTypeSequence",
    "ParametricMapFrameTypeSequence",
    "ImageDataTypeSequence",
    "SegmentIdentificationSequence",
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
)
_GROUP_TAGS = frozenset(map(tag_for_keyword, _GROUPS))


class Header(NamedTuple):
    dataset: pydicom.Dataset  # all that comes before the pixels
    syntax: uid.UID
    start: int  # of the dataset, after the file's meta information
    pixel_element: PixelElement | None
    sop_class: uid.UID  # empty if the file ends before it has said what it is


@contextmanager
def discreetly(file: StoredFile) -> Iterator[None]:
    """pydicom's warnings and errors may quote a patient's data, so only an error's kind is passed on."""
    # Each time, since a caller may have reset the filters.
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        yield
    except (GpufiltError, MemoryError):
        raise
    except Exception as error:
        raise file.damaged(f"it cannot be decoded as DICOM ({type(error).__name__})") from None


def read_header(handle: Any, datasets: DatasetReader) -> Header:
    filereader.read_preamble(handle, force=True)
    meta = filereader.read_dataset(handle, False, True, stop_when=lambda tag, *_: tag.group != 2)
    start, syntax = handle.tell(), meta.get("TransferSyntaxUID")
    if syntax == uid.DeflatedExplicitVRLittleEndian:  # pydicom would inflate all the pixels too
        finder = PixelFinder(_InflatedAsNeeded(handle))
        dataset = filereader.read_dataset(finder.handle, False, True, stop_when=finder)
        pixel_element = finder.found
    else:
        dataset, pixel_element = datasets.read(handle, syntax)

    if syntax:
        sop_class = meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    else:
        sop_class = dataset.get("SOPClassUID")
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        syntax = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return Header(dataset, syntax, start, pixel_element, uid.UID(sop_class or ""))


class _InflatedAsNeeded(io.BytesIO):
    """What the rest of a file inflates to. It holds only as much as has been read."""

    def __init__(self, deflated: io.BufferedReader) -> None:
        self._deflated, self._inflater = deflated, zlib.decompressobj(-zlib.MAX_WBITS)

    def read(self, count: int | None = -1) -> bytes:
        start = self.tell()
        end = math.inf if count is None or count < 0 else start + count
        while self.seek(0, io.SEEK_END) < end and (packed := self._deflated.read(_DEFLATED_STEP)):
            self.write(self._inflater.decompress(packed))
        self.seek(start)
        return super().read(count)


class Attributes:
    """A dataset's attributes by keyword, with those in its functional groups. The rest are the parent's.

    One that is absent or empty has no values.
    """

    def __init__(self, datasets: Iterable[pydicom.Dataset], parent: "Attributes | None" = None) -> None:
        self._parent = parent
        self._holders: dict[int, pydicom.Dataset] = {}
        self._values: dict[str, tuple[Any, ...]] = {}
        for dataset in datasets:
            self._add(dataset)

    def _add(self, dataset: pydicom.Dataset) -> None:
        for tag in map(int, dataset.keys()):
            self._holders[tag] = dataset
            if tag in _GROUP_TAGS and dataset[tag].value:
                self._add(dataset[tag].value[0])

    def _value(self, tag: int) -> Any:
        return self._holders[tag][BaseTag(tag)].value

    def values(self, keyword: str) -> tuple[Any, ...]:
        if keyword not in self._values:
            tag = tag_for_keyword(keyword)
            own = _as_tuple(self._value(tag)) if tag and tag in self._holders else ()
            self._values[keyword] = own or (self._parent.values(keyword) if self._parent else ())
        return self._values[keyword]

    def words(self, *keywords: str) -> tuple[str, ...]:
        """The values of the first of these attributes that has any."""
        return tuple(map(str, next(filter(None, map(self.values, keywords)), ())))

    def text(self, *keywords: str) -> str:
        return "".join(self.words(*keywords)[:1])

    def numbers(self, *keywords: str) -> tuple[float, ...]:
        """Of the first of these attributes that has any. Raises ValueError if they are no numbers."""
        numbers = tuple(map(float, next(filter(None, map(self.values, keywords)), ())))
        return numbers if all(map(math.isfinite, numbers)) else ()

    def number(self, *keywords: str) -> float | None:
        """For what an image can do without: None also where an anonymiser has written over the number."""
        with suppress(ValueError, TypeError, IndexError):
            return self.numbers(*keywords)[0]
        return None

    def private_number(self, creator: str, group: int, offset: int) -> float | None:
        """Elements 0x10 to 0xFF of a private group name the creators of its blocks of 256 elements."""
        for naming in sorted(self._holders.keys() & range(group << 16 | 0x10, group << 16 | 0x100)):
            with suppress(KeyError, ValueError, TypeError):
                if self._value(naming) == creator:
                    return float(self._value(group << 16 | (naming & 0xFF) << 8 | offset))
        return self._parent.private_number(creator, group, offset) if self._parent else None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, MultiValue | list | pydicom.Sequence):
        return tuple(value)
    return () if value is None or value == "" else (value,)
