"""The kernels' arithmetic on single numbers, in Python."""

import math
from typing import Any

import numpy as np


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` rounded once, in the NumPy type of `c`. An overflow warns, as NumPy's own does."""
    if not isinstance(c, np.floating):
        return a * b + c
    product, addend = float(a) * float(b), float(c)
    total = product + addend
    if not math.isfinite(total) or product == 0:
        return type(c)(total)
    if isinstance(c, np.float64):  # Python rounds a ratio of integers correctly
        (an, ad), (bn, bd), (cn, cd) = (float(each).as_integer_ratio() for each in (a, b, c))
        return np.float64((an * bn * cd + cn * ad * bd) / (ad * bd * cd))
    # A float32 product is exact in float64. An odd last bit then stands for whatever the sum lost,
    # so that the second rounding sees no tie where there is none.
    lost = math.fsum((product, addend, -total))
    if lost and total / math.ulp(total) % 2 == 0:
        total = math.nextafter(total, math.copysign(math.inf, lost))
    return np.float32(total)
