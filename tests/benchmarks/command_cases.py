"""The whole command, timed as a process, on files in the page cache. TMPDIR says where they go."""

import contextlib
import functools
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

from gpufilt.backends.choice import survey
from tests.benchmarks.harness import Case, Result, Target, noise
from tests.cli.support import COMMAND, OVERHEAD_BYTES, peak_memory

# What a user would write instead. Each filters `image` into `result`.
SCRIPTS = {
    "CuPy": (
        "cupy",
        "import cupy, cupyx.scipy.ndimage as ndimage",
        "ndimage.median_filter(cupy.asarray(image), 3).get()",
    ),
    "DIPlib": (
        "diplib",
        "import diplib, numpy",
        "numpy.asarray(diplib.MedianFilter(diplib.Image(image, None), diplib.Kernel(3, 'rectangular')))",
    ),
    "SciPy": ("scipy", "from scipy import ndimage", "ndimage.median_filter(image, 3)"),
}
FIRST_COMPILES = {
    "median 3": ("uint16", "median --size 3"),
    "median 5": ("uint16", "median --size 5"),
    "median 7": ("uint16", "median --size 7"),
    "2D median 15": ("uint16", "median --size 15 --2d"),
    "2D median 31": ("uint16", "median --size 31 --2d"),
    "box3": ("uint16", "convolve --mask box3"),
    "gauss:2": ("float32", "convolve --mask gauss:2"),
    "dense 7x7x7": ("float32", "convolve --mask 7x7x7.npy"),
    "dense 85x85": ("float32", "convolve --mask 85x85.npy"),
    "smooth26": ("float32", "smooth26"),
    "nlmeans": ("uint16", "nlmeans"),
}
FIRST_COMPILE_SECONDS = 5
TINY = (5, 16, 16)


def in_temporary_folder(measure):
    @functools.wraps(measure)
    def measured(*arguments):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            return measure(*arguments)

    return measured


def save_stack(name, shape, dtype="uint16"):
    """Noise that repeats every 16 planes, so that gigabytes are made quickly."""
    planes = noise((16, *shape[1:]), dtype)
    stack = (planes[z % len(planes)] for z in range(shape[0]))
    tifffile.imwrite(name, stack, shape=shape, dtype=dtype, bigtiff=True, metadata={"axes": "ZYX"})


def gpufilt(line, backend):
    return [*COMMAND, *line.split(), "--backend", backend]


def script(peer):
    _, imports, result = SCRIPTS[peer]
    steps = f"image = tifffile.imread('in.tif'); tifffile.imwrite('out/in.tif', {result})"
    return [sys.executable, "-c", f"import tifffile; {imports}; {steps}"]


def seconds_of(command, **environment):
    """One run into an empty out/, since replacing a file would add a flush or a deletion to the time."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    seconds = time.perf_counter() - start
    assert done.returncode == 0, done.stderr
    return seconds


def race_processes(commands, runs, check=lambda name: None):
    """Median seconds, taking turns, after one untimed run each that warms the caches and is checked."""
    for name, command in commands.items():
        seconds_of(command)
        check(name)
    rounds = [{name: seconds_of(command) for name, command in commands.items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in commands}


@in_temporary_folder
def against_script(backend, peer, shape, runs):
    save_stack("in.tif", shape)
    commands = {"gpufilt": gpufilt("median in.tif -d out", backend)}
    if importlib.util.find_spec(SCRIPTS[peer][0]):
        commands[f"{peer} script"] = script(peer)
    if shape != TINY:
        commands["cp"] = ["cp", "in.tif", "out/in.tif"]

    def check(name):
        if name == "gpufilt":
            Path("out/in.tif").rename("ours.tif")
        elif name != "cp":
            inside = (slice(1, -1),) * 3 if peer == "DIPlib" else ...  # its border is not SciPy's
            ours, theirs = (tifffile.memmap(path, mode="r")[inside] for path in ("ours.tif", "out/in.tif"))
            assert all(map(np.array_equal, ours, theirs)), f"{name} gives other voxels"

    return Result(race_processes(commands, runs, check))


@in_temporary_folder
def compressed(backend, compression):
    """Shot noise, as from a camera, compressed on the way in and on the way out."""
    planes = np.random.default_rng(0).poisson(200, (8, 1024, 1024)).astype("uint16")
    tifffile.imwrite("in.tif", np.tile(planes, (32, 1, 1)), compression=compression, metadata={"axes": "ZYX"})
    command = gpufilt(f"median in.tif -d out --compression {compression}", backend)
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
    return Result(race_processes({"gpufilt": command, "one core": one_core}, runs=3))


@in_temporary_folder
def first_compile(backend, dtype, line):
    save_stack("in.tif", (16, 128, 128), dtype)
    for shape in (7, 7, 7), (85, 85):
        np.save("x".join(map(str, shape)), noise(shape, "float32"))
    command = gpufilt(f"{line} in.tif -d out", backend)
    cache = {"GPUFILT_CACHE_DIR": str(Path("cache").resolve()), "CUDA_CACHE_DISABLE": "1"}
    cold, warm = seconds_of(command, **cache), seconds_of(command, **cache)
    note = f"{cold - warm:.1f} s to compile (goal under {FIRST_COMPILE_SECONDS} s)"
    return Result({"first run": cold, "second run": warm}, note=note, met=cold - warm < FIRST_COMPILE_SECONDS)


@in_temporary_folder
def first_chain(backend):
    """Each with an empty cache. A chain's kernels are compiled side by side."""
    save_stack("in.tif", (16, 128, 128))
    lines = {
        "one step": "median in.tif -d out",
        "gpufilt": "median in.tif --then convolve --mask gauss:2 --then erode --size 5 -d out",
    }
    seconds = {}
    for name, line in lines.items():
        cache = {"GPUFILT_CACHE_DIR": str(Path(name).resolve()), "CUDA_CACHE_DISABLE": "1"}
        seconds[name] = seconds_of(gpufilt(line, backend), **cache)
    return Result(seconds)


@in_temporary_folder
def bounded_memory(budget_mib=256):
    line = f"median in.tif -d out --memory {budget_mib}M"
    seconds, peaks = {}, {}
    for name, depth in ("a tenth as deep", 154), ("gpufilt", 1536):
        save_stack("in.tif", (depth, 1024, 1024))
        seconds |= race_processes({name: gpufilt(line, "cpu")}, runs=3)
        shutil.rmtree("out")
        peaks[name] = peak_memory(f"{line} --backend cpu")
    allowed = (budget_mib << 20) + OVERHEAD_BYTES
    deep, shallow = peaks["gpufilt"], peaks["a tenth as deep"]
    note = (
        f"peak RSS {deep / 1e6:.0f} MB (goal under {allowed / 1e6:.0f}), {shallow / 1e6:.0f} MB for a tenth"
    )
    return Result(seconds, note=note, met=deep < allowed and deep < 1.1 * shallow)


@in_temporary_folder
def many_small_files(backend):
    names = [f"stack{number}.tif" for number in range(200)]
    for name in names:
        save_stack(name, (8, 64, 64))
    lines = {"gpufilt": f"median {' '.join(names)} -d out", "one file": f"median {names[0]} -d out"}
    return Result(race_processes({name: gpufilt(line, backend) for name, line in lines.items()}, runs=5))


@in_temporary_folder
def help_text():
    commands = {"gpufilt": [*COMMAND, "median", "--help"], "bare Python": [sys.executable, "-c", ""]}
    seconds = race_processes(commands, runs=9)
    return Result(seconds, note="goal 0.3 s", met=seconds["gpufilt"] <= 0.3)


def cases():
    races = {
        "cuda": [("2 GiB", "CuPy", (1024, 1024, 1024), 3, 2.5), ("5x16x16", "CuPy", TINY, 7, 1)],
        "cpu": [("128x512x512", "DIPlib", (128, 512, 512), 3, 6), ("5x16x16", "SciPy", TINY, 9, 1 / 2.5)],
    }
    for backend in (name for name, usable, _ in survey() if usable):
        for size, peer, shape, runs, ratio in races[backend]:
            measure = functools.partial(against_script, backend, peer, shape, runs)
            goals = Target(f"{peer} script", ratio), *[Target("cp", round(1 / 1.3, 3))] * (backend == "cuda")
            yield Case(f"Whole command, {backend}", f"median 3, {size} uint16 TIFF", measure, goals)
        for compression in ("zlib", "zstd") if importlib.util.find_spec("imagecodecs") else ("zlib",):
            measure = functools.partial(compressed, backend, compression)
            yield Case(f"Compressed TIFF, {backend}", f"median 3, 512 MiB, {compression}", measure)
        measure = functools.partial(many_small_files, backend)
        yield Case("Batches", f"200 files of 8x64x64, {backend}", measure, (Target("one file", 1 / 5),))
        for name, (dtype, line) in FIRST_COMPILES.items():
            measure = functools.partial(first_compile, backend, dtype, line)
            goals = (Target("second run", 1 / 2.5, "first run"),) * ((backend, name) == ("cpu", "median 3"))
            yield Case(f"First compile, {backend}", f"{name} {dtype}", measure, goals)
        measure, goal = functools.partial(first_chain, backend), Target("one step", round(1 / 1.5, 3))
        yield Case(f"First compile, {backend}", "a chain of three", measure, (goal,) * (backend == "cuda"))
    yield Case(
        "Batches", "3 GiB under --memory 256M, cpu", bounded_memory, (Target("a tenth as deep", 1 / 12),)
    )
    yield Case("Start-up", "--help", help_text)
