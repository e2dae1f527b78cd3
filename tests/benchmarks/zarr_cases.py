"""OME-Zarr, as whole processes on four cores, as a Slurm job often gets them. TMPDIR holds the files."""

import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile

from gpufilt.backends.allowance import cpu_allowance
from gpufilt.core.regions import whole
from gpufilt.formats import ReadOptions, open_source
from tests.benchmarks.command_cases import in_temporary_folder, race_processes
from tests.benchmarks.harness import Case, Result, Target, race
from tests.cli.support import COMMAND, launch

CHUNKS = (64, 128, 128)
PLANE = (1024, 1024)
CORES = 4
ONE_PLAIN_LEVEL = "--levels 1 --chunks 64x128x128 --shards none"

# Into the chunks and codecs that gpufilt writes, and like it without flushing them.
TENSORSTORE_COPY = """
import json, sys, tensorstore
def array_at(place, **options):
    store = place if "://" in place else {"driver": "file", "path": place}
    spec = {"driver": "zarr3", "kvstore": store, "context": {"file_io_sync": False}}
    return tensorstore.open(spec | options, create=bool(options)).result()
array_at("out/copy.zarr", metadata=json.loads(sys.argv[1])).write(array_at(sys.argv[2])).result()
"""

SLOW_SERVER = """
from tests.cluster.servers import web_server
with web_server(delay=0.03) as server:
    print(server.url, flush=True)
    input()
"""


def layers(shape, depth):
    """Shot noise, as from a camera, in uint16: each layer's first plane, and a function that makes it."""
    noise = np.random.default_rng(0).poisson(200, (8, *shape[1:])).astype("uint16")
    layer = np.concatenate([np.roll(noise, 131 * shift, (1, 2)) for shift in range(depth // len(noise))])
    return {start: partial(np.add, layer, start) for start in range(0, shape[0], depth)}


def save_volume(name, shape, chunks=CHUNKS, shards=None):
    """With zarr-python's default codec, zstd. Returns the number of voxels."""
    import zarr

    array = zarr.create_array(name, shape=shape, chunks=chunks, shards=shards, dtype="uint16")
    depth = (shards or chunks)[0]

    def store(start, make):
        array[start : start + depth] = make()

    made = layers(shape, depth)
    with ThreadPoolExecutor(cpu_allowance()) as pool:
        list(pool.map(store, made, made.values()))
    return array.size


def save_tiff(name, shape):
    planes = (plane for make in layers(shape, CHUNKS[0]).values() for plane in make())
    tifffile.imwrite(name, planes, shape=shape, dtype="uint16", bigtiff=True, metadata={"axes": "ZYX"})


@contextlib.contextmanager
def on_few_cores():
    """For the processes that are started meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:CORES])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def median(line):
    return [*COMMAND, "median", *line.split()]


def tensorstore_copy(input, shape):
    """Into an array like the one that gpufilt makes of in.zarr."""
    subprocess.run(median(f"in.zarr -o like.zarr {ONE_PLAIN_LEVEL} --crop z=0:64 -q"), check=True)
    metadata = json.loads(Path("like.zarr/0/zarr.json").read_text()) | {"shape": shape}
    return [sys.executable, "-c", TENSORSTORE_COPY, json.dumps(metadata), input]


@contextlib.contextmanager
def slow_server():
    """The URL of in.zarr, on loopback. Its server has a GIL of its own, and answers after 30 ms."""
    server = launch("", [sys.executable, "-c", SLOW_SERVER], stdin=subprocess.PIPE)
    try:
        yield f"{server.stdout.readline().strip()}/in.zarr"
    finally:
        server.kill()
        server.communicate()


@in_temporary_folder
def remote_commands(gibibytes, chunks, shards):
    save_volume("in.zarr", shape := (512 * gibibytes, *PLANE), chunks, shards)
    with slow_server() as url, on_few_cores():
        own = median(f"{url} -o out/a.zarr {ONE_PLAIN_LEVEL}")
        commands = {"gpufilt": own, "TensorStore": tensorstore_copy(url, shape)}
        return Result(race_processes(commands, runs=3 if gibibytes == 1 else 1))


@in_temporary_folder
def whole_commands(gibibytes):
    shape = (512 * gibibytes, *PLANE)
    save_tiff("in.tif", shape)
    save_volume("in.zarr", shape)
    commands = {
        "TIFF to TIFF": median("in.tif -o out/a.tif"),
        "TIFF to Zarr": median("in.tif -o out/a.zarr --levels 1"),
        "Zarr to Zarr": median("in.zarr -o out/a.zarr --levels 1"),
        "with a pyramid": median("in.zarr -o out/a.zarr"),
        "with shards": median("in.zarr -o out/a.zarr --levels 1 --shards 256"),
    }
    if find_spec("tensorstore"):
        commands["TensorStore's copy"] = tensorstore_copy("in.zarr", shape)
    with on_few_cores():
        return Result(race_processes(commands, runs=5 if gibibytes == 1 else 1))


@in_temporary_folder
def remote_reading(chunks, shards):
    """Both read it into an array, in this process and on all cores."""
    import tensorstore

    def by_gpufilt():
        with open_source(url, ReadOptions(threads=cpu_allowance())) as source:
            source.read(whole(source.info.shape), np.empty(source.info.shape, source.info.dtype))

    def by_tensorstore():
        spec = {"driver": "zarr3", "kvstore": {"driver": "http", "base_url": url}}
        tensorstore.open(spec).result().read().result()

    voxels = save_volume("in.zarr", (256, *PLANE), chunks, shards)
    with slow_server() as url:
        return Result(race({"gpufilt": by_gpufilt, "TensorStore": by_tensorstore}), voxels)


def cases():
    if not find_spec("zarr"):
        return
    goals = (
        Target("TIFF to TIFF", 1 / 1.7, "TIFF to Zarr"),
        Target("TensorStore's copy", 1, "Zarr to Zarr"),
        Target("Zarr to Zarr", 1 / 1.3, "with a pyramid"),
        Target("Zarr to Zarr", 1 / 1.1, "with shards"),
    )
    for gibibytes in 1, 8:
        yield Case("Median 3 and OME-Zarr", f"{gibibytes} GiB", partial(whole_commands, gibibytes), goals)
    for chunks, shards in (CHUNKS, None), ((32, 64, 64), None), ((32, 32, 32), (128, 256, 256)):
        name = f"chunks of {'x'.join(map(str, chunks))}{' in shards' if shards else ''}"
        if find_spec("tensorstore") and find_spec("obstore"):
            measure = partial(remote_reading, chunks, shards)
            yield Case("HTTP with 30 ms of delay", name, measure, (Target("TensorStore", 1),))
            for gibibytes in 1, 8:
                measure = partial(remote_commands, gibibytes, chunks, shards)
                yield Case(
                    "Median 3 from HTTP", f"{gibibytes} GiB, {name}", measure, (Target("TensorStore", 1),)
                )
