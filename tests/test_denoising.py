"""The bilateral filter and non-local means: their numbers, and that they are useful."""

import numpy as np
import pytest
from scipy import ndimage

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu.means.method import mean_stage
from gpufilt.backends.cpu.workers import Workers
from gpufilt.core.types import VOXEL_TYPES
from gpufilt.errors import GpufiltError
from gpufilt.filters.bilateral import Bilateral
from gpufilt.filters.nlmeans import Nlmeans
from tests import oracle
from tests.backends.cuda.kinds import kernels_of
from tests.backends.cuda.simulator import HOPPER
from tests.backends.scenarios import denoising, speckled
from tests.plans import plan_of

FILTERS = gpufilt.bilateral, gpufilt.nlmeans


def phantom(shape, grain=3, seed=0):
    """Two phases, 0 and 1, in equal shares."""
    return (ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), grain) > 0) * 1.0


def glowing(shape, grain=4, seed=0):
    """Soft blobs of up to about 1 on a dim background, as in fluorescence."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), grain)
    return 0.05 + ndimage.gaussian_filter(np.maximum(field / field.std() - 0.3, 0), 1) / 2


def noisy(clean, noise, dtype="float32"):
    image = clean + noise * np.random.default_rng(1).standard_normal(clean.shape)
    return (image if np.dtype(dtype).kind == "f" else image.round()).astype(dtype)


@pytest.mark.parametrize("dtype", VOXEL_TYPES)
def test_every_type_and_border_is_within_the_tolerance(dtype):
    place = VOXEL_TYPES.index(dtype)
    image, mode = speckled(np.random.default_rng(place), (6, 9, 21), dtype), oracle.MODES[place % 5]
    options = {"mode": mode, "cval": 7 * (mode == "constant")}
    spread = float(np.nanstd(image))
    denoising(image, sigma=(0.5, 1.5, 1), sigma_value=spread, **options).check()
    denoising(image, patch=(3, 1, 3), search=(3, 5, 3), noise=spread / 2, strength=1.3, **options).check()


@pytest.mark.parametrize("nan", ["propagate", "omit"])
@pytest.mark.parametrize(
    "options",
    [
        {"sigma": (0, 1, 1), "sigma_value": 90},
        {"patch": (3, 3, 3), "search": (3, 3, 3), "noise": 70},
        {"patch": (1, 1, 1), "search": (1, 3, 5), "noise": 70, "strength": 0.5},
    ],
)
def test_nan_follows_both_rules(options, nan):
    image = speckled(np.random.default_rng(3), (9, 12, 20), "float32")
    image[:3, :5, :6] = np.nan
    denoising(image, nan=nan, **options).check()


def test_a_long_sum_does_not_drift():
    image = np.full((1, 2, 2), -1, np.float32)
    image[0, 0, 0] = 1
    result = gpufilt.nlmeans(image, 1, "1x361x361", noise=1.1, mode="constant", cval=-1)
    weight = (361**2 - 1) * np.exp(2 - 4 / 1.1**2)
    assert abs(result[0, 0, 0] - (1 - weight) / (1 + weight)) < 2e-5


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_unit_of_the_values_does_not_matter(scale):
    image = noisy(phantom((30, 40)), 0.1)
    np.testing.assert_allclose(gpufilt.bilateral(image * scale) / scale, gpufilt.bilateral(image), atol=1e-3)


@pytest.mark.parametrize("function", FILTERS)
def test_a_no_data_value_adds_nothing_to_its_neighbours(function):
    image = np.ones((20, 20), np.float32)
    image[10, 10] = -3e38
    np.testing.assert_array_equal(function(image, **_level(function, 1)), image)
    np.testing.assert_array_equal(function(image, noise="shot:0.3:1"), image)


@pytest.mark.parametrize("function", FILTERS)
@pytest.mark.parametrize("value", [np.uint16(65535), np.int64(2**53 - 1)])
def test_flat_integers_stay_flat(function, value):
    assert (function(np.full((5, 19), value), **_level(function, 1e4)) == value).all()


def _level(function, value):
    return {"noise" if function is gpufilt.nlmeans else "sigma_value": value}


def test_along_time_and_in_units():
    movie = noisy(np.zeros((12, 5, 17)), 1)
    result = gpufilt.bilateral(movie, "0.1s", 2, axes="TYX", along="T", frame_interval="50ms")
    oracle.assert_close(result, oracle.bilateral(movie, (2, 0, 0), 2), 1e-4)
    result = gpufilt.nlmeans(movie, "0.3um", "1.5um", noise=1, voxel_size=(0.5, 0.3, 0.1))
    oracle.assert_close(result, oracle.nlmeans(movie, (1, 1, 3), (3, 5, 15), 1), 1e-4)


@pytest.mark.parametrize("function", FILTERS)
@pytest.mark.parametrize("shape", [(40, 48, 48), (200, 200)])
def test_with_no_options_it_beats_the_best_gaussian(function, shape):
    clean = 1000 + 1000 * phantom(shape, 4)
    image = noisy(clean, 150, "uint16")
    blurred = (ndimage.gaussian_filter(image * 1.0, sigma) for sigma in np.arange(0.3, 2, 0.1))
    assert (function(image) - clean).std() < 0.8 * min((each - clean).std() for each in blurred)


@pytest.mark.parametrize("function", FILTERS)
@pytest.mark.parametrize("photons", [0.5, 3, 400])
def test_shot_noise_is_removed_without_bias_at_any_brightness(function, photons):
    image = 100 + 2 * np.random.default_rng(0).poisson(photons, (20, 40, 40)).astype("float32")
    result = function(image, noise="shot:2:100")
    assert result.std() < 0.4 * image.std()
    assert result.mean() == pytest.approx(image.mean(), abs=0.16 * photons**0.5)


@pytest.mark.parametrize("function", FILTERS)
@pytest.mark.parametrize("value", [0, 100, 255])
def test_masks_and_saturated_areas_keep_their_value_under_shot_noise(function, value):
    image = np.full((9, 20), value, np.uint8)
    assert (function(image, noise="shot:8:100", mode="constant", cval=value) == value).all()


def test_the_sigma_value_follows_the_noise():
    image = noisy(phantom((30, 40)), 0.1)
    np.testing.assert_array_equal(gpufilt.bilateral(image, noise=0.1), gpufilt.bilateral(image, 1.5, 0.25))


def test_limits_count_only_the_axes_that_an_image_has():
    image = noisy(np.zeros((4, 4)), 1)
    assert gpufilt.bilateral(image, 20, 1).shape == gpufilt.nlmeans(image, 17, 53, noise=1).shape
    with pytest.raises(GpufiltError, match="131,072"):
        gpufilt.bilateral(image[None], 20, 1)


def test_new_numbers_need_no_new_kernel():
    def kernels(step):
        plan = plan_of(step, "uint16")
        on_cpu = mean_stage(*next(iter(plan.signatures)), Workers(1)).method.kernels
        return on_cpu, kernels_of(plan, Tuning(), HOPPER)

    assert kernels(Bilateral(sigma=1.5, sigma_value=3)) == kernels(Bilateral(sigma=1.2, sigma_value=7e4))
    assert kernels(Nlmeans(noise=1e-3)) == kernels(Nlmeans(noise=500, strength=0.1))


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("i8", 1, 2**40), ("f8", 1, 2**40), ("f8", 1e50, 0), ("f8", 1e-50, 0)]
)
def test_noise_that_float32_cannot_hold_is_measured(dtype, scale, offset):
    image = (np.random.default_rng(0).normal(0, 20, (12, 40, 40)) * scale + offset).astype(dtype)
    assert gpufilt.nlmeans(image).std() < 0.1 * image.std()


@pytest.mark.parametrize("function", FILTERS)
def test_rounding_keeps_the_light_of_a_few_photons(function, caplog):
    image = np.random.default_rng(0).poisson(np.linspace(0.05, 0.6, 60), (16, 60, 60)).astype("uint16")
    assert function(image).mean() == pytest.approx(image.mean(), rel=0.03)
    assert not caplog.text


def test_dim_even_noise_is_rounded_plainly_and_gets_advice(caplog):
    image = noisy(np.full((16, 60, 60), 100.3), 0.8, "uint16")
    result = gpufilt.nlmeans(image)
    assert "dtype='float32'" in caplog.text
    np.testing.assert_array_equal(result, gpufilt.nlmeans(image, dtype="float32").round())


def test_rounding_does_not_widen_the_margin():
    image = 1 + np.random.default_rng(0).poisson(5, (40, 40)).astype("uint8")
    assert np.count_nonzero(gpufilt.nlmeans(image, noise="shot:1:1", margin="zero")) == 32 * 32
