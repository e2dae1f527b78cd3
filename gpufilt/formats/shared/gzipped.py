"""One long gzip stream, which is read at any place and written on several threads, in bounded memory."""

import struct
import threading
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from io import FileIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpufilt.errors import InputError
from gpufilt.formats.shared.stored import COPY_AGAIN, DEFLATE_RATIO, StoredFile

STEP_BYTES = 1 << 20  # that are unpacked or packed at once
_INPUT_BYTES = 1 << 15
_GZIP = 16 + zlib.MAX_WBITS
_LANDMARKS, _RECENT_MARKS = 128, 256  # each holds about 70 kB
_MEMBER_START, _LAST_BLOCK = b"\x1f\x8b\x08\0\0\0\0\0\x04\xff", b"\x03\0"


class _Mark(NamedTuple):
    """A place from which unpacking can go on."""

    unpacked: int
    packed: int
    decoder: Any


class GzippedFile(StoredFile):
    """The `length` bytes that a file's gzip stream unpacks to, as if they were the file.

    Marks remember the decoder's state, so that only the first visit to a place unpacks all before it.
    Negative `window_bits` mean, as in zlib, a bare deflate stream, which has no header and no checksum.
    """

    def __init__(self, file: StoredFile, start: int, length: int, window_bits: int = _GZIP) -> None:
        super().__init__(file.path)
        self.require_plausible(length, self.size - start, DEFLATE_RATIO)
        self._length, self._furthest = length, 0
        self._landmarks = {0: _Mark(0, start, zlib.decompressobj(window_bits))}  # all over the stream
        self._recent: dict[int, _Mark] = {}
        self._marking, self._exploring = threading.Lock(), threading.Lock()
        if window_bits < 0:
            return
        with self.open() as handle:
            handle.seek(-4, 2)
            if handle.read(4) != struct.pack("<I", length % 2**32):  # a whole stream ends with its length
                self.fill(handle, length - 1, np.empty(1, np.uint8))

    def require(self, end: int, what: str) -> None:
        """The length was checked at the start."""

    def fill(self, handle: FileIO, offset: int, buffer: np.ndarray) -> None:
        if offset + len(buffer) > self._furthest:
            with self._exploring:  # other threads would only unpack the same
                if offset + len(buffer) > self._furthest:
                    self._fill(handle, offset, buffer)
                    self._furthest = offset + len(buffer)
                    return
        self._fill(handle, offset, buffer)

    def _fill(self, handle: FileIO, offset: int, buffer: np.ndarray) -> None:
        with self._marking:
            marks = (*self._landmarks.values(), *self._recent.values())
        mark = max((mark for mark in marks if mark.unpacked <= offset), key=lambda mark: mark.unpacked)
        while mark.unpacked < offset:
            mark, _ = self._advance(handle, mark, min(STEP_BYTES, offset - mark.unpacked))
        _, content = self._advance(handle, mark, len(buffer))
        buffer[:] = np.frombuffer(content, np.uint8)

    def _advance(self, handle: FileIO, mark: _Mark, count: int) -> tuple[_Mark, bytes]:
        """The next `count` bytes. After the last ones it goes on to the checksum, which zlib tests."""
        unpacked, packed, decoder = mark.unpacked, mark.packed, mark.decoder.copy()
        end, pieces = unpacked + count, []
        while unpacked < end or (end == self._length and not decoder.eof):
            if decoder.eof:  # some programs write several streams in a row
                decoder = zlib.decompressobj(_GZIP)
            handle.seek(packed)
            given = handle.read(_INPUT_BYTES)
            piece = decoder.decompress(given, end - unpacked or STEP_BYTES)
            if not given and not piece:
                raise InputError(f"{self.path} is cut short: its compressed data ends too early", COPY_AGAIN)
            packed += len(given) - len(decoder.unused_data if decoder.eof else decoder.unconsumed_tail)
            if unpacked < end:
                pieces.append(piece)
                unpacked += len(piece)
        mark = _Mark(end, packed, decoder)
        with self._marking:
            self._landmarks.setdefault(end * _LANDMARKS // self._length, mark)
            self._recent[end] = mark
            if len(self._recent) > _RECENT_MARKS:
                del self._recent[next(iter(self._recent))]
        return mark, b"".join(pieces)


def write_gzipped(content: BinaryIO, file: BinaryIO, threads: int) -> None:
    """As one stream, since some readers stop after the first. Its pieces are packed side by side."""
    pieces, checksum, start = iter(partial(content.read, STEP_BYTES), b""), 0, content.tell()
    file.write(_MEMBER_START)
    under_way: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(threads, "gpufilt-io") as pool:
        for piece in pieces:
            under_way.append(pool.submit(_deflated, piece))
            checksum = zlib.crc32(piece, checksum)
            if len(under_way) > threads + threads // 2:  # a few wait, so that no thread has to
                file.write(under_way.popleft().result())
        file.writelines(each.result() for each in under_way)
    file.write(_LAST_BLOCK + struct.pack("<II", checksum, (content.tell() - start) % 2**32))


def _deflated(piece: bytes) -> bytes:
    """At the fastest level, and left open for more to follow."""
    encoder = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    return encoder.compress(piece) + encoder.flush(zlib.Z_SYNC_FLUSH)
