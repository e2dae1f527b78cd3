"""Whole commands on awkward files, beside the same voxels in a file that is quick."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import tifffile

from gpufilt.backends.choice import survey
from tests.benchmarks.command_cases import gpufilt, in_temporary_folder, race_processes
from tests.benchmarks.harness import Case, Result, Target

SHAPES = {"cuda": (509, 1021, 1033), "cpu": (255, 1021, 1033)}
PLANE, LARGE_PLANE = (509, 523), (1021, 1033)
# Each line, its neighbour, and how many times as long as that it may take.
LINES = {
    "to gzip HDF5, beside zlib TIFF": (
        "median in.tif -o out/in.h5 --compression zlib",
        "median in.tif -o out/in.tif --compression zlib",
        1.5,
    ),
    "to Zarr, beside TIFF": ("median in.tif -o out/in.zarr --levels 1", "median in.tif -o out/in.tif", 1.7),
    "info --stats, beside rescale": ("info in.tif --stats", "rescale in.tif --range 0.1%:99.9% -d out", 1),
}


def shot_noise(shape):
    planes = np.random.default_rng(0).poisson(400, (7, *shape[1:])).astype("uint16")
    return (planes[z % len(planes)] for z in range(shape[0]))


def save_shot_noise(name, shape):
    tifffile.imwrite(
        name, shot_noise(shape), shape=shape, dtype="uint16", bigtiff=True, metadata={"axes": "ZYX"}
    )


def raced(backend, line, neighbour, others=None):
    commands = {"gpufilt": gpufilt(line, backend), "its neighbour": gpufilt(neighbour, backend)}
    commands |= others or {}
    if line.startswith("info"):  # which takes its back end from the environment
        commands["gpufilt"] = ["env", f"GPUFILT_BACKEND={backend}", *commands["gpufilt"][:-2]]
    return Result(race_processes(commands, runs=3))


@in_temporary_folder
def one_file(backend, line, neighbour):
    save_shot_noise("in.tif", SHAPES[backend])
    return raced(backend, line, neighbour)


@in_temporary_folder
def single_planes(backend, plane):
    Path("planes").mkdir()
    names = [f"planes/{number:03}.tif" for number in range(500)]
    for name, image in zip(names, shot_noise((len(names), *plane)), strict=True):
        tifffile.imwrite(name, image)
    return raced(backend, f"median {' '.join(names)} -d out", "median planes --2d -o out/planes/")


@in_temporary_folder
def joined(backend, parts, shape):
    Path("parts").mkdir()
    tifffile.imwrite("parts/0.tif", shot_noise(shape), shape=shape, dtype="uint16", metadata={"axes": "TYX"})
    for number in range(1, parts):
        shutil.copyfile("parts/0.tif", f"parts/{number}.tif")
    subprocess.run(gpufilt("convert parts --join T -o in.tif -q", "cpu"), check=True)
    others = {"cat of the parts": ["sh", "-c", "cat parts/* > /dev/null"]}
    return raced(backend, "median parts --join T -o out/in.tif", "median in.tif -o out/in.tif", others)


def cases():
    for backend in (name for name, usable, _ in survey() if usable):
        table = f"Awkward files, {backend}"
        for name, (line, neighbour, times) in LINES.items():
            measure = functools.partial(one_file, backend, line, neighbour)
            yield Case(table, name, measure, (Target("its neighbour", round(1 / times, 3)),))
        for plane in PLANE, LARGE_PLANE:
            measure, goal = (
                functools.partial(single_planes, backend, plane),
                Target("its neighbour", round(1 / 1.3, 3)),
            )
            yield Case(
                table, f"500 planes of {plane[0]} rows as a batch, beside one folder", measure, (goal,)
            )
        for parts, shape in (20, (50, *PLANE)), (10_000, (1, *PLANE)), (10_000, (2, 127, 131)):
            measure, goal = functools.partial(joined, backend, parts, shape), Target("its neighbour", 0.9)
            yield Case(table, f"{parts:,} parts of {shape[1]} rows, beside one file", measure, (goal,))
