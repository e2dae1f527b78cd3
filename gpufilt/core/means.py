"""Weighted means: their stages, and the arithmetic of `WeightedMean` as programs that every back end runs.

Beside those of `Pointwise`, the programs have these operations:
- `partner` (z, y, x) is the voxel that lies at the offset from that `cell`;
- `at_least(x, low)` is `x` if `x > low`, and else `low`;
- `if_nan(x, then, otherwise)` chooses.
"""

import functools
import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from gpufilt.core.graph import Graph, Program, Value
from gpufilt.core.stages import WeightedMean
from gpufilt.core.types import FLOAT64, Triple, compute_type

POWER_OF_TWO = (0.009582853876054287, 0.055906426161527634, 0.24024099111557007, 0.6931241750717163, 1.0)
"""The polynomial for 2^x from -0.5 to 0.5, highest power first. Its relative error is 3e-6."""

_LEAST_BIAS = -2000  # which makes a weight 0 in either type


class Likeness(NamedTuple):
    """The weight at an offset is `exp(min(exponents[offset] - D / width², 0))`.

    `D` is the mean squared difference between the two patches.
    """

    exponents: np.ndarray
    width: float
    patch: Triple = (1, 1, 1)

    @property
    def reach(self) -> Triple:
        z, y, x = (box // 2 + patch // 2 for box, patch in zip(self.exponents.shape, self.patch, strict=True))
        return z, y, x


def mean_stage(likeness: Likeness, voxel: np.dtype) -> WeightedMean:
    biases = np.maximum(likeness.exponents / math.log(2), _LEAST_BIAS)
    # Beyond these, float32 cannot hold the squares, or loses the exponent between two large numbers.
    is_ordinary = 1e-12 < likeness.width < 1e15 and biases.max() < 2**15
    compute = compute_type(voxel) if is_ordinary else FLOAT64
    scale = -1 / (math.log(2) * likeness.width**2 * math.prod(likeness.patch))
    return WeightedMean(biases.astype(compute), float(compute.type(scale)), likeness.patch)


def numbers_of(stage: WeightedMean) -> np.ndarray:
    """For each offset, a row of the programs' `weight` leaves: its bias, and the scale."""
    return np.stack([stage.biases.ravel(), np.full_like(stage.biases, stage.scale).ravel()], axis=1)


class MeanBlock(NamedTuple):
    """Outputs in one column that are computed together, and share the sums over their patches' rows.

    This is all that the programs depend on. Their `state` is the two sums of each output, plane by plane.
    Cells count from the corner of the first output's patch.
    """

    compute: str
    patch: Triple
    omit_nan: bool
    is_bilateral: bool  # each patch is one voxel and no bias is above 0, which saves comparisons
    planes: int = 1
    rows: int = 1

    @classmethod
    def of(cls, stage: WeightedMean, planes: int = 1, rows: int = 1) -> "MeanBlock":
        is_bilateral = max(stage.patch) == 1 and bool(stage.biases.max() <= 0)
        return cls(stage.biases.dtype.name, stage.patch, stage.omit_nan, is_bilateral, planes, rows)

    @property
    def outputs(self) -> int:
        return self.planes * self.rows

    @property
    def cells(self) -> int:
        depth, height, width = self.patch
        return (self.planes + depth - 1) * (self.rows + height - 1) * width

    @property
    def operations(self) -> float:
        """Roughly, for one output and one offset."""
        return (16 + 4 * self.cells / self.outputs) * (1 + self.omit_nan)

    def within(self, cells: int) -> "MeanBlock":
        """Halved until it reads at most that many cells, or is one output."""
        if self.cells <= cells or self.outputs == 1:
            return self
        side = "planes" if self.planes >= self.rows else "rows"
        return self._replace(**{side: getattr(self, side) // 2}).within(cells)

    def centres(self) -> Iterator[Triple]:
        depth, height, width = self.patch
        for z, y in product(range(self.planes), range(self.rows)):
            yield z + depth // 2, y + height // 2, width // 2

    def step(self) -> Program:
        """Adds one offset to the chains."""
        writer, carries = _Writer(self), []
        for output, centre in enumerate(self.centres()):
            own, partner = writer.leaf("cell", *centre), writer.leaf("partner", *centre)
            carries += writer.chains(output, own, partner, *writer.patch_sums(centre))
        return writer.program([], carries)

    def step_from_sums(self) -> Program:
        """The same for one output. Its inputs are those of `_Writer.chains`."""
        writer = _Writer(self)
        return writer.program([], writer.chains(0, *(writer.leaf("input", place) for place in range(4))))

    def means(self) -> Program:
        """The outputs, from a state that holds the totals."""
        writer, means = _Writer(self), []
        for output, centre in enumerate(self.centres()):
            change = writer.apply("divide", *writer.state(output))
            means.append(writer.apply("add", writer.filled(writer.leaf("cell", *centre)), change))
        return writer.program(means)


class _Writer(Graph):
    def __init__(self, block: MeanBlock) -> None:
        super().__init__()
        self.block, self.zero, self.one = block, self.number(0), self.number(1)

    def number(self, value: float) -> Value:
        return self.leaf("ratio", *value.as_integer_ratio())

    def state(self, output: int) -> list[Value]:
        return [self.leaf("state", 2 * output + each) for each in range(2)]

    def filled(self, value: Value, unless_nan: Value | None = None) -> Value:
        """0 where NaN is omitted, and that value or else this one is NaN."""
        if not self.block.omit_nan:
            return value
        return self.apply("if_nan", value if unless_nan is None else unless_nan, self.zero, value)

    def total(self, terms: list[Value]) -> Value:
        return functools.reduce(functools.partial(self.apply, "add"), terms)

    def patch_sums(self, centre: Triple) -> tuple[Value, Value]:
        """Of the squared differences, and of the pairs that have one."""
        sides = zip(centre, self.block.patch, strict=True)
        planes, rows, columns = (range(at - side // 2, at + side // 2 + 1) for at, side in sides)
        squares, pairs = [], []
        for z in planes:
            row_squares, row_pairs = zip(*(self._row_sums(z, y, columns) for y in rows), strict=True)
            squares.append(self.total(list(row_squares)))
            pairs.append(self.total(list(row_pairs)))
        return self.total(squares), self.total(pairs)

    def _row_sums(self, z: int, y: int, columns: range) -> tuple[Value, Value]:
        chain, pairs = self.zero, []
        for x in columns:
            difference = self.apply("subtract", self.leaf("partner", z, y, x), self.leaf("cell", z, y, x))
            chain = self.apply("fma", self.filled(difference), self.filled(difference), chain)
            pairs.append(self.filled(self.one, difference))
        return chain, self.total(pairs)

    def chains(self, output: int, own: Value, partner: Value, squares: Value, pairs: Value) -> list[Value]:
        distance, voxels = squares, math.prod(self.block.patch)
        if self.block.omit_nan and voxels > 1:
            share = self.apply("divide", self.number(voxels), self.apply("at_least", pairs, self.one))
            distance = self.filled(self.apply("multiply", squares, share), own)
        exponent = self.apply("fma", distance, self.leaf("weight", 1), self.leaf("weight", 0))
        change = self.apply("subtract", partner, self.filled(own))
        weight = self.filled(self._power_of_two(exponent), change)
        changes, weights = self.state(output)
        return [self.apply("fma", weight, self.filled(change), changes), self.apply("add", weights, weight)]

    def _power_of_two(self, exponent: Value) -> Value:
        floats = np.finfo(self.block.compute)
        lowest = self.number(1 - floats.maxexp)
        if self.block.is_bilateral:  # a NaN that is lost here comes back with the voxels' difference
            exponent = self.apply("at_least", exponent, lowest)
        else:
            exponent = self.apply("clamp", exponent, lowest, self.zero)
        # This sum has no bits left for a fraction, and its lowest ones are the biased exponent.
        rounder = self.number((1 << floats.nmant) + floats.maxexp - 1)
        whole = self.apply("add", exponent, rounder)
        fraction = self.apply("subtract", exponent, self.apply("subtract", whole, rounder))
        power = self.number(POWER_OF_TWO[0])
        for coefficient in POWER_OF_TWO[1:]:
            power = self.apply("fma", power, fraction, self.number(coefficient))
        return self.apply("multiply", power, self.apply("as_exponent", whole))
