"""The standard deviation of an image's noise, from a histogram of its roughness.

A voxel's *roughness* is the noise that its neighbourhood would have if it were flat: the root of half the
mean squared difference between neighbours there. It has a minus sign on edges, where those differences
point one way. Texture and faint edges only add to it, so the noise is the lowest peak of the histogram.
"""

import numpy as np

from gpufilt.stencils.percentiles import PIECE, Survey

SIDES = {1: 25, 2: 5, 3: 3}
"""The side of the neighbourhood, by the number of its axes."""

_PEAK_END = 1.6  # times the noise's variance
_PEAK_SHARE = 0.98  # the mean of what lies below that, for white noise, over its variance
_FIRST_GUESS = 0.1  # this share of the voxels is taken to be far from any edge
_FEW = 0.005  # a share of the voxels
_DIM_PEAK_END = 30  # times the least squared roughness, which is that of one step of one count


def noise(dtype: np.dtype) -> Survey[float]:
    """From roughnesses of that type. It is 0 only if all of them are."""
    counts = yield _count_leading_bits
    # The first bin holds the zeros, and the last ones infinity and NaN.
    counts = counts.reshape(2, -1)[:, : _leading_bits(np.array([np.inf], dtype))[0]]
    zeros, (flat, edges) = counts[:, 0].sum(), counts[:, 1:]
    counts = flat if flat.sum() > _FEW * edges.sum() else flat + edges
    if not counts.any():
        return 0.0
    bins, counts = counts.nonzero()[0] + 1, counts[counts > 0]
    middles = (2 * bins + 1).astype(f"u{dtype.itemsize}") << 8 * dtype.itemsize - 17
    roughness = middles.view(dtype).astype(float)
    # In dim data the noise is rare steps of one count, so the least roughness is common, and the quite flat
    # places belong to the noise. Elsewhere they are a mask, or are saturated.
    is_dim = counts[0] > 3 + _FEW / 10 * counts.sum()
    with np.errstate(over="ignore"):
        variances = np.append(0, (roughness / roughness[0]) ** 2)
        peak = _lowest_peak(variances, np.append(zeros * is_dim, counts), _DIM_PEAK_END * is_dim)
    return float(roughness[0] * np.sqrt(peak))


def _lowest_peak(variances: np.ndarray, counts: np.ndarray, least_end: float) -> float:
    """The value that is the mean of all those up to a little beyond it."""
    voxels, sums = counts.cumsum(), (counts * variances).cumsum()
    peak = variances[np.searchsorted(voxels, _FIRST_GUESS * voxels[-1])]
    for _ in range(100):
        last = np.searchsorted(variances, max(_PEAK_END * peak, least_end), "right") - 1
        peak = sums[last] / voxels[last] / _PEAK_SHARE
    return float(peak)


def _leading_bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"i{values.itemsize}") >> 8 * values.itemsize - 16 & 0xFFFF


def _count_leading_bits(voxels: np.ndarray) -> np.ndarray:
    counts = np.zeros(1 << 16, np.int64)
    for piece in np.nditer(voxels, ["external_loop", "buffered"], buffersize=PIECE):
        counts += np.bincount(_leading_bits(np.asarray(piece)), minlength=len(counts))
    return counts
