"""The denoising filters, on the GPU and against the CPU peers that are installed."""

from functools import partial

import gpufilt
from tests.benchmarks.cpu_cases import against_peers, by_diplib, cv2, dip, installed
from tests.benchmarks.gpu_cases import GIB, has_gpu, image_of
from tests.benchmarks.harness import Case, Result, Target, noise, race

NOISE = 11.5  # of the images on the CPU, which are uniform from 100 to 140

# The filter, the name of what it can measure, the image's axes, and the goal on an H100 in Gvoxel/s.
ON_GPU = {
    "denoise 3D": (gpufilt.denoise, "noise", 3, 3),
    "denoise 2D": (gpufilt.denoise, "noise", 2, 0),
    "bilateral 3D": (gpufilt.bilateral, "sigma_value", 3, 3),
    "nlmeans 3D": (gpufilt.nlmeans, "noise", 3, 1.2),
    "nlmeans 2D, patch 5, search 13": (partial(gpufilt.nlmeans, patch=5, search=13), "noise", 2, 0),
}


def _against(peer, run, rate, shape, dtype, ours):
    """Peers differ in their borders and weights, so their results are only near to ours."""
    image = (100 + 40 * noise(shape, "float32")).astype(dtype)
    return against_peers(image, ours, {peer: (run, rate)} if run else {}, 0.2)


def bilateral_3d():
    options = {"spatialSigmas": [1.5], "tonalSigma": 2.5 * NOISE, "method": "full"}
    run = dip and by_diplib(dip.BilateralFilter, dip.Image(), **options)
    ours = partial(gpufilt.bilateral, sigma_value=2.5 * NOISE)
    return _against("DIPlib", run, 5e6, (64, 256, 256), "float32", ours)


def nlmeans_3d():
    peer = installed("skimage.restoration")
    run = peer and (lambda image, out: peer.denoise_nl_means(image, 3, 3, NOISE, sigma=NOISE))
    return _against(
        "scikit-image", run, 1e6, (64, 256, 256), "float32", partial(gpufilt.nlmeans, noise=NOISE)
    )


def nlmeans_2d():
    run = cv2 and (lambda image, out: cv2.fastNlMeansDenoising(image, out, 2 * NOISE, 5, 13))
    ours = partial(gpufilt.nlmeans, patch=5, search=13, noise=NOISE)
    return _against("OpenCV", run, 1e7, (2001, 2003), "uint8", ours)


def denoise(shape):
    image = 100 + 40 * noise(shape, "float32")
    contenders = {"gpufilt": gpufilt.denoise, "nlmeans": gpufilt.nlmeans}
    return Result(race({name: partial(run, image) for name, run in contenders.items()}, least=1), image.size)


def on_gpu(dtype, function, keyword, ndim, goal):
    import cupy

    image = image_of(dtype, ndim, GIB)
    run = partial(function, image, out=cupy.empty_like(image))
    contenders = {"gpufilt": partial(run, **{keyword: float(image.std())}), "measuring too": run}
    if keyword == "noise":
        contenders["shot noise"] = partial(run, noise=f"shot:{float(image.var() / abs(image).mean())}:0")
    if keyword == "noise" and image.dtype.kind == "u":
        photons = cupy.random.default_rng(0).poisson(cupy.linspace(0.5, 50, image.shape[-1]), image.shape)
        contenders["few photons, measuring"] = partial(function, photons.astype(dtype), **run.keywords)
    result = Result(race(contenders, wait=cupy.cuda.Device().synchronize, budget=0.2, least=1), image.size)
    result.note, result.met = f"goal {goal}" if goal else "", result.speed("measuring too") >= 1e9 * goal
    return result


def cases():
    yield Case("CPU denoising", "bilateral 3D float32", bilateral_3d, (Target("DIPlib", 1),))
    yield Case("CPU denoising", "nlmeans 3D float32", nlmeans_3d, (Target("scikit-image", 20),))
    yield Case("CPU denoising", "nlmeans 2D uint8, patch 5, search 13", nlmeans_2d, (Target("OpenCV", 2),))
    yield Case(
        "CPU denoising", "denoise 3D float32", partial(denoise, (64, 256, 256)), (Target("nlmeans", 1),)
    )
    yield Case("CPU denoising", "denoise 2D float32", partial(denoise, (2001, 2003)))
    if has_gpu():
        for name, job in ON_GPU.items():
            for dtype in "float32", "uint16":
                yield Case("GPU denoising", f"{name} {dtype}", partial(on_gpu, dtype, *job))
