"""One block and its sums, as `fourier/sums.py` wants them, in NumPy."""

import functools
import math
from typing import Any

import numpy as np

from gpufilt.backends.fourier.sums import Extremes, FourierSums, Reading, Term
from gpufilt.stencils.types import FLOAT64, Triple


@functools.cache
def fft() -> Any:
    import scipy.fft

    return scipy.fft


class Correlator:
    """For blocks, halo included, that are at most `lengths` long."""

    def __init__(self, sums: FourierSums, lengths: Triple) -> None:
        self.sums, self._lengths = sums, lengths
        self._axes = (0, 1, 2) if lengths[0] > 1 else (1, 2)
        self._spectrum = functools.lru_cache(3)(self._mask_spectrum)

    def correlate(self, block: np.ndarray) -> np.ndarray:
        """The sums of the windows that lie within the block, in its type."""
        host_block = _HostBlock(self, block)
        if self.sums.stage.centred and block.min() == block.max():  # float64 would round 64-bit integers
            return block[host_block.valid]
        self.sums.make(host_block)
        return host_block.sums

    def transformed(self, voxels: np.ndarray, weights: Reading) -> np.ndarray:
        lengths, axes = self._lengths[self._axes[0] :], self._axes
        spectrum = fft().rfftn(voxels, lengths, axes)
        spectrum *= self._spectrum(weights, spectrum.dtype)
        # In two steps, since `irfftn` would copy the spectrum.
        return fft().irfft(fft().ifftn(spectrum, axes=axes[:-1], overwrite_x=True), lengths[-1])

    def _mask_spectrum(self, weights: Reading, dtype: np.dtype) -> np.ndarray:
        spectrum = fft().rfftn(_seen(self.sums.weights, weights), self._lengths)
        return np.conjugate(spectrum, out=spectrum).astype(dtype, copy=False)


class _HostBlock:
    def __init__(self, correlator: Correlator, block: np.ndarray) -> None:
        self._correlator, self._mask = correlator, correlator.sums
        sides = zip(block.shape, self._mask.weights.shape, strict=True)
        self.valid = tuple(slice(size - side + 1) for size, side in sides)
        self._has_nan, reads = False, self._mask.stage.reads
        if reads != "value":
            missing = np.isnan(block)
            self._has_nan = bool(missing.any())
            block = np.where(missing, 0, block) if reads == "filled" else (~missing).astype(block.dtype)
        self._block = block

    def transform(self) -> tuple[Extremes, float, float]:
        block, mask = self._block, self._mask
        low, high = float(block.min()), float(block.max())
        if self._has_nan or not math.isfinite(low) or not math.isfinite(high):
            above, below = np.fmax.reduce(block, None, initial=0), -np.fmin.reduce(block, None, initial=0)
            finite = _largest_up_to(block, float(np.finfo(block.dtype).max))
            return Extremes(above, below, finite, self._has_nan or math.isnan(low)), 0, 0
        everything = self._correlator.transformed(block, mask.all_weights._replace(unit=1))
        self.sums = sums = everything[self.valid]
        least, most = float(sums.min()), float(everything.max())
        if not mask.is_positive or low < 0:
            most = max(most, -float(everything.min()))
        elif least <= 0:
            np.maximum(sums, 0, out=sums)
        found = Extremes(max(high, 0), max(-low, 0), max(high, -low), False)
        return found, least / mask.magnitude, most / mask.magnitude

    def windows_hold(self, level: float) -> bool:
        lacking, small = abs(self.sums) < level * self._mask.magnitude, abs(self._block) < level
        for z, y, x in self._mask.samples:
            lacking &= small[z:, y:, x:][self.valid]
            if not lacking.any():
                return True
        return False

    def add(self, term: Term, is_first: bool) -> Extremes:
        if is_first:
            self.sums = np.zeros_like(self._block[self.valid])
        sums = self._correlator.transformed(_seen(self._block, term.voxels), term.weights)[self.valid]
        counts = abs(sums) > term.noise
        for gain in term.gains:
            sums *= gain
        np.add(self.sums, sums, out=self.sums, where=counts)
        return Extremes(0, 0, _largest_up_to(self._block, term.voxels.low), False)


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
