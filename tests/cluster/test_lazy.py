"""The Python functions on Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpufilt
from tests.cluster.stores import noise
from tests.oracle import MODES

UNEVEN = ((1, 4, 0, 2, 4), (2, 2, 9), (7, 1, 6))


def assert_same_as_numpy(function, image, chunks, *arguments, **options):
    lazy = da.from_array(image, chunks)
    result = function(lazy, *arguments, **options)
    expected = function(image, *arguments, **options)
    assert isinstance(result, da.Array)
    assert (result.chunks, result.dtype) == (lazy.chunks, expected.dtype)
    assert_array_equal(result.compute(), expected, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_every_border_with_halos_thicker_than_a_chunk(mode):
    image = noise((11, 13, 14))
    assert_same_as_numpy(gpufilt.convolve, image, UNEVEN, "box9x4x7", mode=mode)
    assert_same_as_numpy(gpufilt.smooth26, image, (6, 7, 2), iterations=3, mode=mode)


def test_margins_and_windows_larger_than_the_image():
    image = noise((11, 13, 14))
    assert_same_as_numpy(gpufilt.median, image, UNEVEN, margin="zero")
    assert_same_as_numpy(gpufilt.convolve, image[:3, :2], (1, 1, 5), "box9x4x7", mode="wrap")


@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (9, 10)), ("TYX", (4, 9, 10)), ("ZCYX", (5, 2, 6, 7)), ("XYZC", (7, 6, 5, 2))]
)
def test_only_spatial_axes_mix(axes, shape):
    assert_same_as_numpy(gpufilt.median, noise(shape), 4, axes=axes, mode="wrap")


@pytest.mark.parametrize("dtype", ["bool", ">u2"])
def test_types_are_read_as_for_numpy(dtype):
    assert_same_as_numpy(gpufilt.median, (noise((6, 7)) % 2).astype(dtype), 4)
    assert_same_as_numpy(gpufilt.median, np.empty((0, 7), dtype), 4)


def test_nothing_is_computed_until_asked_and_then_only_the_neighbours():
    made = []

    def make(block, block_id=None):
        made.append(block_id)
        return block

    image = da.ones((40, 40), dtype="u2", chunks=4).map_blocks(make, meta=np.empty((0, 0), "u2"))
    result = gpufilt.median(image, mode="wrap")
    assert not made
    assert_array_equal(result[:4, :4].compute(), 1)
    assert set(made) == {(y, x) for y in (9, 0, 1) for x in (9, 0, 1)}


def test_different_filters_of_one_array_stay_apart():
    image = noise((8, 9))
    lazy = da.from_array(image, 4)
    results = dask.compute(*(gpufilt.median(lazy, mode=mode) for mode in MODES))
    assert_array_equal(results, [gpufilt.median(image, mode=mode) for mode in MODES])


def test_faults_are_raised_at_the_call():
    lazy = da.ones((8, 8), dtype="u1", chunks=4)
    with pytest.raises(gpufilt.GpufiltError, match="border value"):
        gpufilt.median(lazy, mode="constant", cval=-1)
    with pytest.raises(gpufilt.GpufiltError, match="stays lazy"):
        gpufilt.median(lazy, out=np.empty((8, 8), "u1"))
    with pytest.raises(gpufilt.GpufiltError, match="compute_chunk_sizes"):
        gpufilt.median(lazy[lazy[:, 0] > 0])


def test_masked_voxels_are_refused_as_in_numpy():
    lazy = da.ma.masked_greater(da.from_array(noise((8, 9)), 4), 30_000)
    with pytest.raises(gpufilt.GpufiltError, match="masked"):
        gpufilt.median(lazy).compute()
