import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from scipy import ndimage, signal

import gpufilt as library
from gpufilt.backends.base import IN_BLOCKS, Tuning
from gpufilt.backends.cpu.backend import CpuBackend
from gpufilt.cli.display import Display
from gpufilt.core.regions import Block
from gpufilt.engine import planner
from gpufilt.errors import GpufiltError
from gpufilt.filters.deconvolve import Deconvolve
from gpufilt.filters.shared.chains import lower
from gpufilt.filters.shared.kinds import ImageKind
from tests.cli.support import files_here

SIGMA = 1.5, 1.2, 1.2


def bead(sigma=SIGMA, radius=(4, 4, 4)):
    offsets = np.ogrid[tuple(slice(-far, far + 1) for far in radius)]
    weights = np.exp(-sum((offset / width) ** 2 for offset, width in zip(offsets, sigma, strict=True)) / 2)
    return weights / weights.sum()


def save(name, voxels, spacing=None, axes="ZYX"):
    size = {"spacing": spacing, "unit": "um"} if spacing else {}
    resolution = spacing and (1 / spacing,) * 2
    tifffile.imwrite(
        name, np.float32(voxels), imagej=True, resolution=resolution, metadata={"axes": axes, **size}
    )


def dense_phantom(shape):
    rng = np.random.default_rng(0)
    return np.float32(rng.poisson(ndimage.gaussian_filter(rng.random(shape) ** 8 * 3000, SIGMA)))


def test_a_border_of_zeros_gives_what_scikit_image_does():
    """Its iteration is written out, so that it need not be installed."""
    image, psf = dense_phantom((12, 20, 22)), bead() * np.linspace(1, 2, 9) / 1.5
    expected = np.full(image.shape, 0.5)
    for _ in range(20):
        expected *= signal.convolve(
            image / (signal.convolve(expected, psf, "same") + 1e-12), np.flip(psf), "same"
        )
    assert_allclose(library.deconvolve(image, psf, mode="constant"), expected, atol=1e-4 * expected.max())


def test_noisy_beads_narrow_and_keep_their_light():
    truth = np.zeros((32, 64, 64))
    truth[16, 16::32, 16::32] = 2e5
    image = np.random.default_rng(1).poisson(ndimage.convolve(truth, bead()) + 2).astype(np.uint16) + 100
    result = library.deconvolve(image, bead(), background=100, iterations=30)

    def width(volume):
        profile = volume[10:23, 10:23, 10:23].sum(axis=(1, 2))
        return np.sqrt(np.average(np.arange(-6, 7) ** 2, weights=profile))

    assert result.dtype == np.float32 and result.min() >= 0
    assert width(result) < 0.5 * width(image - 100.0)
    assert result.sum() == pytest.approx((image - 100.0).sum(), rel=1e-3)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", "constant"])
def test_a_flat_image_does_not_ring_at_its_borders(mode):
    options = {"mode": mode, "cval": 500 * (mode == "constant"), "background": 100}
    assert_allclose(
        library.deconvolve(np.full((7, 30, 33), 500, np.uint16), bead(), **options), 400, rtol=1e-4
    )


def test_blocks_and_crops_stay_near_the_whole_and_say_so(gpufilt):
    np.save("in.npy", dense_phantom((20, 150, 160)))
    np.save("psf.npy", bead())
    line = "deconvolve in.npy --psf psf.npy --iterations 30 --backend cpu --threads 1 --json -o"
    assert IN_BLOCKS not in gpufilt(f"{line} whole.npy").lines[0]["notes"]
    assert IN_BLOCKS in gpufilt(f"{line} blocks.npy --memory 12M").lines[0]["notes"]
    assert IN_BLOCKS in gpufilt(f"{line} crop.npy --crop y=60:80").lines[0]["notes"]
    whole = np.load("whole.npy")
    assert_allclose(np.load("blocks.npy"), whole, atol=0.01 * whole.max())
    assert_allclose(np.load("crop.npy"), whole[:, 60:80], atol=0.01 * whole.max())


def photographed(scene, psf):
    """What a camera sees of a scene that is wider by the PSF, and that part of the scene."""
    image = np.random.default_rng(0).poisson(signal.convolve(scene, psf, "valid").clip(0))
    return np.float32(image), scene[tuple(slice(side // 2, -(side // 2)) for side in psf.shape)]


def rms(difference):
    return np.sqrt(np.mean(difference**2))


@pytest.mark.parametrize("power", [20, 500])
def test_thirty_iterations_with_momentum_do_the_work_of_a_hundred(power):
    scene = np.pad(np.random.default_rng(2).random((12, 30, 30)) ** power * 1e6, 8) + 100
    image, truth = photographed(scene, bead())
    plain = library.deconvolve(image, bead(), iterations=100)
    quick = library.deconvolve(image, bead(), iterations=30, accelerate=True)
    assert rms(quick - truth) <= rms(plain - truth)
    assert quick.min() >= 0 and quick.sum() == pytest.approx(image.sum(), rel=1e-3)


def test_an_open_border_suits_a_scene_that_goes_on():
    blobs = ndimage.gaussian_filter(np.random.default_rng(2).random((36, 56, 56)) ** 200, 2) * 1e6
    psf = bead((3, 2, 2), (10, 8, 8))
    image, truth = photographed(blobs, psf)
    reflected, opened = (
        library.deconvolve(image, psf, iterations=50, mode=each) for each in ("reflect", "open")
    )
    assert rms(opened - truth) < 0.8 * rms(reflected - truth)


def test_an_open_border_hardly_hastens_the_noise_in_a_thin_widefield_stack():
    psf = library.convolve(np.pad([[[1.0]]], 9), "widefield:0.8,520nm,1", voxel_size="0.5x0.3x0.3um")
    image, truth = photographed(np.full((24, 48, 48), 500.0), psf / psf.sum())
    reflected, opened = (
        library.deconvolve(image, psf, iterations=30, accelerate=True, mode=each)
        for each in ("reflect", "open")
    )
    assert rms(opened - truth) < 1.2 * rms(reflected - truth)


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_flat_image_stays_flat_under_an_open_border(accelerate):
    result = library.deconvolve(np.full((3, 30, 33), 500), "gauss:1.5", mode="open", accelerate=accelerate)
    assert_allclose(result, 500, rtol=0.005)


def test_only_deconvolve_has_an_open_border(gpufilt):
    assert "reflect" in gpufilt("median in.npy --mode open -o out.npy", status=2).stderr


@pytest.mark.parametrize("words", ["--iterations 30 --mode open", "--iterations 100"])
def test_blocks_stay_near_the_whole_under_momentum(gpufilt, words):
    np.save("in.npy", dense_phantom((6, 170, 40)))
    np.save("psf.npy", bead())
    line = f"deconvolve in.npy --psf psf.npy --accelerate {words} --backend cpu --json -o"
    gpufilt(f"{line} whole.npy")
    assert IN_BLOCKS in gpufilt(f"{line} crop.npy --crop y=60:80").lines[0]["notes"]
    whole = np.load("whole.npy")
    assert_allclose(np.load("crop.npy"), whole[:, 60:80], atol=0.01 * whole.max())


@pytest.mark.parametrize("options", [{"iterations": 100}, {"iterations": 30, "accelerate": True}])
def test_blocks_along_z_stay_near_the_whole_under_a_widefield_psf(options):
    psf, size = "widefield:1.4,520nm,1.515", "0.4x0.25x0.25um"
    scene = (ndimage.gaussian_filter(np.random.default_rng(0).random((150, 14, 14)), 2) > 0.505) * 1000.0 + 50
    image = np.float32(np.random.default_rng(1).poisson(library.convolve(scene, psf, voxel_size=size)))
    lazy = pytest.importorskip("dask.array").from_array(image, (75, 14, 14))
    whole, parts = (library.deconvolve(each, psf, voxel_size=size, **options) for each in (image, lazy))
    assert_allclose(parts.compute(), whole, atol=0.01 * whole.max())


def test_volumes_outgrow_the_default_budget_and_show_each_iteration(gpufilt, monkeypatch):
    monkeypatch.setattr(planner, "default_budget", lambda in_flight: 1 << 20)
    monkeypatch.setattr(Display, "show_progress", lambda self, *progress: seen.append(progress))
    seen, image = [], dense_phantom((12, 90, 90))
    save("in.tif", np.stack([image, 2 * image]), axes="TZYX")
    (report,) = gpufilt("deconvolve in.tif --psf gauss:1 --iterations 7 -q --json -o out.tif").lines
    assert not report["notes"] and report["steps"][0]["method"] == "fft"
    assert (report["window"], report["reach"]["Z"]) == ([9, 9, 9], 16)
    assert seen[-1] == (1, "deconvolve") and [share for share, _ in seen] == sorted(
        share for share, _ in seen
    )
    first, second = tifffile.imread("out.tif")
    assert_allclose(second, 2 * first, atol=1e-4 * second.max())


def test_each_channel_takes_its_own_psf_and_background(gpufilt):
    image = dense_phantom((6, 30, 30))
    save("in.tif", np.stack([image, image], 1), axes="ZCYX")
    gpufilt(
        "deconvolve in.tif --channel 0 --psf gauss:1 "
        "--then deconvolve --channel 1 --psf box3 --background 9 -o o.tif"
    )
    expected = library.deconvolve(image, "gauss:1"), library.deconvolve(image, "box3", background=9)
    assert_allclose(tifffile.imread("o.tif"), np.stack(expected, 1), atol=0.1)


def test_a_psf_is_resampled_after_its_background_is_measured(gpufilt):
    image = dense_phantom((12, 30, 30))
    save("in.tif", image, 0.2)
    save("psf.tif", 1e6 * bead(np.multiply(SIGMA, 2), (14, 12, 12)) + 100, 0.1)
    done = gpufilt("deconvolve in.tif --psf psf.tif --psf-background auto --iterations 5 --json -o out.tif")
    note = "PSF resampled from 0.1x0.1x0.1 to 0.2x0.2x0.2 um along ZYX"
    assert note in done.stderr and note in done.lines[0]["notes"] and not done.lines[0]["warnings"]
    assert done.lines[0]["steps"][0]["measured"] == {"psf_background": [pytest.approx(100, abs=0.01)]}
    assert "--psf-background 100." in gpufilt("info --history out.tif").stdout
    expected = library.deconvolve(image, bead(radius=(7, 6, 6)), iterations=5)
    assert_allclose(tifffile.imread("out.tif"), expected, atol=0.02 * expected.max())
    assert "voxels differ from the image's" in gpufilt("convolve in.tif --mask psf.tif -o blurred.tif").stderr


@pytest.mark.parametrize(
    ("place", "value", "is_refused"),
    [
        (np.s_[0, 0, 1], 60_000, False),
        (np.s_[0, 0, 1], 1e12, True),
        (np.s_[:, :20], 4e9, True),
        (np.s_[:, :20], 0, False),
        (np.s_[...], np.exp(-(np.arange(30) ** 2) / 20), False),
    ],
)
@pytest.mark.parametrize("before", ["convert", "convolve --mask gauss:0.5"])
def test_voxels_whose_rounding_would_swamp_the_others_are_refused(gpufilt, before, place, value, is_refused):
    image = np.full((20, 30, 30), 3, np.float32)
    image[place] = value
    np.save("in.npy", image)
    line = f"{before} in.npy --then deconvolve --psf gauss:1 --iterations 2 -o out.npy"
    assert ("replace them first" in gpufilt(line, status=int(is_refused)).stderr) == is_refused


def test_an_outlier_just_outside_the_crop_is_refused_too(gpufilt):
    image = np.ones((4, 30, 30), np.float32)
    image[0, 9, 0] = 1e20
    np.save("in.npy", image)
    gpufilt("deconvolve in.npy --psf gauss:1 --crop y=10: -o out.npy", status=1)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "float64"])
def test_an_image_that_lies_below_its_background_is_refused_with_the_way_out(dtype):
    scan = np.full((6, 20, 20), -1000, dtype)
    scan[:, 5:15, 5:15] = 8
    with pytest.raises(GpufiltError, match=r"mean is negative.*background='-1000'"):
        library.deconvolve(scan, "gauss:1")
    for background in 8, 100:
        with pytest.raises(GpufiltError, match="nothing in it is above the background"):
            library.deconvolve(scan, "gauss:1", background=background)
    for background, level in (-1000, 1008), (0, 8), (7.99, 0.01):
        result = library.deconvolve(scan, "gauss:1", background=background, iterations=3)
        assert result[3, 10, 10] == pytest.approx(level, rel=0.1)


def test_the_haze_of_a_widefield_psf_is_not_taken_for_an_offset(gpufilt):
    z, y, x = np.ogrid[-12:13, -7:8, -7:8]
    width = 1 + (z / 2) ** 2  # a beam's variance, whose every plane holds the same light
    np.save("psf.npy", np.exp(-(y * y + x * x) / (2 * width)) / width)
    save("in.tif", np.ones((4, 9, 9)), 0.2)
    assert not gpufilt("deconvolve in.tif --psf psf.npy --iterations 1 --json -o out.tif").lines[0][
        "warnings"
    ]


def test_a_psf_with_an_offset_or_without_a_size_is_pointed_out(gpufilt):
    save("in.tif", np.ones((4, 9, 9)), 0.2)
    np.save("psf.npy", 1000 * bead() / bead().max() + 100)
    (line,) = gpufilt("deconvolve in.tif --psf psf.npy --json -o out.tif").lines
    assert "--psf-background auto" in line["warnings"][0] and "only one of them" in line["notes"][0]
    assert not gpufilt("deconvolve in.tif --psf psf.npy --psf-background auto --json -o o.tif").lines[0][
        "warnings"
    ]


@pytest.mark.parametrize(
    ("psf", "shifts"), [([1, 3, 3, 1], False), ([0, 1, 4, 1], False), ([1, 4, 1, 0], True)]
)
def test_the_centre_of_an_even_psf_is_its_later_middle_voxel(caplog, psf, shifts):
    library.deconvolve(np.ones((3, 9)), [psf], iterations=1)
    assert ("shifts the result" in caplog.text) == shifts


def test_a_psf_whose_voxel_size_is_far_off_is_pointed_out(gpufilt):
    save("in.tif", np.ones((4, 9, 9)), 0.2)
    save("coarse.tif", bead(), 100)
    save("fine.tif", bead(), 0.001)
    refusal = gpufilt("deconvolve in.tif --psf coarse.tif -o out.tif", status=1).stderr
    assert "from 100x100x100 to 0.2x0.2x0.2 um" in refusal and "4500x4500x4500" in refusal
    assert "is one voxel" in gpufilt("deconvolve in.tif --psf fine.tif -o out.tif").stderr


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_margin_changes_no_voxel_inside_it(mode):
    image = dense_phantom((10, 20, 22))
    expected = np.pad(library.deconvolve(image, bead(), mode=mode)[4:-4, 4:-4, 4:-4], 4)
    assert_allclose(library.deconvolve(image, bead(), mode=mode, margin="zero"), expected, rtol=1e-4)


def test_a_number_may_be_an_array_with_no_axes():
    image = dense_phantom((10, 20, 22))
    given, plain = (library.deconvolve(image, bead(), background=each) for each in (np.array(9.0), 9))
    assert_allclose(given, plain)


def test_a_peak_away_from_the_centre_gets_a_warning(caplog):
    library.deconvolve(np.ones((9, 9, 9)), bead()[:8, :8, :8], iterations=1)
    assert not caplog.text
    library.deconvolve(np.ones((9, 9, 9)), bead()[:, :, 4:], iterations=1)
    assert "-2 along X" in caplog.text


@pytest.mark.parametrize(
    ("psf", "words", "status", "cause"),
    [
        (np.zeros((3, 3)), "", 2, "PSF is empty"),
        (np.full((3, 3), 7), "--psf-background auto", 2, "all background"),
        (np.eye(3), "--psf-background 1", 2, "all background"),
        ([[1, np.nan]], "", 2, "must be finite"),
        (np.eye(3), "--psf laplace", 2, "does not average"),
        (np.eye(3), "--background nan", 2, "finite number"),
        (np.eye(3), "--iterations 0", 2, "1 or more"),
        (np.eye(3), "--nan omit", 2, "cannot omit"),
        (np.eye(3), "--psf gauss:200", 1, "the limit is"),
        (np.eye(3), "", 1, "holds NaN"),
    ],
)
def test_bad_input_is_refused_with_its_cause(gpufilt, psf, words, status, cause):
    np.save("psf.npy", psf)
    np.save("in.npy", np.pad(np.float32([[[np.nan]]]), 4, constant_values=1))
    assert cause in gpufilt(f"deconvolve in.npy --psf psf.npy {words} -o out.tif", status=status).stderr
    assert files_here() == ["in.npy", "psf.npy"]


@pytest.mark.parametrize(
    ("method", "mask", "used"),
    [("direct", "mask.npy", "direct"), ("auto", "mask.npy", "fft"), ("fft", "gauss:9", "fft")],
)
def test_convolve_reports_its_method(gpufilt, method, mask, used):
    np.save("in.npy", dense_phantom((1, 40, 50))[0])
    np.save("mask.npy", np.random.default_rng(0).random((27, 27)))
    (report,) = gpufilt(
        f"convolve in.npy --mask {mask} --method {method} --backend cpu --json -o out.npy"
    ).lines
    assert report["steps"][0]["method"] == used


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_the_background_is_in_calibrated_values(dtype):
    kind = ImageKind("YX", np.dtype("uint16"), value_scale=(2, -100))
    (plan,) = lower([Deconvolve(psf="gauss:1", background=50, dtype=dtype)], kind).plans
    result = np.empty((9, 9), dtype)
    CpuBackend(Tuning()).filter(
        plan, [Block.of_whole(np.full((9, 9), 500, np.uint16))], Block.of_whole(result)
    )
    assert_allclose(result, 850, rtol=1e-4)


def test_a_dask_array_measures_the_psf_and_overlaps_its_chunks():
    image, psf = dense_phantom((8, 90, 40)), 1e4 * bead() + 100
    lazy = pytest.importorskip("dask.array").from_array(image, (8, 45, 40))
    whole, parts = (library.deconvolve(each, psf, psf_background="auto") for each in (image, lazy))
    assert_allclose(parts.compute(), whole, atol=0.01 * whole.max())
