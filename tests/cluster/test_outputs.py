"""A Zarr appears whole or not at all, and replaces only what it may."""

import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import zarr

from gpufilt.cli.signals import Interrupted
from gpufilt.formats.zarr.level import Level
from tests.cli.support import finish, launch, save_noise
from tests.cluster.clusters import await_chunks
from tests.cluster.stores import contents, entries, noise, save_ngff, save_plain, validated


@pytest.fixture(autouse=True)
def small_input(in_empty_folder):
    save_ngff("in.zarr", noise((4, 8, 8)), "zyx", (2, 4, 4))


def test_an_existing_store_is_refused_skipped_or_replaced(gpufilt):
    save_ngff("out.zarr", noise((8, 8)), "yx", (4, 4), version="0.4", lower=[(2, 2)])
    before = contents("out.zarr")
    assert "--overwrite" in gpufilt("median in.zarr -o out.zarr", status=1).stderr
    assert gpufilt("median in.zarr -o out.zarr --skip-existing --json").lines[0]["status"] == "skipped"
    assert contents("out.zarr") == before
    for _ in range(2):
        gpufilt("median in.zarr -o out.zarr --overwrite")
    assert validated("out.zarr")[1][0].shape == (4, 8, 8)
    assert sorted(path.name for path in Path("out.zarr").iterdir()) == ["0", "zarr.json"]
    assert entries() == ["in.zarr", "out.zarr"]


@pytest.mark.parametrize("stranger", ["notes.txt", "0/c/0/notes.txt", "labels/zarr.json", "7"])
def test_overwrite_spares_what_is_not_the_image(gpufilt, stranger):
    gpufilt("median in.zarr -o out.zarr")
    path = Path("out.zarr", stranger)
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert stranger in gpufilt("median in.zarr -o out.zarr --overwrite", status=1).stderr
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    "names",
    [
        "in.zarr -o in.zarr",
        "in.zarr -o link.zarr",
        "in.zarr -d .",
        "in.zarr -o in.zarr/more.zarr",
        "in.zarr -o in.zarr/s0/c/out.tif",
        "in.zarr/s0 -o in.zarr",
        "in.zarr/s0 -o in.zarr/s0/c/out.zarr",
    ],
)
def test_an_input_is_never_written_to(gpufilt, names):
    Path("link.zarr").symlink_to("in.zarr")
    before = contents("in.zarr")
    assert "input" in gpufilt(f"median {names} --overwrite", status=2).stderr
    assert contents("in.zarr") == before


def test_what_a_zarr_cannot_be_is_refused_up_front(gpufilt):
    assert "lzw" in gpufilt("median in.zarr -o out.zarr --compression lzw", status=2).stderr
    assert "URL" in gpufilt("median in.zarr -o gs://bucket/out.zarr", status=2).stderr
    assert entries() == ["in.zarr"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_no_image(gpufilt, number):
    zarr.create_array("long.zarr", shape=(4000, 512, 512), chunks=(32, 128, 128), dtype="u2")
    process = launch("median long.zarr -o out.zarr --memory 16M -q")
    try:
        await_chunks(process, "out.zarr")
    finally:
        process.send_signal(number)
    finish(process, status=143 if number == signal.SIGTERM else -number)
    *left, _, _ = entries()
    assert len(left) == (number == signal.SIGKILL)
    for name in left:
        assert name.endswith(".partial")
        assert not Path(name, "zarr.json").exists()
        gpufilt("info", name, status=1)
        gpufilt("info", f"{name}/0", status=1)


def test_a_signal_while_the_metadata_is_written_leaves_nothing(gpufilt, monkeypatch):
    monkeypatch.setattr(Level, "metadata", mock.Mock(side_effect=Interrupted(signal.SIGTERM)))
    with pytest.raises(Interrupted):
        gpufilt("median in.zarr -o out.zarr")
    assert entries() == ["in.zarr"]


def test_the_base_install_names_the_extra(gpufilt, monkeypatch):
    save_noise("in.tif")
    save_plain("plain.zarr", noise((4, 4)), (4, 4))
    for name in "zarr", "distributed":
        monkeypatch.setitem(sys.modules, name, None)
    for line in "info plain.zarr", "median in.tif -o out.zarr", "median in.tif -o out.zarr --scheduler local":
        assert 'pip install ".[cluster]"' in gpufilt(line, status=1).stderr
