"""Under `--nan omit`, a block that holds no NaN can take a quicker way to the same voxels."""

import math

import numpy as np

from gpufilt.backends.cpu.crossovers import NAN_SEARCH_NANOSECONDS
from gpufilt.core.stages import Linear, Rank


def is_worth_a_search(stage: Linear | Rank, spared_nanoseconds: float, threads: int) -> bool:
    border_is_nan = stage.mode == "constant" and math.isnan(stage.cval)
    return not border_is_nan and spared_nanoseconds > NAN_SEARCH_NANOSECONDS * threads


def holds_nan(voxels: np.ndarray) -> bool:
    return bool(np.isnan(voxels.min()))
