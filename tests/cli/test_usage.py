"""Help, and command lines that are wrong."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from gpufilt import __version__
from gpufilt.filters import NAMES
from tests.cli.support import PROJECT, files_here, finish, launch, save_noise

WRONG = {
    "median in.tif": "-o",
    "median -o out.tif": "no input",
    "median in.tif -o out.tif -d out": "-d",
    "median in.tif other.tif -o out.tif": "-d",
    "median in.tif sub/in.tif -d out": "in.tif",
    "median in.tif -o in.tif": "input",
    "median in.tif -o out.tif --sise 3": "--size",
    "median in.tif -o out.tif --size 0": "1 or more",
    "median in.tif -o out.tif --size 3x": "ZxYxX",
    "median in.tif -o out.tif --size 4 --footprint ball": "odd",
    "median in.tif -o out.tif --footprint disk": "ball",
    "median in.tif -o out.tif --threshold 1,5": "0.5",
    "median in.tif -o out.tif --outliers dark": "--threshold",
    "median in.tif -o out.tif --mode edge": "nearest",
    "median in.tif -o out.tif --dtype double16": "float32",
    "median in.tif -o out.tif --memory lots": "256M",
    "median in.tif -o out.tif --threads 0": "1 or more",
    "median in.tif -o out.tif --tile 0": "ZxYxX",
    "median in.tif -o out.tif --variant fast": "tiled",
    "median in.tif -o out.tif --backend gpu": "cuda",
    "median in.tif -o out.tif --axes ZZX": "TZCYX",
    "median in.tif -o out.tif --series -1": "from 0",
    "median in.tif -o out.tif --voxel-size 0.5x0.1x0.1": "unit",
    "median in.tif -d out --format jpg": "png",
    "median in.tif -d out --compression jpeg": "zstd",
    "median in.tif -d out --skip-existing --overwrite": "contradict",
    "median in.tif -o out.tif --preview look.jpg": ".png",
    "median in.tif -o out.png --preview out.png": "output",
    "median in.tif -o out/ --preview out/look.png": "output",
    "median *.png -o out.tif --preview look.png": "part of the input",
    "median in.tif other.tif -d out --preview look.png": "one input",
    "convolve in.tif -o out.tif": "--mask",
    "convolve in.tif -o out.tif --mask gauss3": "gauss:3",
    "convolve in.tif -o out.tif --mask blur": "box3",
    "convolve in.tif -o out.tif --mask box3.txt": "no mask file",
    "convolve in.tif -o out.tif --mask laplace --normalize": "sum is zero",
    "convolve in.tif -o out.tif --mask laplace --nan omit": "averaging",
    "smooth26 in.tif -o out.tif --iterations 0": "1 or more",
    "smooth26 in.tif -o out.tif --strength nan": "strength",
    "gaussian in.tif -o out.tif": "convolve --mask gauss:",
    "medain in.tif -o out.tif": "Use median",
    "median in.tif -o out.tif --radius 2": "--size",
    "median in.tif -o out.tif --then": "needs a value",
    "median in.tif -o out.tif --then info": "no filter",
    "median in.tif -o out.tif --then median --size 0": "step 2",
    "median in.tif -d out --then median other.tif": "before the first --then",
    "median in.tif -o out.tif --then convolve --mask box3 --size 3": "belongs to median",
    "median in.tif -o out.tif --result ratio": "relative",
    "median in.tif -o out.tif --2d=yes": "takes no value",
    "convolve in.tif -o out.tif --mask dog:1": "two sigmas",
    "convolve in.tif -o out.tif --mask dog:1,2 --normalize": "sum is zero",
    "convolve in.tif -o out.tif --mask unsharp:1,much": "amount",
    "gradient in.tif -o out.tif --sigma 0": "above 0",
    "run in.tif -o out.tif": "--recipe",
    "run in.tif -o out.tif --recipe absent.txt": "cannot be read",
    "run in.tif -o out.tif --recipe absent.txt --mode wrap": "option of a step",
    "info in.tif --voxel-size big": "unit",
}


@pytest.mark.parametrize("line", WRONG)
def test_a_wrong_command_line_exits_2_with_the_way_out_and_opens_nothing(gpufilt, monkeypatch, line):
    save_noise("in.tif")
    monkeypatch.setattr("gpufilt.formats.open_source", lambda *_: pytest.fail("an input was opened"))
    result = gpufilt(line, status=2)
    assert WRONG[line] in result.stderr
    assert (result.stdout, files_here()) == ("", ["in.tif"])


def test_an_unset_variable_is_not_the_working_folder(gpufilt):
    assert "empty" in gpufilt("median -d out", "", status=2).stderr


def test_version(gpufilt):
    assert gpufilt("--version").stdout == f"gpufilt {__version__}\n"


@pytest.mark.parametrize("command", [*NAMES, "run", "info"])
def test_help_has_examples_and_the_manual_has_every_option(gpufilt, command):
    text = gpufilt(command, "--help").stdout
    assert f"gpufilt {command}" in text.split("Examples:")[1]
    manual = "".join(page.read_text(encoding="utf-8") for page in (PROJECT / "docs").glob("*.md"))
    assert {*re.findall(r"--[\w-]+", text)} - {*re.findall(r"--[\w-]+", manual)} <= {"--help", "--quiet"}


def imported_by(line, status=0):
    _, log = finish(launch(line, [sys.executable, "-X", "importtime", "-m", "gpufilt"]), status)
    return {*re.findall(r"\| +(\w+)$", log, re.MULTILINE)}


@pytest.mark.parametrize(("line", "status"), [("--help", 0), ("median in.tif --sise 3", 2)])
def test_help_and_usage_errors_import_nothing_heavy(line, status):
    modules = imported_by(line, status)
    assert "gpufilt" in modules
    assert not modules & {"numba", "numpy", "tifffile", "rich"}


def test_a_warm_run_imports_no_compiler_and_nothing_optional(gpufilt):
    save_noise("in.tif")
    gpufilt("median in.tif -o out.tif")
    assert not imported_by("median in.tif -o out.tif") & {"numba", "rich", "PIL", "scipy", "zarr", "dask"}


@pytest.mark.parametrize("name", ["box3.txt", "box3_measured", "./box3"])
def test_a_mask_file_may_be_called_much_like_a_mask(gpufilt, name):
    image = save_noise("in.npy")
    Path(name).write_text("1 1 1\n1 1 1\n1 1 1\n")
    assert "1x3x3 voxels, sum 9" in gpufilt("convolve in.npy -o out.npy --mask", name).stderr
    assert np.load("out.npy")[2, 1, 1] == image[2, :3, :3].sum()


def test_a_name_wins_over_a_file_and_says_so(gpufilt):
    save_noise("in.npy")
    Path("box3").write_text("1 1 1\n")
    stderr = gpufilt("convolve in.npy -o out.npy --mask box3").stderr
    assert "3x3x3 voxels, sum 1" in stderr
    assert f".{os.sep}box3" in stderr


def test_a_mask_file_is_never_written_to(gpufilt):
    save_noise("in.npy")
    np.save("mask.npy", np.ones((3, 3)))
    gpufilt("convolve in.npy --mask mask.npy -o mask.npy", status=2)
    assert np.load("mask.npy").shape == (3, 3)
