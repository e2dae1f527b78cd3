"""The GPU's arithmetic on single numbers, on the host."""

import math
from fractions import Fraction
from typing import Any

import numpy as np


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` rounded once, in the NumPy type of `c`."""
    with np.errstate(all="ignore"):
        if c.dtype.kind != "f":
            return a * b + c
        product, addend = float(a) * float(b), float(c)
        total = product + addend
        if not math.isfinite(total) or product == 0:
            return c.dtype.type(total)
        if c.dtype == np.float64:
            return np.float64(Fraction(a) * Fraction(b) + Fraction(c))
        # A float32 product is exact in float64. An odd last bit then stands for whatever the sum lost,
        # so that the second rounding sees no tie where there is none.
        lost = math.fsum((product, addend, -total))
        if lost and np.float64(total).view(np.int64) % 2 == 0:
            total = math.nextafter(total, math.copysign(math.inf, lost))
        return np.float32(total)
