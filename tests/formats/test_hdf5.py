"""HDF5 files: which dataset is read, what its axes are, what is refused, and what an output keeps."""

import itertools
import json
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpufilt
from gpufilt.errors import InputError
from gpufilt.formats import ReadOptions, SeveralImagesError, open_source, own_flat_and_dark
from gpufilt.formats.hdf5 import chunks, datasets
from gpufilt.formats.hdf5.chunk_table import chunk_table
from gpufilt.formats.shared.stored import StoredFile
from tests.formats import layouts
from tests.formats.helpers import assert_any_region_reads, copy, noise, read, run_python

VOLUME = noise((5, 12, 14))


def hdf5(path, members, attributes=None, **options):
    with h5py.File(path, "w") as file:
        for name, value in members.items():
            if isinstance(value, np.ndarray):
                file.create_dataset(name, data=value, **options)
            else:
                file[name] = value
        for name, values in (attributes or {}).items():
            file[name].attrs.update(values)
    return path


def axistags(keys):
    return {"axistags": json.dumps({"axes": [{"key": key} for key in keys]})}


def virtual(path, sources, shape=VOLUME.shape):
    layout = h5py.VirtualLayout((2 * shape[0], *shape[1:]), VOLUME.dtype)
    for index, source in enumerate(sources):
        layout[index * shape[0] : (index + 1) * shape[0]] = h5py.VirtualSource(source, "data", shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("all", layout)
    return path


def median(source, output, **options):
    return gpufilt.run_file(source, "median", output, backend="cpu", **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">u2"},
        {"dtype": "float16"},
        {"chunks": (2, 5, 6)},
        {"chunks": (2, 5, 6), "compression": "gzip"},
        {"chunks": (2, 5, 6), "compression": "gzip", "shuffle": True, "dtype": ">i4"},
        {"chunks": (2, 5, 6), "compression": "gzip", "fletcher32": True},
        {"chunks": (2, 5, 6), "compression": "gzip", "maxshape": (9, None, 30)},
        {"chunks": (2, 5, 6), "compression": "lzf"},  # which leaves a chunk as it is, if it gains nothing
        {"chunks": (2, 5, 6), "compression": "lzf", "dtype": "i4"},
        {"chunks": (2, 5, 6), "compression": "lzf", "shuffle": True, "dtype": ">i4"},
        {"chunks": (1, 12, 14), **hdf5plugin.Bitshuffle()},
    ],
    ids=str,
)
def test_any_region_reads_from_any_storage(tmp_path, monkeypatch, options):
    monkeypatch.setattr(datasets, "_CHUNK_BYTES", 500)
    monkeypatch.setattr(chunks, "_SMALLEST_INFLATED", 0)
    with open_source(hdf5(tmp_path / "a.h5", {"deep/inside": VOLUME}, **options)) as source:
        assert_any_region_reads(source, VOLUME)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [0, 1024])
@pytest.mark.parametrize("most", itertools.product(["fixed", 50, None], repeat=3), ids=str)
def test_chunks_are_found_however_a_dataset_can_grow(tmp_path, monkeypatch, libver, user_block, most):
    """Each of these has its own kind of index."""
    monkeypatch.setattr(chunks, "_SMALLEST_INFLATED", 0)
    maxshape = [side if limit == "fixed" else limit for side, limit in zip(VOLUME.shape, most, strict=True)]
    with h5py.File(path := tmp_path / "a.h5", "w", libver=libver, userblock_size=user_block) as file:
        layout = {"chunks": (2, 5, 6), "compression": "gzip", "maxshape": maxshape}
        made = file.create_dataset("a", VOLUME.shape, VOLUME.dtype, **layout)
        for z in reversed(range(len(VOLUME))):
            made[z] = VOLUME[z]
    with h5py.File(path) as file:
        has_table = chunk_table(file["a"], StoredFile(path)) is not None
    assert has_table == (not user_block and most[1:] == ("fixed", "fixed"))
    assert_array_equal(read(path)[0], VOLUME)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_chunk_that_unpacks_to_too_little_is_refused(tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(chunks, "_SMALLEST_INFLATED", 0)
    path = hdf5(tmp_path / "a.h5", {"a": VOLUME}, chunks=(2, 5, 6), compression="gzip", shuffle=shuffle)
    with h5py.File(path, "a") as file:
        file["a"].id.write_direct_chunk((2, 5, 6), zlib.compress(bytes(100)))
    with pytest.raises(InputError, match="too few values"):
        read(path)


@pytest.mark.parametrize(("suffix", "size"), [("nx", 512), ("hdf", 1 << 15), ("nx5", 1 << 20)])
def test_any_user_block_is_passed_over(tmp_path, suffix, size):
    with h5py.File(path := tmp_path / f"a.{suffix}", "w", userblock_size=size) as file:
        file["a"] = VOLUME
    assert_array_equal(read(path)[0], VOLUME)
    with pytest.raises(InputError, match="it is a HDF5 file"):
        read(path.rename(tmp_path / "a.tif"))


def test_hdf4_is_refused_by_name(tmp_path):
    (tmp_path / "a.hdf").write_bytes(bytes([14, 3, 19, 1]) + bytes(100))
    with pytest.raises(InputError, match="HDF4"):
        read(tmp_path / "a.hdf")


def test_dimension_scales_name_and_calibrate_the_axes(tmp_path):
    path = hdf5(tmp_path / "a.h5", {"a": VOLUME, "time": np.arange(5) * 2.0}, {"time": {"units": "s"}})
    with h5py.File(path, "a") as file:
        file["time"].make_scale()
        file["a"].dims[0].attach_scale(file["time"])
    _, info = read(path)
    assert (info.axes, info.metadata.spacing["T"].seconds) == ("TYX", 2)


def test_external_storage_is_honoured(tmp_path):
    with h5py.File(tmp_path / "outside.h5", "w") as file:
        file.create_dataset("a", VOLUME.shape, VOLUME.dtype, external=[("a.bin", 3, VOLUME.nbytes)])
    (tmp_path / "a.bin").write_bytes(b"abc" + VOLUME.tobytes())
    assert_array_equal(read(tmp_path / "outside.h5")[0], VOLUME)
    (tmp_path / "a.bin").write_bytes(VOLUME.tobytes())
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "outside.h5")


def test_one_of_several_images_must_be_picked(tmp_path):
    path = hdf5(tmp_path / "a.h5", {"a": VOLUME, "b/c": VOLUME + 1, "same": h5py.SoftLink("/a")})
    with pytest.raises(SeveralImagesError, match=r"2 images.*/b/c.*--dataset"):
        read(path)
    assert_array_equal(read(path, series=1)[0], VOLUME + 1)
    assert_array_equal(read(path, dataset="b/c")[0], VOLUME + 1)
    for name, problem in ("b", "is no image"), ("b/d", "has no /b/d"):
        with pytest.raises(InputError, match=problem):
            read(path, dataset=name)
    with pytest.raises(InputError, match="no datasets"):
        read(layouts.npy(tmp_path / "a.npy", VOLUME), dataset="a")


@pytest.mark.parametrize(
    ("name", "attributes", "axes", "order"),
    [
        ("a", {}, "ZYX", (0, 1, 2)),
        ("a", axistags("tyx"), "TYX", (0, 1, 2)),
        ("a", axistags("xyz"), "ZYX", (2, 1, 0)),
        ("a", axistags("xyc"), "CYX", (2, 1, 0)),
        ("a", {"axistags": "none"}, "ZYX", (0, 1, 2)),
        ("a", {"axes": "tyx"}, "TYX", (0, 1, 2)),
        ("a", {"axes": np.array([b"x", b"y", b"z"])}, "ZYX", (2, 1, 0)),
        ("a", {"DIMENSION_LABELS": np.array([b"y", b"x", b"c"])}, "CYX", (2, 0, 1)),
        ("a", {"INTERLACE_MODE": np.bytes_("INTERLACE_PIXEL")}, "CYX", (2, 0, 1)),
        ("a", {"INTERLACE_MODE": np.bytes_("INTERLACE_PLANE")}, "CYX", (0, 1, 2)),
        ("a", {"interpretation": "rgb-image"}, "CYX", (2, 0, 1)),
        ("exchange/data", {}, "TYX", (0, 1, 2)),
        ("exchange/data", {"axes": np.bytes_("y:theta:x")}, "TYX", (1, 0, 2)),
    ],
)
def test_axes_come_from_attributes_and_keep_their_stored_order(tmp_path, name, attributes, axes, order):
    path = hdf5(tmp_path / "a.h5", {name: VOLUME}, {name: attributes})
    copy(path, tmp_path / "b.h5")
    for each in path, tmp_path / "b.h5":
        voxels, info = read(each)
        assert info.axes == axes
        assert_array_equal(voxels, VOLUME.transpose(order))
    with h5py.File(tmp_path / "b.h5") as file:
        assert_array_equal(file[name], VOLUME)


@pytest.mark.parametrize("compression", ["none", "zlib"])
def test_axes_of_length_one_stay_in_the_dataset(tmp_path, compression):
    stored = VOLUME[None, ..., None]
    copy(
        hdf5(tmp_path / "a.h5", {"a": stored}, {"a": axistags("tzyxc")}),
        tmp_path / "b.h5",
        compression=compression,
    )
    with h5py.File(tmp_path / "b.h5") as file:
        assert_array_equal(file["a"], stored, strict=True)
        assert file["a"].compression == {"none": None, "zlib": "gzip"}[compression]
    assert read(tmp_path / "b.h5")[1].axes == "ZYX"


def test_nexus_gives_its_signal_with_its_coordinates(tmp_path):
    members = {"e/camera/frames": VOLUME, "e/dark": VOLUME, "e/data/v": h5py.SoftLink("/e/camera/frames")}
    members |= {"e/data/z": np.arange(5) * 2.0 + 7, "e/data/x": np.arange(14) ** 2}
    attributes = {"e/data": {"NX_class": "NXdata", "signal": "v", "axes": ["z", ".", "x"]}}
    attributes |= {"e/data/z": {"units": "mm"}, "e/data/x": {"units": "mm"}}
    _, info = read(hdf5(tmp_path / "a.nxs", members, attributes))
    assert (info.axes, info.voxel_size, info.metadata.origin["Z"].value) == ("ZYX", {"Z": 2000}, 7)
    assert read(tmp_path / "a.nxs", dataset="e/camera/frames")[1].voxel_size == {"Z": 2000}
    attributes["e/data"].pop("axes")
    assert (
        read(hdf5(tmp_path / "b.nxs", members | {"e/data/rotation_angle": np.ones(5)}, attributes))[1].axes
        == "TYX"
    )


@pytest.mark.parametrize(
    ("labels", "unit", "axes", "spacing"),
    [
        ({"axes": np.array([b"w", b".", b"."])}, "um", "ZYX", "Z"),
        ({"axes": "w"}, "ms", "TYX", "T"),
        ({"axes": ["w", ".", "."]}, "degree", "TYX", ""),
        ({"axes": "w", "w_indices": 2}, "um", "ZYX", "X"),
    ],
)
def test_nexus_axes_may_be_few_and_go_by_their_units(tmp_path, labels, unit, axes, spacing):
    members = {"d/data": noise((6, 6, 6)), "d/w": np.arange(6) * 2.0}
    attributes = {"d": {"NX_class": "NXdata", **labels}, "d/w": {"units": unit}}
    _, info = read(hdf5(tmp_path / "a.nxs", members, attributes))
    assert (info.axes, "".join(info.metadata.spacing)) == (axes, spacing)


def test_a_part_of_a_plain_dataset_becomes_a_nexus_signal(tmp_path):
    median(
        hdf5(tmp_path / "a.h5", {"a": VOLUME}, {"a": {"units": "counts"}}), tmp_path / "b.nxs", crop="z=2:"
    )
    with h5py.File(tmp_path / "b.nxs") as file:
        assert [file[name].attrs["NX_class"] for name in ("entry", "entry/data")] == ["NXentry", "NXdata"]
        assert file["entry/data/data"].attrs["units"] == "counts"


def test_filtered_flats_have_the_history_but_do_not_become_the_image(tmp_path):
    scan = hdf5(tmp_path / "a.h5", {"exchange/data": VOLUME, "exchange/data_white": VOLUME[:2]})
    median(scan, tmp_path / "b.h5", dataset="exchange/data_white")
    voxels, info = read(tmp_path / "b.h5")
    assert_array_equal(voxels, VOLUME)
    assert not info.metadata.history
    assert "median" in read(tmp_path / "b.h5", wants_result=True)[1].metadata.history


def test_flats_and_darks_are_found_beside_the_projections(tmp_path):
    members = {"exchange/data": VOLUME, "exchange/data_white": VOLUME[:2].swapaxes(0, 1)}
    members |= {"exchange/data_dark": VOLUME[:0], "exchange_2/data": VOLUME, "exchange_2/data_dark": VOLUME}
    scan = hdf5(tmp_path / "a.h5", members, {"exchange/data_white": {"axes": "y:theta_white:x"}})
    assert own_flat_and_dark(read(scan)[1]) == ("/exchange/data_white", None)
    assert_array_equal(read(scan, dataset="/exchange/data_white")[0], VOLUME[:2])
    assert own_flat_and_dark(read(scan, dataset="exchange_2/data")[1]) == (None, "/exchange_2/data_dark")
    assert own_flat_and_dark(read(layouts.npy(tmp_path / "a.npy", VOLUME))[1]) == (None, None)


def test_a_new_file_is_labelled_for_other_programs(tmp_path):
    source = layouts.npy(tmp_path / "a.npy", VOLUME)
    median(source, tmp_path / "b.nxs", voxel_size="3x2x1um", crop="z=2:")
    with h5py.File(tmp_path / "b.nxs") as file:
        group = file["entry/data"]
        assert (group.attrs["NX_class"], list(group.attrs["axes"])) == ("NXdata", ["z", "y", "x"])
        assert group["z"][:].tolist() == [6, 9, 12]
        signal = group[group.attrs["signal"]]
        assert signal.attrs["element_size_um"].tolist() == [3, 2, 1]
        assert [axis["key"] for axis in json.loads(signal.attrs["axistags"])["axes"]] == ["z", "y", "x"]
    _, info = read(tmp_path / "b.nxs")
    assert info.voxel_size == {"Z": 3, "Y": 2, "X": 1}
    assert "median" in info.metadata.history


def test_virtual_datasets_need_their_sources(tmp_path):
    for name in "ab":
        hdf5(tmp_path / f"{name}.h5", {"data": VOLUME})
    voxels, info = read(virtual(tmp_path / "v.h5", ["a.h5", "b.h5"]))
    assert_array_equal(voxels, np.concatenate([VOLUME, VOLUME]))
    assert ({path.name for path in info.files}, info.warnings) == ({"v.h5", "a.h5", "b.h5"}, ())
    assert "no source" in read(virtual(tmp_path / "half.h5", ["a.h5"]))[1].warnings[0]
    for members, problem in ({"data": VOLUME[1:]}, "takes more"), ({"other": VOLUME}, "has no data"):
        hdf5(tmp_path / "b.h5", members)
        with pytest.raises(InputError, match=problem):
            open_source(tmp_path / "v.h5")
    (tmp_path / "b.h5").unlink()
    with pytest.raises(InputError, match=r"b\.h5 is missing"):
        open_source(tmp_path / "v.h5")


def test_what_hdf5_would_make_up_is_refused(tmp_path):
    hdf5(tmp_path / "link.h5", {"a": h5py.ExternalLink("gone.h5", "/a"), "b": VOLUME})
    (tmp_path / "cut.h5").write_bytes(hdf5(tmp_path / "whole.h5", {"a": VOLUME}).read_bytes()[:-10])
    with h5py.File(tmp_path / "empty.h5", "w") as file:
        file.create_dataset("a", (10**5,) * 3, "uint8", chunks=(1, 100, 100))
    with h5py.File(tmp_path / "packed.h5", "w") as file:
        file.create_dataset("a", (4, 4), "uint8", compression=31999, allow_unknown_filter=True)
    problems = {
        "link": r"gone\.h5",
        "cut": "cut short",
        "empty": "none was written",
        "packed": "filter 31999",
    }
    for name, problem in problems.items():
        with pytest.raises(InputError, match=problem):
            open_source(tmp_path / f"{name}.h5")
    assert_array_equal(read(tmp_path / "link.h5", dataset="b")[0], VOLUME)
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file.create_dataset("a", VOLUME.shape, "uint8", chunks=(1, 12, 14))[:2] = 1
    assert "3 of the 5 chunks" in read(tmp_path / "part.h5")[1].warnings[0]


def test_all_else_is_kept_unless_it_is_cropped(tmp_path):
    members = {"exchange/data": VOLUME, "exchange/data_white": VOLUME + 1, "exchange/theta": np.arange(5.0)}
    members |= {"soft": h5py.SoftLink("/exchange/data"), "nowhere": h5py.SoftLink("/none"), "title": "tooth"}
    path = hdf5(tmp_path / "a.h5", members, {"/": {"n": np.int8(3)}, "exchange/data": {"units": "counts"}})
    with h5py.File(path, "a") as file:
        file["hard"], file["exchange/loop"] = file["exchange/data"], file["exchange"]
        file["exchange/theta"].make_scale("theta")
        file["exchange/data"].dims[0].attach_scale(file["exchange/theta"])
        file["title"].attrs.create("latin", b"\xb5m", dtype=h5py.string_dtype())
        file["pointers"] = np.array([file["title"].ref], h5py.ref_dtype)
        file.attrs.update(region=file["exchange/theta"].regionref[1:3], nothing=h5py.Empty("f"))
    assert median(path, tmp_path / "b.h5")["warnings"][0].endswith("cannot be read: /nowhere")
    expected = np.stack([gpufilt.median(plane, backend="cpu") for plane in VOLUME])
    with h5py.File(tmp_path / "b.h5") as file:
        assert file["hard"] == file["soft"] == file["exchange/loop/data"]
        assert_array_equal(file["hard"], expected)
        assert_array_equal(file["exchange/data_white"], VOLUME + 1)
        assert (file["hard"].attrs["units"], file.attrs["n"].dtype) == ("counts", np.int8)
        assert file["hard"].dims[0]["theta"] == file["exchange/theta"]
        assert file[file["pointers"][0]][()] == b"tooth"
        assert file["exchange/theta"][file.attrs["region"]].tolist() == [1, 2]
        assert "nowhere" not in list(file)

    median(tmp_path / "b.h5", tmp_path / "c.h5", dataset="exchange/data_white")
    assert read(tmp_path / "c.h5", wants_result=True)[1].metadata.hdf5.path == "/exchange/data_white"

    report = median(path, tmp_path / "d.h5", crop="t=3")
    assert "Only /exchange/data is written" in report["warnings"][0]
    with h5py.File(tmp_path / "d.h5") as file:
        assert (list(file), list(file["exchange"])) == (["exchange"], ["data"])
        assert_array_equal(file["exchange/data"], expected[3])


def test_linked_files_are_never_written_and_stay_within_reach(tmp_path):
    camera = hdf5(
        tmp_path / "camera.h5", {"g/data": VOLUME, "g/dark": VOLUME, "g/twin": h5py.SoftLink("/g/dark")}
    )
    hdf5(tmp_path / "part.h5", {"data": VOLUME + 2})
    master = virtual(tmp_path / "master.h5", ["part.h5"] * 2)
    with h5py.File(master, "a") as file:
        file["camera"], file["flat"] = (
            h5py.ExternalLink("camera.h5", "/g"),
            h5py.ExternalLink("part.h5", "/data"),
        )
        file["image"] = h5py.SoftLink("/camera/data")
    before = camera.read_bytes()
    median(master, tmp_path / "elsewhere" / "out.h5", dataset="image")
    assert camera.read_bytes() == before
    with h5py.File(tmp_path / "elsewhere" / "out.h5") as file:
        for name in "image", "camera/data":
            assert_array_equal(file[name], gpufilt.median(VOLUME, backend="cpu"))
        assert_array_equal(file["camera/twin"], VOLUME)
        assert_array_equal(file["flat"], VOLUME + 2)
        assert_array_equal(file["all"][5:], VOLUME + 2)


def test_a_batch_filters_a_linked_file_and_the_one_that_links_to_it(tmp_path):
    names = [hdf5(tmp_path / "a.h5", {"data": VOLUME}), virtual(tmp_path / "b.h5", ["a.h5"] * 2)]
    run_python(
        "from gpufilt.cli import main; main()", "median", *names, "-d", tmp_path / "out", "--backend=cpu"
    )
    assert [read(tmp_path / "out" / name.name)[1].shape[0] for name in names] == [5, 10]


def letters(text):
    return np.frombuffer(str(text).encode(), "S1")


def test_imaris_is_read_without_its_padding(tmp_path):
    image = noise((2, 2, 5, 12, 14))
    with h5py.File(tmp_path / "a.ims", "w") as file:
        for time, channel in np.ndindex(2, 2):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint {time}/Channel {channel}")
            group.create_dataset("Data", data=np.pad(image[time, channel], (0, 3)), chunks=(4, 8, 8))
        told = {
            "Image": {"X": 14, "Y": 12, "Z": 5, "Unit": "nm", "ExtMin0": 100, "ExtMax0": 800},
            "TimeInfo": {"TimePoint1": "2020-01-01 10:00:00.000", "TimePoint2": "2020-01-01 10:00:02.500"},
            "Channel 0": {"Name": "DAPI", "Color": "0.000 0.000 1.000"},
            "Channel 1": {"Name": "GFP", "Color": "0 1 0"},
        }
        for name, values in told.items():
            file.create_group(f"DataSetInfo/{name}").attrs.update({k: letters(v) for k, v in values.items()})
    with open_source(tmp_path / "a.ims") as source:
        assert_any_region_reads(source, image)
    info = source.info
    assert (info.axes, info.voxel_size, info.metadata.spacing["T"].seconds) == ("TCZYX", {"X": 0.05}, 2.5)
    assert info.metadata.origin["X"] == (125, "nm")  # the centre of the first voxel
    assert (info.metadata.channel_names, info.metadata.channel_luts[1][1, -1]) == (("DAPI", "GFP"), 255)
    with h5py.File(tmp_path / "a.ims", "a") as file:
        file["DataSetInfo/TimeInfo"].attrs["FileTimePoints"] = letters(3)
    with pytest.raises(InputError, match=r"has no .*TimePoint 2"):
        open_source(tmp_path / "a.ims")


def test_bigdataviewer_is_unsigned_and_calibrated_by_its_xml(tmp_path):
    image = noise((2, 2, 5, 12, 14)) + np.uint16(40000)
    members = {f"t{t:05}/s{s:02}/0/cells": image[s, t].view("int16") for s, t in np.ndindex(2, 2)}
    path = hdf5(tmp_path / "a.h5", members | {f"s{s:02}/resolutions": np.ones((1, 3)) for s in range(2)})
    xml = (
        "<SpimData><SequenceDescription><ViewSetups><ViewSetup><id>1</id><voxelSize><unit>um</unit>"
        "<size>1 2 3</size></voxelSize></ViewSetup></ViewSetups><Timepoints type='range'><first>0</first>"
        "<last>{}</last></Timepoints></SequenceDescription></SpimData>"
    )
    (tmp_path / "a.xml").write_text(xml.format(1))
    voxels, info = read(path, series=1)
    assert_array_equal(voxels, image[1], strict=True)
    assert (info.axes, info.voxel_size) == ("TZYX", {"Z": 3, "Y": 2, "X": 1})
    assert_array_equal(read(path, dataset="t00001/s00/0/cells")[0], image[0, 1])
    with pytest.raises(InputError, match="only describes an image"):
        read(tmp_path / "a.xml")
    (tmp_path / "a.xml").write_text(xml.format(10**12))
    with pytest.raises(InputError, match="has no /t00002"):
        open_source(path, ReadOptions(series=1))
