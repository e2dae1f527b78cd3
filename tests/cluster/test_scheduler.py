"""The command on a real scheduler with worker processes."""

import json
import logging
import signal
import socket
import sys
import threading
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from numpy.testing import assert_array_equal

from gpufilt import median
from gpufilt.backends.choice import survey
from gpufilt.engine.cluster import runner
from tests.cli.support import finish, launch, save_noise
from tests.cluster.clusters import HOST, Cluster, await_chunks, wait_until
from tests.cluster.stores import contents, counted_decodings, entries, noise, save_ngff, validated

COUNTS = ("status", "shape", "dtype", "window", "backend", "clipped", "replaced")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.add_workers(2)
        yield cluster


@pytest.fixture(autouse=True)
def pyramid(in_empty_folder):
    save_ngff("in.zarr", noise((2, 16, 48, 64)), "czyx", (1, 8, 16, 32), lower=[(1, 2, 2, 2)])


def save_endless(name):
    zarr.create_array(name, shape=(20000, 256, 256), chunks=(32, 128, 128), dtype="u2")


def assert_same_as_one_process(gpufilt, line, *options):
    (shared,) = gpufilt(f"{line} -o shared.zarr --json", *options).lines
    (alone,) = gpufilt(f"{line} -o alone.zarr --json").lines
    assert contents("shared.zarr") == contents("alone.zarr")
    assert validated("shared.zarr")[0] == validated("alone.zarr")[0]
    assert [shared[key] for key in COUNTS] == [alone[key] for key in COUNTS]
    assert shared["seconds"]["kernel"] > 0
    return shared


@pytest.mark.parametrize(
    "line",
    [
        "median in.zarr --threshold 9000 --mode wrap",
        "convolve in.zarr --mask laplace --dtype uint8",
        "smooth26 in.tif --iterations 3 --mode wrap",
    ],
)
def test_two_workers_write_the_bytes_of_one_process(gpufilt, cluster, line):
    save_noise("in.tif", (140, 2, 20, 24), axes="ZCYX")
    assert_same_as_one_process(gpufilt, line, "--scheduler", cluster.address)


def test_each_worker_opens_one_back_end_with_its_own_threads(gpufilt, cluster):
    def back_ends_opened():
        from gpufilt.backends.choice import _kept_backend

        return _kept_backend.cache_info().misses

    save_ngff("other.zarr", noise((16, 48, 64)), "zyx", (8, 16, 32))
    result = gpufilt(f"median in.zarr other.zarr -d out --backend cpu --scheduler {cluster.address}")
    assert "2 workers" in result.stderr
    assert "1 thread" in result.stderr
    opened = cluster.client.run(back_ends_opened)
    gpufilt(f"median in.zarr -o again.zarr --backend cpu --scheduler {cluster.address}")
    assert cluster.client.run(back_ends_opened) == opened
    line = f"median in.zarr -o more.zarr --backend cpu --threads 3 --scheduler {cluster.address}"
    assert "3 threads" in gpufilt(line).stderr


def test_workers_keep_the_chunks_that_their_blocks_share(gpufilt, cluster):
    save_ngff("deep.zarr", noise((192, 32, 32)), "zyx", (8, 16, 16))
    with counted_decodings(cluster) as count:
        assert_same_as_one_process(gpufilt, "median deep.zarr", "--scheduler", cluster.address)
        assert 1 <= count() / (24 * 4) < 1.5


def test_a_worker_refuses_what_it_cannot_do(gpufilt, cluster):
    line = f"median in.zarr -o out.zarr --scheduler {cluster.address}"
    assert "Use --memory" in gpufilt(line, "--memory", "1K", status=1).stderr
    if not any(usable for name, usable, _ in survey() if name == "cuda"):
        assert "worker tcp://" in gpufilt(line, "--backend", "cuda", status=1).stderr
    Path("in.zarr/s0/c/1/1/1/1").write_bytes(b"damaged")
    assert "1/1/1/1 is damaged" in gpufilt(line, status=1).stderr
    assert entries() == ["in.zarr"]


def test_a_signal_removes_the_store_while_workers_still_write(cluster):
    save_endless("long.zarr")
    process = launch(f"median long.zarr -o out.zarr --memory 16M --scheduler {cluster.address}")
    try:
        await_chunks(process, "out.zarr")
    finally:
        process.terminate()
    finish(process, status=143)
    wait_until(lambda: not any(cluster.client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    assert entries() == ["in.zarr", "long.zarr"]


def test_a_worker_killed_mid_run_changes_nothing(gpufilt, cluster):
    save_ngff("big.zarr", noise((64, 96, 128)), "zyx", (8, 32, 32), lower=[(2, 2, 2)])
    victim = cluster.workers[-1]

    def die_within_the_first_block(pid):
        import os

        from gpufilt.formats.zarr.level import Level

        write = Level.write

        def dying(level, region, block, *others):
            write(level, region, block + 1, *others)  # what it leaves behind must not count
            os.kill(pid, signal.SIGKILL)

        if os.getpid() == pid:
            Level.write = dying

    cluster.client.run(die_within_the_first_block, victim.pid)
    line = "median big.zarr --threshold 9000 --dtype uint8"
    shared = assert_same_as_one_process(gpufilt, line, "--scheduler", cluster.address)
    assert victim.wait(1) == -signal.SIGKILL
    assert shared["clipped"] > 0 < shared["replaced"]
    cluster.kill_worker()


def test_a_worker_without_the_files_or_the_package_is_named(gpufilt, cluster, tmp_path):
    def blind(folder):
        import os

        os.real_access = os.access
        os.access = lambda path, mode: not str(path).startswith(folder) and os.real_access(path, mode)

    def cure():
        import os

        os.access = os.real_access

    line = f"median in.zarr -o out.zarr --scheduler {cluster.address}"
    cluster.client.run(blind, str(tmp_path))
    try:
        assert "shared file system" in gpufilt(line, status=1).stderr
    finally:
        cluster.client.run(cure)
    cluster.add_workers(1, setup="import sys; sys.modules['gpufilt'] = None")
    try:
        assert 'pip install ".[cluster]"' in gpufilt(line, status=1).stderr
    finally:
        cluster.kill_worker()
    assert entries() == ["in.zarr"]


@pytest.mark.parametrize("is_listening", [False, True], ids=["closed", "silent"])
def test_an_unreachable_scheduler_is_one_clear_error(gpufilt, monkeypatch, is_listening):
    monkeypatch.setattr(runner, "CONNECT_SECONDS", 0.3)
    with socket.socket() as port:
        port.bind((HOST, 0))
        if is_listening:
            port.listen()
        address = f"{HOST}:{port.getsockname()[1]}"
        result = gpufilt(f"median in.zarr -o out.zarr --json --scheduler {address}", status=1)
    assert f"no Dask scheduler answers at {address}" in result.lines[0]["error"]
    assert entries() == ["in.zarr"]
    # These log when a scheduler goes away, and when a task ends just as it is cancelled.
    for name in "distributed.client", "tornado.application":
        assert not logging.getLogger(name).isEnabledFor(logging.ERROR)


def test_a_scheduler_that_has_no_workers_or_goes_away(gpufilt, monkeypatch):
    line = "median in.zarr -o out.zarr --scheduler"
    with Cluster() as empty:
        with monkeypatch.context() as patch:
            patch.setattr(runner, "FIRST_WORKER_SECONDS", 0.2)
            assert "has had no worker" in gpufilt(line, empty.address, status=1).stderr
        closer = threading.Thread(target=lambda: wait_until(lambda: empty.scheduler.tasks) and empty.close())
        wait_until(lambda: not empty.scheduler.tasks)
        closer.start()
        assert "was lost" in gpufilt(line, empty.address, status=1).stderr
        closer.join()
    assert entries() == ["in.zarr"]


def test_a_scheduler_without_the_package_is_named(gpufilt):
    start = (
        "import sys; sys.modules['gpufilt'] = None; from distributed.cli.dask_scheduler import main; main()"
    )
    options = (
        f"--host {HOST} --port 0 --no-dashboard --dashboard-address {HOST}:0 --scheduler-file place.json"
    )
    place, environment = Path("place.json"), {"DASK_TEMPORARY_DIRECTORY": str(Path.cwd())}
    with launch(options, [sys.executable, "-c", start], environment) as scheduler:
        try:
            wait_until(lambda: place.exists() and place.read_text().endswith("}"))
            address = json.loads(place.read_text())["address"]
            result = gpufilt("median in.zarr -o out.zarr --scheduler", address, status=1)
        finally:
            scheduler.kill()
    assert f"the scheduler at {address} cannot run gpufilt" in result.stderr


def test_lazy_arrays_compute_on_the_workers(cluster):
    image = noise((9, 10, 11))
    result = median(da.from_array(image, 5), mode="wrap").compute(scheduler=cluster.client)
    assert_array_equal(result, median(image, mode="wrap"))


def test_a_wrong_command_line_is_refused_before_any_connection(gpufilt):
    assert "needs a Zarr output" in gpufilt("median in.zarr -o out.tif --scheduler local", status=2).stderr
    for address in "locale", "tcp://:x", "":
        assert "not an address" in gpufilt("median in.zarr -o out.zarr --scheduler", address, status=2).stderr


def test_a_local_cluster_gives_the_same_bytes(gpufilt):
    before = set(psutil.Process().children())
    assert_same_as_one_process(gpufilt, "median in.zarr", "--scheduler", "local", "--threads", 2)
    assert set(psutil.Process().children()) <= before


def test_a_local_cluster_stays_on_loopback_and_ends_with_the_command():
    save_endless("long.zarr")
    process = launch("median long.zarr -o out.zarr --memory 32M --threads 2 --backend cpu --scheduler local")
    try:
        await_chunks(process, "out.zarr")
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        addresses = [each.laddr.ip for member in family for each in member.net_connections()]
    finally:
        process.send_signal(signal.SIGINT)
    finish(process, status=130)
    assert len(family) == 3
    assert np.unique(addresses).tolist() == [HOST]
    assert not any(member.is_running() for member in family)
    assert entries() == ["in.zarr", "long.zarr"]
