"""Several steps in one command, and recipes."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpufilt as api
from tests import oracle
from tests.cli.support import files_here, save_noise


def test_a_negative_baseline_and_a_threshold_that_takes_the_signal_are_warned_of(gpufilt):
    movie = np.full((9, 4, 4), 40, np.int16)
    movie[:, 0, :3], movie[4] = -40, 200
    np.save("in.npy", movie)
    median = "median in.npy --axes TYX --along T -o out.npy --json"
    (warning,) = gpufilt(f"{median} --result relative").lines[0]["warnings"]
    assert warning.startswith("27 of the voxels") and "negative baseline" in warning
    (warning,) = gpufilt(f"{median} --threshold 100").lines[0]["warnings"]
    assert warning.startswith("16 of the voxels (11.1%) were replaced")
    assert not gpufilt(f"{median} --threshold 240").lines[0]["warnings"]


@pytest.mark.parametrize("then", ["project", "bin", "resample --to 0.5um"])
def test_a_count_is_a_share_of_its_own_steps_voxels(gpufilt, then):
    image = np.zeros((10, 10, 10), np.uint16)
    image[4, 4, 4] = image[7, 7, 7] = 900
    np.save("in.npy", image)
    job = f"--then {then} --voxel-size 1um -o out.tif"
    assert "replaced    2 of 1,000 voxels (0.2%)" in gpufilt(f"median in.npy --threshold 9 {job}").stderr
    assert "replaced    0 of 1,000 voxels" in gpufilt(f"median in.npy --threshold 999 {job}").stderr
    assert "clipped     2 of 1,000 voxels (0.2%)" in gpufilt(f"convert in.npy --dtype uint8 {job}").stderr


def test_a_flat_field_of_another_size_is_not_blamed_on_its_labels(gpufilt):
    for name, shape in ("in", (4, 8, 9)), ("small", (6, 9)), ("deep", (5, 8, 9)):
        save_noise(f"{name}.npy", shape)
    error = gpufilt("flatfield in.npy --flat small.npy -o out.npy", status=1).stderr
    assert "planes must be equally large" in error and "--axes" not in error
    assert "--axes" in gpufilt("calc in.npy --formula v-w --with w=deep.npy -o out.npy", status=1).stderr


def test_a_step_inherits_nothing_and_the_report_says_so(gpufilt):
    image = save_noise("in.npy")
    result = gpufilt("median in.npy --2d --mode wrap -o out.npy --then median --json")
    expected = oracle.median(oracle.median(image, (1, 3, 3), "wrap"), (3, 3, 3))
    assert_array_equal(np.load("out.npy"), expected)
    assert "along YX, wrap" in result.stderr and "along ZYX, reflect" in result.stderr
    (line,) = result.lines
    assert (line["window"], line["reach"]) == ([3, 3, 3], {"Z": 1, "Y": 2, "X": 2})
    assert (line["output_axes"], line["output_shape"]) == ("ZYX", [6, 20, 24])
    assert [(step["filter"], step["window"], step["method"]) for step in line["steps"]] == [
        ("median", [1, 3, 3], "direct"),
        ("median", [3, 3, 3], "direct"),
    ]
    assert "unlabelled" in line["notes"][0]


def test_an_option_given_twice_keeps_its_last_value(gpufilt):
    save_noise("in.npy")
    result = gpufilt("median in.npy --size 5 -o a.npy --size=3 --then median --size 3 -qo b.npy --json")
    assert (result.stderr.count("given twice"), result.lines[0]["window"]) == (2, [3, 3, 3])
    assert files_here() == ["b.npy", "in.npy"]


@pytest.mark.parametrize(
    ("kind", "formula"),
    [("subtract", np.subtract), ("divide", np.divide), ("relative", lambda v, f: (v - f) / f)],
)
def test_results_combine_the_input_with_the_unrounded_result(gpufilt, kind, formula):
    image = save_noise("in.npy")
    image[:3, :3, :3] = 0
    np.save("in.npy", image)
    (line,) = gpufilt(f"convolve in.npy --mask box3 --result {kind} -o out.npy --json").lines
    with np.errstate(invalid="ignore"):
        expected = formula(image.astype(np.float32), api.convolve(image, "box3", dtype="float32"))
    assert_array_equal(np.load("out.npy"), expected, strict=True)
    assert ["8 of the voxels were divided by zero" in each for each in line["warnings"]] == [True] * (
        kind != "subtract"
    )


def gauss(image, sigma):
    return ndimage.gaussian_filter(image, sigma)


@pytest.mark.parametrize(
    ("step", "reference"),
    [
        ("convolve --mask dog:0.6,1", lambda v: gauss(v, 0.6) - gauss(v, 1)),
        (
            "convolve --mask dog:0x0.3x0.3um,0x0.5x0.5um",
            lambda v: gauss(v, (0, 0.6, 0.6)) - gauss(v, (0, 1, 1)),
        ),
        ("convolve --mask log:1", lambda v: ndimage.gaussian_laplace(v, 1)),
        ("convolve --mask log:0.5um --2d", lambda v: [ndimage.gaussian_laplace(plane, 1) for plane in v]),
        ("convolve --mask unsharp:1", lambda v: 2 * v - gauss(v, 1)),
        ("convolve --mask unsharp:1,1.5", lambda v: v + 1.5 * (v - gauss(v, 1))),
        ("gradient", lambda v: ndimage.gaussian_gradient_magnitude(v, 1)),
    ],
)
def test_filters_made_of_gaussians_agree_with_scipy(gpufilt, step, reference):
    image = save_noise("in.npy")
    gpufilt(f"{step} in.npy --voxel-size 0.5um -o out.npy")
    assert np.load("out.npy").dtype == np.float32
    assert_allclose(np.load("out.npy"), reference(image.astype(float)), atol=1e-5 * 65535)


RECIPE = "# hot pixels, µm\nmedian --threshold 9000  # first\n\n  convolve --mask 'my #1.txt' --normalize\n"


@pytest.mark.parametrize(
    "content",
    [
        RECIPE.encode(),
        RECIPE.replace("\n", "\r\n").encode("utf-8-sig"),
        RECIPE.replace("\n", "\r\n").encode("utf-16"),
        RECIPE.replace("\n", "\r").rstrip().encode("cp1252"),
        RECIPE.replace("'my #1.txt'", "\u201cmy #1.txt\u201d").replace(" 9000", "\xa09000").encode(),
        RECIPE.replace(" --mask", "\xa0\u2013mask").encode(),
        RECIPE.replace("'my #1.txt'", r"my\ #1.txt").replace("d 9", "d=9").replace(" --n", "\t--n").encode(),
    ],
)
def test_a_recipe_reads_alike_however_it_was_saved(gpufilt, content):
    image = save_noise("in.npy")
    Path("recipes").mkdir()
    Path("recipes/my #1.txt").write_text("1 1 1\n1 1 1\n1 1 1\n")
    Path("recipes/clean.txt").write_bytes(content)
    gpufilt("run in.npy --recipe recipes/clean.txt -d out")
    assert_array_equal(np.load("out/in.npy"), api.convolve(api.median(image, threshold=9000), "box3x3"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("median\n\ngaussian", "line 3: there is no filter 'gaussian'. Use convolve --mask gauss:"),
        ("median --size 0", "line 1: size '0'"),
        ("median --radius 2", "--size"),
        ("median --memory 1G", "line 1: --memory is an option of the job"),
        ("median in.tif", "names no inputs"),
        ("gpufilt median", "Leave out gpufilt"),
        ("median --then median", "line of its own"),
        ("convolve --mask 'box3", "line 1: the line cannot be split"),
        ("convolve --mask $HOME/psf.tif", "$HOME/psf.tif"),
        ("convolve", "--mask is missing"),
        ("# nothing\n", "no step"),
        ("median\n" * 101, "line 101: a recipe holds at most 100 steps"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_recipe_is_named_before_any_input_is_opened(gpufilt, text, message):
    Path("recipe.txt").write_text(text)
    assert message in gpufilt("run absent.tif --recipe recipe.txt -o out.tif", status=2).stderr


def test_run_file_streams_and_returns_the_json_line(gpufilt, caplog, capsys):
    image = save_noise("in.tif", voxel_size=(0.5, 0.1, 0.1))
    (line,) = gpufilt("median in.tif --cval 1 --crop z=1:4 -o out.tif --json").lines
    capsys.readouterr()
    fields = api.run_file(Path("in.tif"), "median --cval 1", Path("out.tif"), crop="z=1:4", memory=2**26)
    assert fields.keys() == line.keys()
    assert all(fields[key] == line[key] for key in line.keys() - {"seconds"})
    assert_array_equal(tifffile.imread("out.tif"), oracle.median(image, (3, 3, 3))[1:4])
    assert (len(caplog.records), capsys.readouterr()) == (1, ("", ""))
    with pytest.raises(api.GpufiltError, match="Keep within z=0:6") as raised:
        api.run_file("in.tif", ["median"], "none.tif", crop="z=9")
    assert isinstance(raised.value, ValueError) and "--" not in str(raised.value)
    with pytest.raises(TypeError):
        api.run_file("in.tif", "median", "none.tif", size=3)


def test_a_batchs_summary_lists_what_failed(gpufilt):
    save_noise("in.npy")
    assert "failed      absent.npy" in gpufilt("median in.npy absent.npy -d out", status=1).stderr
