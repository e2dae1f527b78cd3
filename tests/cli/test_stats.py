"""What `info --stats` finds in the voxels."""

import hashlib

import numpy as np
import pytest
import tifffile

from gpufilt.engine import local, statistics
from gpufilt.engine.planner import Planner
from gpufilt.formats import Source

PERCENTS = [0.1, 1, 50, 99, 99.9]


def assert_describes(stats, values):
    finite = values[np.isfinite(values)]
    assert (stats["min"], stats["max"]) == (finite.min().item(), finite.max().item())
    assert stats["mean"] == pytest.approx(finite.mean(dtype=float), rel=1e-9)
    assert stats["percentiles"] == {
        str(percent): np.percentile(finite, percent, method="lower").item() for percent in PERCENTS
    }
    assert (stats["not_finite"], sum(stats["histogram"])) == (values.size - finite.size, finite.size)


def digest(image):
    return hashlib.sha256(image.astype(image.dtype.newbyteorder("<")).tobytes()).hexdigest()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(local, "Planner", lambda *given: Planner(*given, block_bytes=4096))


@pytest.mark.parametrize("dtype", [">i2", "float32", "int64"])
def test_each_channel_is_described(gpufilt, small_blocks, dtype):
    image = np.random.default_rng(0).normal([[[-500]], [[900]]], 20, (12, 2, 40, 50)).astype(dtype)
    if dtype == "float32":
        image[0, 0, 0, :2], image[5, 1, 3, 3] = np.nan, np.inf
    tifffile.imwrite("a.tif", image, metadata={"axes": "ZCYX"}, photometric="minisblack")
    (line,) = gpufilt("info a.tif --stats --json").lines
    assert line["sha256"] == digest(image)
    for channel, stats in enumerate(line["stats"]):
        assert_describes(stats, image[:, channel])
        assert stats["noise"] == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize(("axes", "shape"), [("YXS", (20, 30, 4)), ("CYX", (11, 20, 30))])
def test_colours_and_many_channels_are_described_apart(gpufilt, axes, shape):
    image = np.random.default_rng(0).integers(0, 255, shape, "uint8")
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite("a.tif", image, metadata={"axes": axes}, photometric=photometric)
    (line,) = gpufilt("info a.tif --stats --json").lines
    assert line["sha256"] == digest(image)
    for stats, values in zip(line["stats"], np.moveaxis(image, -1 if "S" in axes else 0, 0), strict=True):
        assert_describes(stats, values)
    shown = gpufilt("info a.tif --stats").stdout
    assert all(word in shown for word in ("channel 3", "99.9%: 254", "histogram"))


def test_channels_that_are_empty_constant_or_extreme(gpufilt):
    image = np.random.default_rng(0).uniform(-1, 1, (3, 8, 9)) * 1.7e308
    image[0], image[1] = np.nan, 0.1
    np.save("a.npy", image)
    empty, constant, extreme = gpufilt("info a.npy --axes CYX --stats --json").lines[0]["stats"]
    assert (empty["not_finite"], empty["min"], empty["percentiles"]) == (72, None, None)
    assert_describes(constant, image[1])
    assert (extreme["mean"], sum(extreme["histogram"])) == (pytest.approx((image[2] / 72).sum()), 72)
    assert "not finite  72" in gpufilt("info a.npy --axes CYX --stats").stdout


def test_values_are_calibrated_and_a_bad_input_fails_alone(gpufilt):
    stored = np.random.default_rng(0).integers(0, 255, (20, 30), "uint8")
    tifffile.imwrite("a.tif", stored, imagej=True, metadata={"cf": 0, "c0": 5, "c1": -2, "vunit": "HU"})
    missing, line = gpufilt("info gone.tif a.tif --stats --json", status=1).lines
    assert (missing["stats"], line["sha256"]) == (None, digest(stored))
    assert_describes(line["stats"][0], 5 - 2.0 * stored)


def test_the_noise_of_a_large_image_is_measured_on_a_sample(gpufilt, monkeypatch):
    monkeypatch.setattr(statistics, "_BOX_VOXELS", 1 << 12)
    np.save("a.npy", image := np.random.default_rng(0).normal(900, 20, (40, 200, 150)).astype("uint16"))
    sizes, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda self, at, out: sizes.append(out.size) or read(self, at, out))
    (stats,) = gpufilt("info a.npy --stats --json").lines[0]["stats"]
    assert stats["noise"] == pytest.approx(20, rel=0.1)
    assert 2 * image.size < sum(sizes) < 2.5 * image.size


def test_each_series_is_described_in_turn(gpufilt):
    images = [np.random.default_rng(0).integers(0, 99, (8, width), "uint8") for width in (9, 10)]
    with tifffile.TiffWriter("a.tif") as file:
        for image in images:
            file.write(image)
    lines = gpufilt("info a.tif --stats --json").lines
    assert [[each["index"] for each in line["series"]] for line in lines] == [[0], [1]]
    assert [line["sha256"] for line in lines] == list(map(digest, images))
    assert "a.tif, series 1" in gpufilt("info a.tif --stats").stdout
