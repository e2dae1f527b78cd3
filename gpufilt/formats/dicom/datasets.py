"""Reads a file's dataset, up to its pixels.

pydicom takes longer over a scanner's header than over the pixels. But the files of a series have the same
attributes, and differ in few values. So only the elements whose bytes differ from those in an earlier file
are parsed, and the others are shared with it.
"""

import io
import itertools
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from pydicom import Dataset, filereader
from pydicom.datadict import keyword_for_tag, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

UNDEFINED_LENGTH = 0xFFFFFFFF  # of a sequence that has a mark at its end, such as compressed pixels
_PIXEL_TAGS = frozenset(map(tag_for_keyword, ("PixelData", "FloatPixelData", "DoubleFloatPixelData")))
_DEFERRED_BYTES = 1 << 16  # longer values are only read when they are asked for
_MOST_BYTES = 1 << 20  # of a header that others are compared with
_CHARACTER_SET = 0x00080005
_PIXEL_DESCRIPTION = range(0x00280000, 0x00280104)  # up to whether they have a sign


class PixelElement(NamedTuple):
    keyword: str
    vr: str | None
    offset: int  # of its value; in a deflated file, among the inflated bytes
    length: int


@dataclass
class PixelFinder:
    """A `stop_when` for pydicom, which stops it at the pixels and notes where they are."""

    handle: BinaryIO
    found: PixelElement | None = None

    def __call__(self, tag: BaseTag, vr: str | None, length: int) -> bool:
        if int(tag) not in _PIXEL_TAGS:
            return False
        self.found = PixelElement(keyword_for_tag(tag), vr, self.handle.tell(), length)
        return True


class _Model(NamedTuple):
    syntax: object
    dataset: Dataset  # whose elements are converted as they are asked for, and then serve every lookalike
    stored: list[tuple[BaseTag, bytes]]  # each element, as it is in the file
    is_implicit: bool
    is_little_endian: bool


class DatasetReader:
    """Reads the datasets of several files, each up to its pixels."""

    def __init__(self) -> None:
        self._model: _Model | None = None

    def read(self, handle: io.BufferedReader, syntax: object) -> tuple[Dataset, PixelElement | None]:
        """The handle is at the dataset's start."""
        start, model = handle.tell(), self._model
        if model and model.syntax == syntax:
            with suppress(EOFError, NotImplementedError):  # `read_partial` has its own way with such damage
                if found := _read_like(model, handle):
                    return found
        handle.seek(0)
        finder = PixelFinder(handle)
        dataset = filereader.read_partial(handle, finder, _DEFERRED_BYTES, force=True)
        if finder.found:
            self._model = _model_of(dataset, syntax, handle, range(start, handle.tell()))
        return dataset, finder.found


def _model_of(dataset: Dataset, syntax: object, handle: io.BufferedReader, span: range) -> _Model | None:
    """None unless the elements lie in that span of the file, one after the other."""
    elements: list[Any] = list(dataset.values())  # as they are, without converting them
    raw = next((each for each in elements if isinstance(each, RawDataElement)), None)
    if not raw or len(span) > _MOST_BYTES:
        return None

    def start_of(element: Any) -> int:
        """Its tag, type and length come before its value."""
        value_at = element.value_tell if isinstance(element, RawDataElement) else element.file_tell
        return value_at - (12 if not raw.is_implicit_VR and element.VR in EXPLICIT_VR_LENGTH_32 else 8)

    handle.seek(span.start)
    content, stored = handle.read(len(span)), []
    bounds = [0, *(start_of(element) - span.start for element in elements[1:]), len(span)]
    for element, (start, stop) in zip(elements, itertools.pairwise(bounds), strict=True):
        tag = struct.pack("<HH" if raw.is_little_endian else ">HH", *divmod(element.tag, 1 << 16))
        if not content[start:stop].startswith(tag):
            return None
        stored.append((element.tag, content[start:stop]))
    return _Model(syntax, dataset, stored, raw.is_implicit_VR, raw.is_little_endian)


def _read_like(model: _Model, handle: io.BufferedReader) -> tuple[Dataset, PixelElement] | None:
    """None unless it has the same attributes, and they are to be read in the same way."""
    finder, character_set = PixelFinder(handle), model.dataset.original_character_set

    def stops(tag: BaseTag, vr: str | None, length: int) -> bool:
        """At the pixels, and at a value that is too long to read here."""
        return finder(tag, vr, length) or _MOST_BYTES < length < UNDEFINED_LENGTH

    # It parses each element from wherever the handle then is.
    parsed = filereader.data_element_generator(
        handle, model.is_implicit, model.is_little_endian, stops, encoding=character_set
    )
    elements = dict(model.dataset.items())
    for tag, stored in model.stored:
        content = handle.read(len(stored))
        is_deferred = len(stored) > _DEFERRED_BYTES  # so the model's dataset lacks its value
        if content != stored or is_deferred:
            handle.seek(-len(content), io.SEEK_CUR)
            if _bears_on_others(tag) or (element := next(parsed, None)) is None or element.tag != tag:
                return None
            elements[tag] = element
    if next(parsed, None) is not None or not finder.found:
        return None
    dataset = Dataset(elements)
    dataset.set_original_encoding(model.is_implicit, model.is_little_endian, character_set)
    return dataset, finder.found


def _bears_on_others(tag: BaseTag) -> bool:
    """These decide the letters, the sign or the private type that other elements' bytes are read as."""
    return tag == _CHARACTER_SET or int(tag) in _PIXEL_DESCRIPTION or tag.is_private_creator
