"""Tiles for shallow and narrow volumes give the bytes of the usual ones."""

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda.families import _MAY_MARCH
from gpufilt.backends.cuda.windows.fitting import Fit
from gpufilt.backends.cuda.windows.stepping import MarchShape
from gpufilt.backends.layouts import YZX
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.erode import Erode
from gpufilt.filters.median import Median
from gpufilt.filters.smooth26 import Smooth26
from gpufilt.filters.tophat import Tophat
from tests.backends.cuda.simulator import HOPPER, TURING, Simulator, needs_numba_cuda
from tests.backends.cuda.test_stacks import same_as_on_the_cpu
from tests.backends.scenarios import speckled
from tests.plans import plan_of

pytestmark = needs_numba_cuda

STEPS = {
    "median": (Median(size="3x2x3", threshold=900, mode="mirror"), "uint16"),
    "erosion": (Erode(size="7x6x9", mode="constant", cval=9), "uint16"),
    "fused tophat": (Tophat(size=5, footprint="ball"), "float32"),
    "Gaussian": (Convolve(mask="gauss:1.5", mode="constant", cval=3), "uint16"),
    "flat Gaussian": (Convolve(mask="gauss:0x2x2", mode="wrap"), "float32"),
    "exact box": (Convolve(mask="box9"), "int16"),
    "iterations": (Smooth26(iterations=3), "float32"),
}


def check(backend, name, shapes):
    step, dtype = STEPS[name]
    for shape in shapes:
        image = speckled(np.random.default_rng(0), shape, dtype)
        same_as_on_the_cpu(backend, plan_of(step, dtype), [image], fits_tiles=True)


def schedule(name, shape, gpu):
    stage, (source,), target = next(iter(plan_of(*STEPS[name]).signatures))
    return _MAY_MARCH[type(stage)](stage, source.name, target.name, gpu, fit=Fit.of(shape)).schedule(Tuning())


@pytest.mark.parametrize("gpu", [HOPPER, TURING])
@pytest.mark.parametrize("name", ["median", "Gaussian", "exact box"])
def test_shallow_volume_marches_along_y_with_its_planes_as_rows(name, gpu):
    steps = schedule(name, (5, 900, 900), gpu)
    assert all(step.axes == YZX for step in steps) and steps[-1].spec.height == 5


@pytest.mark.parametrize("name", STEPS)
def test_tile_is_no_wider_than_a_narrow_volume(name):
    assert [step.spec.width for step in schedule(name, (40, 40, 30), HOPPER)] == [32]


@pytest.mark.parametrize("name", ["median", "Gaussian"])
def test_shallow_volume(name):
    tiny = MarchShape(8, height=1, width=4, rows=1, columns=2)
    Simulator(Tuning(), march_shape=tiny).call(check, name, [(2, 3, 3)])


@pytest.mark.gpu
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("shape", [(5, 70, 301), (11, 33, 61), (21, 37, 29)], ids=str)
def test_each_kind_of_fitted_tile_on_a_gpu(name, shape):
    check(open_backend("cuda", Tuning()), name, [shape])
