"""Chains, channels, time, crops and previews: on arrays, and as whole commands."""

import functools
import importlib.util
import shutil
from pathlib import Path

import numpy as np
import tifffile

import gpufilt
from gpufilt.backends.choice import survey
from gpufilt.formats import Source
from tests.benchmarks import command_cases as commands
from tests.benchmarks.gpu_cases import image_of
from tests.benchmarks.harness import Case, Result, Target, noise, race
from tests.cli.support import OVERHEAD_BYTES, peak_memory

CHAINS = {
    "median, gauss:1, uint16": ("uint16", ["median", "convolve --mask gauss:1"], 140),
    "dog:1,2, float32": ("float32", ["convolve --mask dog:1,2"], 85),
    "threshold, box3, rescale, uint16": (
        "uint16",
        ["median --threshold 26000", "convolve --mask box3", "rescale --range 100:60000"],
        0,
    ),
}
THREE_STEPS = "median in.tif --then convolve --mask box3 --then median --2d -d out"


def image_for(backend, dtype):
    return image_of(dtype, 3) if backend == "cuda" else noise((101, 403, 509), dtype)


def on(backend, image, contenders, check=None):
    if backend == "cpu":
        return Result(race(contenders, check), image.size)
    import cupy

    return Result(race(contenders, check, wait=cupy.cuda.Device().synchronize, burst=0.015), image.size)


def chain(backend, dtype, steps, least_rate):
    image = image_for(backend, dtype)
    run = functools.partial(gpufilt.run, backend=backend)
    expected = run(image, steps)

    def check(name, output):
        assert (output == expected).all(), name

    contenders = {"gpufilt": lambda: run(image, steps)}
    if len(steps) > 1:
        contenders["one by one"] = lambda: functools.reduce(run, steps, image)
    result = on(backend, image, contenders, check)
    if backend == "cuda" and least_rate:
        result.note, result.met = f"goal {least_rate}", result.speed("gpufilt") >= least_rate * 1e9
    return result


def subtraction(backend):
    image = image_for(backend, "float32")
    out = image.copy()
    smooth = functools.partial(gpufilt.convolve, image, "gauss:1", out=out, backend=backend)
    contenders = {
        "gpufilt": functools.partial(smooth, result="subtract"),
        "filter, then subtract": lambda: np.subtract(image, smooth(), out=out),
    }
    return on(backend, image, contenders)


def along_time(backend):
    image = image_for(backend, "uint16")
    median = functools.partial(gpufilt.median, image, 5, out=image.copy(), backend=backend)
    contenders = {"gpufilt": lambda: median(axes="TYX", along="T"), "along Z": lambda: median(along="Z")}
    return on(backend, image, contenders)


def one_channel(backend):
    volume = image_for(backend, "uint16")
    image = volume[: len(volume) // 4 * 4].reshape(-1, 4, *volume.shape[1:])
    median = functools.partial(gpufilt.median, image, 5, axes="ZCYX", out=image.copy(), backend=backend)
    return on(backend, image, {"gpufilt": lambda: median(channel=1), "all four": median})


@commands.in_temporary_folder
def three_steps(backend):
    commands.save_stack("in.tif", (512, 1024, 1024))
    lines = {"gpufilt": THREE_STEPS, "one step": "median in.tif -d out"}
    return Result(
        commands.race_processes({name: commands.gpufilt(line, backend) for name, line in lines.items()}, 5)
    )


@commands.in_temporary_folder
def small_part(suffix):
    commands.save_stack("large.tif", (2048, 1024, 1024))
    commands.save_stack("tiny.tif", commands.TINY)
    if suffix != "tif":
        for name in "large", "tiny":
            gpufilt.run_file(f"{name}.tif", "convert", f"{name}.{suffix}", compression="none")
        Path("large.tif").unlink()
    lines = {
        "crop": f"median large.{suffix} --crop z=1000:1064,y=500:564,x=500:564 -o out/part.tif",
        "tiny file": f"median tiny.{suffix} -o out/part.tif",
        "preview": f"median large.{suffix} --preview out/look.png",
        "tiny preview": f"median tiny.{suffix} --preview out/look.png",
    }
    return Result(
        commands.race_processes({name: commands.gpufilt(line, "cpu") for name, line in lines.items()}, 5)
    )


@commands.in_temporary_folder
def reads_of_rescale():
    commands.save_stack("in.tif", shape := (128, 1024, 1024))
    read, voxels = Source.read, []
    Source.read = lambda source, region, out: (voxels.append(out.size), read(source, region, out))
    try:
        report = gpufilt.run_file("in.tif", "rescale --range 0.1%:99.9%", "out.tif")
    finally:
        Source.read = read
    passes = sum(voxels) / np.prod(shape)
    return Result({"gpufilt": report["seconds"]["total"]}, note=f"{passes:g} reads (goal 2)", met=passes <= 2)


def within_256m(line):
    seconds = commands.race_processes({"gpufilt": commands.gpufilt(f"{line} --memory 256M", "cpu")}, 1)
    shutil.rmtree("out")
    return seconds, peak_memory(f"{line} --memory 256M --backend cpu")


@commands.in_temporary_folder
def long_movie():
    peaks = []
    for frames in 40, 400:
        volume = noise((8, 2, 512, 512), "uint16")
        planes = (plane for _ in range(frames) for plane in volume.reshape(-1, 512, 512))
        tifffile.imwrite(
            "in.tif", planes, shape=(frames, *volume.shape), dtype="u2", metadata={"axes": "TZCYX"}
        )
        seconds, peak = within_256m("median in.tif --then median --along T --size 9 -d out")
        peaks.append(peak / 1e6)
    note = f"peak RSS {peaks[1]:.0f} MB, and {peaks[0]:.0f} MB for a tenth of the frames"
    return Result(seconds, note=note, met=peaks[1] < 1.2 * peaks[0])


@commands.in_temporary_folder
def huge_plane():
    tile = noise((512, 512), "uint16")
    tifffile.imwrite(
        "in.tif", (tile for _ in range(79**2)), shape=(40000, 40000), dtype="u2", tile=tile.shape
    )
    seconds, peak = within_256m("median in.tif -d out")
    return Result(seconds, note=f"peak RSS {peak / 1e6:.0f} MB", met=peak < (256 << 20) + OVERHEAD_BYTES)


def cases():
    has_gpu = any(name == "cuda" and usable for name, usable, _ in survey())
    backend = "cuda" if has_gpu and importlib.util.find_spec("cupy") else "cpu"
    table, measuring = f"Chains, {backend}", functools.partial
    for name, job in CHAINS.items():
        yield Case(
            table, name, measuring(chain, backend, *job), (Target("one by one", 0.9 if has_gpu else 1),)
        )
    yield Case(
        table,
        "gauss:1 --result subtract",
        measuring(subtraction, backend),
        (Target("filter, then subtract", 0.95),),
    )
    yield Case(table, "median 5 along T", measuring(along_time, backend), (Target("along Z", 0.95),))
    yield Case(table, "median 5 on one channel", measuring(one_channel, backend), (Target("all four", 2),))
    goals = (Target("one step", round(1 / 1.15, 3)),) * has_gpu
    yield Case(f"Chained command, {backend}", "three steps, 1 GiB", measuring(three_steps, backend), goals)
    goals = Target("tiny file", 0.5, "crop"), Target("tiny preview", 0.5, "preview")
    for suffix in ("tif", "zarr") if importlib.util.find_spec("zarr") else ("tif",):
        yield Case("Parts of 4 GiB", suffix, measuring(small_part, suffix), goals)
    yield Case("Streaming", "rescale by percentiles, 256 MiB of uint16", reads_of_rescale)
    yield Case("Streaming", "a median in space, then in time, on TZCYX under --memory 256M", long_movie)
    yield Case("Streaming", "40,000 x 40,000 tiled TIFF under --memory 256M", huge_plane)
