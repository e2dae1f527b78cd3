"""Runs of files that differ only in their voxels."""

import os
import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.core.regions import whole
from gpufilt.errors import InputError
from gpufilt.formats import ReadOptions, open_source
from gpufilt.formats.parts.listing import order_warnings
from gpufilt.formats.shared import lookalikes


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_parts(shapes, axes, **options):
    rng = np.random.default_rng(0)
    parts = [rng.integers(0, 2**16, shape, "uint16") for shape in shapes]
    for number, part in enumerate(parts):
        tifffile.imwrite(f"{number}.tif", part, photometric="minisblack", metadata={"axes": axes}, **options)
    return parts


def assert_any_region_reads(source, expected):
    rng = np.random.default_rng(1)
    assert source.info.shape == expected.shape
    for _ in range(60):
        ends = [sorted(rng.choice(n + 1, 2, replace=False)) for n in expected.shape]
        region = [range(*each) for each in ends]
        cut_axes = rng.integers(len(region) + 1)  # the later ones are whole
        region = (*region[:cut_axes], *whole(expected.shape)[cut_axes:])
        out = np.zeros([len(span) for span in region], expected.dtype, order=rng.choice(["C", "C", "F"]))
        source.read(region, out)
        assert_array_equal(out, expected[np.ix_(*region)])


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("axis", "TZYX")
def test_runs_of_parts_join_along_any_axis(axis, byteorder, monkeypatch):
    monkeypatch.setattr(lookalikes, "DIRECT_BYTES", 1000)
    at, shape = "TZYX".index(axis), [2, 5, 6, 7]
    lengths = [2, 2, 2, 2, 5, 2, 2, 6, 6]
    parts = save_parts([[*shape[:at], n, *shape[at + 1 :]] for n in lengths], "TZYX", byteorder=byteorder)
    source = open_source("*.tif", ReadOptions(join=axis))
    assert_any_region_reads(source, np.concatenate(parts, at))
    assert [path.name for path in source.info.files] == [f"{number}.tif" for number in range(len(parts))]


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(join="Z")], ids=["slices", "parts"])
def test_a_run_of_planes_is_a_stack_that_notices_a_change(options):
    planes = save_parts([(6, 7)] * 12, "YX")
    tifffile.imwrite("5.tif", planes[5], compression="zlib")
    source = open_source(".", options)
    assert_any_region_reads(source, np.stack(planes))
    assert [path.name for path in source.info.files] == [f"{number}.tif" for number in range(12)]
    for change, word in (
        (lambda: os.utime("9.tif", (0, 0)), "changed"),
        (lambda: os.truncate("3.tif", 290), "shrank"),
    ):
        change()
        with pytest.raises(InputError, match=f"tif {word} while it was read"):
            source.read(whole(source.info.shape), np.empty(source.info.shape, "uint16"))


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(join="Z")], ids=["slices", "parts"])
def test_a_file_of_the_same_size_that_differs_is_refused_by_name(options):
    planes = save_parts([(6, 8)] * 6, "YX")
    tifffile.imwrite("4.tif", planes[4].T, photometric="minisblack", metadata={"axes": "YX"})
    assert len({entry.stat().st_size for entry in os.scandir()}) == 1
    with pytest.raises(InputError, match=r"differ.*4\.tif (is|has YX) 8x6"):
        open_source(".", options)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no named pipes among its files")
def test_a_pipe_in_a_run_is_refused_without_waiting():
    save_parts([(6, 8)] * 3, "YX")
    os.mkfifo("3.tif")
    with pytest.raises(InputError, match=r"3\.tif is not a regular file"):
        open_source("*.tif", ReadOptions(join="Z"))


@pytest.mark.parametrize(
    ("names", "warns"),
    [
        ("a_1.tif A_2.tiff a_4.tif", True),
        ("t9_z0.npy t10_z0.npy", False),
        ("a1_1.tif a2_2.tif a4_4.tif", False),
    ],
)
def test_a_gap_is_seen_where_only_one_number_differs(names, warns):
    assert bool(order_warnings(names.split())) == warns
