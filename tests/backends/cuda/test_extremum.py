"""Minima and maxima in the simulator and on a GPU. `kinds.py` has the jobs that the sanitizers run."""

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda.windows import launches
from gpufilt.backends.cuda.windows.stepping import MarchShape
from gpufilt.filters.erode import Erode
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


def slopes(shape, voxel):
    """Along each axis the extreme of a long line lies anywhere, and changes from one window to the next."""
    steps = np.random.default_rng(4).integers(-9, 10, shape)
    return (sum(steps.cumsum(axis) for axis in range(3)) + 5000).astype(voxel)


@pytest.mark.parametrize(
    ("window", "shape", "mode"),
    [
        ((161, 1, 1), (100, 1, 2), "wrap"),
        ((1, 352, 1), (1, 180, 1), "mirror"),
        ((1, 1, 130), (1, 1, 1100), "nearest"),
    ],
)
def test_long_lines(window, shape, mode):
    scenarios.morphing("erode", slopes(shape, "float32"), window, mode=mode).check(Simulator(Tuning()))


@pytest.mark.parametrize("voxel", ["uint16", "int64"])
def test_subtraction_saturates(voxel):
    tophat(voxel, (2, 3, 4)).check(Simulator(Tuning(tile=(2, 2, 2))))


@pytest.mark.gpu
@pytest.mark.parametrize("name", JOBS)
def test_on_a_gpu(name):
    job(name, (3, 5, 290)).check(open_backend("cuda", Tuning()), open_backend("cuda", Tuning("global")))


@pytest.mark.gpu
@pytest.mark.parametrize("voxel", ["uint16", "float64"])
@pytest.mark.parametrize("axis", range(3))
def test_long_lines_on_a_gpu(axis, voxel, monkeypatch):
    image = slopes(np.roll((9001, 3, 70), axis), voxel)
    monkeypatch.setattr(launches, "LAUNCH_OPERATIONS", 1)  # which cuts the lines too
    for length, mode in zip((129, 160, 161, 700, 2049), oracle.MODES, strict=True):
        step = Erode(size=tuple(np.roll((length, 1, 1), axis).tolist()), mode=mode, cval=5000)
        scenarios.Scenario(plan_of(step, voxel), image, lambda result: None).check(
            open_backend("cuda", Tuning())
        )


@pytest.mark.gpu
@pytest.mark.parametrize("voxel", ["uint16", "int64"])
def test_subtraction_saturates_on_a_gpu(voxel):
    tophat(voxel, (5, 9, 70)).check(open_backend("cuda", Tuning()))
