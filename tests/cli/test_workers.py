"""Long batches of small images, which worker processes share."""

import itertools
import os
import pickle
import signal
import sys
import time
from concurrent.futures import Future, wait
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt import run_file
from gpufilt.engine import head_start
from gpufilt.engine.batches import image_job, pace, processes, workers
from tests.cli.support import PATIENCE, files_here, finish, launch, save_noise

NAMES = [f"{number:02}.tif" for number in range(8)]


@pytest.fixture
def filtered_here(monkeypatch):
    """All images but the first go to one worker. Gives the inputs that this process filters."""
    names, run_job, prepare_for = [], image_job.run_job, workers.Workers.prepare_for

    def watched(settings, source, *rest):
        names.append(source.info.name)
        run_job(settings, source, *rest)

    def start_and_wait(self, *given):
        prepare_for(self, *given)
        for process in self._processes.started if self._processes else ():
            await_that(lambda: self._ready or process.poll() is not None)  # noqa: B023

    monkeypatch.setattr(image_job, "run_job", watched)
    monkeypatch.setattr(workers.Workers, "prepare_for", start_and_wait)
    monkeypatch.setattr(processes, "_LEAST_IMAGES", 2)
    monkeypatch.setattr(workers, "_BUNDLES_PER_WORKER", 99)
    monkeypatch.setattr(pace, "_TIMED_ALONE", 1)
    monkeypatch.setattr(pace, "TICK_SECONDS", PATIENCE)
    monkeypatch.setattr(processes.atexit, "register", (at_exit := []).append)
    yield names
    for end in at_exit:
        end()


def await_that(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def with_and_without_workers(gpufilt, line, inputs, status=0):
    """For each: the JSON lines without their times, the alerts, and the bytes of the outputs."""
    command, _, rest = line.partition(" ")
    for threads in 2, 1:
        result = gpufilt(f"{command} {inputs} {rest} -d out --threads {threads} --json -q", status=status)
        written = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
        Path("out").rename(f"out{threads}")
        yield [each | {"seconds": 0} for each in result.lines], result.stderr, written


@pytest.mark.parametrize(
    "line",
    [
        "median --threshold 9 --footprint mask.txt --format png --crop z=1",
        "convolve --mask gauss:1um --dtype uint8 --then project",
        "flatfield --flat flat.tif --then rescale --range 1%:99% --format zarr",
        "calc --formula v/(w-w) --with w=flat.tif --then bin --size 2 --format nrrd",
        "deconvolve --psf mask.txt --2d --iterations 2 --then threshold --format nii",
        "denoise --then resample --to isotropic --then rollingball --radius 3 --then tophat --size 3",
    ],
)
def test_workers_give_the_same_files_lines_and_warnings(gpufilt, filtered_here, line):
    for seed, name in enumerate([*NAMES, "flat.tif"]):
        save_noise(name, seed=seed, voxel_size=(2, 1, 1))
    Path("mask.txt").write_text("0 1 0\n1 1 1\n0 1 0\n")
    Path(NAMES[3]).write_bytes(Path(NAMES[3]).read_bytes()[:400])
    shared, alone = with_and_without_workers(gpufilt, line, " ".join(NAMES), status=1)
    assert shared == alone
    assert [each["status"] for each in alone[0]] == ["ok"] * 3 + ["failed"] + ["ok"] * 4
    assert filtered_here == [NAMES[0], *NAMES[:3], *NAMES[4:]]  # the first, and then all with one thread


@pytest.mark.gpu
def test_workers_use_the_gpu_too(gpufilt, filtered_here):
    for seed, name in enumerate(NAMES):
        save_noise(name, seed=seed)
    shared, alone = with_and_without_workers(gpufilt, "median --backend cuda", " ".join(NAMES))
    assert (shared, filtered_here) == (alone, [NAMES[0], *NAMES])
    assert {each["backend"] for each in shared[0]} == {"cuda"}


@pytest.mark.parametrize("inputs", ["a.ome.tif", "a.ome.tif a.ome.tif --join T"])
def test_workers_share_the_series_of_one_file(gpufilt, filtered_here, inputs):
    scenes = np.random.default_rng(0).integers(0, 999, (5, 2, 8, 9), "uint16")
    with tifffile.TiffWriter("a.ome.tif") as file:
        for scene in scenes:
            file.write(scene, metadata={"axes": "TYX"})
    shared, alone = with_and_without_workers(gpufilt, "convert --format npy", inputs)
    assert (shared, len(filtered_here)) == (alone, 1 + len(scenes))
    assert_array_equal([np.load(path)[-2:] for path in sorted(Path("out2").iterdir())], scenes)


def test_what_fails_in_a_worker_is_reported_as_ever(gpufilt, filtered_here):
    for name in NAMES:
        save_noise(name)
    Path("out", NAMES[4]).mkdir(parents=True)
    lines = gpufilt("convert -d out --threads 2 --json", *NAMES, status=1).lines
    assert [each["input"] for each in lines if each["error"]] == [NAMES[4]]
    assert ("is a folder" in lines[4]["error"], filtered_here) == (True, [NAMES[0], NAMES[4]])


def test_a_killed_worker_costs_no_image(gpufilt, filtered_here, monkeypatch):
    images, submit = [save_noise(name, seed=seed) for seed, name in enumerate(NAMES)], workers.Workers.submit

    def submit_and_kill(self, job):
        future = submit(self, job)
        self.flush()
        wait([future])
        if job.report.input == NAMES[2]:
            self._ready[0].kill()
        return future

    monkeypatch.setattr(workers.Workers, "submit", submit_and_kill)
    gpufilt("convert -d out --threads 2", *NAMES)
    assert_array_equal([tifffile.imread(f"out/{name}") for name in NAMES], images)
    assert sorted(filtered_here) == [NAMES[0], *NAMES[3:]]


def test_what_a_worker_finished_before_it_died_is_not_done_again(gpufilt, filtered_here, monkeypatch):
    for name in NAMES:
        save_noise(name)
    ask = workers._ask

    def two_answers(process, message):
        yield from itertools.islice(ask(process, pickle.dumps(pickle.loads(message)[:2])), 2)
        process.kill()

    monkeypatch.setattr(
        workers, "_ask", lambda *given: (ask if b"Setup" in given[1] else two_answers)(*given)
    )
    gpufilt("convert -d out --threads 2 --format zarr", *NAMES)
    assert sorted(filtered_here) == [NAMES[0], *NAMES[3:]]


def test_workers_are_dismissed_if_the_first_image_proves_large(gpufilt, filtered_here, monkeypatch):
    tifffile.imwrite("large.tif", np.zeros((20, 1000, 1000), "uint8"), compression="zlib")
    save_noise("small.tif")
    started, start_child = [], processes.start_child
    monkeypatch.setattr(
        processes, "start_child", lambda *given: started.append(start_child(*given)) or started[-1]
    )
    gpufilt("convert large.tif small.tif -d out --threads 2")
    assert [each.poll() is None for each in started] == [False]


def test_a_worker_that_cannot_have_the_back_end_takes_nothing(gpufilt, filtered_here, monkeypatch):
    for name in NAMES:
        save_noise(name)
    start_child = processes.start_child

    def start_without_back_end(*given):
        with monkeypatch.context() as only_there:
            only_there.setenv("GPUFILT_BACKEND", "none")
            return start_child(*given)

    monkeypatch.setattr(processes, "start_child", start_without_back_end)
    gpufilt("convert -d out --threads 2", *NAMES)
    assert sorted(filtered_here) == NAMES


@pytest.mark.parametrize(("free_gibibytes", "here"), [(3, NAMES), (5, NAMES[:1])])
def test_a_gpu_that_is_nearly_full_gets_no_worker(gpufilt, filtered_here, monkeypatch, free_gibibytes, here):
    for name in NAMES:
        save_noise(name)
    (free := Future()).set_result(free_gibibytes << 30)
    monkeypatch.setattr(head_start, "wake_gpu", lambda backend: free)
    gpufilt("convert -d out --threads 2", *NAMES)
    assert sorted(filtered_here) == here


def test_neither_python_nor_a_memory_limit_starts_workers(gpufilt, filtered_here):
    for name in NAMES:
        save_noise(name)
    run_file(NAMES, "convert", out_dir="a", threads=2)
    gpufilt("convert -d b --threads 2 --memory 64M", *NAMES)
    assert sorted(filtered_here) == sorted(NAMES * 2)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_no_worker_outlives_the_command(name, status):
    image = save_noise("0000.npy", (300, 300))
    for number in range(1, 4000):
        os.link("0000.npy", f"{number:04}.npy")
    line = f"convert {' '.join(files_here())} -d out --threads 3 --json -q"
    process = launch(line, start_new_session=True)
    process.stdout.readline()  # and no more, so that the full pipe holds the command up
    children = psutil.Process(process.pid).children()
    await_that(lambda: all(each.status() == psutil.STATUS_SLEEPING for each in children))
    for _ in range(400):
        process.stdout.readline()
    if name == "SIGKILL":
        process.kill()
    else:  # as from a terminal or a scheduler
        os.killpg(process.pid, getattr(signal, name))
    finish(process, status)
    assert len(children) == 2
    await_that(lambda: all(has_ended(each) for each in children))
    outputs = Path("out").glob("*.npy" if name == "SIGKILL" else "*")
    assert all(np.array_equal(np.load(output), image) for output in outputs)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
