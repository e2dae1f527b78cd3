"""Where the frames of one DICOM file lie, and how each is decoded without touching the others."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from pydicom import encaps, uid
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.pixels.decoders.base import Decoder

from gpufilt.formats.dicom import plugin
from gpufilt.formats.dicom.datasets import UNDEFINED_LENGTH, PixelElement
from gpufilt.formats.dicom.header import Header, discreetly
from gpufilt.formats.shared.gzipped import GzippedFile
from gpufilt.formats.shared.stored import StoredFile

_ITEM_HEADER_BYTES = 8
_EMPTY_OFFSET_TABLE = b"\xfe\xff\x00\xe0\0\0\0\0"
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_CODESTREAM_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")  # JPEG and JPEG-LS; JPEG 2000
_BEST_RATIO = 1 << 16  # more than JPEG 2000 makes of a blank image, with the header counted in
CUT_SHORT = "it ends before its pixels do"


@dataclass(frozen=True, eq=False)
class Pixels:
    """The pixel data of one file."""

    file: StoredFile
    syntax: uid.UID
    dataset_start: int
    offset: int  # in a deflated file, among the inflated bytes
    options: Mapping[str, Any]  # for pydicom's decoder
    frame_bounds: Sequence[int] = ()  # of compressed frames: where each starts, and where the last ends

    @property
    def count(self) -> int:
        return self.options["number_of_frames"]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.options["rows"], self.options["columns"], self.options["samples_per_pixel"]

    @property
    def photometric(self) -> str:
        return self.options["photometric_interpretation"]

    @property
    def dtype(self) -> np.dtype:
        kind = "f" if "Float" in self.options["pixel_keyword"] else "ui"[self.options["pixel_representation"]]
        return np.dtype(f"{kind}{max(1, self.options['bits_allocated'] // 8)}")

    @property
    def possible_range(self) -> tuple[int, int]:
        """The least and the largest integer that its bits can store."""
        levels = 2 ** (self.options.get("bits_stored") or self.options["bits_allocated"])
        return (-levels // 2, levels // 2 - 1) if self.dtype.kind == "i" else (0, levels - 1)

    @property
    def frame_bits(self) -> int:
        rows, columns, samples = self.shape
        if self.photometric == "YBR_FULL_422":  # two pixels share their colour
            samples = 2
        return rows * columns * samples * self.options["bits_allocated"]

    @property
    def is_decodable(self) -> bool:
        if self.syntax == uid.RLELossless and self.options["bits_allocated"] == 1:
            return False
        try:
            return _decoder(self.syntax).is_available
        except NotImplementedError:
            return False

    @property
    def is_deflated(self) -> bool:
        return self.syntax == uid.DeflatedExplicitVRLittleEndian

    def content(self) -> StoredFile:
        """What `offset` counts in. For a deflated file it remembers how far it has been inflated."""
        if not self.is_deflated:
            return self.file
        length = self.offset + math.ceil(self.count * self.frame_bits / 8)
        return GzippedFile(self.file, self.dataset_start, length, window_bits=-zlib.MAX_WBITS)

    def decode(self, index: int, content: StoredFile) -> np.ndarray:
        """The stored values of one frame, given the result of `content`."""
        with content.open() as handle, discreetly(self.file):

            def read(start: int, stop: int) -> np.ndarray:
                content.fill(handle, start, buffer := np.empty(stop - start, np.uint8))
                return buffer

            if self.frame_bounds:
                fragments = read(*self.frame_bounds[index : index + 2])
                return self._decode_alone(_EMPTY_OFFSET_TABLE + fragments.tobytes())
            if self.options["bits_allocated"] == 1:
                return self._unpack_bits(index, read)
            if self.syntax.is_little_endian:
                start = self.offset + index * self.frame_bits // 8
                return self._decode_alone(read(start, start + self.frame_bits // 8).data)
            handle.seek(self.offset)  # bytes may be swapped in pairs, even across two frames
            return _decoder(self.syntax).as_array(handle, index=index, **self.options)[0]

    def _decode_alone(self, frame: bytes | memoryview) -> np.ndarray:
        options: dict[str, Any] = {**self.options, "number_of_frames": 1}
        return _decoder(self.syntax).as_array(frame, index=0, **options)[0]

    def _unpack_bits(self, index: int, read: Callable[[int, int], np.ndarray]) -> np.ndarray:
        """A frame may start in the middle of a byte."""
        start, skipped = divmod(8 * self.offset + index * self.frame_bits, 8)
        packed = read(start, start + math.ceil((skipped + self.frame_bits) / 8))
        return np.unpackbits(packed, bitorder="little")[skipped:][: self.frame_bits].reshape(self.shape[:2])


def locate_pixels(file: StoredFile, handle: BinaryIO, header: Header, element: PixelElement) -> Pixels:
    """Refuses a file that holds fewer or more frames than its header declares."""
    options = as_pixel_options(header.dataset, pixel_keyword=element.keyword, pixel_vr=element.vr)
    options.pop("extended_offsets", None)  # each frame is handed to the decoder alone
    pixels = Pixels(file, header.syntax, header.start, element.offset, options)
    if pixels.count < 1 or min(pixels.shape) < 1 or pixels.frame_bits < 1:
        raise file.damaged("its header's sizes are impossible")
    needed = math.ceil(pixels.count * pixels.frame_bits / 8)

    if element.length == UNDEFINED_LENGTH:  # compressed, as a sequence of fragments
        file.require_plausible(needed, file.size, _BEST_RATIO)
        if not pixels.is_decodable:  # it will be refused by name
            file.require_plausible(pixels.count, file.size, 1)
            return pixels
        return replace(pixels, frame_bounds=_frame_bounds(pixels, handle))

    file.require_plausible(needed, element.length, 1)
    spare_bytes = element.length - needed  # one may be there to make the length even
    if spare_bytes > 1 and 8 * spare_bytes >= pixels.frame_bits:
        raise file.damaged(f"it holds more frames than the {pixels.count} that its header declares")
    content = pixels.content()
    content.require(pixels.offset + needed, "the pixels that its header declares")
    if pixels.is_deflated:  # only inflating it tells whether it is whole
        with content.open() as raw:
            content.fill(raw, pixels.offset + needed - 1, np.empty(1, np.uint8))
    return pixels


def _frame_bounds(pixels: Pixels, handle: BinaryIO) -> list[int]:
    """Found once, since a search for each frame would pass over all those before it."""

    def read(offset: int, count: int) -> bytes:
        handle.seek(offset)
        return handle.read(count)

    handle.seek(pixels.offset)
    table = encaps.parse_basic_offsets(handle)
    _, fragments = encaps.parse_fragments(handle)
    if not fragments:
        raise pixels.file.damaged(CUT_SHORT)
    end = fragments[-1] + _ITEM_HEADER_BYTES + int.from_bytes(read(fragments[-1] + 4, 4), "little")
    if read(end, 4) != _END_OF_FRAGMENTS:
        raise pixels.file.damaged(CUT_SHORT)

    starts = fragments
    if len(fragments) > pixels.count:  # some frames are in several fragments
        starts = [fragments[0] + offset for offset in table]
        if len(starts) != pixels.count or not set(starts) <= set(fragments):
            starts = [
                at for at in fragments if read(at + _ITEM_HEADER_BYTES, 6).startswith(_CODESTREAM_STARTS)
            ]
            starts = starts or fragments[:1]
    if len(starts) != pixels.count:
        raise pixels.file.damaged(f"it holds {len(starts)} frames, but its header declares {pixels.count}")
    return [*starts, end]


@cache
def _decoder(syntax: uid.UID) -> Decoder:
    decoder = get_decoder(syntax)
    if plugin.is_available(syntax):
        decoder.add_plugin("gpufilt", (plugin.__name__, "decode"))
    return decoder
