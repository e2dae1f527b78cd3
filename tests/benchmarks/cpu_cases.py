"""The CPU back end against SciPy, DIPlib and OpenCV on equal threads, with a memory copy as the limit.

Outputs are allocated beforehand. A peer too slow for the whole image gets a corner, and rates are compared.
"""

import importlib
import importlib.util
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import gpufilt
from gpufilt.backends.allowance import cpu_allowance
from gpufilt.core.footprints import ball
from tests.benchmarks.harness import Case, Result, Target, noise, race

THREADS = cpu_allowance()
VOLUME = 101, 403, 509
PLANE = 3001, 4003
PEER_SECONDS = 0.3


def installed(name):
    return importlib.util.find_spec(name.split(".")[0]) and importlib.import_module(name)


ndimage, dip, cv2 = map(installed, ("scipy.ndimage", "diplib", "cv2"))


def corner(image, voxels):
    """About that many voxels, in the image's proportions."""
    scale = min(1, (voxels / image.size) ** (1 / image.ndim))
    return np.ascontiguousarray(image[tuple(slice(math.ceil(side * scale)) for side in image.shape)])


def copy_on_threads(pool, image, out):
    list(pool.map(np.copyto, np.array_split(out, THREADS), np.array_split(image, THREADS)))


def against_peers(image, ours, peers, tolerance=0.0):
    """`ours` and each peer take an image and `out`. A peer comes with a guess at its voxels a second."""
    if dip:
        dip.SetNumberOfThreads(THREADS)
    if cv2:
        cv2.setNumThreads(THREADS)
    ours = partial(ours, backend="cpu", threads=THREADS)
    inputs = {name: corner(image, rate * PEER_SECONDS) for name, (_, rate) in peers.items()}

    def check(name, output):
        # DIPlib's FFT and recursive filter are off by whole percents, so they are only timed.
        if name in peers and name not in ("DIPlib FFT", "DIPlib IIR"):
            np.testing.assert_allclose(output, ours(inputs[name]), rtol=tolerance, err_msg=name)

    with ThreadPoolExecutor(THREADS) as pool:
        contenders = {
            "gpufilt": partial(ours, image, out=np.empty_like(image)),
            **{
                name: partial(run, inputs[name], np.empty_like(inputs[name]))
                for name, (run, _) in peers.items()
            },
            "copy": partial(copy_on_threads, pool, image, np.empty_like(image)),
        }
        seconds = race(contenders, check)
    # DIPlib runs twice for a convolution, and its quicker method counts.
    result = Result(seconds, image.size, {name: each.size for name, each in inputs.items()})
    if "DIPlib FFT" in seconds:
        quicker = max(("DIPlib", "DIPlib FFT"), key=result.speed)
        seconds["DIPlib"] = seconds[quicker]
        result.voxels_of["DIPlib"] = result.voxels_of[quicker]
        del seconds["DIPlib FFT"]
    return result


def by_diplib(function, *arguments, **options):
    def run(image, out):
        function(dip.Image(image, None), *arguments, out=dip.Image(out, None), **options)
        return out

    return run


def dense(shape, side):
    mask = noise((side,) * len(shape), "float32", seed=1)
    peers = {}
    if ndimage and mask.size < 1000:
        peers["SciPy"] = lambda image, out: ndimage.convolve(image, mask, out, "nearest"), 5e8 / mask.size
    if dip:
        convolve = partial(
            by_diplib, dip.Convolution, dip.Image(mask, None), boundaryCondition=["zero order"]
        )
        peers["DIPlib"] = convolve(method="direct"), THREADS * 1e9 / mask.size
        peers["DIPlib FFT"] = convolve(method="fourier"), THREADS * 5e6
    if cv2 and len(shape) == 2:
        flipped = np.flip(mask).copy()
        peers["OpenCV"] = (
            lambda image, out: cv2.filter2D(image, -1, flipped, out, borderType=cv2.BORDER_REPLICATE),
            math.inf,
        )
    return against_peers(
        noise(shape, "float32"), partial(gpufilt.convolve, mask=mask, mode="nearest"), peers, 1e-4
    )


def gaussian(shape, sigma, recursive=False):
    peers = {}
    if ndimage and not recursive:
        peers["SciPy"] = lambda image, out: ndimage.gaussian_filter(image, sigma, 0, out, "nearest"), 2e7
    if dip:
        gauss = partial(by_diplib, dip.Gauss, sigmas=[sigma], boundaryCondition=["zero order"], truncation=4)
        name, method = ("DIPlib IIR", "IIR") if recursive else ("DIPlib", "FIR")
        peers[name] = gauss(method=method), math.inf
    ours = partial(gpufilt.convolve, mask=f"gauss:{sigma}", mode="nearest")
    return against_peers(noise(shape, "float32"), ours, peers, 1e-4)


def float_box(side):
    peers = {}
    if ndimage:
        peers["SciPy"] = lambda image, out: ndimage.uniform_filter(image, side, out, "nearest"), math.inf
    if cv2:
        peers["OpenCV"] = (
            lambda image, out: cv2.blur(image, (side, side), out, borderType=cv2.BORDER_REPLICATE),
            math.inf,
        )
    ours = partial(gpufilt.convolve, mask=f"box{side}", mode="nearest")
    return against_peers(noise(PLANE, "float32"), ours, peers, 1e-4)


def median(shape, dtype, side, footprint="box"):
    window = (side,) * len(shape)
    inside = ball(window) if footprint == "ball" else np.ones(window, bool)
    rate = 5e7 / inside.sum()
    peers = {}
    if ndimage:
        peers["SciPy"] = lambda image, out: ndimage.median_filter(image, None, inside, out, "nearest"), rate
    if dip:
        kernel = dip.Kernel(
            dip.Image(inside, None) if footprint == "ball" else list(window),
            *["rectangular"] * (footprint == "box"),
        )
        peers["DIPlib"] = (
            by_diplib(dip.MedianFilter, kernel=kernel, boundaryCondition=["zero order"]),
            2 * THREADS * rate,
        )
    if cv2 and len(shape) == 2 and (dtype == "uint8" or side <= 5):
        peers["OpenCV"] = lambda image, out: cv2.medianBlur(image, side, out), math.inf if side <= 5 else 2e7
    image = corner(noise(shape, dtype), THREADS * 2e9 / inside.sum())
    return against_peers(
        image, partial(gpufilt.median, size=side, footprint=footprint, mode="nearest"), peers
    )


def variations(image, runs):
    """gpufilt against itself."""
    contenders = {
        name: partial(run, image, backend="cpu", out=np.empty_like(image)) for name, run in runs.items()
    }
    return Result(race(contenders, budget=0.3), image.size)


def threshold(shape, dtype, side):
    plain = partial(gpufilt.median, size=side)
    return variations(noise(shape, dtype), {"gpufilt": partial(plain, threshold=50), "plain median": plain})


def omitting_no_nan(mask):
    direct = partial(gpufilt.convolve, mask=mask, normalize=True, method="direct")
    runs = {"gpufilt": partial(direct, nan="omit"), "direct": direct, "auto": partial(direct, method="auto")}
    return variations(noise((1001, 1003), "float32"), runs)


def boxes(shape, dtype):
    runs = {f"box{side}": partial(gpufilt.convolve, mask=f"box{side}") for side in (3, 5, 7, 15, 31, 63)}
    return variations(noise(shape, dtype), runs)


def across_types(shape, function, **options):
    """Each type in and out."""
    contenders = {}
    for dtype in "uint8", "uint16", "int16", "float32", "float64":
        image = noise(shape, dtype)
        contenders[dtype] = partial(function, image, backend="cpu", out=np.empty_like(image), **options)
    return Result(race(contenders, budget=0.1), math.prod(shape))


def scaling(shape, dtype, function, **options):
    counts = sorted({min(2**power, THREADS) for power in range(THREADS.bit_length() + 1)})
    runs = {
        f"{count} thread{'s' * (count > 1)}": partial(function, threads=count, **options) for count in counts
    }
    result = variations(noise(shape, dtype), runs)
    first, *_, last = [*result.seconds.values()] * 2
    result.note = f"{first / last:.1f}x"
    return result


def peer_cases():
    def case(name, measure, peer, ratio):
        return Case(f"CPU, {THREADS} threads", name, measure, (Target(peer, ratio),))

    for side, ratio in (3, 7), (5, 20), (7, 8):
        yield case(f"3D dense {side} float32", partial(dense, VOLUME, side), "DIPlib", ratio)
    yield case("3D gauss:2 float32", partial(gaussian, VOLUME, 2), "DIPlib", 6)
    for side, ratio in (3, 150), (5, 100), (7, 20):
        yield case(f"3D median {side} uint16", partial(median, VOLUME, "uint16", side), "DIPlib", ratio)
    yield case("3D ball 5 uint16", partial(median, VOLUME, "uint16", 5, "ball"), "DIPlib", 50)
    for side, ratio in (3, 1), (7, 2), (85, 2):
        yield case(f"2D dense {side} float32", partial(dense, PLANE, side), "OpenCV", ratio)
    for side, ratio in (3, 1), (5, 2.5), (7, 50), (31, 2):
        yield case(f"2D median {side} uint8", partial(median, PLANE, "uint8", side), "OpenCV", ratio)
    for dtype in "uint16", "float32":
        yield case(f"2D median 31 {dtype}", partial(median, PLANE, dtype, 31), "DIPlib", 10)


def neighbour_cases():
    volume, plane = (45, 203, 259), (1501, 1503)
    for window in "2", "3", "3x5x5", "5", "7x3x3", "9", "5x5", "9x9", "15x15", "21x21", "63x63":
        shape = plane if window.count("x") == 1 else volume
        yield f"median {window}", partial(across_types, shape, gpufilt.median, size=window)
    yield "median ball 7", partial(across_types, volume, gpufilt.median, size=7, footprint="ball")
    yield "median 3, NaN omitted", partial(across_types, volume, gpufilt.median, size=3, nan="omit")
    for window in (3, 3, 3), (3, 5, 5), (9, 9, 9), (15, 15, 15), (4, 4), (15, 15), (23, 23), (31, 31):
        mask = noise(window, "float64")
        measure = partial(
            across_types, plane if mask.ndim == 2 else volume, gpufilt.convolve, mask=mask, normalize=True
        )
        yield f"dense {'x'.join(map(str, window))}", measure
    for mask in "binomial3", "gauss:1", "gauss:4":
        yield mask, partial(across_types, volume, gpufilt.convolve, mask=mask)
    yield "smooth26", partial(across_types, volume, gpufilt.smooth26)
    for width in 31, 65, 1025:
        shape = 45, 52_000 // width, width
        yield f"median 3, width {width}, wrap", partial(across_types, shape, gpufilt.median, mode="wrap")


def cases():
    yield from peer_cases()
    for shape, dtype, side in (
        (VOLUME, "uint16", 3),
        (VOLUME, "float32", 3),
        (PLANE, "uint8", 3),
        (PLANE, "uint16", 5),
    ):
        name = f"{len(shape)}D median {side} {dtype}"
        yield Case(
            "CPU threshold", name, partial(threshold, shape, dtype, side), (Target("plain median", 1 / 1.3),)
        )
    for shape, dtype in (VOLUME, "uint16"), (PLANE, "uint8"):
        targets = (Target("box7", 0.5, contender="box31"),)
        yield Case("CPU integer boxes", f"{len(shape)}D {dtype}", partial(boxes, shape, dtype), targets)
    # DIPlib's recursive filter and OpenCV's sliding sums cost the same at any width, and round differently.
    wide_gaussian = partial(gaussian, PLANE, 80, recursive=True)
    yield Case("CPU long lines", "2D gauss:80 float32", wide_gaussian, (Target("DIPlib IIR", 2),))
    targets = Target("SciPy", 2), Target("OpenCV", 2)
    yield Case("CPU long lines", "2D box801 float32", partial(float_box, 801), targets)
    for name, mask in ("dense 85x85", noise((85, 85), "float64")), ("gauss:20", "gauss:20"):
        yield Case(
            "CPU NaN omitted, none there", name, partial(omitting_no_nan, mask), (Target("direct", 0.7),)
        )
    for name, measure in neighbour_cases():
        yield Case("CPU neighbours", name, measure)
    for name, shape in (
        ("deep volume", (401, 403, 509)),
        ("thin stack", (3, 3001, 4003)),
        ("plane", (8001, 9003)),
    ):
        for work, measure in (
            ("median 5 uint16", partial(scaling, shape, "uint16", gpufilt.median, size=5)),
            ("gauss:2 float32", partial(scaling, shape, "float32", gpufilt.convolve, mask="gauss:2")),
        ):
            yield Case("CPU scaling", f"{name}, {work}", measure)
