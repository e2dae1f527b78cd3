"""Batches of small files, which run side by side, and of files that belong together."""

import os
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.engine.batches import image_job, pace
from gpufilt.formats.tiff.directory import Directory
from tests.cli.support import files_here, finish, launch, save_noise

OME = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {}>{}</OME>'


@pytest.fixture
def jobs_aside(monkeypatch):
    """The inputs that were filtered on another thread."""
    names, run_job = [], image_job.run_job

    def watched(settings, source, *rest):
        if threading.current_thread() is not threading.main_thread():
            names.append(source.info.name)
        run_job(settings, source, *rest)

    monkeypatch.setattr(pace, "_TIMED_ALONE", 1)
    monkeypatch.setattr(image_job, "run_job", watched)
    return names


@pytest.mark.parametrize("steps", ["median --threshold 9", "rescale --range 1%:99% --format zarr"])
def test_side_by_side_they_give_the_same_files_and_lines(gpufilt, jobs_aside, steps):
    names = [f"{number:02}.tif" for number in range(20)]
    for seed, name in enumerate(names):
        save_noise(name, (20 + seed // 15, 24), seed=seed)
    Path(names[7]).write_bytes(Path(names[7]).read_bytes()[:400])

    def outcome(folder, threads):
        result = gpufilt(f"{steps} -d {folder} --threads {threads} --json", *names, status=1)
        outputs = [line["output"] for line in result.lines if line["status"] == "ok"]
        digests = [line["sha256"] for line in gpufilt("info --stats --json", *outputs).lines]
        return [(line["input"], line["status"], line["steps"]) for line in result.lines], digests, result

    *alone, _ = outcome("alone", 1)
    assert not jobs_aside
    *together, result = outcome("together", 4)
    assert (together, len(jobs_aside)) == (alone, 18)
    assert "[9/20] 08.tif ->" in result.stderr


@pytest.mark.parametrize(
    ("alone", "aside", "way"),
    [(0.005, 0.002, "ASIDE"), (0.003, 0.003, "INLINE"), (0.5, 0.5, "ASIDE")],
    ids=["threads gain", "they do not", "a signal could not wait"],
)
def test_the_quicker_way_is_found_by_trying(alone, aside, way):
    trial, ways = pace.Pace(), []
    for number in range(100):
        ways.append(trial.way(1000, SimpleNamespace(are_ready=False)).name)
        if ways[-1] == "ALONE":
            trial.ran_alone(1000, alone if number else 2)
        elif ways[-1] == "ASIDE":
            trial.ran_aside(1000, number * aside, (number + 1) * aside)
    assert ways == ["ALONE"] * 3 + ["ASIDE"] * 24 + [way] * 73


def test_inline_they_give_the_same_files(gpufilt, jobs_aside, monkeypatch):
    monkeypatch.setattr(pace.Pace, "way", lambda *_: pace.Way.INLINE)
    images = [save_noise(f"{seed}.tif", seed=seed) for seed in range(4)]
    lines = gpufilt("convert -d out --threads 4 --json", *files_here()).lines
    assert_array_equal([tifffile.imread(line["output"]) for line in lines], images)
    assert not jobs_aside


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("finished", [10, 50], ids=["side by side", "once timed"])
def test_an_interruption_leaves_only_whole_outputs(finished):
    image = save_noise("000.npy", (400, 400))
    for number in range(1, 600):
        os.link("000.npy", f"{number:03}.npy")
    process = launch(f"convert {' '.join(files_here())} -d out --threads 4 --json -q")
    for _ in range(finished):
        process.stdout.readline()
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    for output in Path("out").iterdir():
        assert output.suffix == ".npy"
        assert_array_equal(np.load(output), image)


def test_files_that_differ_only_in_their_voxels_are_parsed_once(gpufilt, monkeypatch):
    sizes = [(1, 1, 1)] * 3 + [(2, 1, 1)] * 2
    images = [save_noise(f"{n}.tif", seed=n, voxel_size=size) for n, size in enumerate(sizes)]
    assert len({Path(name).stat().st_size for name in files_here()}) == 1
    parsed, parse = [], Directory.__init__
    monkeypatch.setattr(Directory, "__init__", lambda *given: parsed.append(parse(*given)))
    lines = gpufilt("convert -d out --json", *files_here()).lines
    assert (len(parsed), [line["voxel_size"]["Z"] for line in lines]) == (2, [1, 1, 1, 2, 2])
    assert_array_equal([tifffile.imread(line["output"]) for line in lines], images)


def save_set(companion, fields, depth):
    """A file for each plane of each field. Returns the fields' voxels."""
    Path("raw").mkdir()
    voxels, images = np.random.default_rng(0).integers(0, 99, (fields, depth, 8, 9), "uint8"), ""
    for field in range(fields):
        planes = ""
        for z in range(depth):
            name, uuid = f"f{field}_z{z}.ome.tif", f"urn:uuid:{field}-{z}"
            pointer = OME.format(
                f'UUID="{uuid}"', f'<BinaryOnly MetadataFile="{companion}" UUID="urn:uuid:c"/>'
            )
            tifffile.imwrite(f"raw/{name}", voxels[field, z], description=pointer, metadata=None)
            planes += f'<TiffData FirstZ="{z}" IFD="0"><UUID FileName="{name}">{uuid}</UUID></TiffData>'
        sizes = f'SizeX="9" SizeY="8" SizeZ="{depth}" SizeC="1" SizeT="1"'
        images += f'<Image><Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{planes}</Pixels></Image>'
    Path("raw", companion).write_text(OME.format('UUID="urn:uuid:c"', images))
    return voxels


@pytest.mark.parametrize("fields", [1, 3])
@pytest.mark.parametrize("companion", ["a.companion.ome", "z.companion.ome"])
def test_a_set_with_its_companion_is_filtered_once(gpufilt, companion, fields):
    voxels, names = save_set(companion, fields, depth=2), files_here()
    statuses = [line["status"] for line in gpufilt("convert -d out --json", *names).lines]
    assert statuses == ["ok"] * fields + ["skipped"] * (len(names) - 1)
    assert_array_equal([tifffile.imread(path) for path in sorted(Path("out").iterdir())], voxels)
    again = gpufilt("convert -d out --json --skip-existing", *names).lines
    assert ({line["status"] for line in again}, len(list(Path("out").iterdir()))) == ({"skipped"}, fields)


def test_the_data_of_detached_headers_is_no_input(gpufilt):
    pytest.importorskip("nrrd")
    header = "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 4 3\nencoding: raw\ndata file: a.raw\nbyte skip: "
    Path("b.nhdr").write_text(f"{header}0\n")
    Path("c.nhdr").write_text(f"{header}12\n")
    Path("a.raw").write_bytes(bytes(range(24)))
    for status in "ok", "skipped":
        lines = gpufilt("convert a.raw b.nhdr c.nhdr -d out --json --skip-existing").lines
        assert [line["status"] for line in lines] == ["skipped", status, status]
    assert [tifffile.imread(f"out/{name}.ome.tif")[0, 0] for name in "bc"] == [0, 12]
    assert "--shape" in gpufilt("convert a.raw -d out", status=1).stderr


def test_bigdataviewers_xml_is_no_input_beside_its_data(gpufilt):
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file["s00/resolutions"], file["t00000/s00/0/cells"] = [[1, 1, 1]], np.ones((2, 8, 9), "int16")
    Path("a.xml").write_text("<SpimData/>")
    assert "a.xml skipped: it belongs to a.h5\n" in gpufilt("convert a.h5 a.xml -d out").stderr


@pytest.mark.skipif(
    sys.platform == "win32", reason="there, such names are refused before any input is opened"
)
def test_an_output_that_is_under_way_is_not_replaced_by_its_namesake(gpufilt, jobs_aside, monkeypatch):
    """A link stands for a disk on which capitals do not count."""
    if Path(__file__.upper()).exists():
        pytest.skip("the inputs need names that differ only in their capitals")
    images = [save_noise(name, (8, 9), seed=ord(name[0])) for name in ("0.tif", "a.tif", "A.tif")]
    Path("out").mkdir()
    Path("out/A.tif").symlink_to("a.tif")
    run_job = image_job.run_job
    monkeypatch.setattr(image_job, "run_job", lambda *given: time.sleep(0.1) or run_job(*given))
    lines = gpufilt("convert 0.tif a.tif A.tif -d out --threads 4 --json", status=1).lines
    assert ([line["status"] for line in lines], jobs_aside) == (["ok", "ok", "failed"], ["a.tif"])
    assert_array_equal(tifffile.imread("out/a.tif"), images[1])


def test_under_a_memory_limit_images_take_turns(gpufilt, jobs_aside):
    for name in "abc":
        save_noise(f"{name}.tif")
    gpufilt("convert a.tif b.tif c.tif -d out --threads 4 --memory 64M")
    assert not jobs_aside


def test_a_stack_becomes_a_folder_of_pngs(gpufilt):
    image = save_noise("a.tif", (2, 8, 9), axes="CYX")
    gpufilt("convert a.tif -d out --format png")
    assert files_here() == ["a.tif", "out/a/slice_c000.png", "out/a/slice_c001.png"]
    gpufilt("convert out/a -o back.npy")
    assert_array_equal(np.load("back.npy"), image)


@pytest.mark.parametrize(
    "steps",
    [
        "project",
        "bin --size 4x1x1",
        "convert --crop z=1",
        "calc --formula v+w --with w=a.tif --dtype uint8 --then project",
    ],
)
def test_a_stack_that_is_left_with_one_plane_becomes_one_png(gpufilt, steps):
    save_noise("a.tif", (4, 8, 9), axes="ZYX")
    command, _, options = steps.partition(" ")
    line = f"{command} a.tif {options} -d out --format png --skip-existing --json"
    assert [gpufilt(line).lines[0]["status"] for _ in range(2)] == ["ok", "skipped"]
    assert files_here() == ["a.tif", "out/a.png"]


@pytest.mark.parametrize(("typed", "name"), [("ome.zarr", "a.zarr"), (".TIFF", "a.tif")])
def test_a_format_goes_by_any_of_its_suffixes(gpufilt, typed, name):
    save_noise("a.npy")
    gpufilt(f"convert a.npy -d out --format {typed}")
    assert Path("out", name).exists()
