from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import gpufilt
from gpufilt.backends.cpu.linear import stage as linear_stage
from gpufilt.core.shared_chains import of_smooth_line
from gpufilt.core.stages import Linear
from gpufilt.filters.convolve import Convolve
from tests import oracle
from tests.backends.cpu.trials import check_exactly
from tests.plans import plan_of


@pytest.mark.parametrize(
    ("dtype", "mask"),
    [
        ("float32", "gauss:0x0x31"),
        ("uint16", "gauss:0x56x0.3"),
    ],
)
def test_shared_chains_give_the_plans_bytes(dtype, mask):
    check_exactly(partial(Convolve, mask=mask), dtype, trials=5, voxels=500)


@pytest.mark.parametrize(("down", "across"), [("box531x1", "box1x531"), ("gauss:56x0", "gauss:0x56")])
def test_a_tall_plane_of_several_panels_gives_the_bytes_of_its_transpose(down, across):
    image = np.random.default_rng(0).random((701, 117), np.float32)
    expected = gpufilt.convolve(image.T, across, backend="cpu").T
    assert (gpufilt.convolve(image, down, backend="cpu") == expected).all()


@pytest.mark.parametrize(("mask", "reach"), [("box1x201", 100), ("gauss:0x40", 160), ("gauss:0x80", 320)])
def test_a_huge_value_changes_only_the_windows_that_hold_it(mask, reach):
    image = np.random.default_rng(0).random((3, 1500), np.float32)
    plain = gpufilt.convolve(image, mask, backend="cpu")
    image[:, 700] = 1e30, np.nan, np.inf
    result = gpufilt.convolve(image, mask, backend="cpu")
    inside = slice(700 - reach, 701 + reach)
    assert (result != plain)[:, inside].all() and (result != plain).sum() == 3 * (2 * reach + 1)
    assert (result[2, inside] == np.inf).all()


@pytest.mark.parametrize("sigma", [30, 54.3, 80, 256])
def test_a_wide_gaussian_keeps_each_weight_and_a_flat_image(sigma):
    reach = int(4 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    assert of_smooth_line(np.float32(weights)).terms < len(weights) / 2
    impulse = np.float32(np.arange(-reach, reach + 1) == 0)[:, None]
    response = gpufilt.convolve(impulse, f"gauss:{sigma}x0", mode="constant", backend="cpu")
    assert_allclose(response[:, 0], weights / weights.sum(), rtol=3e-6)
    flat = np.full((3, 5), 65535, np.uint16)
    assert (gpufilt.convolve(flat, f"gauss:{sigma}", backend="cpu") == flat).all()


@pytest.mark.parametrize(
    "line", [np.arange(1, 400) % 7 + 1, np.linspace(-1, 1, 400), np.geomspace(1e-37, 1, 130)]
)
def test_other_lines_are_summed_as_they_are(line):
    assert of_smooth_line(np.float32(line)) is None


@pytest.fixture(params=[1, 100], ids=["marching", "each window alone"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(linear_stage, "MARCHING_BOX_PLANES", request.param)


@pytest.mark.parametrize("length", [33, 48, 63, 64, 127, 256, 341, 801])
@pytest.mark.parametrize("mask", ["box1x1x{}", "box1x{}x1", "box{}x1x1"])
def test_a_long_box_gives_the_plans_bytes(mask, length, either_way):
    check_exactly(partial(Convolve, mask=mask.format(length)), "float32", trials=5, voxels=1000)


@pytest.mark.parametrize(
    ("dtype", "mask"),
    [
        ("float32", "box1x1x129"),
        ("float32", "box1x144x1"),
        ("float32", "box2x131x530"),
        ("float64", "ones1x513x3"),
    ],
)
def test_named_long_boxes_give_the_plans_bytes(dtype, mask):
    check_exactly(partial(Convolve, mask=mask), dtype, trials=5, voxels=500 if dtype == "float32" else 40)


@pytest.mark.parametrize(
    ("dtype", "lines", "options"),
    [
        ("float32", (1, 45, 70), {"dtype": "uint8"}),
        ("float32", (2, 131, 37), {}),
        ("float32", (35, 3, 41), {"nan": "omit"}),
        ("float32", (47, 7, (1, 2, 1)), {}),
        ("uint8", (33, (1, 2, 1), 1), {}),
        ("float32", (3, 5, 33), {"margin": "keep"}),
        ("float64", (34, 36, 1), {}),
        ("uint16", ((1, 2, 1), 40, (1, 4, 6, 4, 1)), {}),
        ("int16", (50, 1, np.hanning(241)[1:-1]), {}),
    ],
)
def test_long_boxes_among_other_lines_give_the_plans_bytes(dtype, lines, options, either_way):
    mask = np.einsum("z,y,x->zyx", *(np.ones(line) if np.isscalar(line) else line for line in lines))
    request = partial(Convolve, mask=mask / mask.sum(), **options)
    stages = [each.stage for each in plan_of(request(), dtype).signatures if type(each.stage) is Linear]
    assert all(any(map(stage.is_pairwise, stage.passes)) for stage in stages) and stages
    check_exactly(request, dtype, trials=5, voxels=20 if dtype == "float64" else 300)


@pytest.mark.parametrize("mode", oracle.MODES)
@pytest.mark.parametrize("shape", [(2, 40, 300, 140), (41, 20, 46, 42)], ids=["in bands", "in groups"])
def test_long_boxes_on_a_stack_of_volumes(shape, mode):
    image = np.random.default_rng(0).random(shape, np.float32)
    result = gpufilt.convolve(image, "box35x67x131", axes="TZYX", mode=mode, cval=2, backend="cpu")
    expected = ndimage.uniform_filter(np.float64(image), (1, 35, 67, 131), mode=mode, cval=2)
    assert_allclose(result, expected, rtol=1e-6)
