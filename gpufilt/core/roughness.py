"""What is counted to measure the noise: three numbers for the small box around each voxel, in one code.

- Its *brightness* is its mean.
- Its *roughness* is half the mean squared difference between neighbours.
- Its *grain* is the like for differences along all axes at once, which cancel slopes and blurred detail.

White noise gives both its variance. The code has 16 bits, so each number is only known by its bin on a
logarithmic scale. A glance at the voxels comes first, to set the `Ruler` by which those bins are laid.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpufilt.core.formulas import Term
from gpufilt.core.graph import Graph
from gpufilt.core.percentiles import LEADING_DIGITS, Survey, levels, percentiles
from gpufilt.core.stages import Local
from gpufilt.core.types import FLOAT32, Triple, compute_type

_SIDES = 1, 26, 6, 4  # of the box, by the number of its axes
_FINE_LEVELS = 200  # of wide types by their leading bits. With fewer, their ends are found exactly
_LEAST_LEVELS = 8  # of an image whose brightest voxels may be saturated; one with fewer is a mask or is dim


class Bins(NamedTuple):
    """On a logarithmic scale, from `2 ** first_octave`. The two outer bins take all that lies beyond."""

    length: int
    per_octave: int
    first_octave: int

    @property
    def middles(self) -> np.ndarray:
        return 2 ** (self.first_octave + (np.arange(self.length) + 0.5) / self.per_octave)

    def number_of(self, value: Term) -> Term:
        first, last = 2.0**self.first_octave, float(self.middles[-1])
        held = value.apply("clamp", value.fixed(first), value.fixed(last))
        power = functools.reduce(operator.mul, [held] * self.per_octave)
        return power.apply("exponent") - value.fixed(self.first_octave * self.per_octave)


BRIGHTNESS = Bins(57, 3, -14)
ROUGHNESS = Bins(80, 2, -32)  # its first bin is kept for boxes that are quite flat
GRAIN_SHARE = Bins(14, 2, -6)  # the grain over the roughness
CODES = BRIGHTNESS.length, ROUGHNESS.length, GRAIN_SHARE.length
_NO_CODE = 65535  # of a box that is saturated, or not finite


class Ruler(NamedTuple):
    """Values are counted from `origin`, in steps of `unit`."""

    origin: float = 0
    unit: float = 1
    least: float = 0  # of all voxels
    saturation: float = math.inf  # voxels above it were cut off

    def applied(self, value: Term) -> Term:
        is_saturated = value.constant(self.saturation).apply("less", value)
        return is_saturated.apply("where", math.inf, (value - self.origin) / self.unit)


def ruler(dtype: np.dtype) -> Survey[Ruler | None]:
    """None if the voxels are all alike."""
    leading = yield LEADING_DIGITS
    values, counts = levels(dtype, leading)
    if dtype.itemsize > 2 and 0 < len(values) < _FINE_LEVELS:
        ends = yield from percentiles(dtype, (0, 100), leading=leading)
        values = np.union1d(values[1:-1], ends or [])
    if len(values) < 2:
        return None
    least, largest = float(values[0]), float(values[-1])
    if len(values) == 2:
        return Ruler(least, _distance(least, largest, dtype), least)
    # The outermost values may be a mask's, or stand for no data, and lie anywhere.
    inner = counts[1:-1].cumsum()
    first, last = 1 + np.searchsorted(inner, [0.001 * inner[-1], 0.999 * inner[-1]])
    low, above_low, high = values[[first, first + 1, last]].tolist()
    origin = max(least, low - 2 * (above_low - low))
    is_saturated = len(values) >= _LEAST_LEVELS and counts[-1] > 2 * counts[-2] + 10
    saturation = float(values[-2]) / 2 + largest / 2 if is_saturated else math.inf
    return Ruler(origin, _distance(origin, high, dtype), least, saturation)


def _distance(low: float, high: float, dtype: np.dtype) -> float:
    """Between extreme floats, it is held to what their type can hold."""
    return min(high - low, float(np.finfo(compute_type(dtype)).max))


@functools.lru_cache(maxsize=16)
def coding_stage(around: tuple[int, ...], along: tuple[int, ...], omit_nan: bool) -> Local:
    """For values by a `Ruler`. The box spans the sides `around`, and is compared `along` some of them."""
    graph = Graph()
    number = Term(graph, [], FLOAT32, 0).fixed
    zero, one = number(0), number(1)
    depth, height, width = box = [_SIDES[len(around)] if side in around else 1 for side in range(3)]
    places = itertools.product(range(depth), range(height), range(width))
    cells = {place: Term(graph, [], FLOAT32, graph.leaf("cell", *place)) for place in places}

    def mean(*arrays: dict[Triple, Term], is_squared: bool) -> Term:
        """Slice by slice, so that boxes which follow each other along the outermost side share the sums."""
        totals, counts, outermost = [], [], min(around, default=0)
        for array in arrays:
            for index in sorted({place[outermost] for place in array}):
                terms = [term for place, term in array.items() if place[outermost] == index]
                if omit_nan:
                    counts.append(_sum(term.apply("if_nan", zero, one) for term in terms))
                    terms = [term.apply("if_nan", zero, term) for term in terms]
                totals.append(_sum_of_squares(terms) if is_squared else _sum(terms))
        return _sum(totals) / _sum(counts) if omit_nan else _sum(totals) * number(1 / sum(map(len, arrays)))

    steps = [_differences(cells, side) for side in along]
    brightness = mean(cells, is_squared=False)
    roughness = mean(*steps, is_squared=True) * number(0.5) if steps else zero
    # Along one axis alone, it takes a second difference to cancel a slope.
    sides, amplification = (along * 2, 6) if len(along) == 1 else (along, 2 ** len(along))
    mixed = functools.reduce(_differences, sides, cells)
    grain = mean(mixed, is_squared=True) * number(1 / amplification)

    is_rough = zero.apply("less", roughness)
    code = BRIGHTNESS.number_of(brightness) * number(ROUGHNESS.length)
    code = (code + ROUGHNESS.number_of(roughness).apply("at_least", is_rough)) * number(GRAIN_SHARE.length)
    code += GRAIN_SHARE.number_of(is_rough.apply("where", grain / roughness, one))
    is_finite = (abs(brightness) + roughness + grain).apply("less", number(1e30))
    program = graph.program([is_finite.apply("where", code, number(_NO_CODE)).value])
    z, y, x = ((length - 1) // 2 for length in box)
    return Local(program, FLOAT32, (depth, height, width), (z, y, x))


def _sum(terms: Iterable[Term]) -> Term:
    return functools.reduce(operator.add, terms)


def _sum_of_squares(terms: list[Term]) -> Term:
    return functools.reduce(
        lambda total, term: term.apply("fma", term, total), terms[1:], terms[0] * terms[0]
    )


def _differences(cells: dict[Triple, Term], side: int) -> dict[Triple, Term]:
    found = {}
    for (z, y, x), cell in cells.items():
        following = z + (side == 0), y + (side == 1), x + (side == 2)
        if following in cells:
            found[z, y, x] = cells[following] - cell
    return found
