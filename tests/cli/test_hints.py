"""Reports on inputs that are not what the user takes them for."""

import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.formats.registry import WRITTEN
from tests import oracle
from tests.cli.support import save_noise
from tests.formats import layouts
from tests.formats.helpers import noise


@pytest.mark.parametrize("planes", [3, 4])
def test_planes_that_tifffile_took_for_colours_warn_until_named(gpufilt, planes):
    stack = noise((planes, 8, 9))
    tifffile.imwrite("in.tif", stack, photometric="rgb", planarconfig="separate")  # its guess for this shape
    warning = gpufilt("median in.tif -o out.tif -q").stderr
    assert "--axes ZYX" in warning
    assert ("alpha" in warning) == (planes == 4)
    assert gpufilt("median in.tif -o out.tif -q --axes ZYX").stderr == ""
    with tifffile.TiffFile("out.tif") as tiff:
        assert (len(tiff.pages), tiff.pages[0].photometric, tiff.series[0].axes) == (planes, 1, "ZYX")
        assert_array_equal(tiff.asarray(), oracle.median(stack, (3, 3, 3)))


def test_a_deep_window_names_why_the_image_is_flat(gpufilt):
    save_noise("time.tif", axes="TYX")
    save_noise("volume.tif")
    message = gpufilt("median time.tif --size 3x3x3 -o out.tif", status=1).stderr
    assert ("axes are TYX" in message, "--axes ZYX" in message, "--2d" in message) == (True, True, False)
    assert "leave out --2d" in gpufilt("median volume.tif --size 3x3x3 --2d -o out.tif", status=1).stderr


def test_every_member_of_a_set_that_failed_has_failed(gpufilt):
    members = layouts.ome_set(Path(), noise((3, 8, 9)))
    lines = gpufilt("median -d out --size 3x3x3 --2d --json", *members, status=1).lines
    assert [line["status"] for line in lines] == ["failed"] * 3
    assert "same image as z0.ome.tif" in lines[2]["error"]


@pytest.mark.parametrize("name", ["complex.tif", "./complex.tif"])
def test_an_error_names_its_file_once(gpufilt, name):
    tifffile.imwrite(name, np.ones((8, 9), np.complex64))
    assert gpufilt("median -o out.tif", name, status=1).stderr.count("complex.tif") == 1


def test_urls_and_archives_are_named_as_such(gpufilt):
    with zipfile.ZipFile("in.zarr.zip", "w") as archive:
        archive.writestr("in.tif", "II*")
    assert "Unzip" in gpufilt("info in.zarr.zip", status=1).stderr
    assert "is a URL" in gpufilt("info gs://bucket/in.zarr", status=1).stderr


def save_ct(name, gain=1.0):
    """As ImageJ saves signed Hounsfield units: unsigned, with a calibration. Returns the units."""
    stored = (31768 + noise((5, 8, 9)) % 2520).astype(np.uint16)
    calibration = {"cf": 0, "c0": -32768 * gain, "c1": gain, "vunit": "HU"}
    tifffile.imwrite(name, stored, imagej=True, metadata={"axes": "ZYX", **calibration})
    return (stored - 32768.0) * gain


@pytest.mark.parametrize("gain", [1.0, 0.1])
def test_a_float_result_holds_calibrated_values(gpufilt, gain):
    units = save_ct("ct.tif", gain)
    assert not gpufilt("convolve ct.tif --mask box3 --dtype float32 -o mean.tif -q").stderr
    np.testing.assert_allclose(
        tifffile.imread("mean.tif"), oracle.convolve(units, np.ones((3, 3, 3)) / 27), atol=1e-2
    )
    # The border value and the threshold stay in stored values.
    gpufilt("median ct.tif --threshold 700 --mode constant --cval 32768 --dtype float64 -o clean.npy")
    expected = gain * oracle.median(np.rint(units / gain), (3, 3, 3), "constant", threshold=700)
    np.testing.assert_allclose(np.load("clean.npy"), expected, atol=1e-2)


def test_values_that_overflow_in_a_sum_are_warned_of(gpufilt):
    np.save("in.npy", np.full((4, 8, 9), -3.4e38, np.float32))
    (line,) = gpufilt("convolve in.npy --mask laplace -o out.npy --json").lines
    assert "overflowed" in line["warnings"][0]
    assert not gpufilt("median in.npy -o out.npy --json").lines[0]["warnings"]


def test_warnings_that_are_known_come_before_the_work(gpufilt, monkeypatch, capsys):
    save_noise("in.npy")
    shown = []
    monkeypatch.setattr("gpufilt.engine.job.write_output", lambda *_: shown.append(capsys.readouterr().err))
    after = gpufilt("smooth26 in.npy --rule subtract --iterations 900 -o out.npy -q").stderr
    assert ("overflow" in shown[0], after) == (True, "")


def test_on_windows_a_pattern_is_a_batch_with_a_folder_and_a_volume_with_one_output(gpufilt, monkeypatch):
    monkeypatch.setattr("gpufilt.cli.filtering.sys", SimpleNamespace(platform="win32"))
    Path("raw").mkdir()
    planes = [save_noise(f"raw/{number}.tif", (8, 9), seed=number) for number in range(3)]
    assert len(gpufilt("median raw/*.tif -d clean --json").lines) == 3
    assert_array_equal(tifffile.imread("clean/1.tif"), oracle.median(planes[1], (3, 3)))
    assert gpufilt("median raw/*.tif -o volume.tif --json").lines[0]["shape"] == [3, 8, 9]


@pytest.mark.parametrize("options", ["--threshold 50 --outliers bright", "--margin keep", "--size 2"])
def test_a_float_result_of_a_rank_is_the_integer_one_calibrated(gpufilt, options):
    save_ct("ct.tif", -0.5)
    gpufilt(f"median ct.tif {options} -o stored.tif")
    gpufilt(f"median ct.tif {options} --dtype float32 -o units.tif")
    assert_array_equal(tifffile.imread("units.tif"), (tifffile.imread("stored.tif") - 32768.0) * -0.5)


@pytest.mark.parametrize("options", ["", "--dark", "--mode constant --cval 33000"])
def test_a_float_tophat_keeps_the_details_that_the_integer_one_does(gpufilt, options):
    save_ct("ct.tif", -0.5)
    gpufilt(f"tophat ct.tif --size 2x3x4 {options} -o stored.tif")
    gpufilt(f"tophat ct.tif --size 2x3x4 {options} --dtype float32 -o units.tif")
    assert_array_equal(tifffile.imread("units.tif").clip(0), tifffile.imread("stored.tif") * 0.5)


def test_a_calibration_is_said_to_be_dropped_only_if_no_step_applied_it(gpufilt):
    save_ct("ct.tif")
    assert not gpufilt("rescale ct.tif --range -1000:1000 -o out.tif -q").stderr
    assert (
        "dropped" in gpufilt("convert ct.tif --dtype uint32 --then convert --dtype float32 -o out.tif").stderr
    )


def test_a_history_says_which_options_of_the_job_it_needs(gpufilt):
    save_noise("in.tif")
    gpufilt("convert in.tif --crop z=2:5 -o a.tif")
    gpufilt("median a.tif -o b.tif")
    assert "with --crop z=2:5" in gpufilt("info --history a.tif").stderr
    assert "Run 1 of 2 had --crop z=2:5" in gpufilt("info --history b.tif").stderr
    assert not gpufilt("convert in.tif --crop z=2:5 -o a.tif --skip-existing -q").stderr
    assert "other steps" in gpufilt("convert in.tif --crop z=1:4 -o a.tif --skip-existing -q").stderr


def test_a_range_that_leaves_all_white_suggests_percentiles(gpufilt):
    np.save("a.npy", np.random.default_rng(0).integers(1000, 3000, (40, 50), "uint16"))
    assert "About 100% of the voxels" in gpufilt("rescale a.npy --range 0.1:99.9 -o b.npy").stderr
    assert "white" not in gpufilt("rescale a.npy --range 1000:2000 -o b.npy").stderr


def test_two_files_of_one_name_do_not_replay_as_one(gpufilt):
    for seed, name in enumerate(["a.npy", "flat/f.npy", "dark/f.npy", "f.npy"]):
        Path(name).parent.mkdir(exist_ok=True)
        save_noise(name, (8, 9), seed=seed)
    gpufilt("flatfield a.npy --flat flat/f.npy --dark dark/f.npy -o b.tif")
    Path("recipe.txt").write_text(recipe := gpufilt("info b.tif --history").stdout)
    assert "both called f.npy" in gpufilt("run a.npy --recipe recipe.txt -o c.tif", status=2).stderr
    Path("recipe.txt").write_text(
        recipe.replace("--flat ", "--flat flat/").replace("--dark ", "--dark dark/")
    )
    assert "differs" not in gpufilt("run a.npy --recipe recipe.txt -o c.tif").stderr


@pytest.mark.parametrize("options", ["", "--crop c=1", "--dtype int64"])
def test_any_tiff_keeps_the_channels_names_and_optics(gpufilt, options):
    channels = {"Name": ["DAPI", "GFP"], "EmissionWavelength": [450, 520]}
    tifffile.imwrite("a.ome.tif", noise((2, 8, 9)), metadata={"axes": "CYX", "Channel": channels})
    gpufilt("convert a.ome.tif -o a.tif --format imagej")
    gpufilt(f"convert a.tif -o b.tif {options}")
    (line,), first = gpufilt("info b.tif --json").lines, int("crop" in options)
    assert line["channel_names"] == channels["Name"][first:]
    assert [each["emission_nm"] for each in line["optics"]] == channels["EmissionWavelength"][first:]


@pytest.mark.parametrize("format", WRITTEN)
def test_channels_names_and_optics_are_kept_or_said_to_be_dropped(gpufilt, format):
    pytest.importorskip((WRITTEN[format].needs or ["numpy"])[0])
    channels = {"Name": ["DAPI", "GFP"], "EmissionWavelength": [450, 520]}
    tifffile.imwrite("a.ome.tif", noise((2, 8, 9)), metadata={"axes": "CYX", "Channel": channels})
    (line,) = gpufilt(f"convert a.ome.tif -d out --format {format} --json").lines
    layout = "--shape 2x8x9 --input-dtype uint16" * (format == "raw")
    (back,) = gpufilt(f"info {layout} --json", line["output"]).lines
    kept = back["channel_names"], [each["emission_nm"] for each in back["optics"] or ()]
    said = [any(what in note for note in line["notes"]) for what in ("names", "optics")]
    assert [own != given for own, given in zip(kept, channels.values(), strict=True)] == said


def test_info_shows_a_spacing_without_a_unit_and_a_zarrs_chunks(gpufilt):
    tifffile.imwrite("a.tif", noise((5, 8, 9)), imagej=True, metadata={"axes": "ZYX", "spacing": 2.5})
    assert "2.5 with no unit (Z)" in gpufilt("info a.tif").stdout
    gpufilt("convert a.tif -o a.zarr --chunks 2x4x4 --levels 2")
    assert "levels      2\n  chunks      2x4x4" in gpufilt("info a.zarr").stdout
