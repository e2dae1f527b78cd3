"""Linked files are found where HDF5 finds them, and only there."""

import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpufilt.errors import InputError
from gpufilt.formats import open_source
from gpufilt.formats.hdf5 import datasets
from tests.formats.helpers import assert_any_region_reads, copy, noise, read, run_python
from tests.formats.test_hdf5 import VOLUME, hdf5, virtual


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    for name in "scan/parts", "staged", "out":
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("place", ["scan/p.h5", "scan/parts/p.h5", "p.h5", "staged/p.h5"])
@pytest.mark.parametrize("name", ["p.h5", "parts/p.h5", "scan/parts/p.h5", "/moved/away/p.h5"])
def test_a_virtual_dataset_is_refused_just_where_hdf5_gives_zeros(tmp_path, name, place):
    hdf5(place, {"data": VOLUME})
    master = virtual("scan/master.h5", [name] * 2)
    with h5py.File(master) as file:
        is_found = file["all"][()].any()
    if is_found:
        voxels, info = read(master)
        assert_array_equal(voxels[5:], VOLUME)
        assert info.files[1].samefile(place)
    else:
        with pytest.raises(InputError, match=f"source {name} is missing"):
            open_source(master)


@pytest.mark.posix
def test_links_count_from_the_target_of_a_symbolic_link(tmp_path):
    hdf5("scan/p.h5", {"data": VOLUME})
    with h5py.File(virtual("scan/master.h5", ["p.h5"] * 2), "a") as file:
        file["flat"] = h5py.ExternalLink("p.h5", "data")
    (tmp_path / "staged/master.h5").symlink_to(tmp_path / "scan/master.h5")
    assert_array_equal(read("staged/master.h5", dataset="flat")[0], VOLUME)
    copy("staged/master.h5", "out/a.h5", {"dataset": "all"})
    with h5py.File("out/a.h5") as file:
        assert_array_equal(file["all"][5:], VOLUME)
        assert_array_equal(file["flat"], VOLUME)


def test_the_environment_may_name_the_folder_of_the_sources(tmp_path, monkeypatch):
    hdf5("staged/p.h5", {"data": VOLUME})
    master = virtual(tmp_path / "scan/master.h5", ["p.h5"] * 2)
    monkeypatch.setenv("HDF5_EXT_PREFIX", str(tmp_path / "staged"))
    with pytest.raises(InputError, match="HDF5_VDS_PREFIX differ"):
        open_source(master)
    monkeypatch.delenv("HDF5_EXT_PREFIX")
    monkeypatch.setenv("HDF5_VDS_PREFIX", "${ORIGIN}/../staged")  # which HDF5 reads only as it starts
    script = "import sys; from tests.formats.helpers import read; print(read(sys.argv[1])[0].sum())"
    assert int(run_python(script, master)) == 2 * VOLUME.sum()


@pytest.mark.posix
def test_more_sources_than_can_be_open_at_once(tmp_path):
    import resource

    frames = noise((160, 1, 4, 4))
    layout = h5py.VirtualLayout((160, 4, 4), frames.dtype)
    for index, frame in enumerate(frames):
        layout[index] = h5py.VirtualSource(str(hdf5(f"{index}.h5", {"d": frame})), "d", frame.shape)
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("all", layout)
        file.update({f"links/{index}": h5py.ExternalLink(f"{index}.h5", "d") for index in range(160)})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        voxels, _ = read("all.h5", dataset="all")
        copy("all.h5", "out/all.h5", {"dataset": "all"})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_array_equal(voxels, np.concatenate(frames))
    with h5py.File("out/all.h5") as file:
        assert_array_equal([file[f"links/{index}"] for index in range(160)], frames)


def test_external_storage_may_count_from_the_working_folder():
    with h5py.File("scan/a.h5", "w") as file:
        file.create_dataset("a", data=VOLUME, external=[("scan/parts/a.bin", 0, VOLUME.nbytes)])
    assert_array_equal(read("scan/a.h5")[0], VOLUME)


def test_an_output_holds_what_was_linked_and_names_no_file(tmp_path):
    hdf5("scan/parts/patient.h5", {"data": VOLUME, "g/n": 3.5}, {"g": {"file_name": "patient.h5"}})
    master = virtual(tmp_path / "scan/patient_master.h5", ["parts/patient.h5"] * 2)
    number, lost = h5py.VirtualLayout((), float), h5py.VirtualLayout((2,), float)
    number[()] = h5py.VirtualSource("parts/patient.h5", "g/n", ())
    lost[:] = h5py.VirtualSource("patient_gone.h5", "d", (2,))
    with h5py.File(master, "a") as file:
        file.attrs["file_name"] = str(master)
        file["image"], file["g"] = VOLUME, h5py.ExternalLink("parts/patient.h5", "g")
        file["gone"], file["alias"] = h5py.ExternalLink("patient_gone.h5", "d"), h5py.SoftLink("/lost")
        file.create_dataset("raw", data=VOLUME, external=[("scan/patient.bin", 2, VOLUME.nbytes)])
        file.create_virtual_dataset("number", number)
        file.create_virtual_dataset("lost", lost)
    (warning,) = copy(master, "out/a.h5", {"dataset": "image"}).warnings
    assert warning.endswith(": /alias, /gone")
    content = (tmp_path / "out/a.h5").read_bytes()
    assert (b"patient" in content, b"scan" in content) == (False, False)
    shutil.rmtree("scan")
    with h5py.File("out/a.h5") as file:
        assert list(file) == ["all", "g", "image", "number", "raw"]
        assert (file["g/n"][()], file["number"][()]) == (3.5, 3.5)
        assert_array_equal(file["raw"], VOLUME)
        assert_array_equal(file["all"], np.concatenate([VOLUME, VOLUME]))


@pytest.mark.parametrize("step", [1, 2])
def test_mappings_of_boxes_are_read_without_hdf5s_walk_through_all(monkeypatch, step):
    hdf5("p.h5", {"d": VOLUME, "wide": VOLUME[0] * 1000.0})
    source = h5py.VirtualSource("p.h5", "d", VOLUME.shape)
    layout = h5py.VirtualLayout((7, 12, 14), "uint16")
    layout[:4, :6] = source[1:, 3:9]
    layout[0, 7:12, :12] = source[:, :, 2]
    layout[4] = h5py.VirtualSource("p.h5", "wide", (12, 14))
    layout[4 : 4 + 2 * step : step, 2:4] = source[:2, :2]
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("all", layout, fillvalue=9)
    with h5py.File("all.h5") as file:
        expected = file["all"][()]
    monkeypatch.setattr(datasets, "_CHUNK_BYTES", 100)
    if step == 1:
        monkeypatch.delattr(datasets, "read_by_library")
    with open_source("all.h5") as opened:
        assert_any_region_reads(opened, expected)
