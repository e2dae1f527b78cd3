from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpufilt
from gpufilt.core.shared_chains import of_smooth_line
from gpufilt.filters.convolve import Convolve
from tests.backends.cpu.trials import check_exactly


@pytest.mark.parametrize(
    ("dtype", "mask"),
    [
        ("float32", "box1x1x129"),
        ("float32", "box1x144x1"),
        ("float32", "box2x131x530"),
        ("float64", "ones1x513x3"),
        ("float32", "gauss:0x0x31"),
        ("uint16", "gauss:0x56x0.3"),
    ],
)
def test_shared_chains_give_the_plans_bytes(dtype, mask):
    check_exactly(partial(Convolve, mask=mask), dtype, trials=5, voxels=500 if dtype == "float32" else 40)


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
