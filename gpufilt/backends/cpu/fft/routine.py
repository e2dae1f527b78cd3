"""Direct sums along the one axis of a spectrum that has not been transformed.

Two taps of two neighbouring lines take three products, not four. With `both = x1 * (h0 + h1)`, their sums
are `both + (x0 - x1) * h0` and `both + (x2 - x1) * h1`. So each line also has the rounding of its partner's
terms, and a last line's partner is stored too: its size shows that rounding to `fourier/sums.py`.
"""

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
from gpufilt.backends.cpu.compiler.task import CACHE_LINE
from gpufilt.backends.cpu.crossovers import SPECTRUM_PAIRS

_CHAIN = 16  # products; a longer one could round worse than `fourier/sums.py` allows for


def sum_lines(code: Routine, work: np.dtype) -> None:
    """`planes[y] = sum(planes[y + t] * table[t])` in place, for `rows` values of y and `width` of t.

    Both are complex arrays whose lines are `pitch` long, which is at least a vector.
    `task` is scratch: three vectors for each pair of lines of both, and for `SPECTRUM_PAIRS` more.
    """
    size, taps = code.vector_bytes, code.width
    lanes, step = size // work.itemsize, 3 * size
    weights, column = code.task, code.task + ((taps + 1) >> 1) * step
    lines = code.rows + taps - 1
    stored = (code.rows + (code.rows & 1)).min(lines)
    zero = code.constant(0, work, lanes)
    signs, offsets = zero.listing([-1, 1] * (lanes // 2)), zero.listing(range(0, size, work.itemsize))

    def lay_out(source: Value, count: Value, factors: Value, are_weights: bool) -> None:
        """Side by side, a column's factors are aligned, and do not compete for the same cache sets."""
        with code.loop(0, count, 2) as y:
            starts = (source + (y + line).min(count - 1) * code.pitch for line in range(3))
            a, b, c = (start.load(work, lanes) for start in starts)
            b = b.where(y + 1 < count, 0)
            for place, factor in enumerate((a + b, a, b) if are_weights else (b, a - b, c - b)):
                (factors + (y >> 1) * step + place * size).store(factor)

    def products(y: Value, place: int) -> list[Value]:
        """One of the three, summed over the taps, for each pair of lines from `y` on."""
        totals = [Variable(zero) for _ in range(SPECTRUM_PAIRS)]
        with code.loop(place * size, column - weights, _CHAIN * step) as first:
            chains = [(Variable(zero), Variable(zero)) for _ in totals]
            with code.loop(first, (first + _CHAIN * step).min(column - weights), step) as tap:
                weight = (weights + tap).load(work, lanes)
                parts = [weight.shuffled(lane // 2 * 2 + part for lane in range(lanes)) for part in (0, 1)]
                for pair, by_part in enumerate(chains):
                    factor = (column + (y >> 1) * step + tap + pair * step).load(work, lanes)
                    for chain, part in zip(by_part, parts, strict=True):
                        chain.value = factor.fma(part, chain.value)
            for total, (real, imaginary) in zip(totals, chains, strict=True):
                swapped = imaginary.value.shuffled(lane ^ 1 for lane in range(lanes))
                total.value += swapped.fma(signs, real.value)
        return [total.value for total in totals]

    with code.loop(0, code.pitch, size) as start:
        x = start.min(code.pitch - size)
        is_new = offsets >= (start - x).astype(work)  # the last column overlaps the one before it
        lay_out(code.table + x, taps, weights, are_weights=True)
        lay_out(code.planes + x, lines, column, are_weights=False)
        with code.loop(0, code.rows, 2 * SPECTRUM_PAIRS) as y:
            shared = products(y, 0)
            for side in 0, 1:
                for pair, (both, own) in enumerate(zip(shared, products(y, 1 + side), strict=True)):
                    line = y + 2 * pair + side
                    address = code.planes + line * code.pitch + x
                    (address + 2 * CACHE_LINE).prefetch()
                    with code.when(line < stored, likely=True):
                        address.store((both + own).where(is_new, address.load(work, lanes)))
