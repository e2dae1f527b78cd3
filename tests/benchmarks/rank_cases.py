"""Percentiles and large medians: their goals, and the GPU's rate against the window's size and the CPU's."""

import math
from functools import partial

import numpy as np

import gpufilt
from tests.benchmarks.cpu_cases import against_peers, by_diplib, dip
from tests.benchmarks.gpu_cases import Job, corner_of, has_gpu, image_of
from tests.benchmarks.harness import Case, Result, Target, noise, race

MOVIE = 1501, 101, 127

# Percent, footprint and window: the goal for uint16 on an H100, in Gvoxel/s.
GOALS = {
    (20, "box", (5, 5, 5)): 35,
    (10, "box", (301, 1, 1)): 4,
    (50, "box", (101, 101)): 0.3,
    (50, "box", (201, 201)): 0.15,
    (50, "ball", (101, 101)): 0.1,
    (50, "box", (31, 31, 31)): 0.03,
    (50, "ball", (21, 21, 21)): 0.1,
}
SIZES = {
    (2, "box"): (3, 7, 15, 31, 51, 71, 101, 115, 141, 201, 362),
    (3, "box"): (3, 5, 9, 15, 19, 23, 31, 50),
    (2, "ball"): (15, 31, 51, 71, 101, 201, 407),
    (3, "ball"): (5, 9, 15, 21, 31, 63),
}


def along_time(dtype, frames):
    peers = {}
    if dip:
        options = {"kernel": dip.Kernel([1, 1, frames], "rectangular"), "boundaryCondition": ["zero order"]}
        peers["DIPlib"] = by_diplib(dip.PercentileFilter, percentile=10, **options), 5e6
    ours = partial(gpufilt.percentile, percent=10, size=(frames, 1, 1), mode="nearest")
    return against_peers(noise(MOVIE, dtype), ours, peers)


def _gpu_peers(image, percent, footprint, window):
    """Each with its input. Those that sort every window would need minutes for the largest ones."""
    import cupy
    from cupyx.scipy import ndimage

    job = Job(image.dtype.name, image.ndim, size=window, options={"footprint": footprint})
    count, peers = int(job.weights.sum()), {}
    part = corner_of(image, 1e9 / count, least=0)
    if count <= 101**2:
        shape = {"size": window} if footprint == "box" else {"footprint": cupy.asarray(job.weights)}
        peers["CuPy"] = partial(ndimage.percentile_filter, part, percent, **shape), part
        if (percent, footprint) == (50, "box"):
            peers["cuCIM"] = job.peer("cuCIM", part), part
    if count <= 1000:  # it has no percentiles, and is timed on its median
        peers["pyclesperanto"] = job.peer("pyclesperanto", part), part
    return {name: peer for name, peer in peers.items() if peer[0]}


def on_gpu(percent, footprint, window, dtype, goal=0):
    """The CPU gets a corner, and must give the GPU's voxels for it. Peers run where there is a goal."""
    import cupy

    face = math.prod(window) / max(window)
    image = image_of(dtype, len(window))
    if face > 60:  # all of it would take seconds
        image = (image[:67, :251, :503] if image.ndim == 3 else image[:2111, :4003]).copy()
    part = corner_of(image, 1e8 / max(face, 3)).get()
    run = partial(gpufilt.percentile, percent=percent, size=window, footprint=footprint)
    runs = {
        "gpufilt": (partial(run, image, out=cupy.empty_like(image)), image),
        "CPU": (partial(run, part, out=np.empty_like(part), backend="cpu"), part),
        **(_gpu_peers(image, percent, footprint, window) if goal else {}),
    }

    def check(name, output):
        if name in ("CPU", "CuPy"):
            assert (run(cupy.asarray(runs[name][1])) == cupy.asarray(output)).all(), name

    contenders = {name: each for name, (each, _) in runs.items()}
    seconds = race(contenders, check, wait=cupy.cuda.Device().synchronize, budget=0.05, least=1, burst=0.015)
    sizes = {name: source.size for name, (_, source) in runs.items()}
    result = Result(seconds, image.size, sizes, f"goal {goal}" if goal else "")
    result.met = result.speed("gpufilt") >= 1e9 * goal
    return result


def cases():
    for dtype, frames in ("uint16", 301), ("float32", 301), ("uint16", 51), ("uint16", 1001):
        name, goal = (
            f"percentile 10 of {frames} time points {dtype}",
            Target("DIPlib", 4 if frames == 301 else 1),
        )
        yield Case("CPU ranks", name, partial(along_time, dtype, frames), (goal,))
    if not has_gpu():
        return
    quicker = (Target("CPU", 1),)
    for dtype in "uint16", "float32":
        for (percent, footprint, window), goal in GOALS.items():
            name = f"percentile {percent} {footprint} {'x'.join(map(str, window))} {dtype}"
            goal *= dtype == "uint16"
            yield Case("GPU ranks", name, partial(on_gpu, percent, footprint, window, dtype, goal), quicker)
        for (ndim, footprint), sizes in SIZES.items():
            for size in sizes:
                measure = partial(on_gpu, 50, footprint, (size,) * ndim, dtype)
                yield Case(
                    "GPU medians by size", f"median {footprint} {size} {ndim}D {dtype}", measure, quicker
                )
