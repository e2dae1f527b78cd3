"""From the bytes of strips or tiles to their values, where the compression knows nothing of images.

tifffile would fill up one that is too short with zeros, and can only decode a strip as a whole.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tifffile import TIFF, TiffPage

from gpufilt.core.regions import Shape
from gpufilt.formats.shared.stored import Content
from gpufilt.formats.tiff.small_strips import unpack_together

_BYTE_COMPRESSIONS = (1, 5, 8, 32773, 32946, 34925, 34926, 50000)  # none, LZW, deflate, PackBits, LZMA, zstd
_FLOAT_PREDICTORS = (3, 34894, 34895)  # these order the bytes in their own way
_LOWEST_BIT_FIRST = 2


class TooFewValuesError(ValueError):
    def __str__(self) -> str:
        return "a strip or tile holds too few values"


def can_unpack(page: TiffPage) -> bool:
    is_uniform = isinstance(page.bitspersample, int) and not page.is_subsampled
    return page.compression in _BYTE_COMPRESSIONS and is_uniform


class Unpacker:
    """For the segments of a page, whose full `shape` is their depth, rows, columns and samples."""

    def __init__(self, page: TiffPage, shape: Shape) -> None:
        self._shape, self._bits, self._byte_order = shape, page.bitspersample, page.parent.byteorder
        self._is_bit_reversed = page.fillorder == _LOWEST_BIT_FIRST
        self._compression = page.compression
        self._decompress = None if page.compression == 1 else TIFF.DECOMPRESSORS[page.compression]
        self._unpredict = None
        if self._decompress and page.predictor != 1:
            self._unpredict = TIFF.UNPREDICTORS[page.predictor]
        self._dtype = self._stored_dtype = np.dtype(page.dtype)
        if not (self._unpredict and page.predictor in _FLOAT_PREDICTORS):
            self._stored_dtype = self._dtype.newbyteorder(self._byte_order)
        self._size = math.prod(shape)
        self._row_bytes = -(-math.prod(shape[2:]) * self._bits // 8)  # each row starts on a byte

    def strips(self, contents: Sequence[Content], rows: int) -> np.ndarray:
        """So many rows, from strips that follow each other.

        They are unpacked into one array, since many threads would queue for the GIL after each further step.
        """
        _, strip_rows, columns, samples = self._shape
        # Padding after packed bits may run into the next strip's rows, which are unpacked over it.
        room = self._size * self._dtype.itemsize
        stored = np.empty((len(contents) - 1) * strip_rows * self._row_bytes + room, np.uint8)
        strip_bytes, unpacked = strip_rows * self._row_bytes, 0
        if not self._is_bit_reversed:
            full = stored[: (len(contents) - 1) * strip_bytes].reshape(-1, strip_bytes)  # the last may differ
            unpacked = len(full) if unpack_together(self._compression, contents[:-1], full) else 0
        for top, content in zip(range(0, rows, strip_rows)[unpacked:], contents[unpacked:], strict=True):
            size = self._unpack_into(stored[top * self._row_bytes :][:room], content)
            if size < min(strip_rows, rows - top) * self._row_bytes:
                raise TooFewValuesError
        return self._finished(self._values(stored[: rows * self._row_bytes]).reshape(rows, columns, samples))

    def tile(self, content: Content, inside: Callable[[], Shape]) -> np.ndarray:
        """At the image's ends, a tile need hold only the part of its shape that is `inside`."""
        stored = np.empty(self._size * self._dtype.itemsize, np.uint8)
        values = self._values(stored[: self._unpack_into(stored, content)])
        if values.size >= self._size:
            return self._finished(values[: self._size].reshape(self._shape))
        return self._finished(self._partial(values, inside()))

    def _unpack_into(self, stored: np.ndarray, content: Content) -> int:
        """Returns how many bytes it has filled."""
        if self._is_bit_reversed:
            import imagecodecs

            content = bytes(imagecodecs.bitorder_decode(bytes(content)))
        if self._decompress:
            return len(self._decompress(content, out=stored))
        size = min(len(content), len(stored))
        stored.data[:size] = content[:size]
        return size

    def _values(self, stored: np.ndarray) -> np.ndarray:
        if self._bits == 8 * self._dtype.itemsize:
            return np.frombuffer(stored, self._stored_dtype, len(stored) // self._dtype.itemsize)
        import imagecodecs

        if self._dtype.kind == "f":
            return imagecodecs.float24_decode(stored.data, byteorder=self._byte_order)
        row = math.prod(self._shape[2:])
        return imagecodecs.packints_decode(stored.data, self._stored_dtype, self._bits, runlen=row)

    def _finished(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(self._dtype, copy=False)
        return self._unpredict(values, axis=-2, out=values) if self._unpredict else values

    def _partial(self, values: np.ndarray, inside: Shape) -> np.ndarray:
        depth, rows, columns, samples = self._shape
        if values.size == math.prod(inside):
            return values.reshape(inside)
        shape = (1, inside[1], columns, samples) if depth == 1 else (inside[0], rows, columns, samples)
        if values.size < math.prod(shape):
            raise TooFewValuesError
        return values[: math.prod(shape)].reshape(shape)
