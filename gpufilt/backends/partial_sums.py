"""What a back end needs to run the passes of a linear stage apart, and still give the stage's own bits."""

import functools
import math
import operator
from typing import Any

import numpy as np

from gpufilt.backends.scalars import fused_multiply_add
from gpufilt.core.pairwise import pairwise_sum
from gpufilt.core.stages import Correlation, Linear


def border_after(earlier: Linear) -> Any:
    """The `cval` of the later passes. The source is padded once, so they find what these made of its own."""
    cval = earlier.cval
    if earlier.mode != "constant" or earlier.centred:
        return cval
    if earlier.reads != "value":
        cval = 0 if math.isnan(cval) else 1 if earlier.reads == "presence" else cval
    with np.errstate(all="ignore"):
        return functools.reduce(_pass_over_constant, earlier.passes, cval)


def _pass_over_constant(value: Any, line: Correlation) -> Any:
    """What a pass along one axis gives where every voxel is `value`."""
    kind, weights = line.weights.dtype.type, line.weights.ravel()

    def chain_of(weights: np.ndarray, term: Any = value) -> Any:
        chain = kind(0)
        for weight in weights[weights != 0]:
            chain = fused_multiply_add(weight, kind(term), chain)
        return chain

    if line.is_long_box:
        return pairwise_sum([chain_of(weights[:1])] * len(weights))
    if shared := line.shared_chains:
        ends = np.concatenate([shared.head, shared.tail])
        return chain_of(shared.factors, chain_of(shared.basis)) + chain_of(ends)
    length = math.prod(line.group)
    chains = [chain_of(weights[start : start + length]) for start in range(0, len(weights), length)]
    return chains[0] if len(chains) == 1 else functools.reduce(operator.add, chains, kind(0))
