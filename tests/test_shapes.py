"""`project`, `bin` and `resample` on arrays, beside NumPy and scikit-image."""

import warnings

import dask.array
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from skimage.transform import resize

import gpufilt
from gpufilt import GpufiltError
from tests import oracle


def noise(shape, dtype="uint16", seed=0):
    return oracle.random_image(np.random.default_rng(seed), shape, dtype)


@pytest.mark.parametrize("by", ["max", "min", "mean", "sum", "std"])
@pytest.mark.parametrize(("along", "axis"), [("T", 0), ("Z", 1), ("Y", 2), ("X", 3)])
def test_a_projection_is_numpys_whole_or_lazily_in_chunks(by, along, axis):
    image = noise((3, 7, 10, 12))
    expected = getattr(np, by)(image, axis).astype("uint16" if by in ("max", "min") else "float32")
    for given in image, dask.array.from_array(image, (2, 3, 4, 5)):
        result = np.asarray(gpufilt.project(given, along, by, axes="TZYX"))
        assert result.dtype == expected.dtype
        assert_allclose(result, expected, rtol=2e-7 if by == "std" else 0)


def test_a_projection_takes_z_or_else_t_and_a_plane_gives_a_line():
    image = noise((3, 4, 5))
    for axes in "ZYX", "TYX":
        assert_array_equal(gpufilt.project(image, axes=axes), image.max(0))
    assert_array_equal(gpufilt.project(image[0], "X"), image[0].max(1), strict=True)
    assert_array_equal(gpufilt.project(image, "C", axes="YXS"), image.max(2))
    assert_array_equal(gpufilt.run(image, ["project --along Y", "project --along X"]), image.max((1, 2)))
    assert_array_equal(gpufilt.project(image > 9999, by="min"), (image > 9999).all(0), strict=True)


@pytest.mark.parametrize("by", ["max", "min", "mean", "sum", "std"])
def test_nan_spreads_or_is_omitted(by):
    image = np.random.default_rng(0).normal(1e6, 1, (9, 4, 6)).astype(np.float32)
    image[2:7, 1], image[:, 3, 3] = np.nan, np.nan
    with warnings.catch_warnings(action="ignore"):
        plain, omitting = (getattr(np, name)(image.astype(float), 0) for name in (by, f"nan{by}"))
    for given in image, dask.array.from_array(image, 2):
        assert_allclose(gpufilt.project(given, by=by), plain, rtol=2e-7)
        assert_allclose(gpufilt.project(given, by=by, nan="omit"), omitting, rtol=2e-7)
    if by != "std":
        assert_allclose(gpufilt.bin(image, (9, 1, 1), by)[0], plain, rtol=2e-7)
        assert_allclose(gpufilt.bin(image, (9, 1, 1), by, nan="omit")[0], omitting, rtol=2e-7)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "uint32"])
def test_sums_of_integers_are_rounded_once(dtype):
    limits = np.iinfo(dtype)
    image = np.random.default_rng(0).integers(limits.min, limits.max, (40, 3, 5), dtype)
    exact = image.astype(object).sum(0).astype(float)
    assert_array_equal(gpufilt.project(dask.array.from_array(image, 7), by="sum"), exact)
    assert_array_equal(gpufilt.bin(image, (40, 1, 1), "sum")[0], exact)
    assert_allclose(gpufilt.project(image, by="std"), image.std(0), rtol=1e-12)


@pytest.mark.parametrize("length", [2**15, 2**15 + 1, 2**17])
@pytest.mark.parametrize(("dtype", "value"), [("uint16", 65535), ("int16", -32768)])
def test_a_sum_along_a_long_axis_does_not_overflow(dtype, value, length):
    image = np.full((length, 2, 40), value, dtype)
    assert (gpufilt.project(image, by="sum", dtype="float64") == value * length).all()


@pytest.mark.parametrize("by", ["max", "min", "mean", "sum"])
@pytest.mark.parametrize("size", [2, (1, 3, 4), (20, 1, 5)])
def test_the_last_box_holds_what_is_left(by, size):
    image = noise((7, 10, 13))
    box = np.broadcast_to(size, 3)
    expected = np.empty(-(-np.array(image.shape) // box))
    for place in np.ndindex(expected.shape):
        expected[place] = getattr(np, by)(image[tuple(map(slice, place * box, (np.add(place, 1)) * box))])
    expected = expected.astype("float32") if by == "sum" else expected.round().astype("uint16")
    for given in image, dask.array.from_array(image, (3, 4, 5)):
        assert_array_equal(np.asarray(gpufilt.bin(given, size, by)), expected, strict=True)


def test_a_length_goes_to_the_nearest_whole_count():
    assert gpufilt.bin(noise((12, 12, 12)), "1um", voxel_size=(0.9, 0.26, 0.45)).shape == (12, 3, 6)


@pytest.mark.parametrize("to", ["isotropic", "1.3um", "0.2um", "7x0.5x3um", "0.9x0.9um", "40um"])
def test_resampling_is_scikit_images(to):
    image, spacing = np.random.default_rng(0).random((9, 20, 31), np.float32), (2, 0.5, 0.75)
    sizes = [0.5] if to == "isotropic" else [float(each) for each in to[:-2].split("x")]
    sizes = sizes * 3 if len(sizes) == 1 else [*spacing[: 3 - len(sizes)], *sizes]
    shape = [max(1, round(n * old / new)) for n, old, new in zip(image.shape, spacing, sizes, strict=True)]
    expected = resize(image, shape, order=1, mode="edge", anti_aliasing=True, preserve_range=True)
    result = gpufilt.resample(image, to, voxel_size=spacing)
    assert_allclose(result, expected, atol=1e-6)
    assert_array_equal(gpufilt.resample(dask.array.from_array(image, 6), to, voxel_size=spacing), result)


def test_resampling_can_omit_nan():
    image = np.full((8, 8), 5, np.float32)
    image[3, 3] = np.nan
    assert np.isnan(gpufilt.resample(image, "2um", voxel_size="1um")).any()
    assert_allclose(gpufilt.resample(image, "2um", voxel_size="1um", nan="omit"), 5, rtol=1e-6)


def test_out_has_the_shape_of_the_result():
    image, out = noise((4, 6, 8)), np.empty((2, 3, 4), np.float32)
    assert gpufilt.bin(image, out=out) is out
    assert_allclose(out, image.reshape(2, 2, 3, 2, 4, 2).mean((1, 3, 5)))
    with pytest.raises(GpufiltError, match=r"of shape \(6, 8\)"):
        gpufilt.project(image, out=np.empty_like(image))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda image: gpufilt.project(image, "T"), "no axis T"),
        (lambda image: gpufilt.project(image[0]), "no Z or T"),
        (lambda image: gpufilt.project(image, "ZY"), "one axis"),
        (lambda image: gpufilt.project(image, channel=0), "cannot take channel"),
        (lambda image: gpufilt.bin(image, result="subtract"), "cannot take result"),
        (lambda image: gpufilt.bin(image, margin="zero"), "cannot take margin"),
        (lambda image: gpufilt.bin(image, "1um"), "voxel size along Z is unknown"),
        (lambda image: gpufilt.bin(image, 0), "whole number"),
        (lambda image: gpufilt.bin(image[:0]), "no voxels"),
        (lambda image: gpufilt.resample(image, "isotropic"), "voxel size along Z is unknown"),
        (lambda image: gpufilt.resample(image, "2"), "with its unit"),
        (lambda image: gpufilt.resample(image, "1nm", voxel_size="1mm"), "the limit is a factor"),
    ],
)
def test_what_cannot_be_done_is_named(call, words):
    with pytest.raises(GpufiltError, match=words):
        call(noise((4, 6, 8)))


def labelled(data, dims=("z", "y", "x")):
    coordinates = {name: 10 + 2.0 * np.arange(length) for name, length in zip(dims, data.shape, strict=True)}
    return xarray.DataArray(data, coordinates | {"well": "B2"}, dims, "cells", {"units": "photons"})


def test_an_xarray_keeps_its_labels_and_stays_lazy():
    voxels = noise((4, 6, 8))
    expected = labelled(gpufilt.median(voxels))
    xarray.testing.assert_identical(gpufilt.median(labelled(voxels)), expected)
    lazy = gpufilt.median(labelled(voxels).chunk(3))
    assert isinstance(lazy.data, dask.array.Array)
    xarray.testing.assert_identical(lazy.compute(), expected)


def test_an_xarrays_coordinates_follow_its_shape():
    image = labelled(noise((4, 6, 8)).astype(float))
    xarray.testing.assert_identical(gpufilt.project(image, "Y"), image.max("y", keep_attrs=True))
    xarray.testing.assert_identical(gpufilt.bin(image), image.coarsen(z=2, y=2, x=2).mean())
    side = gpufilt.run(image, ["project --along X", "bin --size 2x1"])
    xarray.testing.assert_allclose(side, image.max("x").coarsen(z=2).mean())


@pytest.mark.parametrize("dims", [("band", "y", "x"), ("y", "x", "band"), ("sample", "y", "x")])
def test_beside_y_and_x_no_other_dimension_is_taken_for_z(dims):
    image = labelled(noise((5, 6, 7)), dims)
    expected = xarray.concat(
        [gpufilt.median(plane) for plane in image.transpose(*sorted(dims))], sorted(dims)[0]
    )
    xarray.testing.assert_equal(gpufilt.median(image), expected.transpose(*dims))


@pytest.mark.parametrize("name", ["median", "erode", "opening", "tophat"])
def test_booleans_stay_booleans_through_ranks_and_morphology(name):
    mask, function = noise((5, 9, 9)) > 15000, getattr(gpufilt, name)
    expected = function(mask * np.uint8(255), 3, mode="constant", cval=255) > 0
    assert_array_equal(function(mask, 3, mode="constant", cval=True), expected, strict=True)
    assert_array_equal(
        function(dask.array.from_array(mask, 4), 3, mode="constant", cval=1).compute(), expected, strict=True
    )
    assert gpufilt.convolve(mask, "box3").dtype == np.uint8
