"""Runs of files that differ only in their voxels."""

import os
import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from gpufilt.core.regions import whole
from gpufilt.errors import InputError
from gpufilt.formats import ReadOptions, open_source
from gpufilt.formats.parts.listing import order_warnings
from gpufilt.formats.shared import lookalikes
from gpufilt.formats.tiff import directory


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


def save_by_tifffile(name, plane, **options):
    tifffile.imwrite(name, plane, compression="zlib", **options)


def save_by_libtiff(name, plane):
    """Its tags follow the strips, so their place differs from file to file."""
    Image.fromarray(plane).save(name, compression="tiff_lzw", strip_size=64, tiffinfo={269: name})


def planes_that_pack_unequally():
    return [np.random.default_rng(bits).integers(0, 2**bits, (20, 33), "uint16") for bits in range(1, 7)]


@pytest.mark.parametrize(
    "save",
    [
        save_by_tifffile,
        partial(save_by_tifffile, rowsperstrip=3, predictor=True, byteorder=">"),
        partial(save_by_tifffile, tile=(16, 16)),
        partial(save_by_tifffile, imagej=True, resolution=(2, 2), metadata={"unit": "um"}),
        save_by_libtiff,
    ],
)
def test_compressed_slices_are_parsed_once(save, monkeypatch):
    for number, plane in enumerate(planes := planes_that_pack_unequally()):
        save(f"{number}.tif", plane)
    monkeypatch.setattr(directory, "TiffFile", parse := Mock(wraps=tifffile.TiffFile))
    assert_any_region_reads(open_source("."), np.stack(planes))
    assert parse.call_count == 1


@pytest.mark.parametrize(
    "change",
    [
        {"predictor": True},
        {"rowsperstrip": 7},
        {"byteorder": ">"},
        {"description": "another"},
        {"resolution": (5, 5), "resolutionunit": "centimeter"},
        {"extratags": [(274, "H", 1, 3, False)]},
        {"extratags": [(65000, "H", 1, 3, False)]},
        {"datetime": "2020:01:02 03:04:05"},
        {"extratags": [(269, "s", 0, "a name", False), (297, "H", 2, (3, 9), False)]},
        {"bigtiff": True},
        {"append": True},
    ],
    ids=str,
)
def test_a_compressed_file_reads_the_same_after_one_that_differs_a_little(change):
    first, second, *_ = planes_that_pack_unequally()
    save_by_tifffile("a.tif", first, metadata=None)
    save_by_tifffile("b.tif", first, metadata=None)
    save_by_tifffile("b.tif", second, metadata=None, **change)
    open_source("a.tif", options := ReadOptions())
    source = open_source("b.tif", options)
    assert source.info == open_source("b.tif").info
    assert_any_region_reads(source, np.stack([first, second]) if "append" in change else second)


@pytest.mark.parametrize("save", [save_by_tifffile, save_by_libtiff])
def test_a_compressed_slice_that_is_cut_short_is_refused_by_name(save):
    for number, plane in enumerate(planes_that_pack_unequally()):
        save(f"{number}.tif", plane)
    os.truncate("4.tif", Path("4.tif").stat().st_size - 30)
    with pytest.raises(InputError, match=r"4\.tif is cut short"):
        open_source(".")
