"""A job that is stopped or killed goes on with the blocks that are missing."""

import contextlib
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr

from gpufilt.cli.signals import Interrupted
from gpufilt.formats.shared.locks import LockedFile
from gpufilt.formats.zarr.level import Level
from gpufilt.formats.zarr.storage import REWRITING, Disk
from tests.cli.support import PATIENCE, finish, launch
from tests.cluster.stores import noise, save_ngff, save_plain

STEPS = "median in.zarr --threshold 9000"
LINE = f"{STEPS} -o out.zarr --resume --json"

SLOW_WRITES = """
import os, time
from gpufilt.cli import main
from gpufilt.formats.zarr.level import Level

def slowly(level, *arguments, write=Level._write_file):
    time.sleep(0.03)
    write(level, *arguments)

Level._write_file, os.environ["GPUFILT_BLOCK_SHAPE"] = slowly, "1"
main()
"""


def chunks_of(name):
    return {
        path.relative_to(name): path.read_bytes()
        for path in Path(name).rglob("*")
        if path.is_file() and path.parent != Path(name)
    }


def hidden():
    return sorted(path.suffix for path in Path().glob(".*"))


@pytest.fixture
def whole_run(gpufilt):
    save_ngff("in.zarr", noise((2, 12, 24, 32)), "czyx", (1, 4, 8, 16))
    return gpufilt(f"{STEPS} -o whole.zarr --json").lines[0]


@pytest.fixture
def stop_after(monkeypatch, gpufilt):
    """Runs the job in blocks of one chunk, until a signal tears a chunk."""

    def run(chunks, line=LINE):
        write, written = Level._write_file, []

        def tearing(level, part, voxels, *others):
            write(level, part, voxels, *others)
            written.append(part)
            if len(written) > chunks:
                write(level, part, voxels * 0, *others)
                raise Interrupted(signal.SIGTERM)

        with monkeypatch.context() as patch:
            patch.setattr(Level, "_write_file", tearing)
            patch.setenv("GPUFILT_BLOCK_SHAPE", "1")
            with pytest.raises(Interrupted):
                gpufilt(line)
        assert hidden() == [".partial", ".resume"]

    return run


def assert_whole(line, whole_run):
    assert chunks_of("out.zarr") == chunks_of("whole.zarr")
    assert (line["status"], line["replaced"], hidden()) == ("ok", whole_run["replaced"], [])
    windows = (zarr.open_group(name).attrs["ome"].get("omero") for name in ("out.zarr", "whole.zarr"))
    assert next(windows) == next(windows)


@pytest.mark.parametrize("runner", ["--memory 64M", "--scheduler local --threads 1"])
def test_it_goes_on_with_the_same_bytes_and_counts_whoever_runs_it(gpufilt, whole_run, stop_after, runner):
    stop_after(10)
    stop_after(10)
    with next(Path().glob(".*.resume")).open("ab") as journal:
        journal.write(b'\n{"region": [[0, 1], [8')
    (line,) = gpufilt(f"{LINE} {runner} --preview look.png").lines
    assert int(line["notes"][-1].split()[2]) >= 12
    assert_whole(line, whole_run)
    assert gpufilt(LINE).lines[0]["status"] == "skipped"
    assert "not empty" in gpufilt(f"{LINE} --mode wrap", status=1).stderr


@pytest.mark.parametrize("change", ["steps", "crop", "chunk"])
def test_it_starts_again_if_the_job_has_changed(gpufilt, whole_run, stop_after, change):
    if change == "chunk":
        shutil.copytree("in.zarr", "same.zarr")
        zarr.open_array("in.zarr/s0")[0, 0, 0, :3] = 7
    stop_after(10, LINE + {"steps": " --mode wrap", "crop": " --crop z=1:", "chunk": ""}[change])
    if change == "chunk":
        zarr.open_array("in.zarr/s0")[0, 0, 0] = zarr.open_array("same.zarr/s0")[0, 0, 0]
    (line,) = gpufilt(LINE).lines
    assert "starts again" in line["warnings"][0]
    assert_whole(line, whole_run)


@pytest.mark.parametrize("loss", ["missing", "empty", "zeroed"])
def test_a_finished_chunk_that_a_power_cut_has_spoilt_is_written_again(gpufilt, whole_run, stop_after, loss):
    stop_after(20)
    chunk = next(Path().glob(".*.partial")) / "0/c/0/0/0/0"
    chunk.write_bytes(bytes(chunk.stat().st_size if loss == "zeroed" else 0))
    if loss == "missing":
        chunk.unlink()
    (line,) = gpufilt(LINE).lines
    assert "Resumed after" in line["notes"][-1]
    assert_whole(line, whole_run)


def test_a_second_run_of_a_job_that_is_under_way_is_refused(gpufilt, whole_run, stop_after):
    stop_after(10)
    with contextlib.closing(LockedFile(next(Path().glob(".*.resume")))):
        assert "another run is writing" in gpufilt(f"{LINE} --overwrite", status=1).stderr
    (line,) = gpufilt(LINE).lines
    assert "Resumed after" in line["notes"][-1]
    assert_whole(line, whole_run)


def test_two_writers_of_one_file_never_mix_their_bytes(tmp_path):
    (tmp_path / REWRITING).mkdir()

    class Overtaken(list):
        def __iter__(self):
            yield self[0]
            Disk(tmp_path).write("chunk", [b"short"])
            yield self[1]

    Disk(tmp_path).write("chunk", Overtaken([b"a long ", b"shard"]))
    assert (tmp_path / "chunk").read_bytes() == b"short"


@pytest.mark.parametrize("files", [5, 14], ids=["in the first level", "in the second"])
@pytest.mark.parametrize("options", ["--chunks 2x4x8 --shards 4x12x32", "--chunks 4x12x32 --ngff 0.4"])
def test_shards_and_pyramids_go_on_too(gpufilt, stop_after, options, files):
    save_ngff("in.zarr", noise((2, 12, 24, 32)), "czyx", (1, 4, 8, 16))
    gpufilt(f"{STEPS} -o whole.zarr --levels 3 {options}")
    stop_after(files, line := f"{LINE} --levels 3 {options}")
    spoilt = min(path for path in next(Path().glob(".*.partial/0")).rglob("*") if path.is_file())
    spoilt.write_bytes(spoilt.read_bytes()[:-1])
    (waiting := next(Path().glob(".*.partial")) / "binned-1").mkdir()  # as a kill would leave it
    (waiting / "0.0.0.0").touch()
    assert "Resumed after" in gpufilt(line).lines[0]["notes"][-1]
    assert chunks_of("out.zarr") == chunks_of("whole.zarr")


def test_kills_at_random_moments_lose_nothing(gpufilt, whole_run):
    rng = np.random.default_rng(0)
    for ending in "kill", "terminate" if sys.platform != "win32" else "kill", "kill":
        size = sum(path.stat().st_size for path in Path().glob(".*.resume"))
        process = launch(f"{LINE} --threads 1", [sys.executable, "-c", SLOW_WRITES])
        deadline = time.monotonic() + PATIENCE
        while sum(path.stat().st_size for path in Path().glob(".*.resume")) < size + 400:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.002)
        time.sleep(0.03 * rng.random())
        getattr(process, ending)()
        _, told = finish(process, process.wait())
        assert ("finished blocks are kept" in told) == (ending == "terminate")
        assert hidden() == [".partial", ".resume"]
    assert_whole(gpufilt(LINE).lines[0], whole_run)


def test_it_needs_a_zarr_and_keeps_nothing_of_a_job_that_fails_at_once(gpufilt):
    save_plain("in.zarr", noise((4, 8, 8)), (4, 8, 8))
    assert "Zarr" in gpufilt(f"{STEPS} -o out.tif --resume", status=2).stderr
    Path("in.zarr/c/0/0/0").write_bytes(b"garbled" * 9)
    gpufilt(LINE, status=1)
    assert hidden() == []
