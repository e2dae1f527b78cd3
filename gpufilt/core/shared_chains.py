"""Long lines of weights, summed by way of short chains that neighbouring outputs have in common.

A wide Gaussian is a short bell, repeated with varying factors. So each bell is summed once, and an output
adds up those under its window. Unlike a recursive filter, this reads only the voxels in the window, and
rounds alike wherever a block begins.
"""

import functools
from typing import NamedTuple

import numpy as np

_SPLINE_ORDER = 5  # the bell is so many boxes, convolved
_SPLINE_STEPS = 8, 4  # the longest that fits is taken
_SPLINE_ERROR = 2.5e-6  # of each weight, which leaves most of the tolerance of 1e-5 to rounding


class SharedChains(NamedTuple):
    """A chain starts at +0 and takes `fma(weight, voxel, chain)` for each of its weights in turn.

    The chain of `basis` is taken at the window's first voxel, and at every `step` from there. Those are
    the voxels of a chain of `factors`. To that is added one more chain: that of `head` on the window's first
    voxels, and then of `tail` on its last.
    """

    step: int
    basis: np.ndarray
    factors: np.ndarray
    head: np.ndarray
    tail: np.ndarray

    @property
    def parts(self) -> tuple[np.ndarray, ...]:
        return self.basis, self.factors, self.head, self.tail

    @property
    def terms(self) -> int:
        """For each output."""
        return sum(map(len, self.parts))


def of_smooth_line(line: np.ndarray) -> SharedChains | None:
    """None unless its weights are positive, and lie close to a spline. All its parts are then positive."""
    if line.min() <= 0:
        return None
    return next(filter(None, (_spline(line, step) for step in _SPLINE_STEPS)), None)


def _spline(line: np.ndarray, step: int) -> SharedChains | None:
    weights = line.astype(np.float64)
    bell = functools.reduce(np.convolve, [np.ones(step)] * _SPLINE_ORDER) / step ** (_SPLINE_ORDER - 1)
    starts = np.arange(-((len(bell) - 1) // step) * step, len(line), step)
    # A column for each bell that touches the window.
    places = np.arange(len(line))[:, None] - starts
    bells = np.where((places >= 0) & (places < len(bell)), bell[places % len(bell)], 0)
    relative = bells / weights[:, None]
    relative /= (scales := relative.max(axis=0))
    factors = np.linalg.solve(relative.T @ relative, relative.sum(axis=0)) / scales

    # The bells that reach outside the window are left out, and what is then missing is summed directly.
    is_inside = (starts >= 0) & (starts + len(bell) <= len(line))
    factors = factors[is_inside].astype(line.dtype)
    missing = weights - bells[:, is_inside] @ factors
    head, tail = slice(len(bell) - step), slice(len(factors) * step, None)
    # A weight of 0 or less would turn an infinite voxel into NaN.
    least = weights * _SPLINE_ERROR / 16
    direct = np.zeros_like(line)
    for end in head, tail:
        direct[end] = np.maximum(missing[end], least[end])
    is_close = (np.abs(missing - direct) <= _SPLINE_ERROR * weights).all()
    if not (
        is_close and min(factors.min(), direct[head].min(), direct[tail].min()) >= np.finfo(line.dtype).tiny
    ):
        return None
    return SharedChains(step, bell.astype(line.dtype), factors, direct[head], direct[tail])
