"""Channels, axes, crops and ranges."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import gpufilt as api
from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu.backend import CpuBackend
from gpufilt.core.percentiles import percentiles
from gpufilt.core.types import VOXEL_TYPES
from tests import oracle
from tests.cli.support import files_here, save_noise


@pytest.fixture
def cells():
    """TZCYX, with named channels, 0.5 x 0.1 x 0.1 um and 0.2 s."""
    image = oracle.random_image(np.random.default_rng(0), (7, 4, 3, 8, 9), "uint16")
    steps = {"PhysicalSizeZ": 0.5, "PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1, "TimeIncrement": 0.2}
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP", "Cy5"]}, **steps}
    tifffile.imwrite("in.ome.tif", image, metadata=metadata, photometric="minisblack")
    return image


def test_the_other_channels_are_passed_on(gpufilt, cells):
    gpufilt("median in.ome.tif --channel 0,gfp -o out.npy")
    expected = oracle.median(cells, (3, 1, 3, 3))
    expected[:, :, 2] = cells[:, :, 2]
    assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_channels_of_different_types_take_the_common_one(gpufilt, cells):
    gpufilt("rescale in.ome.tif --channel Cy5,0 --range 0:65535,0:255 -o out.npy")
    result = np.load("out.npy")
    assert result.dtype == np.uint16
    assert_array_equal(result[:, :, 0], cells[:, :, 0].clip(0, 255))
    assert_array_equal(result[:, :, 1], cells[:, :, 1])
    assert_array_equal(result[:, :, 2], np.rint(cells[:, :, 2] / 257))


def test_with_no_channel_axis_the_colours_are_channels_and_share_their_statistics(gpufilt):
    image = save_noise("in.npy", (8, 9, 3))
    gpufilt("median in.npy --axes YXS --channel green -o out.npy")
    assert_array_equal(
        np.load("out.npy"), np.dstack([image[..., 0], oracle.median(image[..., 1], (3, 3)), image[..., 2]])
    )
    (line,) = gpufilt("rescale in.npy --axes YXS --range 10%:90% -o out.npy --json").lines
    assert (
        line["steps"][0]["measured"]["range"] == [np.percentile(image, (10, 90), method="lower").tolist()] * 3
    )


@pytest.mark.parametrize(
    ("options", "window"),
    [
        ("--along T", (3, 1, 1, 1, 1)),
        ("--along t --size 0.6s", (3, 1, 1, 1, 1)),
        ("--along T --size 100ms --frame-interval 33ms", (3, 1, 1, 1, 1)),
        ("--along TYX --size 600msx0.3umx300nm", (3, 1, 1, 3, 3)),
        ("--along XT --size 1x3", (3, 1, 1, 1, 1)),
        ("--along TZY --size 3", (3, 3, 1, 3, 1)),
        ("--along CZ --size 3x1", (1, 1, 3, 1, 1)),
    ],
)
def test_a_window_spans_the_axes_that_it_is_given(gpufilt, cells, options, window):
    (line,) = gpufilt(f"median in.ome.tif {options} -o out.ome.tif --json").lines
    assert_array_equal(tifffile.imread("out.ome.tif"), oracle.median(cells, window))
    assert line["output_axes"] == "TZCYX"


def test_masks_follow_the_order_of_the_axes():
    movie = np.random.default_rng(0).random((6, 7, 8), np.float32)
    mask = np.random.default_rng(1).random((2, 3))
    expected = ndimage.convolve(movie, mask.T[:, None, :])
    assert_allclose(api.convolve(movie, mask, axes="TYX", along="XT"), expected, atol=1e-5)
    for line in [[1, 2, 4]], [[1], [2], [4]]:
        expected = ndimage.convolve1d(movie, [1, 2, 4], 0)
        assert_allclose(api.convolve(movie, line, axes="TYX", along="T"), expected, atol=1e-5)
    expected = ndimage.convolve1d(ndimage.convolve1d(movie, [0.25, 0.5, 0.25], 0), [0.25, 0.5, 0.25], 0)
    assert_allclose(api.smooth26(movie, iterations=2, axes="TYX", along="T"), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
@pytest.mark.parametrize(
    ("crop", "index", "axes"),
    [
        ("z=1:3,y=:5,x=4:", np.s_[:, 1:3, :, :5, 4:], "TZCYX"),
        ("T=6,c=GFP", np.s_[6, :, 1], "ZYX"),
        ("t=0,z=3:4,c=2,y=7", np.s_[0, 3, 2, 7:], "YX"),
    ],
)
def test_a_crop_is_that_part_of_the_whole(gpufilt, cells, crop, index, axes, mode):
    line = f"median in.ome.tif --mode {mode} --then median --along T --crop {crop} -o out.tif --json"
    (report,) = gpufilt(line).lines
    expected = oracle.median(oracle.median(cells, (3, 1, 3, 3), mode), (3, 1, 1, 1, 1))[index]
    assert_array_equal(tifffile.imread("out.tif"), expected, strict=True)
    assert (report["output_axes"], report["output_shape"], report["axes"]) == (
        axes,
        list(expected.shape),
        "TZCYX",
    )


@pytest.mark.parametrize("crop", ["c=0", "t=0,c=0:1"])
def test_a_crop_may_name_the_only_voxel_of_an_axis(gpufilt, crop):
    stack = np.arange(2 * 5 * 6, dtype="uint16").reshape(2, 5, 6)
    tifffile.imwrite("labelled.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("unlabelled.tif", stack)
    gpufilt(f"convert labelled.tif --crop {crop},x=1:3 -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), stack[..., 1:3])
    assert "axis that it lacks" in gpufilt("convert labelled.tif --crop c=1 -o no.tif", status=1).stderr
    assert "unless --axes" in gpufilt(f"convert unlabelled.tif --crop {crop} -o no.tif", status=1).stderr


def test_an_unlabelled_axis_may_be_channels_although_the_output_reorders_it(gpufilt):
    movie = np.arange(2 * 3 * 5 * 6, dtype="uint16").reshape(2, 3, 5, 6)
    tifffile.imwrite("in.tif", movie, photometric="minisblack", metadata={"axes": "QTYX"})
    assert "unless --axes" in gpufilt("convert in.tif --crop c=0 --format imagej -o out.tif", status=1).stderr
    gpufilt("convert in.tif --crop z=1 --format imagej -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), movie[1])


def test_each_channel_is_measured_on_the_steps_own_input_within_the_crop(gpufilt, cells):
    (line,) = gpufilt(
        "median in.ome.tif --then rescale --range 5%:60000 --crop c=1:,x=2:6 -o out.npy --json"
    ).lines
    filtered = oracle.median(cells, (3, 1, 3, 3))[:, :, 1:, :, 2:6].astype(float)
    lows = np.percentile(filtered, 5, axis=(0, 1, 3, 4), method="lower", keepdims=True)
    assert line["steps"][1]["measured"] == {"range": [[low, 60000] for low in lows.flat]}
    expected = np.rint(((filtered - lows) * 255 / (60000 - lows)).clip(0, 255))
    assert_array_equal(np.load("out.npy"), expected.astype(np.uint8), strict=True)
    assert (line["clipped"], [each for each in line["warnings"] if "clipped" in each]) == (0, [])


def test_the_report_of_a_rescale_does_not_claim_that_nothing_was_clipped(gpufilt, cells):
    rescaled = gpufilt("rescale in.ome.tif --range 10%:90% -o a.npy")
    converted = gpufilt("convert in.ome.tif --dtype float32 -o b.npy")
    assert ["clipped" in each.stdout + each.stderr for each in (rescaled, converted)] == [False, True]


@pytest.mark.parametrize("dtype", VOXEL_TYPES)
def test_percentiles_are_exact_and_take_a_pass_for_each_16_bits(dtype):
    values = oracle.random_image(np.random.default_rng(1), (3, 50, 40), dtype)
    if values.dtype.kind == "f":
        values[0, :5] = np.nan, np.inf, -np.inf, 0, *[-0.0] * 36
    percents = 0, 0.1, 33.3, 50, 99.9, 100
    backend = CpuBackend(Tuning())
    survey, counts, passes = percentiles(values.dtype, percents), None, 0
    with pytest.raises(StopIteration) as end:
        while histogram := survey.send(counts):
            counts = sum(backend.count(histogram, values[:, :, x : x + 7]) for x in range(0, 40, 7))
            passes += 1
    assert end.value.value == np.percentile(values[np.isfinite(values)], percents, method="lower").tolist()
    assert passes == max(1, values.itemsize // 2)


def test_percentiles_that_come_out_equal_widen_to_the_extremes(gpufilt):
    image = np.full((16, 32, 32), 7, np.uint16)
    image[8, 3, 4:6] = 3007, 1507
    np.save("in.npy", image)
    for typed, expected in ("0.1%:99.9%", [0, 255, 128]), ("7:99.9%", [0, 255, 128]):
        (line,) = gpufilt(f"rescale in.npy --range {typed} -o out.npy --json").lines
        assert np.load("out.npy")[8, 3, 3:6].tolist() == expected
        assert "widened" in line["notes"][-1]


def test_rescale_in_python():
    ramp = np.float32([[np.nan, -5, 0, 1, 4, np.inf]])
    assert_array_equal(api.rescale(ramp, (0, 4), dtype="float32"), [[np.nan, 0, 0, 0.25, 1, 1]])
    assert_array_equal(api.rescale(ramp, "0%:100%"), [[0, 0, 142, 170, 255, 255]])
    for nothing in 7, np.nan:
        assert not api.rescale(np.full((3, 4), nothing, np.float32), "1%:99%").any()


def test_a_range_is_in_calibrated_values(gpufilt):
    stored = np.uint16([[31768, 32768, 33278, 34288]])
    tifffile.imwrite("ct.tif", stored, imagej=True, metadata={"cf": 0, "c0": -32768, "c1": 1, "vunit": "HU"})
    gpufilt("rescale ct.tif --range -1000:1550 -o out.npy")
    assert_array_equal(np.load("out.npy"), [[0, 100, 151, 252]])
    (line,) = gpufilt("rescale ct.tif --range 0%:100% -o out.npy --json").lines
    assert line["steps"][0]["measured"] == {"range": [[-1000, 1520]]}


def test_clipping_suggests_rescale(gpufilt):
    image = save_noise("in.npy")
    assert "rescale" in gpufilt("convert in.npy --dtype uint8 -o out.npy -q").stderr
    assert_array_equal(np.load("out.npy"), image.clip(0, 255))


@pytest.mark.parametrize(
    ("line", "status", "way_out"),
    [
        ("median in.ome.tif --channel RFP", 1, "0 DAPI, 1 GFP, 2 Cy5"),
        ("median in.ome.tif --channel 3", 1, "0 DAPI, 1 GFP, 2 Cy5"),
        ("median in.ome.tif --channel 0,", 2, "0,GFP"),
        ("median in.npy --along T", 1, "--axes TYX"),
        ("median in.npy --along TT", 2, "TYX"),
        ("median in.npy --along T --2d", 2, "contradicts"),
        ("median in.npy --along T --size 3x3", 2, "one for each"),
        ("median in.npy --size 3s", 2, "--along T"),
        ("median in.npy --along T --size 1um", 2, "its own unit"),
        ("median in.npy --axes TYX --along T --size 3s", 1, "--frame-interval"),
        ("median in.npy --frame-interval 33", 2, "33ms"),
        ("median in.ome.tif --along C --then median --channel 0", 1, "mixes"),
        ("convert in.npy --crop z=2:7", 1, "z=0:6"),
        ("convert in.npy --crop z=6:", 1, "z=0:6"),
        ("convert in.npy --crop t=1", 1, "ZYX"),
        ("convert in.npy --crop z=3:3", 2, "empty"),
        ("convert in.npy --crop z=-1", 2, "from 0"),
        ("convert in.npy --crop z=1,z=2", 2, "once"),
        ("median in.npy --preview-at z=1", 2, "--preview look.png"),
        ("median in.npy --preview a.png --preview-at z=1:3", 2, "single"),
        ("median in.npy --preview a.png --preview-at z=6", 1, "z=0:6"),
        ("median in.npy --preview a.png --preview-at z=1 --crop z=2:", 1, "z=2:6"),
        ("rescale in.npy --range 5:5", 2, "empty"),
        ("rescale in.npy --range 0:101%", 2, "100%"),
        ("rescale in.npy --range 0,5:9", 2, "LOW:HIGH"),
        ("rescale in.ome.tif --range 0:5,0:9", 1, "one for each"),
    ],
)
@pytest.mark.usefixtures("cells")
def test_a_wrong_choice_gets_the_way_out_and_no_output(gpufilt, line, status, way_out):
    save_noise("in.npy")
    assert way_out in gpufilt(f"{line} -o out.tif", status=status).stderr
    assert files_here() == ["in.npy", "in.ome.tif"]


def picture(name):
    return np.asarray(Image.open(name))[-400:]  # below the command


@pytest.mark.parametrize("at", ["", "--preview-at t=3,c=GFP,z=0,y=7", "--crop z=1:,x=2:8 --preview-at z=3"])
@pytest.mark.usefixtures("cells")
def test_a_preview_with_no_output_shows_the_same(gpufilt, at):
    gpufilt(f"median in.ome.tif {at} --preview a.png -o o.npy")
    (line,) = gpufilt(f"median in.ome.tif {at} --preview b.png --json").lines
    assert_array_equal(picture("a.png"), picture("b.png"))
    assert (line["output"], files_here()) == (None, ["a.png", "b.png", "in.ome.tif", "o.npy"])


def test_a_preview_with_no_output_measures_its_sections_alone(gpufilt, cells):
    line = "rescale in.ome.tif --range 10%:90% --preview look.png --preview-at t=2,c=1 --json"
    (report,) = gpufilt(line).lines
    volume = cells[2, :, 1]
    shown = np.concatenate([volume[2].ravel(), volume[[0, 1, 3], 4].ravel()])
    assert report["steps"][0]["measured"] == {
        "range": [np.percentile(shown, (10, 90), method="lower").tolist()]
    }
    assert "sections were measured" in report["notes"][-1]


def test_a_preview_shows_each_channel_in_its_colour(gpufilt):
    halves = np.zeros((2, 8, 8), np.uint16)
    halves[0, :, :4], halves[1, :, 4:] = 100, 60000
    luts = [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in ((1, 0, 0), (0, 1, 1))]
    tifffile.imwrite("in.tif", halves, imagej=True, metadata={"axes": "CYX", "LUTs": luts})
    gpufilt("convert in.tif --preview look.png")
    assert picture("look.png")[100, [100, 400]].tolist() == [[255, 0, 0], [0, 255, 255]]


def test_rescale_keeps_what_alpha_means(gpufilt):
    image = np.uint16([[[0, 514, 65535, 32896], [9, 9, 9, 65535]]])
    tifffile.imwrite("in.tif", image, photometric="rgb", extrasamples=["unassalpha"])
    assert not gpufilt("rescale in.tif --range 0:1028 -o out.png -q").stderr
    assert np.asarray(Image.open("out.png")).tolist() == [[[0, 128, 255, 128], [2, 2, 2, 255]]]
    gpufilt("convert in.tif --crop c=green -o green.npy")
    assert np.load("green.npy").tolist() == [[514, 9]]
