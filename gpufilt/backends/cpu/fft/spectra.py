"""One block and its sums, as `fourier/sums.py` wants them, in NumPy."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cpu.compiler.task import CACHE_LINE
from gpufilt.backends.cpu.fft.columns import ColumnTransforms
from gpufilt.backends.cpu.fft.rows import RowTransforms, row_spectra
from gpufilt.backends.cpu.tiles.methods import row_pitch
from gpufilt.backends.fourier.sums import Extremes, FourierSums, Reading, Term
from gpufilt.core.types import FLOAT64, Triple

Reader = Callable[[np.ndarray], None]
"""Fills an array with a block's voxels."""


@functools.cache
def fft() -> Any:
    import scipy.fft

    return scipy.fft


class Correlator:
    """For blocks, halo included, that are at most `lengths` long.

    A block is transformed in place, in a *room*: an array of zeros that then holds the complex spectrum.
    Under a flat mask its planes lie side by side, so that Y is the outermost axis in memory.
    """

    def __init__(
        self, sums: FourierSums, rows: RowTransforms, columns: ColumnTransforms, lengths: Triple
    ) -> None:
        self.sums, self._rows, self._columns, self._lengths = sums, rows, columns, lengths
        self._is_deep = len(sums.weights) > 1
        self._spectrum = functools.lru_cache(3)(self._mask_spectrum)

    def correlate(self, shape: Triple, read: Reader) -> np.ndarray:
        """The sums of the windows that lie within a block of that shape."""
        block = _HostBlock(self, shape, read)
        if self.sums.stage.centred and np.ptp(block.voxels) == 0:  # float64 would round 64-bit integers
            return block.voxels[block.valid]
        self.sums.make(block)
        return block.sums

    def room(self, shape: Triple, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """With the part of it where a block goes."""
        depth, height, width = self._lengths
        outer, middle = (depth, height) if self._is_deep else (height, depth)
        pitch = row_pitch(middle * width * dtype.itemsize)
        memory = np.zeros(outer * pitch + CACHE_LINE, np.uint8)
        strides = pitch, width * dtype.itemsize, dtype.itemsize
        room = np.ndarray((outer, middle, width), dtype, memory, -memory.ctypes.data % CACHE_LINE, strides)
        room = room if self._is_deep else room.swapaxes(0, 1)
        return room, room[: shape[0], : shape[1], : shape[2]]

    def transformed(self, room: np.ndarray, shape: Triple, weights: Reading) -> np.ndarray:
        self._rows.transform(room[: shape[0], : shape[1]])
        spectrum = room.view(np.result_type(room, np.complex64))
        mask = self._spectrum(weights, spectrum.dtype)
        if self._is_deep:
            spectrum = fft().fft(spectrum, axis=1, overwrite_x=True)
            self._columns.multiply(spectrum, mask)
            room = fft().ifft(spectrum, axis=1, overwrite_x=True).view(room.dtype)
        else:
            self._columns.multiply(spectrum.swapaxes(0, 1), mask)
        self._rows.transform(room, is_inverse=True)
        return room

    def _mask_spectrum(self, weights: Reading, dtype: np.dtype) -> np.ndarray:
        depth, height, width = self._lengths
        spectrum = np.fft.fft(row_spectra(_seen(self.sums.weights, weights), width), height, axis=1)
        spectrum = (
            fft().fft(spectrum, depth, 0) if self._is_deep else spectrum.swapaxes(0, 1).repeat(depth, 1)
        )
        spectrum = spectrum.astype(dtype, copy=False)
        return self._columns.laid_out(np.conjugate(spectrum, out=spectrum))


class _HostBlock:
    def __init__(self, correlator: Correlator, shape: Triple, read: Reader) -> None:
        self._correlator, self._mask, self._shape, self._read = correlator, correlator.sums, shape, read
        sides = zip(shape, self._mask.weights.shape, strict=True)
        self.valid = tuple(slice(size - side + 1) for size, side in sides)

    @functools.cached_property
    def voxels(self) -> np.ndarray:
        """Read once more, for the few blocks that need them after their transform."""
        voxels = np.empty(self._shape, self._mask.stage.compute)
        self._fill(voxels)
        return voxels

    def _fill(self, voxels: np.ndarray) -> bool:
        """Returns whether it has omitted any NaN."""
        self._read(voxels)
        if (reads := self._mask.stage.reads) == "value":
            return False
        missing = np.isnan(voxels)
        voxels[...] = np.where(missing, 0, voxels) if reads == "filled" else ~missing
        return bool(missing.any())

    def transform(self) -> tuple[Extremes, float, float]:
        mask = self._mask
        room, block = self._correlator.room(self._shape, mask.stage.compute)
        omits = self._fill(block)
        low, high = float(room.min()), float(room.max())
        if omits or not math.isfinite(low) or not math.isfinite(high):
            above, below = np.fmax.reduce(room, None), -np.fmin.reduce(room, None)
            finite = _largest_up_to(block, float(np.finfo(block.dtype).max))
            return Extremes(above, below, finite, omits or math.isnan(low)), 0, 0
        cancels = not mask.is_positive or low < 0
        unscaled = mask.all_weights._replace(unit=1)
        everything = self._correlator.transformed(room, self._shape, unscaled)
        self.sums = sums = everything[self.valid]
        least, most = float(sums.min()), max(float(everything.max()), -float(everything.min()))
        if least <= 0 and not cancels:
            np.maximum(sums, 0, out=sums)
        return Extremes(high, -low, max(high, -low), False), least / mask.magnitude, most / mask.magnitude

    def windows_hold(self, level: float) -> bool:
        lacking, small = abs(self.sums) < level * self._mask.magnitude, abs(self.voxels) < level
        for z, y, x in self._mask.samples:
            lacking &= small[z:, y:, x:][self.valid]
            if not lacking.any():
                return True
        return False

    def add(self, term: Term, is_first: bool) -> Extremes:
        if is_first:
            self.sums = np.zeros_like(self.voxels[self.valid])
        room, block = self._correlator.room(self._shape, FLOAT64)
        block[...] = _seen(self.voxels, term.voxels)
        sums = self._correlator.transformed(room, self._shape, term.weights)[self.valid]
        counts = abs(sums) > term.noise
        for gain in term.gains:
            sums *= gain
        np.add(self.sums, sums, out=self.sums, where=counts)
        return Extremes(0, 0, _largest_up_to(self.voxels, term.voxels.low), False)


def _seen(values: np.ndarray, reading: Reading) -> np.ndarray:
    """In float64."""
    low, high, unit = map(np.float64, reading)
    if not unit:
        return (np.isnan(values) if math.isnan(low) else (values >= low) & (values <= high)).astype(FLOAT64)
    sizes = abs(values)
    return np.where((sizes > low) & (sizes <= high), values, 0) / unit


def _largest_up_to(values: np.ndarray, limit: float) -> float:
    sizes = abs(values)
    return float(np.where(sizes <= np.float64(limit), sizes, 0).max())
