"""A file of several images as a batch, and several files as one image."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import gpufilt as api
from gpufilt.engine.planner import Planner
from gpufilt.formats import ReadOptions, open_source
from gpufilt.formats.registry import WRITTEN
from gpufilt.formats.tiff.directory import Directory
from tests import oracle
from tests.cli.support import files_here, save_noise
from tests.formats.helpers import assert_any_region_reads, noise, read
from tests.formats.test_makers import FRAMES, scanimage


def save_scenes(name, count, **options):
    scenes = [noise((2, 8, 9 + number), seed=number) for number in range(count)]
    with tifffile.TiffWriter(name) as tiff:
        for scene in scenes:
            tiff.write(scene, metadata={"axes": "ZYX"}, photometric="minisblack", **options)
    return scenes


@pytest.mark.parametrize("suffix", ["ome.tif", "tif"])
def test_each_series_gets_an_output_and_a_line_of_its_own(gpufilt, suffix):
    scenes = save_scenes(f"plate.{suffix}", 11)
    save_noise("single.tif")
    lines = gpufilt(f"convert plate.{suffix} single.tif -d out --crop x=2: --json").lines
    names = [f"plate_s{number:02}.{suffix}" for number in range(11)]
    assert [Path(line["output"]).name for line in lines] == [*names, "single.tif"]
    assert [line["series"] for line in lines] == [*range(11), None]
    for name, scene in zip(names, scenes, strict=True):
        assert_array_equal(read(f"out/{name}")[0], scene[..., 2:])
    assert ": --series 7 --crop x=2:" in gpufilt(f"info --history out/{names[7]}").stdout


def test_a_picked_series_has_the_same_name_and_is_then_skipped(gpufilt):
    save_scenes("two.ome.tif", 3)
    save_noise("single.tif")
    gpufilt("convert two.ome.tif -d out --series 1")
    gpufilt("convert single.tif -d out --series 0")
    assert [name for name in files_here() if name.startswith("out")] == [
        "out/single.tif",
        "out/two_s1.ome.tif",
    ]
    lines = gpufilt("convert two.ome.tif -d out --skip-existing --json").lines
    assert [(line["status"], line["warnings"]) for line in lines] == [("ok", []), ("skipped", []), ("ok", [])]


def test_a_damaged_series_fails_alone(gpufilt):
    save_scenes("plate.ome.tif", 3, compression="zlib")
    with tifffile.TiffFile("plate.ome.tif") as tiff, Path("plate.ome.tif").open("r+b") as file:
        file.seek(tiff.series[1].pages[0].dataoffsets[0])
        file.write(b"no deflate stream")
    result = gpufilt("convert plate.ome.tif -d out --json", status=1)
    assert [line["status"] for line in result.lines] == ["ok", "failed", "ok"]
    assert ("error: series 1: " in result.stderr, "2 done, 0 skipped, 1 failed" in result.stderr) == (
        True,
        True,
    )
    with pytest.raises(api.GpufiltError, match="damaged"):
        api.run_file("plate.ome.tif", "convert", out_dir="again")
    assert sorted(path.name for path in Path("again").iterdir()) == ["plate_s0.ome.tif", "plate_s2.ome.tif"]


def test_a_file_is_parsed_no_more_often_for_having_more_series(gpufilt, monkeypatch):
    parsed, parse = [], Directory.__init__
    monkeypatch.setattr(
        Directory,
        "__init__",
        lambda self, file, closing: parsed.append(file.path.name) or parse(self, file, closing),
    )
    save_scenes("plate.ome.tif", 12)
    gpufilt("convert plate.ome.tif -d out")
    assert parsed.count("plate.ome.tif") == 1


def test_a_field_of_a_plate_without_its_array_fails_alone(gpufilt):
    zarr = pytest.importorskip("zarr")
    fields = [save_noise(f"{number}.tif", seed=number) for number in range(3)]
    zarr.create_group(
        "well.zarr", attributes={"ome": {"well": {"images": [{"path": each} for each in "012"]}}}
    )
    for number in range(3):
        gpufilt(f"convert {number}.tif -o {number}.zarr")
        Path(f"{number}.zarr").rename(f"well.zarr/{number}")
    Path("well.zarr/1/0/zarr.json").write_text("{")
    lines = gpufilt("convert well.zarr -d out --json", status=1).lines
    assert [line["status"] for line in lines] == ["ok", "failed", "ok"]
    assert_array_equal(read("out/well_s2.zarr")[0], fields[2])


def test_a_series_never_takes_the_output_of_another_input(gpufilt):
    save_scenes("a.ome.tif", 2)
    other = noise((8, 9))
    tifffile.imwrite("a_s1.ome.tif", other)
    lines = gpufilt("convert a_s1.ome.tif a.ome.tif -d out --overwrite --json", status=1).lines
    assert [line["status"] for line in lines] == ["ok", "ok", "failed"]
    assert_array_equal(read("out/a_s1.ome.tif")[0], other)


def test_windows_reach_across_the_joins(gpufilt):
    movie = noise((9, 8, 9))
    Path("run").mkdir()
    for number, frames in zip((9, 10, 11), np.split(movie, [3, 8]), strict=True):
        tifffile.imwrite(f"run/m{number}.tif", frames.squeeze(), metadata=None, photometric="minisblack")
    assert "--axes TYX" in gpufilt("median run --join T -o out.tif", status=1).stderr
    for inputs in "run", "run/*.tif", "run/m9.tif run/m10.tif run/m11.tif":
        (line,) = gpufilt(f"median {inputs} --join t --axes TYX --along TYX -o out.tif --json").lines
        assert (line["axes"], line["warnings"]) == ("TYX", [])
        assert_array_equal(read("out.tif")[0], oracle.median(movie, (3, 3, 3)))
    gpufilt("convert run --join T --axes TYX -d out")
    assert_array_equal(read("out/run.ome.tif")[0], movie)
    report = api.run_file(["run/m9.tif", Path("run/m10.tif")], "convert", "two.tif", join="T", axes="TYX")
    assert report["shape"] == [8, 8, 9]
    assert "quotes" in gpufilt("info run/m10.tif run/m11.tif run/m9.tif --join T --axes TYX").stdout
    gpufilt("convert run/m9.tif run/m10.tif --join T --axes TYX -o run/m10.tif", status=2)


@pytest.mark.parametrize(("axis", "joined"), [("T", "TZCYX"), *((axis, "ZCYX") for axis in "ZCYX")])
def test_any_region_of_a_joined_image_reads(axis, joined):
    names = ("a.tif", "b.tif", "c.tif")
    parts = [save_noise(name, (3, 2, 8, 9), axes="ZCYX", seed=seed) for seed, name in enumerate(names)]
    whole = np.stack(parts) if axis == "T" else np.concatenate(parts, joined.index(axis))
    with open_source(names[0], ReadOptions(join=axis, parts=names)) as source:
        assert source.info.axes == joined
        assert_any_region_reads(source, whole)


@pytest.mark.parametrize("format", ["ome.tif", "imagej", "zarr", "h5", "nii", "nrrd", "mrc"])
def test_parts_of_any_format_join_into_that_format(gpufilt, format):
    if needs := WRITTEN[format].needs:
        pytest.importorskip(needs[0])
    volume, suffix = save_noise("in.tif", voxel_size=(2, 0.5, 0.5)), WRITTEN[format].suffixes[0]
    for name, planes in ("a", ":2"), ("b", "2:"):
        gpufilt(f"convert in.tif --crop z={planes} -o {name}{suffix}")
    gpufilt(f"convert a{suffix} b{suffix} --join Z -o whole{suffix}")
    voxels, info = read(f"whole{suffix}")
    assert_array_equal(voxels, volume)
    assert info.voxel_size == pytest.approx({"Z": 2, "Y": 0.5, "X": 0.5})


def test_channels_are_merged_with_their_names(gpufilt):
    stacks = [noise((5, 8, 9), seed=seed) for seed in range(2)]
    for dye, stack in zip(["DAPI", "GFP"], stacks, strict=True):
        header = {"axes": "TYX", "Channel": {"Name": dye}, "TimeIncrement": 0.5}
        tifffile.imwrite(f"{dye}.ome.tif", stack, metadata=header)
    gpufilt("convert DAPI.ome.tif GFP.ome.tif --join C -o both.ome.tif")
    (line,) = gpufilt("info both.ome.tif --json").lines
    assert (line["axes"], line["channel_names"], line["frame_interval"]) == ("TCYX", ["DAPI", "GFP"], 0.5)
    assert_array_equal(read("both.ome.tif")[0], np.stack(stacks, 1))


def test_folders_of_slices_are_one_part_each(gpufilt):
    for folder in "red", "green":
        Path(folder).mkdir()
        for z in range(3):
            save_noise(f"{folder}/{z}.tif", (8, 9))
    assert "--axes ZYX" in gpufilt("info red green --join C", status=1).stderr
    assert gpufilt("info red green --join C --axes ZYX --json").lines[0]["shape"] == [3, 2, 8, 9]
    assert gpufilt("info red green --join T --axes YX --json").lines[0]["shape"] == [6, 8, 9]


@pytest.mark.parametrize(
    ("odd", "named"),
    [({"shape": (6, 20, 25)}, "shape"), ({"dtype": "uint8"}, "type"), ({"voxel_size": (3, 1, 1)}, "along Z")],
)
def test_a_part_that_differs_is_refused_by_name(gpufilt, odd, named):
    for name in "a.tif", "b.tif":
        save_noise(name, voxel_size=(2, 1, 1))
    save_noise("odd.tif", **{"voxel_size": (2, 1, 1)} | odd)
    error = gpufilt("convert a.tif b.tif odd.tif --join Z -o out.tif", status=1).stderr
    assert (named in error, "odd.tif" in error, Path("out.tif").exists()) == (True, True, False)


def test_a_cluster_takes_every_series_of_joined_files(gpufilt):
    pytest.importorskip("distributed")
    first, second = save_scenes("a.ome.tif", 2), save_scenes("b.ome.tif", 2)
    gpufilt("convert a.ome.tif b.ome.tif --join Z -d out --format zarr --scheduler local --threads 1")
    for number in range(2):
        assert_array_equal(read(f"out/a_s{number}.zarr")[0], np.concatenate([first[number], second[number]]))


def test_info_has_the_levels_and_chunks_of_a_zarr(gpufilt):
    zarr = pytest.importorskip("zarr")
    zarr.create_array("in.zarr", data=noise((6, 8, 9)), chunks=(2, 4, 9), dimension_names=list("zyx"))
    (line,) = gpufilt("info in.zarr --json").lines
    assert (line["levels"], line["chunks"], line["channel_names"]) == (1, [2, 4, 9], None)
    assert line["shards"] is None and "shards" not in gpufilt("info in.zarr").stdout
    gpufilt("convert in.zarr --chunks 2x4x9 --shards 4x8x9 -o sharded.zarr")
    assert gpufilt("info sharded.zarr --json").lines[0]["shards"] == [4, 8, 9]
    assert "shards      4x8x9" in gpufilt("info sharded.zarr").stdout


def test_python_names_a_file_as_it_is_and_an_option_as_its_keyword():
    with pytest.raises(api.GpufiltError, match=r"^my --crop 5\.tif does not exist"):
        api.run_file("my --crop 5.tif", "median", "out.tif")
    save_noise("my --crop 5.tif")
    with pytest.raises(api.GpufiltError, match=r"^my --crop 5\.tif: crop z=90 lies outside"):
        api.run_file("my --crop 5.tif", "median", "out.tif", crop="z=90")


@pytest.mark.parametrize(
    ("group", "text", "failed"),
    [("A/1/1", "{", [1]), ("A/1/1", None, [1]), ("A/1", "{", []), ("A", None, [])],
)
def test_a_damaged_group_of_a_plate_costs_no_other_field(gpufilt, group, text, failed):
    zarr = pytest.importorskip("zarr")
    zarr.create_group("plate.zarr", attributes={"ome": {"plate": {}}}).create_group("A/1")
    image = save_noise("field.tif")
    gpufilt("convert field.tif -o field.zarr")
    for number in range(3):
        shutil.copytree("field.zarr", f"plate.zarr/A/1/{number}")
    Path("plate.zarr", group, "zarr.json").unlink()
    if text:
        Path("plate.zarr", group, "zarr.json").write_text(text)
    lines = gpufilt("convert plate.zarr -d out --format npy --json", status=len(failed)).lines
    assert [line["series"] for line in lines if line["status"] == "failed"] == failed
    assert_array_equal(np.load("out/plate_s2.npy"), image)


@pytest.mark.parametrize("lost", [1, 150, 170, 200])
def test_a_cut_lif_gives_the_images_that_are_whole(gpufilt, lost):
    from tests.formats.test_microscopes import leica

    images = [noise((8, 9), seed=seed) for seed in range(3)]
    path = leica(Path("a.lif"), *((image, "YX", image) for image in images))
    path.write_bytes(path.read_bytes()[:-lost])
    lines = gpufilt("convert a.lif -d out --json", status=1).lines
    assert [line["status"] for line in lines] == ["ok", "ok" if lost <= 170 else "failed", "failed"]
    assert "cut short" in lines[2]["error"]
    assert_array_equal(read("out/a_s0.ome.tif")[0], images[0])


def test_pages_of_half_the_size_are_a_series_unless_they_are_marked(gpufilt):
    for name, subfiletype in ("plain.tif", 0), ("marked.tif", 1):
        with tifffile.TiffWriter(name) as tiff:
            tiff.write(noise((16, 20)), metadata=None)
            tiff.write(noise((8, 10)), metadata=None, subfiletype=subfiletype)
    lines = gpufilt("convert plain.tif marked.tif -d out --json").lines
    assert [(line["series"], line["shape"]) for line in lines] == [
        (0, [16, 20]),
        (1, [8, 10]),
        (None, [16, 20]),
    ]


def test_a_batch_writes_an_animation_as_a_tiff(gpufilt):
    frames = noise((3, 8, 9), "uint8")
    first, *others = map(Image.fromarray, frames)
    first.save("still.gif")
    for name in "a.gif", "b.png":
        first.save(name, save_all=True, append_images=others)
    for status in "ok", "skipped":
        lines = gpufilt("convert still.gif a.gif b.png -d out --skip-existing --json").lines
        assert [Path(line["output"]).name for line in lines] == ["still.png", "a.tif", "b.tif"]
        assert {line["status"] for line in lines} == {status}
    assert_array_equal(read("out/a.tif")[0], frames)
    assert gpufilt("convert b.png -d one --crop z=1 --json").lines[0]["output"].endswith("b.png")


@pytest.mark.parametrize("flyback", [0, 1])
def test_scanimages_files_may_end_within_a_volume(gpufilt, flyback):
    settings = {"hStackManager_numSlices": 4 - flyback, "hScan2D_logFramesPerFile": 9}
    settings |= {"hFastZ_enable": "true", "hFastZ_numDiscardFlybackFrames": flyback}
    for number, start in enumerate((0, 9, 18)):
        scanimage(Path(f"s{number}.tif"), FRAMES[start : start + 9], start + 1, **settings)
    volumes = FRAMES.reshape(6, 4, 2, 6, 8)[:, : 4 - flyback]
    assert "--join T" in gpufilt("info s0.tif", status=1).stderr
    with open_source("s*.tif", ReadOptions(join="T")) as source:
        assert source.info.axes == "TZCYX"
        assert_any_region_reads(source, volumes)
    for numbers, problem in ("02", "starts with frame 19"), ("12", "starts within"), ("01", "ends 2 frames"):
        assert problem in gpufilt("info --join T", *(f"s{n}.tif" for n in numbers), status=1).stderr
    gpufilt("convert s0.tif s1.tif --join T --allow-gaps -o out.npy")
    assert_array_equal(np.load("out.npy"), volumes[:4])


def test_a_join_keeps_what_its_parts_say_of_their_planes(gpufilt):
    stack = noise((2, 8, 9))
    for number, name in enumerate("ab"):
        tifffile.imwrite(f"{name}.tif", stack, imagej=True, metadata={"axes": "TYX", "Labels": [name, "x"]})
        planes = {"PositionX": [number, 5], "DeltaT": [0, 1]}
        tifffile.imwrite(f"{name}.ome.tif", stack, metadata={"axes": "TYX", "Plane": planes})
    gpufilt("convert a.tif b.tif --join T -o out.tif")
    assert read("out.tif")[1].metadata.imagej["Labels"] == ["a", "x", "b", "x"]
    gpufilt("convert a.ome.tif b.ome.tif --join T -o out.ome.tif")
    planes = read("out.ome.tif")[1].metadata.ome_planes
    assert [(int(plane["TheT"]), float(plane["PositionX"])) for plane in planes] == list(
        enumerate([0, 5, 1, 5])
    )
    assert ["DeltaT" in plane for plane in planes] == [True, True, False, False]


def test_a_join_keeps_the_headers_of_volumes(gpufilt):
    mrcfile, nibabel, nrrd = map(pytest.importorskip, ("mrcfile", "nibabel", "nrrd"))
    for number, name in enumerate("ab"):
        with mrcfile.new(f"{name}.st", noise((2, 8, 9))) as file:
            file.set_extended_header(np.float32([number, number + 0.5]))
            file.header.exttyp = b"AGAR"
        with Path(f"{name}.st").open("r+b") as file:
            file.seek(130)
            file.write(b"\1")  # one real number for each section
        image = nibabel.Nifti1Image(noise((4, 5, 6, 2)), np.eye(4))
        image.header["descrip"] = "rest"
        image.to_filename(f"{name}.nii")
        keys = {"DWMRI_b-value": "1000", "run": name, "kinds": ["domain"] * 3 + ["time"]}
        keys |= {f"DWMRI_gradient_000{at}": f"{number} {at} 0" for at in range(2)}
        nrrd.write(f"{name}.nrrd", noise((4, 5, 6, 2)), keys)
    for suffix in "st", "nii", "nrrd":
        gpufilt(f"convert a.{suffix} b.{suffix} --join T --crop t=1: -o out.{suffix}")
    with mrcfile.open("out.st") as file:
        assert np.frombuffer(file.extended_header, "f4").tolist() == [0.5, 1, 1.5]
    assert nibabel.load("out.nii").header["descrip"] == b"rest"
    header = nrrd.read_header("out.nrrd")
    assert [header[f"DWMRI_gradient_000{at}"] for at in range(3)] == ["0 1 0", "1 0 0", "1 1 0"]
    assert "run" not in header


def test_slicers_segments_follow_a_crop(gpufilt):
    nrrd = pytest.importorskip("nrrd")
    offset = "Segmentation_ReferenceImageExtentOffset"
    nrrd.write("a.nrrd", noise((9, 8, 7), "uint8"), {"Segment0_Extent": "4 8 1 2 3 3", offset: "10 20 30"})
    gpufilt("convert a.nrrd --crop x=3:,z=2:5 -o b.nrrd")
    header = nrrd.read_header("b.nrrd")
    assert (header["Segment0_Extent"], header[offset]) == ("0 5 0 7 0 2", "13 20 32")


def test_like_inputs_of_a_batch_are_planned_once(gpufilt, monkeypatch):
    planned, tiling = [], Planner.tiling
    monkeypatch.setattr(Planner, "tiling", lambda self, memory: planned.append(1) or tiling(self, memory))
    images = [save_noise(f"{name}.tif", (8, 9 + (name == "c")), seed=ord(name)) for name in "abcd"]
    gpufilt("median a.tif b.tif c.tif d.tif -d out --threads 1")
    assert len(planned) == 2
    for name, image in zip("abcd", images, strict=True):
        assert_array_equal(read(f"out/{name}.tif")[0], oracle.median(image, (3, 3)))


def test_a_dicom_folder_is_listed_no_more_often_for_having_more_series(gpufilt, monkeypatch):
    save = pytest.importorskip("tests.formats.dicom.support").save
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda self: listed.append(self.name) or iterdir(self))
    for folder, count in ("few", 2), ("many", 5):
        for number in range(count):
            save(f"{folder}/{number}.dcm", noise((6, 8)), SeriesInstanceUID=f"1.{number}")
        assert len(gpufilt(f"convert {folder} -d out --format npy --json").lines) == count
    assert listed.count("many") == listed.count("few")
