"""Wiener's filter on the cosine transforms of small blocks: its stage, and what its kernels share."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gpufilt.core.borders import OUTSIDE, fold
from gpufilt.core.graph import Graph, Program, Value
from gpufilt.core.needs import Needs
from gpufilt.core.types import Triple

SIDE = 8
"""Of a block, along each axis that it spans."""

COSINES = np.round(
    [
        [math.sqrt((2 if k else 1) / SIDE) * math.cos(math.pi * k * (i + 0.5) / SIDE) for i in range(SIDE)]
        for k in range(SIDE)
    ],
    12,  # libraries differ in the last bits of a cosine
)
"""The orthonormal DCT-II, with a row for each coefficient. Its transpose is the inverse."""

_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class BlockShrinkage(Needs):
    """The noise in the first input, as the second one, a rough denoising called the pilot, tells it apart.

    Inputs, output and arithmetic have the type `compute`. Both inputs are padded by the border rule. For each
    of the `shifts` they are cut into blocks, of which one starts at that place in the whole image. Then:

    - Both blocks are transformed by `line_transform` along Z, Y and X in that order, where they span them.
    - `v` is the product of the coefficient's `variances` along Z and Y, times that along X.
    - With `p` the pilot's coefficient times `scale`, the noisy one is multiplied by `v / fma(p, p, v)`.
      The block's mean is multiplied by 0 instead.
    - The block is transformed back along X, Y and Z.

    The output is the sum of these over the shifts, in order from +0. The bits of its NaNs are not fixed.
    """

    spans: tuple[bool, ...]  # for each of Z, Y and X
    shifts: tuple[Triple, ...]
    compute: np.dtype
    scale: float  # one over the noise's standard deviation
    mode: str = "nearest"
    cval: float = 0

    is_anchored = True
    windowed_inputs = 2

    @property
    def block(self) -> Triple:
        depth, height, width = (SIDE if spanned else 1 for spanned in self.spans)
        return depth, height, width

    @property
    def window(self) -> Triple:
        depth, height, width = (2 * side - 1 for side in self.block)
        return depth, height, width

    @property
    def anchor(self) -> Triple:
        return self.reach

    @property
    def effort(self) -> float:
        return 3 * SIDE * sum(self.spans) * len(self.shifts)

    def lead(self, corner: Triple, shift: Triple) -> Triple:
        """How far before that place in the image its block starts."""
        z, y, x = ((at - start) % side for at, start, side in zip(corner, shift, self.block, strict=True))
        return z, y, x

    def variances(self, side: int, starts: range, length: int) -> np.ndarray:
        """For the blocks that start there on an axis of that length, the share of noise in each coefficient.

        It is 1, but where the border repeats voxels or has none, as all through a stack of a few planes.
        """
        table = np.ones((len(starts), SIDE), self.compute)
        if self.spans[side]:
            for start in {*range(1 - SIDE, 0), *range(length + 1 - SIDE, length)}:
                if start in starts:
                    table[start - starts.start] = _variances_at_border(start, length, self.mode)
        return table


@functools.lru_cache(maxsize=1024)
def _variances_at_border(start: int, length: int, mode: str) -> np.ndarray:
    voxels = fold(start, start + SIDE, length, mode)
    weights = [COSINES[:, voxels == each].sum(axis=1) for each in np.unique(voxels) if each != OUTSIDE]
    return np.maximum(np.square(weights).sum(axis=0).round(6), _LEAST_VARIANCE)


def spread_shifts(spans: tuple[bool, ...]) -> tuple[Triple, ...]:
    """Each axis meets each of its shifts once, and at its own pace. All 512 are hardly any better."""
    paces = iter((1, 3, 5))
    z, y, x = (next(paces) if spanned else 0 for spanned in spans)
    return tuple((turn * z % SIDE, turn * y % SIDE, turn * x % SIDE) for turn in range(SIDE))


@functools.cache
def line_transform(is_inverse: bool) -> Program:
    """From the `input`s of one line of a block."""
    graph = Graph()
    line = [graph.leaf("input", place) for place in range(SIDE)]
    return graph.program((_inverse if is_inverse else _forward)(graph, COSINES, line))


def _forward(graph: Graph, cosines: np.ndarray, voxels: list[Value]) -> list[Value]:
    """Even cosines are symmetric and odd ones antisymmetric, so each needs only half of a folded line."""
    if not (half := len(voxels) // 2):
        return [_weighted_sum(graph, cosines[0], voxels)]
    pairs = list(zip(voxels[:half], reversed(voxels[half:]), strict=True))
    sums, differences = ([graph.apply(op, *pair) for pair in pairs] for op in ("add", "subtract"))
    even = _forward(graph, cosines[::2, :half], sums)
    odd = [_weighted_sum(graph, row, differences) for row in cosines[1::2, :half]]
    return [each for pair in zip(even, odd, strict=True) for each in pair]


def _inverse(graph: Graph, cosines: np.ndarray, coefficients: list[Value]) -> list[Value]:
    if not (half := len(coefficients) // 2):
        return [_weighted_sum(graph, cosines[0], coefficients)]
    even = _inverse(graph, cosines[::2, :half], coefficients[::2])
    odd = [_weighted_sum(graph, column, coefficients[1::2]) for column in cosines[1::2, :half].T]
    pairs = list(zip(even, odd, strict=True))
    first, last = ([graph.apply(op, *pair) for pair in pairs] for op in ("add", "subtract"))
    return first + last[::-1]


def _weighted_sum(graph: Graph, weights: np.ndarray, values: list[Value]) -> Value:
    numbers = [graph.leaf("ratio", *weight.as_integer_ratio()) for weight in weights.tolist()]
    chain = graph.apply("multiply", numbers[0], values[0])
    for number, value in zip(numbers[1:], values[1:], strict=True):
        chain = graph.apply("fma", number, value, chain)
    return chain


@functools.cache
def noise_in_coefficient() -> Program:
    """Its `input`s are the two coefficients, the scale, the three variances, and 1 for a mean or else 0."""
    graph = Graph()
    noisy, pilot, scale, along_z, along_y, along_x, is_mean = (graph.leaf("input", each) for each in range(7))
    variance = graph.apply("multiply", graph.apply("multiply", along_z, along_y), along_x)
    signal = graph.apply("multiply", pilot, scale)
    share = graph.apply("divide", variance, graph.apply("fma", signal, signal, variance))
    share = graph.apply("where", is_mean, graph.leaf("ratio", 0, 1), share)
    return graph.program([graph.apply("multiply", noisy, share)])
