"""Uncompressed volume formats against TIFF, as whole commands. TMPDIR needs room for four copies."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import tifffile

from tests.benchmarks.command_cases import gpufilt, in_temporary_folder, race_processes, save_stack
from tests.benchmarks.harness import Case, Result, Target
from tests.cli.support import peak_memory

SUFFIXES = {"MRC": "mrc", "NIfTI": "nii", "NRRD": "nrrd", "HDF5": "h5", "raw": "raw"}
SHAPE = (1024, 1024, 1024)  # 2 GiB of uint16
SLOWEST = 1.25  # times the TIFF's time


def described(name, shape):
    return (
        f"{name} --shape {'x'.join(map(str, shape))} --input-dtype uint16" if name.endswith("raw") else name
    )


def convert(source, target):
    subprocess.run(gpufilt(f"convert {source} -o {target}", "cpu"), check=True, capture_output=True)


def prepared(suffix, shape):
    """Makes in.tif and its twin, and returns the line that filters the twin."""
    save_stack("in.tif", shape)
    convert("in.tif", f"in.{suffix}")
    return f"median {described(f'in.{suffix}', shape)} -d out --memory 256M"


@in_temporary_folder
def against_tiff(suffix, shape=SHAPE):
    peaks = []
    for depth in shape[0] // 10, shape[0]:
        line = prepared(suffix, (depth, *shape[1:]))
        peaks.append(peak_memory(f"{line} --backend cpu"))
        shutil.rmtree("out")

    def check(name):
        if name == "gpufilt":
            convert(described(f"out/in.{suffix}", shape), "ours.npy")
        else:
            ours, theirs = np.load("ours.npy", mmap_mode="r"), tifffile.memmap("out/in.tif", mode="r")
            assert all(map(np.array_equal, ours, theirs)), "the TIFF gives other voxels"
            del ours
            Path("ours.npy").unlink()

    lines = {"gpufilt": line, "TIFF": "median in.tif -d out --memory 256M"}
    seconds = race_processes({name: gpufilt(line, "auto") for name, line in lines.items()}, 3, check)
    note = f"peak RSS on the CPU {peaks[1] / 1e6:.0f} MB, {peaks[0] / 1e6:.0f} MB for a tenth (goal: flat)"
    return Result(seconds, note=note, met=peaks[1] < 1.1 * peaks[0])


def cases():
    for title, suffix in SUFFIXES.items():
        measure = functools.partial(against_tiff, suffix)
        yield Case("Median 3 on 2 GiB under --memory 256M", title, measure, (Target("TIFF", 1 / SLOWEST),))
