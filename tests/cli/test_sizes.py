"""Large volumes in bounded memory. `GPUFILT_BACKEND=cuda pytest -m huge` runs the huge ones on a GPU."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.engine.memory import MIB
from tests import oracle
from tests.cli.support import OVERHEAD_BYTES, finish, launch, peak_memory, save_noise

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="measures memory with getrusage")


@pytest.fixture(autouse=True)
def leave_no_gigabytes(tmp_path):
    yield
    for path in tmp_path.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def noisy_ends(shape, dtype, planes=8):
    """Write in.tif: a sparse file of zeros, with noise in its first and last planes."""
    volume = tifffile.memmap("in.tif", shape=shape, dtype=dtype, bigtiff=True, photometric="minisblack")
    rng = np.random.default_rng(0)
    for end in volume[:planes], volume[-planes:]:
        end[...] = oracle.random_image(rng, end.shape, dtype)
    volume.flush()
    return volume


def far_corner(volume, side=24):
    return np.array(volume[-side:, -side:, -side:])


def assert_far_corner_is_median(source, footprint):
    inside = tuple(slice(side // 2, None) for side in footprint.shape)
    expected = oracle.median(far_corner(source), footprint)
    assert_array_equal(far_corner(tifffile.memmap("out.tif", mode="r"))[inside], expected[inside])


@pytest.mark.parametrize("output", ["out.tif", "out.npy", "slices/ --format tif"])
def test_memory_follows_the_budget_and_not_the_volume(gpufilt, output):
    save_noise("tiny.tif")
    gpufilt("median tiny.tif -o warm.tif --backend cpu")
    noisy_ends((100, 1024, 1024), "uint16", planes=1)
    idle = peak_memory("median tiny.tif -o warm.tif --backend cpu --threads 2")
    assert peak_memory(f"median in.tif -o {output} --backend cpu --threads 2 --memory 40M") < idle + 50 * MIB


def test_a_median_nearly_as_large_as_the_image_takes_little_memory():
    image = save_noise("in.npy", (200, 200))
    assert (
        peak_memory("median in.npy --size 151 -o out.npy --backend cpu --memory 64M")
        < 64 * MIB + OVERHEAD_BYTES
    )
    windows = oracle.windows(image, (151, 151))[::33, ::33]
    assert_array_equal(np.load("out.npy")[::33, ::33], np.median(windows, axis=(2, 3)))


@pytest.mark.huge
def test_3_gib_under_256m():
    source = noisy_ends((1536, 1024, 1024), "uint16")
    assert peak_memory("median in.tif -o out.tif --memory 256M --backend cpu") < 256 * MIB + OVERHEAD_BYTES
    assert_far_corner_is_median(source, np.ones((3, 3, 3)))


@pytest.mark.huge
@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_the_far_end_of_over_2_to_the_31_voxels(mode):
    source = noisy_ends((1300, 1300, 1300), "uint8")
    finish(launch(f"median in.tif -o out.tif --mode {mode}"), patience=600)
    # The eight corners side by side are a small volume with the same borders.
    corners = np.ix_(*[np.r_[:6, -6:0]] * 3)
    trusted = np.ix_(*[np.r_[:5, -5:0]] * 3)
    expected = oracle.median(source[corners], (3, 3, 3), mode)
    assert_array_equal(tifffile.memmap("out.tif", mode="r")[trusted], expected[trusted])


@pytest.mark.huge
def test_one_plane_of_over_2_to_the_31_voxels():
    source = noisy_ends((47_000, 47_000), "uint8")
    finish(launch("median in.tif -o out.tif"), patience=600)
    expected = oracle.median(np.array(source[-12:]), (3, 3))
    assert_array_equal(tifffile.memmap("out.tif", mode="r")[-11:], expected[1:])


@pytest.mark.huge
def test_a_float_result_of_over_4_gb_is_one_readable_file():
    source = noisy_ends((1100, 1000, 1000), "uint8")
    finish(launch("convolve in.tif --mask laplace -o out.tif"), patience=600)
    assert Path("out.tif").stat().st_size > 2**32
    result = tifffile.memmap("out.tif", mode="r")
    assert (result.shape, result.dtype) == (source.shape, np.float32)
    laplace = (np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0) == 1).astype(float)
    laplace[1, 1, 1] = -6
    assert_array_equal(
        far_corner(result)[1:, 1:, 1:], oracle.convolve(far_corner(source), laplace)[1:, 1:, 1:]
    )


@pytest.mark.huge
def test_a_large_ball_on_2_gb_finishes():
    source = noisy_ends((1000, 1000, 1000), "uint16")
    stdout, _ = finish(
        launch("median in.tif --size 5x13x13 --footprint ball -o out.tif --json"), patience=3600
    )
    assert json.loads(stdout)["window"] == [5, 13, 13]
    z, y, x = np.ogrid[-2:3, -6:7, -6:7]
    assert_far_corner_is_median(source, 9 * z * z + y * y + x * x <= 36)


def test_a_small_budget_still_runs_on_many_cores(gpufilt, monkeypatch):
    monkeypatch.setattr("gpufilt.engine.memory.cpu_allowance", lambda: 128)
    save_noise("in.npy", (200, 200))
    assert "4 threads" in gpufilt("median in.npy --size 151 -o out.npy --backend cpu --memory 64M").stderr
