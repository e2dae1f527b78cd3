"""The Python functions on host arrays, on whichever back end `auto` takes."""

import doctest
import inspect
import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy import ndimage

import gpufilt
from gpufilt import api
from gpufilt.engine import in_memory
from gpufilt.filters import NAMES
from tests import oracle


@pytest.fixture
def volume():
    return np.random.default_rng(0).random((6, 11, 13), np.float32)


@pytest.mark.parametrize("name", [*NAMES, "run"])
def test_each_function_has_a_real_signature_and_examples_that_run(name):
    function = getattr(gpufilt, name)
    assert pickle.loads(pickle.dumps(function)) is function
    assert {"image", "axes", "out", "threads"} <= set(inspect.signature(function).parameters)
    with pytest.raises(TypeError, match="sise"):
        inspect.signature(function).bind_partial([[1]], sise=3)
    example = doctest.DocTestParser().get_doctest(function.__doc__, vars(api).copy(), name, None, 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("box3", lambda image: ndimage.uniform_filter(image, 3)),
        ("ones2x1x4", lambda image: ndimage.convolve(image, np.ones((2, 1, 4)))),
        ("binomial3", lambda image: ndimage.convolve(image, np.einsum("z,y,x", *[[0.25, 0.5, 0.25]] * 3))),
        ("gauss:0x0.6x1", lambda image: ndimage.gaussian_filter(image, (0, 0.6, 1))),
        ("laplace", ndimage.laplace),
        ("sharpen", lambda image: image - ndimage.laplace(image)),
        ("sobel-x", lambda image: ndimage.sobel(image, 2)),
        ("sobel-z", lambda image: ndimage.sobel(image, 0)),
    ],
)
def test_named_masks_agree_with_scipy(volume, name, reference):
    np.testing.assert_allclose(gpufilt.convolve(volume, name), reference(volume), atol=1e-5)


def test_even_windows_are_aligned_as_in_scipy(volume):
    mask = np.random.default_rng(1).random((2, 4))
    np.testing.assert_allclose(
        gpufilt.convolve(volume[0], mask), ndimage.convolve(volume[0], mask), atol=1e-5
    )
    correlated = gpufilt.convolve(volume[0], mask, correlate=True)
    np.testing.assert_allclose(correlated, ndimage.correlate(volume[0], mask), atol=1e-5)
    np.testing.assert_array_equal(gpufilt.median(volume[0], (2, 4)), ndimage.median_filter(volume[0], (2, 4)))


def test_window_far_larger_than_the_image():
    assert gpufilt.convolve(np.array([[1, 2, 3], [10, 20, 30]], np.uint8), np.ones((17, 1)))[0, 0] == 89


def test_every_flat_uint8_volume_stays_flat():
    flat = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None, None], (256, 3, 4, 5))
    for result in gpufilt.smooth26(flat, axes="TZYX"), gpufilt.convolve(flat, "box3", axes="TZYX"):
        assert result.dtype == np.uint8
        np.testing.assert_array_equal(result, flat)


@pytest.mark.parametrize("value", [np.uint16(65535), np.uint32(2**32 - 1), np.int64(2**53 - 1)])
def test_widest_flat_images_stay_flat(value):
    flat = np.full((4, 5, 6), value)
    nearly_one = np.random.default_rng(0).random((1, 3, 3))
    assert (gpufilt.convolve(flat, nearly_one / nearly_one.sum() * (1 + 9e-7)) == value).all()
    assert (gpufilt.smooth26(flat, strength=0.3, iterations=200) == value).all()


def test_edge_under_sobel_is_signed_unless_saturated():
    edge = np.repeat(np.array([[0, 200, 200, 0]], np.uint8), 3, axis=0)
    np.testing.assert_array_equal(
        gpufilt.convolve(edge, "sobel-x")[1], np.float32([800, 800, -800, -800]), strict=True
    )
    np.testing.assert_array_equal(gpufilt.convolve(edge, "sobel-x", dtype="uint8")[1], [255, 255, 0, 0])


def test_nan_reaches_only_the_windows_that_weigh_it():
    image = np.ones((9, 9), np.float32)
    image[4, 4] = np.nan
    assert np.isnan(gpufilt.convolve(image, "box3")).sum() == 9
    assert np.isnan(gpufilt.convolve(image, "laplace")).sum() == 5
    np.testing.assert_allclose(gpufilt.convolve(image, "box3", nan="omit"), 1)


@pytest.mark.parametrize("nan", ["propagate", "omit"])
def test_median_with_nan_is_symmetric(nan):
    ramp = np.arange(45, dtype=np.float32).reshape(5, 9)
    ramp[2, 3] = np.nan
    np.testing.assert_array_equal(
        gpufilt.median(ramp[:, ::-1], nan=nan), gpufilt.median(ramp, nan=nan)[:, ::-1]
    )


@pytest.mark.parametrize(
    ("axes", "planewise", "window"),
    [
        ("ZCYX", False, (3, 1, 3, 3)),
        ("TYXS", False, (1, 3, 3, 1)),
        ("xyzt", False, (3, 3, 3, 1)),
        ("CZYX", True, (3, 3)),
    ],
)
def test_only_spatial_axes_mix(axes, planewise, window):
    image = np.random.default_rng(0).random((4, 5, 6, 3), np.float32)
    np.testing.assert_array_equal(
        gpufilt.median(image, axes=axes, planewise=planewise), oracle.median(image, window)
    )


def test_stored_types_that_are_widened(volume):
    np.testing.assert_array_equal(gpufilt.median(volume.astype(">f4")), gpufilt.median(volume), strict=True)
    half = volume.astype(np.float16)
    np.testing.assert_array_equal(gpufilt.median(half), gpufilt.median(half.astype(np.float32)), strict=True)
    assert np.unique(gpufilt.median(volume > 0.5, dtype="uint8")).tolist() == [0, 255]


def test_lengths_follow_the_voxel_size(volume):
    result = gpufilt.median(volume, "0.3um", voxel_size=(0.5, 0.1, 0.1))
    np.testing.assert_array_equal(result, oracle.median(volume, (1, 3, 3)))


def test_out_may_interleave_with_the_image_but_not_overlap_it(volume):
    pair = np.stack([volume, volume], axis=-1)
    out = pair[..., 1]
    assert gpufilt.median(pair[..., 0], out=out) is out
    np.testing.assert_array_equal(out, oracle.median(volume, (3, 3, 3)))
    with pytest.raises(gpufilt.GpufiltError, match="overlaps"):
        gpufilt.median(volume, out=volume[::-1])


def test_mask_changed_in_place_is_a_new_mask(volume):
    mask = np.ones((3, 3))
    before = gpufilt.convolve(volume, mask)
    mask *= 2
    np.testing.assert_array_equal(gpufilt.convolve(volume, mask), 2 * before)


def test_empty_image_gives_an_empty_result():
    assert gpufilt.convolve(np.zeros((0, 4), np.uint8), "laplace").shape == (0, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"image": np.zeros(5)},
        {"image": np.zeros((2, 2, 2, 2))},
        {"image": np.zeros((3, 3), complex)},
        {"image": "stack.tif"},
        {"image": [[1, 2], [3]]},
        {"image": np.ma.masked_equal(np.eye(3), 0)},
        {"axes": "YYX"},
        {"out": np.zeros((1, 1, 1))},
        {"out": np.zeros((6, 11, 13), np.float16)},
        {"out": np.zeros((6, 11, 13), np.uint8), "dtype": "int16"},
        {"out": np.lib.stride_tricks.as_strided(np.zeros(1), (6, 11, 13), (0, 0, 0))},
        {"backend": "opencl"},
        {"variant": "fast"},
        {"threads": 0},
        {"mode": "edge"},
        {"size": 5, "footprint": np.ones((3, 3))},
        {"footprint": np.zeros((3, 3))},
    ],
)
def test_bad_arguments_raise_our_error_and_print_nothing(volume, options, capfd):
    with pytest.raises(gpufilt.GpufiltError):
        gpufilt.median(**{"image": volume, **options})
    assert capfd.readouterr() == ("", "")


class Labelled(SimpleNamespace):
    """As much of an xarray as gpufilt looks at."""

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    ("dims", "axes"),
    [("c y x", "CYX"), ("Y X Channel", "YXC"), ("time lat lon", "TYX"), ("x y Z", "XYZ"), ("a b c_", "ZYX")],
)
def test_named_dimensions_are_the_axes(volume, dims, axes):
    result = gpufilt.median(Labelled(values=volume, dims=tuple(dims.split())), (3, 5))
    np.testing.assert_array_equal(result, gpufilt.median(volume, (3, 5), axes=axes), strict=True)


def test_named_channels_never_mix():
    channels = np.repeat(np.float32([10, 1000, 50]), 64).reshape(3, 8, 8)
    image = Labelled(values=channels, dims=("c", "y", "x"))
    np.testing.assert_allclose(gpufilt.convolve(image, "gauss:1"), channels, 1e-6)
    with pytest.raises(gpufilt.GpufiltError, match="axes="):
        gpufilt.median(Labelled(values=channels, dims=("c", "t", "x")))


@pytest.mark.parametrize(
    ("call", "warning"),
    [
        (lambda image: gpufilt.median(image, cval=1), "cval has no effect without mode='constant'"),
        (lambda image: gpufilt.median(image + 300, dtype="uint8"), "858 of the voxels did not fit uint8"),
        (lambda image: gpufilt.median(image, "0.1um", voxel_size="1um"), "no neighbours"),
        (lambda image: gpufilt.tophat(image, "0.1um", voxel_size="1um"), "no neighbours"),
        (lambda image: gpufilt.convolve(image, "gauss:10nm", voxel_size="1um"), "no neighbours"),
        (lambda image: gpufilt.convolve(np.full_like(image, -3.4e38), "laplace"), "overflowed float32"),
        (lambda image: gpufilt.convolve(np.full_like(image, -3.4e38), "sobel-y"), "nan='omit'"),
    ],
)
def test_warnings_go_to_the_logger_and_nowhere_else(volume, call, warning, caplog, capfd):
    call(volume)
    assert [(record.name, warning in record.message) for record in caplog.records] == [("gpufilt", True)]
    assert capfd.readouterr() == ("", "")


def test_errors_name_keywords(volume):
    for options in {"outliers": "dark"}, {"size": "1um"}, {"size": 5, "planewise": True, "mode": "edge"}:
        with pytest.raises(gpufilt.GpufiltError) as raised:
            gpufilt.median(volume, **options)
        assert "--" not in str(raised.value)


def test_running_out_of_memory_is_our_error_too():
    with pytest.raises(gpufilt.GpufiltError) as raised:
        gpufilt.median(np.broadcast_to(np.uint8(0), (2**20, 2**20, 2**20)))
    assert isinstance(raised.value, MemoryError)


def test_a_large_array_is_cut_into_blocks_only_where_memory_is_short(monkeypatch):
    image = np.random.default_rng(0).integers(0, 256, (270, 512, 512), np.uint8)
    calls = mock.Mock(wraps=in_memory.run_block)
    monkeypatch.setattr(in_memory, "run_block", calls)
    whole = gpufilt.run(image, ["median", "median"], backend="cpu")
    assert calls.call_count == 1
    monkeypatch.setattr(in_memory, "memory_allowance", lambda: image.nbytes)
    np.testing.assert_array_equal(gpufilt.run(image, ["median", "median"], backend="cpu"), whole)
    assert calls.call_count > 2
