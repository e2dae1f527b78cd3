"""Batches, and what the commands say."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.backends import choice
from gpufilt.cli.terminal import TerminalDisplay
from gpufilt.errors import BackendError
from tests import oracle
from tests.backends.reference import ScramblingBackend
from tests.cli.support import files_here, finish, launch, save_noise

STAGES = ["read", "compile", "upload", "kernel", "download", "write", "total"]
AWKWARD_NAME = "[bold]é{0}\x1b[31m.tif"


def test_the_json_line(gpufilt):
    save_noise("in.tif", voxel_size=(0.5, 0.1, 0.1))
    result = gpufilt("convolve in.tif --mask ones3x3 -o out.tif --backend cpu --tile 8 --json -q")
    (line,) = result.lines
    seconds = line.pop("seconds")
    step = {"filter": "convolve", "along": "ZYX", "window": [1, 3, 3], "method": "direct", "measured": {}}
    assert line == {
        "output_axes": "ZYX",
        "output_shape": [6, 20, 24],
        "output_voxel_size": line["voxel_size"],
        "reach": {"Z": 0, "Y": 1, "X": 1},
        "notes": [],
        "steps": [step | {"clipped": line["clipped"], "replaced": line["replaced"]}],
        "input": "in.tif",
        "output": "out.tif",
        "series": None,
        "status": "ok",
        "error": None,
        "axes": "ZYX",
        "shape": [6, 20, 24],
        "dtype": "float32",
        "input_dtype": "uint16",
        "voxel_size": pytest.approx({"Z": 0.5, "Y": 0.1, "X": 0.1}),
        "window": [1, 3, 3],
        "backend": "cpu",
        "variant": None,
        "tile": None,
        "clipped": 0,
        "replaced": 0,
        "warnings": [],
    }
    assert list(seconds) == STAGES
    assert min(seconds[stage] for stage in ("read", "kernel", "write", "total")) > 0
    assert result.stderr == ""


@pytest.mark.skipif(os.name != "posix", reason="Windows allows no control character in a name")
def test_the_report_off_a_terminal_is_plain_lines_on_stderr(gpufilt):
    tifffile.imwrite(AWKWARD_NAME, np.zeros((5, 8, 8), np.uint16), metadata=None)
    result = gpufilt("median -o out.tif --backend cpu", AWKWARD_NAME)
    for expected in r"[bold]é{0}\x1b[31m.tif", "ZYX 5x8x8 uint16", "3x3x3 voxels", "cpu", "kernel", "total":
        assert expected in result.stderr
    assert re.search(r"^note .*Z", result.stderr, re.MULTILINE)
    assert "\x1b" not in result.stderr
    assert result.stdout == ""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_names_as_text(no_color):
    save_noise(AWKWARD_NAME)
    screen, terminal = os.openpty()
    env = {"TERM": "xterm", "NO_COLOR": no_color, "COLUMNS": "120"}
    process = launch(f"median {AWKWARD_NAME} [red]missing.tif -d out --json", env=env, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # on Linux a terminal ends with an error
        while more := os.read(screen, 65536):
            shown += more
    os.close(screen)
    stdout, _ = finish(process, status=1)
    assert len(stdout.splitlines()) == 2
    for expected in r"[bold]é{0}\x1b[31m.tif", "[red]missing.tif", "2 inputs", "%", "1 done", "seconds":
        assert expected in shown.decode()
    assert bool(re.search(rb"\x1b\[[0-9;]*3[0-9]m", shown)) == (not no_color)


def test_reports_fit_80_columns_and_show_what_each_step_was_given(gpufilt, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = [f"2024-03-01_embryo-{number}_{'long-' * 9}name.tif" for number in range(2)]
    for seed, name in enumerate(names):
        save_noise(name, seed=seed)
    steps = "--threshold 90000 --outliers bright --then gradient --sigma 1 --then rescale --range 1%:99%"
    for inputs in names[:1], names:
        shown = gpufilt("median", *inputs, *steps.split(), "-d", "out").stderr
        assert max(map(len, shown.splitlines())) <= 80
        assert {*inputs, *(str(Path("out", name)) for name in inputs)} <= {*shown.split()}
        for given in "median --threshold 90000 --outliers bright", "gradient --sigma 1", "--range 1%:99%":
            assert given in shown


def test_the_one_bar_names_its_pass_and_never_starts_again():
    display, seen = TerminalDisplay(2, False, []), []
    for name in "a.tif", "b.tif":
        display.started(name)
        for share, activity in (0.25, "measuring"), (0.5, "filtering"), (1, "filtering"):
            display.advanced(share, activity)
            (bar,) = display._progress.tasks
            assert activity in bar.description
            seen.append(bar.percentage)
    assert seen == [12.5, 25, 50, 62.5, 75, 100]


def test_one_bad_file_in_ten_fails_alone_and_a_rerun_resumes(gpufilt):
    names = [f"{letter}.tif" for letter in "abcdefghij"]
    images = [save_noise(name, (3 + seed, 9, 20 - seed), seed=seed) for seed, name in enumerate(names)]
    whole = Path("d.tif").read_bytes()
    Path("d.tif").write_bytes(whole[: len(whole) // 3])

    first = gpufilt("median -d out --json", *names, status=1)
    assert [line["status"] for line in first.lines] == ["ok"] * 3 + ["failed"] + ["ok"] * 6
    assert re.findall(r"^error: .*?(\w\.tif)", first.stderr, re.MULTILINE) == ["d.tif"]
    assert "9 done, 0 skipped, 1 failed" in first.stderr
    assert len(list(Path("out").iterdir())) == 9

    Path("d.tif").write_bytes(whole)
    kept = Path("out/a.tif").stat().st_ino
    second = gpufilt("median -d out --json --skip-existing", *names)
    assert [line["status"] for line in second.lines] == ["skipped"] * 3 + ["ok"] + ["skipped"] * 6
    assert Path("out/a.tif").stat().st_ino == kept
    assert len({tuple(line) for line in first.lines + second.lines}) == 1
    for name, image in zip(names, images, strict=True):
        assert_array_equal(tifffile.imread(f"out/{name}"), oracle.median(image, (3, 3, 3)))


def test_a_batch_opens_one_back_end_and_tells_of_it_and_of_compiling_once(gpufilt, monkeypatch):
    opened = []

    class Compiling(ScramblingBackend):
        def prepare(self, plan):
            self.on_compile()
            return super().prepare(plan)

    def open_backend(name, tuning, notify):
        notify("using the CPU: no driver")
        opened.append(Compiling())
        return opened[-1]

    monkeypatch.setattr(choice, "open_backend", open_backend)
    for name in "a.tif", "b.tif", "c.tif":
        save_noise(name)
    stderr = gpufilt("median a.tif b.tif c.tif -d out --threads 1").stderr
    assert (stderr.count("no driver"), stderr.count("compiling")) == (1, 1)
    assert [len(backend.allocated) for backend in opened] == [1]


def test_an_unusable_back_end_is_one_message_and_a_json_line_each(gpufilt, monkeypatch):
    def open_backend(name, tuning, notify):
        raise BackendError(f"{name} has no driver")

    monkeypatch.setattr(choice, "open_backend", open_backend)
    monkeypatch.setenv("GPUFILT_BACKEND", "cuda")
    save_noise("a.tif")
    save_noise("b.tif")
    result = gpufilt("median a.tif b.tif -d out --json -q", status=1)
    message = "the back end is unusable: cuda has no driver. Use --backend cpu"
    assert result.stderr == f"error: {message}\n"
    assert [line["error"] for line in result.lines] == [message] * 2
    assert files_here() == ["a.tif", "b.tif"]


@pytest.mark.parametrize("side", [8, 300])  # large ones run side by side
def test_numbered_planes_warn_once_even_when_quiet(gpufilt, side):
    names = [f"z{number}.tif" for number in range(12)]
    for name in names:
        save_noise(name, (side, side))
    assert gpufilt("median -d out -q", *names).stderr.count("2D") == 1


def test_a_set_of_ome_files_is_filtered_once_also_when_resuming(gpufilt):
    names = ["z0.ome.tif", "z1.ome.tif"]
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    for z, name in enumerate(names):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="8" SizeY="8" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(name, np.full((8, 8), z, np.uint16), description=xml, metadata=None)
    assert [line["status"] for line in gpufilt("median -d out --json", *names).lines] == ["ok", "skipped"]
    gpufilt("median -d out --skip-existing", *names)
    assert files_here() == ["out/z0.ome.tif", *names]
    assert tifffile.imread("out/z0.ome.tif").shape == (2, 8, 8)


def test_info_lists_the_back_ends(gpufilt):
    assert re.fullmatch(r"cuda +(un)?usable +\S.*\ncpu +usable +\S.*\n", gpufilt("info").stdout)
    assert [line["backend"] for line in gpufilt("info --json").lines] == ["cuda", "cpu"]


def test_info_describes_each_input_and_goes_on_after_a_bad_one(gpufilt):
    save_noise("in.tif", (2, 5, 3, 8, 9), axes="TZCYX", voxel_size=(0.5, 0.1, 0.1))
    result = gpufilt("info missing.tif in.tif", status=1)
    assert "missing.tif" in result.stderr
    for expected in "TZCYX", "2x5x3x8x9", "uint16", "0.5 x 0.1 x 0.1 um":
        assert expected in result.stdout
    missing, found = gpufilt("info missing.tif in.tif --json", status=1).lines
    assert (missing["status"], found["axes"], found["shape"]) == ("failed", "TZCYX", [2, 5, 3, 8, 9])


def test_info_lists_the_images_that_a_filter_asks_to_pick_from(gpufilt):
    with tifffile.TiffWriter("two.ome.tif") as tiff:
        tiff.write(np.zeros((5, 16, 16), np.uint16), metadata={"axes": "ZYX"})
        tiff.write(np.zeros((20, 30), np.uint16))
    assert "--series" in gpufilt("median two.ome.tif -o out.tif", status=1).stderr
    assert re.search(r"series 1 +YX 20x30 uint16", gpufilt("info two.ome.tif").stdout)
    (line,) = gpufilt("info two.ome.tif --json --series 1").lines
    assert [each["shape"] for each in line["series"]] == [[5, 16, 16], [20, 30]]
    assert line["shape"] == [20, 30]
