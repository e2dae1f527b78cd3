"""An output's lower levels: which there are, what they hold, and where they lie."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import gpufilt as api
from gpufilt.engine.local import LocalRunner
from gpufilt.formats.zarr.level import Level
from tests.cluster.stores import contents, counted_decodings, noise, placements, save_ngff, validated
from tests.cluster.test_blocks import least_memory

MICRONS = dict.fromkeys("zyx", "micrometer")


def assert_each_is_bin_of_the_one_before(path):
    """Returns their shapes."""
    ome, levels = validated(path)
    places = placements(ome)
    for finer, level, before, place in zip(levels, levels[1:], places, places[1:], strict=False):
        factors = np.divide(place["scale"], before["scale"]).round().astype(int)
        volumes = finer.reshape(-1, *finer.shape[-3:])
        binned = [api.bin(volume, size=tuple(factors[-3:].tolist())) for volume in volumes]
        assert_array_equal(level, np.reshape(binned, level.shape), strict=True)
        centre = np.add(before["translation"], np.multiply(before["scale"], (factors - 1) / 2))
        assert place["translation"] == pytest.approx(centre.tolist())
    return [level.shape for level in levels]


def without_room(monkeypatch, places):
    if "memory" in places:
        monkeypatch.setattr(LocalRunner, "kept_memory", 0)
    if "disk" in places:
        usage = shutil.disk_usage(".")._replace(free=1)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


@pytest.mark.parametrize(
    ("shape", "options", "shapes"),
    [
        ((3, 512, 512), "", []),
        ((5, 9, 1025), "", [(3, 5, 513), (2, 3, 257)]),
        ((600, 1, 3), "", [(300, 1, 2)]),
        ((5, 9, 2100), "--voxel-size 0.4x0.1x0.1um", [(5, 5, 1050), (5, 3, 525), (3, 2, 263)]),
        ((5, 9, 600), "--voxel-size 0.19x0.1x0.1um", [(3, 5, 300)]),
        ((4, 2, 600), "--voxel-size 1x0.1x1um", [(4, 1, 600), (2, 1, 300)]),
        ((5, 9, 600), "--levels 1", []),
        ((5, 9, 11), "--levels 3", [(3, 5, 6), (2, 3, 3)]),
        ((2, 2, 3), "--levels 9", [(1, 1, 2), (1, 1, 1)]),
    ],
)
def test_levels_are_added_until_the_image_is_small_and_its_voxels_even(gpufilt, shape, options, shapes):
    np.save("in.npy", noise(shape))
    gpufilt(f"convert in.npy -o out.zarr {options}")
    assert assert_each_is_bin_of_the_one_before("out.zarr") == [shape, *shapes]


def test_a_spacing_without_a_unit_counts_too(gpufilt):
    save_ngff("in.zarr", noise((4, 8, 8)), "zyx", (2, 4, 4), scale=[2, 1, 1])
    gpufilt("convert in.zarr -o out.zarr --levels 3")
    assert assert_each_is_bin_of_the_one_before("out.zarr") == [(4, 8, 8), (4, 4, 4), (2, 2, 2)]


def test_a_pyramid_keeps_its_factors_unless_a_number_is_given(gpufilt):
    lower = [(1, 1, 3, 3), (1, 2, 6, 6)]
    save_ngff("in.zarr", noise((1, 9, 37, 42)), "czyx", (1, 3, 8, 7), "0.4", [1, 2, 0.5, 0.5], MICRONS, lower)
    gpufilt("median in.zarr -o out.zarr")
    assert assert_each_is_bin_of_the_one_before("out.zarr")[1:] == [(1, 9, 13, 14), (1, 5, 7, 7)]
    assert placements(validated("out.zarr")[0])[1:] == [
        {"scale": [1, 2, 1.5, 1.5], "translation": [0, 0, 0.5, 0.5]},
        {"scale": [1, 4, 3, 3], "translation": [0, 1, 1.25, 1.25]},
    ]
    gpufilt("median in.zarr -o two.zarr --levels 2")
    assert assert_each_is_bin_of_the_one_before("two.zarr")[1:] == [(1, 9, 19, 21)]


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("layout", ["--chunks 3x5x8", "--chunks 1x4x4 --shards 3x8x12"])
def test_the_bytes_are_the_same_wherever_a_level_waits(gpufilt, monkeypatch, dtype, layout):
    """It is read back only where neither memory nor the disk has room."""
    image = noise((2, 9, 17, 26), dtype)
    tifffile.imwrite("in.tif", image, metadata={"axes": "CZYX"}, photometric="minisblack")
    line = f"convert in.tif --crop z=1:,y=2: --levels 4 {layout} -o"
    gpufilt(line, "whole.zarr")
    assert len(assert_each_is_bin_of_the_one_before("whole.zarr")) == 4
    monkeypatch.setenv("GPUFILT_BLOCK_SHAPE", "7x9x17")
    for places in (), ("memory",), ("memory", "disk"):
        without_room(monkeypatch, places)
        with counted_decodings() as decoded:
            gpufilt(line, "out.zarr", "--overwrite")
            assert bool(decoded()) == ("disk" in places)
        assert contents("out.zarr") == contents("whole.zarr")
        assert sorted(path.name for path in Path("out.zarr").iterdir()) == [*"0123", "zarr.json"]


def test_colours_and_planes_have_pyramids(gpufilt):
    tifffile.imwrite("in.tif", image := noise((9, 530, 3), "uint8"), photometric="rgb")
    gpufilt("convert in.tif -o out.zarr")
    expected = [api.bin(image[..., colour]) for colour in range(3)]
    assert_array_equal(validated("out.zarr")[1][1], expected)


@pytest.mark.parametrize("layout", ["", "--chunks 3x31x33", "--shards 4x64x64 --chunks 2x32x32"])
@pytest.mark.parametrize("places", [(), ("memory", "disk")])
def test_the_least_memory_of_the_first_level_is_enough_for_all(gpufilt, monkeypatch, layout, places):
    np.save("in.npy", noise((9, 90, 100)))
    without_room(monkeypatch, places)
    line = f"convert in.npy -o out.zarr --levels 3 --threads 1 --voxel-size 4x1x1um {layout}"
    gpufilt(line, "--memory", least_memory(gpufilt, line))
    assert len(assert_each_is_bin_of_the_one_before("out.zarr")) == 3


def test_a_level_is_never_made_from_chunks_that_are_gone(gpufilt, monkeypatch):
    np.save("in.npy", noise((4, 8, 8)))
    without_room(monkeypatch, ("memory", "disk"))
    monkeypatch.setattr(Level, "write", lambda *arguments: None)
    assert "are not there" in gpufilt("convert in.npy -o out.zarr --levels 2", status=1).stderr
    assert [path.name for path in Path().iterdir()] == ["in.npy"]


def test_a_cluster_writes_the_same_pyramid_in_shards(gpufilt, monkeypatch):
    monkeypatch.setenv("GPUFILT_BLOCK_SHAPE", "4x16x16")
    save_ngff("in.zarr", noise((9, 30, 40)), "zyx", (4, 8, 16))
    zipped = shutil.make_archive("in", "zip", "in.zarr")
    line = f"median {zipped} --levels 3 --shards 4x16x16 -o"
    gpufilt(line, "alone.zarr")
    gpufilt(line, "out.zarr", "--scheduler", "local", "--threads", "1")
    assert contents("out.zarr") == contents("alone.zarr")
    assert zarr.open_array("out.zarr/1").shards == (4, 16, 16)
