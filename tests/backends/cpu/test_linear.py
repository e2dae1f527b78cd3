from functools import partial

import numpy as np
import pytest

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu import crossovers
from gpufilt.backends.cpu.backend import CpuBackend
from gpufilt.backends.cpu.linear.methods import linear_method
from gpufilt.backends.cpu.tiles import stage as tiled
from gpufilt.core.types import VOXEL_TYPES
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.smooth26 import Smooth26
from tests import oracle
from tests.backends.cpu import exact
from tests.backends.cpu.trials import check_exactly, filter_part
from tests.plans import plan_of


def dense(*shape, filled=1.0):
    rng = np.random.default_rng(shape)
    return rng.standard_normal(shape) * (rng.random(shape) < filled)


def average(*shape):
    return abs(dense(*shape)) / abs(dense(*shape)).sum()


CASES = {
    "unrolled": [
        ("float32", dense(3, 3, 3), {}),
        ("uint8", dense(1, 4, 2), {"dtype": "int8"}),
        ("int16", dense(5, 5, 5), {"correlate": True}),
        ("float32", dense(7, 7, 7), {}),
        ("uint16", dense(1, 37, 9), {}),  # two bands that are alike, and a shorter one
        ("float32", dense(3, 4, 3) * (np.arange(3) > 0)[:, None, None], {}),
        ("float32", dense(3, 64, 8) * (np.arange(64) // 16 != 2)[:, None], {}),
        ("float32", dense(6, 5, 5, filled=0.4), {}),
        ("float64", "laplace", {"dtype": "float32"}),
        ("float32", average(2, 3, 3), {"nan": "omit"}),
    ],
    "short_lines": [
        ("uint16", "box3", {}),
        ("float32", "binomial5", {}),
        ("uint8", "sobel-x", {"dtype": "uint8"}),
        ("int32", "box1x2x4", {"margin": "keep"}),
        ("float32", "box2x1x1", {"margin": "zero"}),
        ("float64", "binomial1x3x3", {"nan": "omit"}),
        ("float32", np.full((1, 1, 1), -2.5), {}),
    ],
    "along": [
        ("float32", "gauss:0x0x3", {}),
        ("uint32", "binomial1x1x24", {}),
        ("float32", "gauss:0x0x16", {}),  # its last chain has one tap
        ("float32", dense(1, 2, 200), {}),
        ("float32", dense(2, 3, 90, filled=0.98), {}),
        ("float32", dense(130, 1, 25), {}),
    ],
    "listed": [
        ("int64", "binomial3", {}),
        ("uint64", average(2, 3, 2), {}),
        ("float32", dense(20, 3, 3), {}),
        ("float32", dense(1, 2, 200, filled=0.5), {}),
        ("float32", dense(130, 5, 5, filled=0.1), {}),
        ("float32", np.zeros((1, 1, 2)), {}),
    ],
    "across": [
        ("float32", "gauss:1.5", {}),
        ("float32", dense(1, 321, 1), {}),
        ("float32", "gauss:0x16x20", {}),
        *(("float32", dense(depth, 1, 1), {}) for depth in (130, 131, 132)),
        ("float32", dense(1, 60, 1, filled=0.9), {}),
        *(("float32", f"binomial{depth}x1x1", {}) for depth in range(6, 14)),
        ("uint16", "gauss:1x0x2", {}),
        ("float64", "binomial1x4x7", {}),
        ("float32", "gauss:2x1x0", {"nan": "omit"}),
    ],
    "along_y": [("float32", "gauss:0x40x0", {})],
    "slide_rows": [
        ("uint16", "box7", {}),
        ("int16", "box1x12x31", {}),
        ("uint32", "ones20x1x2", {}),
        ("uint16", "box35", {}),
    ],
}


@pytest.mark.parametrize(
    ("routine", "dtype", "mask", "options"),
    [(name, *case) for name, cases in CASES.items() for case in cases],
)
def test_every_method_gives_the_plans_bytes(routine, dtype, mask, options):
    options = {"method": "direct", **options}
    stage, (voxel,), output = next(iter(plan_of(Convolve(mask=mask, **options), dtype).signatures))
    assert linear_method(stage, voxel, output).kernels["finish"].builder.endswith(routine)
    check_exactly(
        partial(Convolve, mask=mask, **options), dtype, voxels=8000 if stage.compute == "f4" else 1200
    )


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {}),
        ("uint8", {"iterations": 4}),
        ("uint8", {"iterations": 3, "margin": "keep"}),
        ("int32", {"rule": "subtract", "iterations": 2}),
        ("float32", {"nan": "omit", "iterations": 2}),
    ],
)
def test_smooth26_gives_the_plans_bytes(dtype, options):
    check_exactly(partial(Smooth26, **options), dtype, voxels=2000)


@pytest.mark.parametrize("cval", [3.0, np.nan])
@pytest.mark.parametrize("mode", ["reflect", "constant"])
@pytest.mark.parametrize("holes", [0, 1])
def test_weights_are_summed_once_where_no_voxel_is_nan(monkeypatch, holes, mode, cval):
    image = oracle.random_image(np.random.default_rng(3), (4, 9, 40), "float32")
    image[-1, -1, :holes] = np.nan
    plan = plan_of(Convolve(mask="gauss:2x1x0", nan="omit", mode=mode, cval=cval), "float32")
    summed, run = {}, tiled.TiledStage.run

    def watched(self, sources, out, origin):
        summed[self.method.stage.reads] = out.size
        return run(self, sources, out, origin)

    monkeypatch.setattr(tiled.TiledStage, "run", watched)
    monkeypatch.setattr(crossovers, "NAN_SEARCH_NANOSECONDS", 0)
    out = np.empty_like(image)
    filter_part(CpuBackend(Tuning()), plan, image, out)
    assert out.tobytes() == exact.run(plan, image)[0].tobytes()
    meets_nan = holes or (mode == "constant" and np.isnan(cval))
    assert summed == {"filled": image.size, "presence": image.size if meets_nan else 1}


@pytest.mark.parametrize("output", VOXEL_TYPES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_are_rounded_and_saturated(dtype, output):
    for scale in 1.5, 2.0 ** (8 * np.dtype(output).itemsize - 7):
        check_exactly(
            partial(Convolve, mask=np.full((1, 1, 1), scale), dtype=output), dtype, trials=4, voxels=1000
        )


@pytest.mark.parametrize("mode", oracle.MODES)
def test_an_image_of_many_tiles_matches_the_oracle(mode):
    image = oracle.random_image(np.random.default_rng(1), (9, 150, 333), "float32")
    mask = dense(3, 3, 3)
    result = gpufilt.convolve(image, mask, mode=mode, backend="cpu", threads=3)
    oracle.assert_close(result, oracle.convolve(image, mask, mode), oracle.tolerance(image, mask, mode))


@pytest.mark.parametrize("mode", oracle.MODES)
def test_a_box_far_larger_than_the_image(mode):
    image = oracle.random_image(np.random.default_rng(2), (3, 4, 5), "uint16")
    expected = image - 7.0
    for line in (1025, 1, 1), (1, 301, 1), (1, 1, 301):
        expected = oracle.convolve(expected, np.full(line, 1 / max(line)), mode)
    result = gpufilt.convolve(image, "box1025x301x301", mode=mode, cval=7, dtype="float32", backend="cpu")
    np.testing.assert_allclose(result, expected + 7, rtol=1e-6)


def test_long_axes_go_in_parts(monkeypatch):
    monkeypatch.setattr(tiled, "_LONGEST_AXIS", 20)
    check_exactly(partial(Convolve, mask=dense(3, 3, 3)), "float32")
