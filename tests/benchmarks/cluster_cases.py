"""Zarr to Zarr on loopback workers, which are running before a timing starts."""

import math
import re
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gpufilt.backends.choice import survey
from gpufilt.cli.commands import run
from tests.benchmarks.harness import Case, Result, Target, race
from tests.benchmarks.zarr_cases import save_volume
from tests.cli.support import finish, launch

MIB = 1 << 20


@contextmanager
def in_empty_folder():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


@contextmanager
def workers(count):
    from tests.cluster.clusters import Cluster

    with Cluster() as cluster:
        cluster.add_workers(count)
        yield cluster


def command(line):
    """A contender that writes a new Zarr each time, and returns its name."""
    folder = Path(tempfile.mkdtemp(dir="."))

    def contender():
        output = folder / f"{len(list(folder.iterdir()))}.zarr"
        assert run([*line.split(), "-q", "--levels", "1", "-o", str(output)]) == 0
        return output

    return contender


def same_voxels():
    import zarr

    first = {}

    def check(name, output):
        voxels = zarr.open_array(output / "0", mode="r")[...]
        assert np.array_equal(first.setdefault("voxels", voxels), voxels), name

    return check


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def scaling():
    with in_empty_folder(), workers(1) as one, workers(2) as two:
        voxels = save_volume("in.zarr", (128, 512, 512))
        line = "median in.zarr --size 11 --backend cpu --scheduler"
        contenders = {
            "gpufilt": command(f"{line} {two.address}"),
            "one worker": command(f"{line} {one.address}"),
        }
        return Result(race(contenders, same_voxels(), least=5), voxels)


def on_a_gpu():
    with in_empty_folder(), workers(1) as cluster:
        voxels = save_volume("in.zarr", (256, 1024, 1024))
        line = f"median in.zarr --size 5 --threads 8 --scheduler {cluster.address} --backend"
        contenders = {"gpufilt": command(f"{line} cuda"), "CPU worker": command(f"{line} cpu")}
        return Result(race(contenders, same_voxels()), voxels)


def cluster_decodings(count):
    """On small chunks, so that a volume which is quickly made has as many as one of 8 GiB."""
    from tests.cluster.stores import counted_decodings

    with in_empty_folder(), workers(count) as cluster, counted_decodings(cluster) as decoded:
        voxels = save_volume("in.zarr", (512, 1024, 1024), chunks := (32, 64, 64))
        start = time.perf_counter()
        command(f"median in.zarr --backend cpu --scheduler {cluster.address}")()
        seconds, decodings = time.perf_counter() - start, decoded() * math.prod(chunks) / voxels
    return Result(
        {"gpufilt": seconds}, voxels, note=f"{decodings:.2f} decodings a chunk", met=decodings <= 1.5
    )


def worker_memory():
    with in_empty_folder(), workers(1) as cluster:
        peaks = []
        for name, shape in ("small.zarr", (256, 512, 512)), ("large.zarr", (512, 1024, 1024)):
            voxels = save_volume(name, shape)
            start = time.perf_counter()
            command(f"median {name} --backend cpu --memory 96M --scheduler {cluster.address}")()
            seconds = time.perf_counter() - start
            peaks.append(peak_memory(cluster.workers[0].pid))
    note = f"the worker's peak is {peaks[0] // MIB} MiB for 128 MiB, and {peaks[1] // MIB} MiB for 1 GiB"
    return Result({"gpufilt": seconds}, voxels, note=note, met=peaks[1] < 1.15 * peaks[0])


def planning():
    import zarr

    from tests.cluster.clusters import await_chunks

    with in_empty_folder(), workers(2) as cluster:
        zarr.create_array("in.zarr", shape=(12500, 20000, 20000), chunks=(64, 128, 128), dtype="uint16")
        start = time.perf_counter()
        process = launch(f"median in.zarr -o out.zarr --backend cpu --scheduler {cluster.address}")
        try:
            await_chunks(process, "out.zarr")
            seconds = time.perf_counter() - start
            time.sleep(3)
            peak, tasks = peak_memory(process.pid), len(cluster.scheduler.tasks)
        finally:
            process.terminate()
        finish(process, status=143)
    note = f"the command's peak is {peak // MIB} MiB, and the scheduler holds {tasks} tasks"
    return Result({"gpufilt": seconds}, note=note, met=seconds < 10 and peak < 512 * MIB)


def cases():
    if not (find_spec("zarr") and find_spec("distributed")):
        return
    table = "Zarr on a cluster"
    for count in 2, 4:
        yield Case(table, f"median 3, decodings on {count} workers", partial(cluster_decodings, count))
    yield Case(table, "median 11, 128x512x512, two one-thread workers", scaling, (Target("one worker", 1.6),))
    yield Case(table, "median 3, 512x1024x1024, one worker, --memory 96M", worker_memory)
    if any(usable for name, usable, _ in survey() if name == "cuda"):
        yield Case(table, "median 5, 256x1024x1024, one GPU worker, --threads 8", on_a_gpu)
    yield Case("Planning", "10 TB, from the command's start to its first chunk", planning)
