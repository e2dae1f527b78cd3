"""The march that measures the noise, against the CPU's bytes. `kinds.py` has more."""

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.filters.shared.noise_gauge import NoiseGauge
from tests.backends.cuda.simulator import Simulator, needs_numba_cuda
from tests.backends.cuda.test_shrinkage import check_part
from tests.backends.scenarios import speckled
from tests.plans import plan_of

pytestmark = needs_numba_cuda


def gauging(shape, along, nan="propagate"):
    long_axes = "".join(axis for axis, length in zip("ZYX", shape, strict=True) if length > 1)
    plan = plan_of(NoiseGauge(long_axes=long_axes, along=along, nan=nan), "float32")
    return plan, speckled(np.random.default_rng(0), shape, "float32")


@pytest.mark.parametrize(
    ("shape", "along"),
    [((36, 2, 2), "ZYX"), ((2, 36, 2), "YX"), ((36, 1, 1), "Z"), ((1, 1, 9), "YX"), ((3, 1, 4), "ZYX")],
)
def test_it_marches_along_any_axis_in_the_simulator(shape, along):
    region = tuple(range(length > 2, length) for length in shape)
    Simulator(Tuning()).call(check_part, *gauging(shape, along), region)


@pytest.mark.gpu
@pytest.mark.parametrize("nan", ["propagate", "omit"])
@pytest.mark.parametrize(
    ("shape", "along"), [((70, 45, 131), "ZYX"), ((3, 99, 300), "YX"), ((1, 70, 9), "YX"), ((99, 1, 1), "Z")]
)
def test_each_kind_of_box(shape, along, nan):
    check_part(open_backend("cuda", Tuning()), *gauging(shape, along, nan), tuple(map(range, shape)))
