"""A job for each tiled kernel and each of its branches, on an image of any shape."""

from unittest import mock

import numpy as np

from gpufilt.backends.cuda.extremum.specs import ExtremumMarch, Lines
from gpufilt.backends.cuda.families import LoadedStages
from gpufilt.backends.cuda.linear.march import SumMarch
from gpufilt.backends.cuda.linear.specs import Rows
from gpufilt.backends.cuda.means.schedule import LocalMarch, TiledMean
from gpufilt.backends.cuda.rank.digits_spec import Digits
from gpufilt.backends.cuda.rank.specs import MedianMarch, SortedTile
from gpufilt.backends.cuda.shrinkage.launches import Shrinking
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from gpufilt.filters.tophat import Tophat
from tests.backends.scenarios import (
    Scenario,
    denoising,
    linear,
    morphing,
    ranking,
    roughness,
    shrinking,
    smoothing,
    speckled,
)
from tests.plans import plan_of


def kernels_of(plan, tuning, capacity):
    """The specs that a plan would be run with."""
    loader = mock.Mock(tuning=tuning, serves_host=True, device=mock.Mock(capacity=capacity))
    LoadedStages(loader).of(plan)
    return [call.args[0] for call in loader.kernel.call_args_list]


def _convolving(voxel, weights, **options):
    return lambda rng, shape: linear(speckled(rng, shape, voxel), weights(rng), **options)


def _ranking(voxel, window, fill=1.0, **options):
    return lambda rng, shape: ranking(speckled(rng, shape, voxel), rng.random(window) < fill, **options)


def _morphing(name, voxel, window, fill=None, **options):
    return lambda rng, shape: morphing(
        name, speckled(rng, shape, voxel), rng.random(window) < fill if fill else window, **options
    )


def _denoising(voxel, **options):
    return lambda rng, shape: denoising(speckled(rng, shape, voxel), **options)


def _fusing(voxel, step):
    """Only the CPU's bytes are compared: there the arithmetic is a pass of its own."""
    return lambda rng, shape: Scenario(plan_of(step, voxel), speckled(rng, shape, voxel), lambda result: None)


def _dense(*window, fill=1.0):
    return lambda rng: rng.standard_normal(window) * (rng.random(window) < fill)


def _average(*window):
    def weights(rng):
        mask = np.einsum("z,y,x->zyx", *(rng.random(side) + 0.1 for side in window))
        return mask / mask.sum()

    return weights


def _gaussian(*sigmas):
    lines = [np.exp(-0.5 * np.linspace(-4, 4, 2 * round(4 * sigma) + 1) ** 2) for sigma in sigmas]
    return lambda rng: np.einsum("z,y,x->zyx", *(line / line.sum() for line in lines))


KINDS = {
    "dense": (SumMarch, _convolving("float32", _dense(3, 3, 3))),
    "dense in several chains": (SumMarch, _convolving("uint16", _dense(6, 5, 5), dtype="int16")),
    "dense, with stacked rows": (SumMarch, _convolving("float32", _dense(5, 5, 5), mode="constant", cval=1)),
    "exact box": (SumMarch, _convolving("uint16", lambda rng: np.full((3, 4, 3), 1 / 36))),
    "box that outgrows 32 bits in its last pass": (
        SumMarch,
        _convolving("uint16", lambda rng: np.full((35, 34, 33), 1 / 39270), mode="constant", cval=65535),
    ),
    "boxes summed pairwise": (
        SumMarch,
        _convolving("float32", lambda rng: np.full((37, 33, 33), 1e-4), mode="constant", cval=3),
    ),
    "wide separable mask": (SumMarch, _convolving("float32", _average(11, 9, 13), mode="wrap")),
    "wide separable mask in planes": (
        SumMarch,
        _convolving("float64", _average(1, 12, 21), mode="constant", cval=2),
    ),
    "two passes, constant border": (
        SumMarch,
        _convolving("uint8", _average(3, 40, 29), mode="constant", cval=9),
    ),
    "two passes without NaN": (
        SumMarch,
        _convolving("float32", _average(3, 10, 9), nan="omit", dtype="uint8"),
    ),
    "smooth26": (SumMarch, lambda rng, shape: smoothing(speckled(rng, shape, "uint16"), iterations=3)),
    "packed median": (MedianMarch, _ranking("int16", (3, 3, 3), threshold=900)),
    "flat median": (MedianMarch, _ranking("uint8", (1, 5, 5), mode="wrap", percent=80)),
    "float median": (MedianMarch, _ranking("float32", (3, 3, 3), fill=0.8, nan="omit", percent=30)),
    "packed erosion by a box": (ExtremumMarch, _morphing("erode", "int16", (2, 8, 9), mode="wrap")),
    "float dilation by chords": (ExtremumMarch, _morphing("dilate", "float32", (3, 4, 9), 0.8, nan="omit")),
    "long erosion along Z and X": (Lines, _morphing("erode", "int16", (130, 1, 170), dtype="uint8")),
    "long float dilation along Y": (
        Lines,
        _morphing("dilate", "float32", (1, 129, 1), nan="omit", mode="constant", cval=-7),
    ),
    "fused tophat": (ExtremumMarch, _fusing("int16", Tophat(size="2x3x9", dark=True, dtype="uint8"))),
    "fused difference from a sum": (
        SumMarch,
        _fusing("float32", Convolve(mask=np.tri(2, 3), result="subtract")),
    ),
    "fused ratio to a median": (MedianMarch, _fusing("uint8", Median(size="1x2x2", result="relative"))),
    "roughness": (LocalMarch, lambda rng, shape: roughness(speckled(rng, shape, "float32"))),
    "shrinkage": (
        Shrinking,
        lambda rng, shape: shrinking(
            rng.normal(0, 3, shape).astype("float32"), "ZYX", [(0, 0, 0), (7, 5, 3)]
        ),
    ),
    "flat shrinkage": (
        Shrinking,
        lambda rng, shape: shrinking(rng.normal(0, 3, shape), "YX", [(0, 2, 7)], mode="constant", cval=1),
    ),
    "bilateral": (TiledMean, _denoising("uint16", sigma=(0.5, 0.9, 0.4), sigma_value=2e4, dtype="int16")),
    "non-local means": (TiledMean, _denoising("float32", patch=(3, 3, 3), search=(3, 1, 3), noise=80)),
    "flat non-local means without NaN": (
        TiledMean,
        _denoising(
            "float64", patch=(1, 3, 5), search=(1, 3, 3), noise=80, nan="omit", mode="constant", cval=np.nan
        ),
    ),
    "wide mask with zeros": (Rows, _convolving("float32", _dense(4, 6, 43, fill=0.5))),
    "row of several chains": (Rows, _convolving("uint8", _dense(1, 2, 131), mode="mirror")),
    "long line along Z": (Rows, _convolving("int16", _average(140, 1, 3), mode="constant", cval=-5)),
    "long line along Y": (Rows, _convolving("float64", _average(1, 130, 1))),
    "long float box": (
        Rows,
        _convolving("float32", lambda rng: np.full((1, 131, 144), 1e-4), mode="constant", cval=3),
    ),
    "box with nothing left over": (
        Rows,
        _convolving("float64", lambda rng: np.full((1, 1, 160), 1 / 160), mode="wrap", nan="omit"),
    ),
    "wide Gaussian": (Rows, _convolving("uint16", _gaussian(0, 0.3, 30), mode="constant", cval=900)),
    "wide Gaussian along Y": (Rows, _convolving("float32", _gaussian(0, 55, 0), mode="wrap")),
    "long exact box": (Rows, _convolving("uint16", lambda rng: np.full((530, 1, 1), 1 / 530), mode="mirror")),
    "64-bit average": (Rows, _convolving("int64", _average(3, 2, 3))),
    "large box": (SortedTile, _ranking("uint16", (5, 6, 6), threshold=3000, outliers="dark")),
    "large float box": (
        SortedTile,
        _ranking("float32", (1, 13, 12), nan="omit", mode="constant", cval=np.nan, percent=10),
    ),
    "large 64-bit box": (SortedTile, _ranking("int64", (5, 5, 5), mode="constant", cval=2**63 - 1)),
    "large footprint": (SortedTile, _ranking("uint8", (5, 6, 7), fill=0.9, percent=97)),
    "large sparse footprint": (SortedTile, _ranking("int16", (7, 8, 9), fill=0.35, threshold=5)),
    "large float footprint": (
        SortedTile,
        _ranking("float32", (1, 14, 14), fill=0.9, nan="omit", threshold=20),
    ),
    "footprint that meets NaN": (SortedTile, _ranking("float64", (1, 17, 17), fill=0.45, percent=1)),
    "scattered footprint": (Digits, _ranking("int16", (1, 3, 1200), fill=0.03, percent=70, mode="constant")),
    "scattered float footprint": (
        Digits,
        _ranking("float32", (30, 30, 30), fill=0.002, nan="omit", threshold=20),
    ),
    "long percentile along Z": (Digits, _ranking("uint8", (1100, 1, 1), percent=10)),
}

# `Patches` runs only on its own tiles.
PATCH_KINDS = {
    "a chain for each plane": _convolving("float32", _dense(7, 7, 7), mode="constant", cval=2),
    "bands and spare rows": _convolving("uint16", _dense(8, 7, 9), dtype="int16", mode="wrap"),
    "chains of several planes": _convolving("float64", _dense(25, 4, 5)),
    "chains of some rows": _convolving("uint8", _dense(3, 17, 11), mode="mirror"),
    "float64 with zeros": _convolving("float64", _dense(9, 8, 7, fill=0.9)),
    "more weights than older GPUs take": _convolving("float32", _dense(11, 11, 11, fill=0.9)),
    "without NaN": _convolving(
        "float32", lambda rng: rng.dirichlet(np.ones(343)).reshape(7, 7, 7), nan="omit"
    ),
}
