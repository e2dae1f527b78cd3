"""`denoise`: its arithmetic, that it is worth its name, and that no cut into blocks changes a voxel."""

import re

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.core.regions import Block, laps, shape_of, tiles, whole, within
from gpufilt.core.types import VOXEL_TYPES
from gpufilt.filters.denoise import Denoise
from gpufilt.filters.median import Median
from gpufilt.filters.shared.chains import lower
from gpufilt.filters.shared.kinds import ImageKind
from tests import oracle
from tests.backends.scenarios import shrinking
from tests.test_denoising import glowing, noisy, phantom

SHOT = "shot:1:0"


def counted(clean, dtype="float32"):
    return np.random.default_rng(2).poisson(clean).astype(dtype)


@pytest.mark.parametrize("mode", oracle.MODES)
@pytest.mark.parametrize(
    ("spans", "shape"), [("ZYX", (3, 10, 19)), ("YX", (2, 17, 5)), ("Z", (11, 2, 9)), ("ZX", (9, 2, 1))]
)
def test_blocks_are_shrunk_as_the_stage_says(spans, shape, mode):
    shrinking(noisy(np.zeros(shape), 3), spans, mode=mode, cval=2).check()


@pytest.mark.parametrize("shape", [(32, 40, 40), (180, 180), (3, 100, 100)])
@pytest.mark.parametrize("scene", ["20 photons", "200 photons", "two phases"])
def test_with_no_options_it_beats_the_best_gaussian_and_keeps_the_mean(shape, scene):
    if scene == "two phases":
        image = noisy(clean := 1000 + 1000 * phantom(shape, 4), 250)
    else:
        image = counted(clean := int(scene.split()[0]) * (glowing(shape, 2) + phantom(shape, 5, seed=3) / 4))
    result = gpufilt.denoise(image)
    blurred = (ndimage.gaussian_filter(image, sigma) for sigma in np.arange(0.3, 2, 0.1))
    assert (result - clean).std() < 0.95 * min((each - clean).std() for each in blurred)
    assert result.mean() == pytest.approx(image.mean(), rel=1e-3)


@pytest.mark.parametrize("photons", [0.05, 0.3, 0.7, 2.3])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((24, 48, 48), {}), ((240, 240), {}), ((200, 16, 16), {"axes": "TYX", "along": "T"})],
)
def test_rounding_keeps_the_mean_of_a_few_photons(shape, options, photons, caplog):
    for scene in np.ones(shape), 4 * glowing(shape):
        image = counted(photons * scene, "uint16")
        result, unrounded = (gpufilt.denoise(image, dtype=each, **options) for each in (None, "float32"))
        assert result.mean() == pytest.approx(image.mean(), rel=0.03)
        assert abs(result - unrounded).max() < 1
        assert ndimage.gaussian_filter(result - unrounded, 4).std() < 0.1 * photons**0.5
    assert not caplog.text


@pytest.mark.parametrize("shape", [(24, 48, 48), (240, 240)])
def test_rounding_is_plain_where_that_keeps_the_mean(shape):
    def rounded_otherwise(image):
        return (gpufilt.denoise(image) != gpufilt.denoise(image, dtype="float32").round()).mean()

    assert rounded_otherwise(counted(100 + 100 * glowing(shape), "uint16")) == 0
    assert rounded_otherwise(counted(5 + 50 * glowing(shape), "uint16")) < 0.02


@pytest.mark.parametrize("noise", [0.3, "shot:0.01:0"])
def test_an_image_with_no_noise_gets_no_grain(noise):
    image = (np.arange(200) // 40 + 5 * phantom((90, 200), 9)).astype("uint8")
    assert_array_equal(gpufilt.denoise(image, noise=noise), image)


def test_planes_are_rounded_as_if_each_were_alone():
    image = counted(np.full((3, 2, 40, 40), 0.4), "int32")
    result = gpufilt.denoise(image, noise=SHOT, axes="TZYX", planewise=True)
    assert_array_equal(result[2, 1], gpufilt.denoise(image[2, 1], noise=SHOT))


def test_ripples_past_the_ends_of_the_type_are_not_reported_as_clipped(caplog):
    gpufilt.denoise(noisy(255 * phantom((99, 99)), 30).clip(0, 255).astype("uint8"), noise=30)
    assert not caplog.text


def test_along_time_pixels_do_not_mix():
    movie = noisy(np.arange(6).reshape(2, 3) * 100.0 + np.zeros((200, 1, 1)), 2)
    result = gpufilt.denoise(movie, axes="TYX", along="T", noise=2)
    assert result.std(axis=0).max() < 0.8
    alone = gpufilt.denoise(movie[:, 1:, 2:], axes="TYX", along="T", noise=2)
    assert_array_equal(result[:, 1:, 2:], alone)


def test_strength_scales_the_noise():
    image = noisy(phantom((30, 40)), 0.2)
    assert_array_equal(gpufilt.denoise(image, noise=0.125, strength=2), gpufilt.denoise(image, noise=0.25))


@pytest.mark.parametrize("noise", [3, "shot:4:20"])
@pytest.mark.parametrize("dtype", VOXEL_TYPES)
def test_a_flat_image_stays_as_it_is(dtype, noise):
    result = gpufilt.denoise(np.full((9, 21), 127, dtype), noise=noise)
    assert result.dtype == dtype
    assert_allclose(result, 127, rtol=1e-6)


@pytest.mark.parametrize("noise", [10, SHOT])
def test_nan_spreads_little_or_is_filled_and_no_data_values_stay_apart(noise):
    image = counted(np.full((50, 50), 100))
    image[25, 25] = np.nan
    assert 1 < np.isnan(gpufilt.denoise(image, noise=noise)).sum() <= 11 * 11
    assert_allclose(gpufilt.denoise(image, noise=noise, nan="omit"), 100, atol=12)
    for no_data in -3e38, 1e20:
        image[25, 25] = no_data
        assert_allclose(gpufilt.denoise(image, noise=noise)[image != image[25, 25]], 100, atol=45)


@pytest.mark.parametrize(
    ("mode", "dtype"), [("reflect", "f4"), ("wrap", "f4"), ("wrap", "u2"), ("constant", "u2")]
)
@pytest.mark.parametrize(("shape", "block"), [((45, 5, 50), (13, 5, 21)), ((1, 90, 37), (1, 17, 20))])
def test_any_blocks_give_the_same_voxels(shape, block, mode, dtype):
    """Under wrap, the median needs voxels from beyond the ends."""
    image, backend = counted(5 * glowing(shape), dtype), open_backend("cpu", Tuning())
    steps = [Denoise(noise=SHOT, mode=mode, planewise=shape[0] == 1), Median(mode="wrap")]
    (plan,) = lower(steps, ImageKind("ZYX", image.dtype)).plans
    expected, out = np.empty_like(image), Block.of_whole(np.empty_like(image))
    backend.filter(plan, [Block.of_whole(image)], Block.of_whole(expected))
    for region in tiles(whole(shape), block):
        needed = plan.regions(region, shape)[0]
        source = Block(np.empty(shape_of(needed), image.dtype), needed, shape)
        for part, place in laps(needed, shape):
            source.part(part).voxels[...] = image[within(place, whole(shape))]
        backend.filter(plan, [source], out.part(region))
    assert_array_equal(out.voxels, expected)


@pytest.mark.parametrize(("mode", "dtype"), [("mirror", "float32"), ("wrap", "uint16")])
def test_dask_chunks_and_crops_give_the_same_voxels(tmp_path, mode, dtype):
    dask_array = pytest.importorskip("dask.array")
    image = counted(5 * glowing((100, 300)), dtype)
    expected = gpufilt.denoise(image, noise=SHOT, mode=mode)
    assert_array_equal(
        gpufilt.denoise(dask_array.from_array(image, (37, 99)), noise=SHOT, mode=mode), expected
    )
    np.save(tmp_path / "in.npy", image)
    steps = [f"denoise --noise {SHOT} --mode {mode}"]
    gpufilt.run_file(tmp_path / "in.npy", steps, tmp_path / "out.npy", crop="y=3:40,x=101:250")
    assert_array_equal(np.load(tmp_path / "out.npy"), expected[3:40, 101:250])


def test_a_crop_keeps_enough_of_an_earlier_step_for_whatever_noise_is_found(tmp_path):
    np.save(source := tmp_path / "in.npy", counted(9 * glowing((260, 260)), "uint16"))
    crop, earlier = "y=40:220,x=50:230", "median --threshold 99"
    gpufilt.run_file(source, [earlier, "denoise"], tmp_path / "part.tif", crop=crop)
    (word,) = re.findall(r"shot:[-\d.:]+", (tmp_path / "part.tif").read_text("latin-1"))[:1]
    expected = gpufilt.denoise(np.load(source), noise=word)
    assert_array_equal(tifffile.imread(tmp_path / "part.tif"), expected[40:220, 50:230])
