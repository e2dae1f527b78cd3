"""Minima and maxima in the simulator and on a GPU. `kinds.py` has the jobs that the sanitizers run."""

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda.windows.stepping import MarchShape
from gpufilt.filters.tophat import Tophat
from tests import oracle
from tests.backends import scenarios
from tests.backends.cuda.simulator import Simulator, needs_numba_cuda
from tests.plans import plan_of

pytestmark = needs_numba_cuda

JOBS = {
    "chords": ("erode", "float32", np.tri(3, 9, 4)[None], {"mode": "constant", "cval": -50}),
    "box": ("dilate", "int16", (2, 3, 10), {"mode": "wrap", "dtype": "uint8"}),
    "box wider than the image": ("erode", "uint16", (300, 1, 301), {"mode": "mirror"}),
    "prism": ("dilate", "float64", np.tri(2, 3)[None].repeat(2, 0), {"nan": "omit"}),
}


def job(name, shape):
    step, voxel, footprint, options = JOBS[name]
    image = scenarios.speckled(np.random.default_rng(1), shape, voxel)
    return scenarios.morphing(step, image, footprint, **options)


def tophat(voxel, shape):
    image = oracle.random_image(np.random.default_rng(2), shape, voxel)
    step = Tophat(size=2, mode="constant", cval=np.iinfo(voxel).max)
    return scenarios.Scenario(plan_of(step, voxel), image, lambda result: None)


@pytest.mark.parametrize("name", JOBS)
def test_sweeps(name):
    job(name, (2, 2, 35 if name == "box" else 4)).check(Simulator(Tuning("global")))


@pytest.mark.parametrize("window", [(5, 4, 7), (1, 6, 3)])
def test_lines_that_neighbours_share(window):
    rows = 2 if window[0] > 1 else 1
    shape = MarchShape(8, height=rows, width=8, rows=rows, columns=2, planes=2, run=4)
    image = scenarios.speckled(np.random.default_rng(3), (7, 5, 9) if rows > 1 else (1, 14, 9), "uint16")
    scenarios.morphing("erode", image, window).check(Simulator(Tuning(), march_shape=shape))


@pytest.mark.parametrize(("window", "shape"), [((140, 1, 1), (75, 1, 2)), ((1, 1, 700), (1, 2, 3))])
def test_a_long_line_starts_in_the_march(window, shape):
    image = np.random.default_rng(4).random(shape, np.float32).cumsum(axis=0)
    tuned = MarchShape(256, height=1, width=2, rows=1, planes=8)
    scenarios.morphing("erode", image, window, mode="nearest").check(Simulator(Tuning(), march_shape=tuned))


@pytest.mark.parametrize("voxel", ["uint16", "int64"])
def test_subtraction_saturates(voxel):
    tophat(voxel, (2, 3, 4)).check(Simulator(Tuning(tile=(2, 2, 2))))


@pytest.mark.gpu
@pytest.mark.parametrize("name", JOBS)
def test_on_a_gpu(name):
    job(name, (3, 5, 290)).check(open_backend("cuda", Tuning()), open_backend("cuda", Tuning("global")))


@pytest.mark.gpu
@pytest.mark.parametrize("voxel", ["uint16", "int64"])
def test_subtraction_saturates_on_a_gpu(voxel):
    tophat(voxel, (5, 9, 70)).check(open_backend("cuda", Tuning()))
