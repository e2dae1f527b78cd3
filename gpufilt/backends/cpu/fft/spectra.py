"""Correlates one block with a mask by the FFT, as accurately as a direct sum.

An FFT's error follows the largest value of the whole block, but a voxel's tolerance follows the largest value
of its own window. So a transform serves only the windows that hold a value near the block's largest. The
other windows do not hold those values, which are therefore set to 0 before the next transform.
"""

import functools
import math
from collections.abc import Iterable
from itertools import product

import numpy as np

from gpufilt.stencils.stages import Linear
from gpufilt.stencils.types import FLOAT32, FLOAT64, Triple

# A transform in each type serves the windows whose largest value is within this factor of the block's.
_RANGE = {FLOAT32: 10, FLOAT64: 2**26}
_CORE_REACH = 16
_SAMPLES = 8


class Correlator:
    """For blocks, halo included, that are at most `lengths` long."""

    def __init__(self, stage: Linear, lengths: Triple) -> None:
        self.lengths = lengths
        self.weights = stage.passes[0].weights
        self.magnitude = float(np.abs(self.weights).sum(dtype=np.float64))
        self.total = 1.0 if stage.centred else float(self.weights.sum(dtype=np.float64))
        self.non_negative = bool(self.weights.min() >= 0)
        self.core = _solid_box(self.weights)
        self.core_shape = self.weights[self.core].shape
        self._spectrum = functools.cache(self._mask_spectrum)

    def correlate(self, block: np.ndarray) -> np.ndarray:
        """The sums of the windows that lie within the block, in its type. The block is overwritten."""
        peak = _largest(block)
        if not math.isfinite(peak):
            return self._with_non_finite(block)
        # In most blocks, a few samples of each window show that one transform in the block's type will do.
        steps = [max(1, side // _SAMPLES) for side in self.core_shape]
        large = abs(self._cores(block)[:: steps[0], :: steps[1], :: steps[2]]) > peak / _RANGE[block.dtype]
        if _any_within(large, np.floor_divide(self.core_shape, steps)).all():
            return self._sums(block)
        sums = np.zeros(self._outputs(block), block.dtype)
        waiting = np.ones(sums.shape, bool)
        while peak and waiting.any():
            large = abs(block) > peak / _RANGE[FLOAT64]
            served = waiting & self._window_holds(large)
            if served.any():
                np.copyto(sums, self._sums(block.astype(FLOAT64)), where=served)
            waiting ^= served
            block *= ~large
            peak = _largest(block)
        return sums

    def _sums(self, block: np.ndarray) -> np.ndarray:
        """By one transform in the block's type. The block is overwritten."""
        low, high = float(block.min()), float(block.max())
        # Transforms see only numbers of about 1, so they neither overflow nor underflow.
        scale = 2.0 ** (math.frexp(max(-low, high))[1] - 1)
        block /= scale
        # Only the departure from a middle value is transformed, so a flat block stays exactly flat.
        middle = block.dtype.type((low / scale + high / scale) / 2)
        block -= middle
        sums = self._transformed(block, "weights")
        sums *= self.magnitude
        sums += float(middle) * self.total
        sums *= scale
        return np.maximum(sums, 0, out=sums) if self.non_negative and low >= 0 else sums

    def _with_non_finite(self, block: np.ndarray) -> np.ndarray:
        """Count the infinite terms of each sum, and their balance of signs. A NaN is one of each sign."""
        terms = self._count(np.isnan(block) * np.int8(2) + np.isinf(block), "used")
        signs = np.isposinf(block).astype(np.int8) - np.isneginf(block)
        balance = self._count(signs, "signs") if signs.any() else np.zeros_like(terms)
        block[~np.isfinite(block)] = 0
        sums = self.correlate(block)
        sums[balance > 0], sums[balance < 0], sums[abs(balance) < terms] = np.inf, -np.inf, np.nan
        return sums

    def _window_holds(self, marked: np.ndarray) -> np.ndarray:
        """Which windows have a marked voxel under a weight that is not 0."""
        found = _any_within(self._cores(marked), self.core_shape)
        if found.all() or self.core_shape == self.weights.shape:
            return found
        return self._count(marked, "used") > 0

    def _cores(self, block: np.ndarray) -> np.ndarray:
        """The part of the block that lies under the core of some window."""
        spans = zip(self.core, self._outputs(block), strict=True)
        return block[tuple(slice(span.start, span.stop + count - 1) for span, count in spans)]

    def _count(self, whole_numbers: np.ndarray, part: str) -> np.ndarray:
        return self._transformed(whole_numbers.astype(FLOAT64), part).round().astype(np.int32)

    def _transformed(self, block: np.ndarray, part: str) -> np.ndarray:
        """Correlate with that part of the mask, skipping the lines that hold only zeros or no outputs."""
        lengths, (depth, height, width) = self.lengths, self._outputs(block)
        axes = [axis for axis in (0, 1) if lengths[axis] > 1]
        # Scaled transforms stay in float32, where NumPy would run unscaled ones in float64.
        spectrum = np.fft.rfft(block, lengths[2], norm="ortho")
        for axis in reversed(axes):
            spectrum = np.fft.fft(spectrum, lengths[axis], axis, norm="ortho")
        spectrum *= self._spectrum(part, spectrum.dtype)
        for axis in axes:
            np.fft.ifft(spectrum, axis=axis, norm="ortho", out=spectrum)
            spectrum = spectrum[:depth] if axis == 0 else spectrum[:, :height]
        return np.fft.irfft(spectrum, lengths[2], norm="ortho")[..., :width]

    def _mask_spectrum(self, part: str, dtype: np.dtype) -> np.ndarray:
        """Of the `weights`, of their `signs`, or of 1 wherever a weight is `used`."""
        weights = self.weights.astype(FLOAT64)
        parts = {"weights": weights / self.magnitude, "signs": np.sign(weights), "used": weights != 0}
        return np.fft.rfftn(parts[part], self.lengths, (0, 1, 2)).conj().astype(dtype, copy=False)

    def _outputs(self, block: np.ndarray) -> list[int]:
        return [size - side + 1 for size, side in zip(block.shape, self.weights.shape, strict=True)]


def _largest(block: np.ndarray) -> float:
    return max(-float(block.min()), float(block.max()))


def _any_within(marked: np.ndarray, sides: Iterable[int]) -> np.ndarray:
    """Which boxes of that shape hold a marked voxel."""
    for axis, side in enumerate(sides):
        marked, covered = marked.swapaxes(0, axis), 1
        while step := min(covered, side - covered):
            marked, covered = marked[:-step] | marked[step:], covered + step
        marked = marked.swapaxes(0, axis)
    return marked


def _solid_box(weights: np.ndarray) -> tuple[slice, ...]:
    """The mask's core: a box in which no weight is 0, grown from the largest weight until it meets one."""
    if weights.all():
        return tuple(slice(0, side) for side in weights.shape)
    box = [slice(at, at + 1) for at in map(int, np.unravel_index(abs(weights).argmax(), weights.shape))]
    for _, axis, (down, up) in product(range(_CORE_REACH), range(3), [(1, 0), (0, 1)]):
        wider = box.copy()
        wider[axis] = slice(max(box[axis].start - down, 0), min(box[axis].stop + up, weights.shape[axis]))
        if weights[tuple(wider)].all():
            box = wider
    return tuple(box)
