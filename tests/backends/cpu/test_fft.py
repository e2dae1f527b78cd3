from functools import partial

import numpy as np
import pytest

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu.backend import CpuBackend
from gpufilt.backends.cpu.fft import stage as fft
from gpufilt.backends.cpu.fft.columns import ColumnTransforms
from gpufilt.backends.cpu.workers import Workers
from gpufilt.core.regions import Block
from gpufilt.core.stages import Fourier
from gpufilt.filters.convolve import Convolve
from tests import oracle
from tests.backends.cpu.trials import filter_part, in_random_layout
from tests.plans import plan_of

FLAT_MASK = np.random.default_rng(0).standard_normal((26, 27))
DEEP_MASK = np.random.default_rng(0).standard_normal((11, 12, 13))
DISC = (np.hypot(*np.ogrid[-15:16, -15:16]) <= 15) / 800
SPIKE = np.pad([[0.5]], 13, constant_values=1e-5)  # it averages none of the error away


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    fft.block_lengths.cache_clear()
    monkeypatch.setattr(fft, "_moderate_size", lambda window: 3 * np.prod(window))
    yield
    fft.block_lengths.cache_clear()


def check(image, mask):
    """Only voxels under a weight that is not 0 widen a window's tolerance."""
    plan = plan_of(Convolve(mask=mask), image.dtype, "YX")
    result = np.empty(image.shape, plan.output_dtype)
    assert CpuBackend(Tuning()).filter(plan, [Block.of_whole(image)], Block.of_whole(result)).methods == {
        0: "fft"
    }
    under = oracle.windows(image, mask.shape, flipped=True)[..., np.flip(mask) != 0]
    allowed = 1e-5 * abs(mask).sum() * np.fmax.reduce(abs(under), axis=-1).astype(float)
    oracle.assert_close(result, oracle.convolve(image, mask), allowed)
    return result


@pytest.mark.parametrize("mode", oracle.MODES)
@pytest.mark.parametrize(
    ("dtype", "shape", "mask"),
    [
        ("uint16", (2, 60, 75), FLAT_MASK),
        ("float32", (1, 3, 5), FLAT_MASK),
        ("float64", (7, 20, 25), DEEP_MASK),
    ],
)
def test_a_part_matches_the_oracle(dtype, shape, mask, mode):
    rng = np.random.default_rng(1)
    image = oracle.random_image(rng, shape, dtype)
    plan = plan_of(Convolve(mask=mask, mode=mode, cval=7), dtype)
    assert isinstance(plan.nodes[0].stage, Fourier)
    expected = oracle.convolve(image, mask, mode, 7)[:, 1:, 2:]
    out, _ = in_random_layout(rng, np.zeros(expected.shape, plan.output_dtype))
    filter_part(CpuBackend(Tuning(threads=3)), plan, in_random_layout(rng, image)[0], out, (0, 1, 2))
    oracle.assert_close(out, expected, oracle.tolerance(image, mask, mode, 7)[:, 1:, 2:])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("window", [(1, 1, 9), (1, 2, 40), (1, 33, 3), (1, 161, 2), (3, 4, 5), (34, 1, 2)])
@pytest.mark.parametrize("shape", [(1, 1, 2), (14, 27, 45)])
def test_any_length_of_the_outermost_axis_matches_the_oracle(shape, window, dtype):
    rng = np.random.default_rng(6)
    image, mask = rng.random(shape).astype(dtype) + 1, rng.random(window)
    result = gpufilt.convolve(image, mask, mode="reflect", method="fft", backend="cpu")
    np.testing.assert_allclose(result, oracle.convolve(image, mask, "reflect"), rtol=2e-6)


def test_small_planes_that_share_a_transform_keep_their_own_tolerance():
    image = np.random.default_rng(7).random((70, 30, 40), np.float32)
    image[3] *= 1e6
    image[60, 5, 5] = np.nan
    result = gpufilt.convolve(image, abs(FLAT_MASK), mode="reflect", backend="cpu")
    np.testing.assert_allclose(result, oracle.convolve(image, abs(FLAT_MASK), "reflect"), rtol=1e-5)


def test_tiny_weights_after_a_large_one_leave_little_rounding():
    """In one long chain, each of them would be rounded away."""
    mask = np.full((160, 2), 1.4e-8)
    mask[-1, -1] = 1
    result = gpufilt.convolve(np.ones((9, 30), np.float32), mask, method="fft", backend="cpu")
    np.testing.assert_allclose(result, mask.sum(), rtol=2e-6)


@pytest.mark.parametrize("odd", [[np.nan], [np.inf], [np.nan, np.inf, -np.inf, np.inf]])
def test_nan_and_infinity_reach_only_the_voxels_whose_weights_touch_them(odd):
    rng = np.random.default_rng(2)
    mask = FLAT_MASK * (rng.random(FLAT_MASK.shape) < 0.9)
    image = oracle.random_image(rng, (70, 90), "float32")
    image[rng.integers(0, 40, len(odd)), rng.integers(0, 40, len(odd))] = odd
    image[60, 80] = -3e37
    result, expected = check(image, mask), oracle.convolve(image, mask)
    np.testing.assert_array_equal(result[np.isinf(expected)], expected[np.isinf(expected)])


@pytest.mark.parametrize("scale", [1e-36, 1e33])
def test_tiny_and_huge_voxels_keep_the_tolerance(scale):
    image = oracle.random_image(np.random.default_rng(3), (40, 50), "float32") * np.float32(scale)
    check(image, FLAT_MASK)


@pytest.mark.parametrize("mask", [FLAT_MASK / 4, DISC, SPIKE], ids=["signed", "disc", "spike"])
@pytest.mark.parametrize(
    ("dtype", "extremes"),
    [
        ("float32", [-3.4e38]),
        ("float32", [1e9]),
        ("float32", [1e30, -1e20, 1e10, 1e4]),
        ("float64", [-1.79e308]),
        ("uint16", [60_000]),
        ("int64", [-(2**62)]),
    ],
)
def test_an_extreme_voxel_changes_only_its_own_windows(dtype, extremes, mask):
    rng = np.random.default_rng(4)
    image = (rng.random((70, 90)) * 100).astype(dtype)
    image[30, 25 : 25 + 15 * len(extremes) : 15] = extremes
    check(image, mask)


@pytest.mark.parametrize("contrast", [9, 30, 1e3, 6e7, 1e12])
def test_a_dim_part_beside_a_bright_one_keeps_its_own_tolerance(contrast):
    image = np.random.default_rng(5).choice(np.float32([-1, 1]), (70, 90))
    image[:, :55] *= contrast
    check(image, SPIKE)


@pytest.mark.parametrize("mask", [abs(FLAT_MASK), DISC, SPIKE], ids=["solid", "disc", "spike"])
def test_a_spot_that_fades_to_zero_gives_zeros_and_no_negative_value(mask):
    y, x = np.ogrid[-20:60, -20:70]
    image = (6e4 * np.exp(-(y**2 + x**2) / 4)).astype(np.float32)
    image[image < 1e-30] = 0
    result = check(image, mask)
    assert result.min() == 0 and not result[55:].any()


@pytest.mark.parametrize(("dtype", "value"), [("uint16", 65535), ("int32", -(2**31)), ("uint64", 2**53 - 1)])
def test_a_flat_integer_image_stays_flat(dtype, value):
    image = np.full((50, 130), value, dtype)
    result = gpufilt.convolve(image, abs(FLAT_MASK), normalize=True, backend="cpu")
    np.testing.assert_array_equal(result, image, strict=True)


def test_clipped_voxels_are_counted_once():
    image = np.full((1, 130, 140), 200, np.uint16)
    plan = plan_of(Convolve(mask=abs(FLAT_MASK), dtype="uint16"), "uint16")
    assert filter_part(CpuBackend(Tuning()), plan, image, np.empty_like(image)).counts == {
        (0, "clipped"): image.size
    }


@pytest.mark.parametrize("length", [4, 8, 12, 20, 28, 32, 108, 140, 180, 400, 2048])
@pytest.mark.parametrize("dtype", [np.dtype("complex64"), np.dtype("complex128")], ids=str)
def test_columns_are_transformed_as_numpy_does(length, dtype):
    spectrum, mask = np.random.default_rng(0).normal(size=(2, length, 3, 14)).view(np.complex128)
    columns, work = ColumnTransforms(Workers(1)), np.finfo(dtype)
    columns.load([work.dtype], lambda: None)
    for conjugate in False, True:
        expected = np.fft.ifft(np.fft.fft(spectrum, axis=0) * (mask.conj() if conjugate else mask), axis=0)
        result = spectrum.astype(dtype)
        columns.multiply(result, columns.laid_out(mask.astype(dtype)), conjugate)
        np.testing.assert_allclose(result, expected, rtol=0, atol=20 * work.eps)


@pytest.mark.parametrize(("shape", "psf"), [((35, 1, 100, 90), (1, 5, 3)), ((35, 6, 30, 40), (3, 3, 5))])
def test_small_volumes_are_deconvolved_together_as_they_are_alone(shape, psf):
    rng = np.random.default_rng(0)
    stack, psf = rng.random(shape, np.float32), rng.random(psf)
    run = partial(gpufilt.deconvolve, psf=psf, iterations=2, backend="cpu", threads=2)
    np.testing.assert_allclose(run(stack, axes="TZYX"), [run(each, axes="ZYX") for each in stack], atol=1e-5)
