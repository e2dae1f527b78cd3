"""A slow, literal reading of the docstrings in `gpufilt.core.stages` and `gpufilt.core.regridding`."""

import ctypes
import ctypes.util
import math
from functools import reduce
from itertools import product
from operator import add

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpufilt.core.borders import OUTSIDE, fold
from gpufilt.core.regridding import Binning
from gpufilt.core.stages import Copy, Linear, Pointwise, Rank, Zero
from tests import oracle

_fma64 = ctypes.CDLL(ctypes.util.find_library("m")).fma
_fma64.restype, _fma64.argtypes = ctypes.c_double, [ctypes.c_double] * 3


def fma(a, b, c):
    if c.dtype.kind != "f":
        return a * b + c
    if c.dtype == np.float64:
        return np.frompyfunc(_fma64, 3, 1)(a, b, c).astype(np.float64)
    # The product is exact in float64. Rounding the sum to an odd last bit avoids rounding twice.
    exact, c = np.float64(a) * b.astype(np.float64), c.astype(np.float64)
    total = exact + c
    part = total - exact
    error = (exact - (total - part)) + (c - part)
    inexact = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(inexact, np.nextafter(total, np.copysign(np.inf, error)), total).astype(np.float32)


def padded(image, stage):
    spans = zip(stage.anchor, stage.window, image.shape, strict=True)
    indices = [fold(-anchor, size + side - 1 - anchor, size, stage.mode) for anchor, side, size in spans]
    result = image[np.ix_(*indices)]
    for axis, index in enumerate(indices):
        result.swapaxes(0, axis)[index == OUTSIDE] = stage.cval
    return result


def chain_of(weights, terms):
    chain = np.zeros(terms[0].shape, weights.dtype)
    for weight, term in zip(weights, terms, strict=False):
        chain = fma(weight, term, chain)
    return chain


def by_shared_chains(windows, shared):
    voxels = np.moveaxis(windows.reshape(*windows.shape[:3], -1), -1, 0)
    bases = np.moveaxis(sliding_window_view(voxels, len(shared.basis), 0)[:: shared.step], -1, 0)
    ends = [*voxels[: len(shared.head)], *voxels[-len(shared.tail) :]]
    middle = chain_of(shared.factors, chain_of(shared.basis, bases))
    return middle + chain_of(np.concatenate([shared.head, shared.tail]), ends)


def by_pairs(terms):
    """Round by round, in which a last term without a partner waits."""
    while len(terms) > 1:
        paired = len(terms) // 2 * 2
        terms = np.concatenate([terms[:paired:2] + terms[1:paired:2], terms[paired:]])
    return terms[0]


def one_pass(source, step, centred):
    windows = sliding_window_view(source, step.window)
    if step.is_long_box and not centred and source.dtype.kind == "f":
        voxels = np.moveaxis(windows.reshape(*windows.shape[:3], -1), -1, 0)
        return by_pairs(fma(step.weights.flat[0], voxels, np.zeros(voxels.shape, source.dtype)))
    if step.shared_chains:
        return by_shared_chains(windows, step.shared_chains)
    centre = windows[(..., *step.anchor)]
    chains = []
    for corner in product(*map(range, (0, 0, 0), step.window, step.group)):
        group = step.weights[tuple(map(slice, corner, np.add(corner, step.group)))]
        chain = np.zeros(centre.shape, source.dtype)
        for tap in np.argwhere(group):
            voxel = windows[(..., *(tap + corner))]
            chain = fma(group[tuple(tap)], voxel - centre if centred else voxel, chain)
        chains.append(chain)
    zero = np.zeros(centre.shape, np.float64 if step.wide_total else source.dtype)
    total = chains[0] if len(chains) == 1 else sum(chains, zero).astype(source.dtype)
    return total + centre if centred else total


def linear(stage, image):
    source, number = padded(image, stage), stage.compute.type
    if stage.reads != "value":
        source = np.where(np.isnan(source), 0, source if stage.reads == "filled" else 1)
    source = source.astype(stage.sum_type)
    for step in stage.passes:
        source = one_pass(source, step, stage.centred)
    sums, voxel = source.astype(number), image.astype(number)
    if stage.centre_weight is None:
        value = sums * number(stage.gain)
    else:
        value = fma(number(stage.gain), fma(number(-stage.centre_weight), voxel, sums), voxel)
    return np.where(np.isnan(value), number(np.nan), value), np.zeros(image.shape, bool)


def rank(stage, image):
    values = sliding_window_view(padded(image, stage), stage.window)[..., stage.footprint]
    floats = image.dtype.kind == "f"
    order = np.lexsort((~np.signbit(values), values)) if floats else np.argsort(values)
    count = (values == values).sum(axis=-1, keepdims=True)
    median = np.take_along_axis(values, np.take_along_axis(order, oracle.rank(count, stage.percent), -1), -1)[
        ..., 0
    ]
    if floats:
        median[count[..., 0] < (1 if stage.omit_nan else stage.count)] = np.nan
    if stage.threshold is None:
        return median, np.zeros(image.shape, bool)
    excess = image - median if floats else image.astype(object) - median.astype(object)
    outlier = {"both": abs(excess), "bright": excess, "dark": -excess}[stage.outliers] > stage.threshold
    if stage.omit_nan:
        outlier |= np.isnan(image) & ~np.isnan(median)
    return np.where(outlier, median, image), outlier


_OPERATIONS = {
    "fma": fma,
    "clamp": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "less_or_equal": np.less_equal,
    "minimum": lambda a, b: np.where((a < b) | np.isnan(a), a, b),
    "maximum": lambda a, b: np.where((a > b) | np.isnan(a), a, b),
    "mantissa": lambda x: 2 * np.frexp(x)[0],
    "exponent": lambda x: np.frexp(x)[1] - 1,
    "as_exponent": lambda x: (x.view(f"u{x.itemsize}") << np.finfo(x.dtype).nmant).view(x.dtype),
}


def pointwise(stage, *images):
    values, number = [], stage.compute.type
    for op, operands, place in stage.program.nodes:
        if operands:
            value = (_OPERATIONS.get(op) or getattr(np, op))(*(values[each] for each in operands))
        elif op == "ratio":
            value = place[0] / place[1]
        else:
            value = (images if op == "input" else stage.numbers)[place[0]]
        values.append(np.broadcast_to(number(value), images[0].shape))
    value, *tested = (values[each] for each in stage.program.outputs)
    flagged = tested[0] == 0 if tested else np.zeros(value.shape, bool)
    return np.where(np.isnan(value), number(np.nan), value), flagged


def binning(stage, image):
    """The value of each box of a ZYX image, before it is stored."""
    if stage.by in ("max", "min"):
        return _by_box(image, stage.box, lambda box: _extreme(box.ravel(), stage), image.dtype)
    voxels = {
        "value": lambda: image,
        "filled": lambda: np.where(image == image, image, 0),
        "presence": lambda: image == image,
        "high": lambda: image >> 32,
        "low": lambda: image & 0xFFFFFFFF,
    }[stage.reads]()

    def total(box):
        # Python's integers are exact. Its `sum` is more careful with floats than the stage is.
        columns = box.reshape(-1, box.shape[2]).T.tolist()
        summed = float(reduce(add, (reduce(add, column, 0) for column in columns), 0))
        return summed / box.size if stage.by == "mean" else summed

    sums = _by_box(voxels, stage.box, total, np.float64)
    return np.where(np.isnan(sums), np.nan, sums)


def _by_box(image, box, combine, dtype):
    result = np.empty([-(-length // side) for length, side in zip(image.shape, box, strict=True)], dtype)
    for place in np.ndindex(result.shape):
        spans = (slice(index * side, (index + 1) * side) for index, side in zip(place, box, strict=True))
        result[place] = combine(image[tuple(spans)])
    return result


def _extreme(voxels, stage):
    numbers = voxels[voxels == voxels].tolist()
    if len(numbers) < (1 if stage.omit_nan else voxels.size):
        return np.nan
    return (max if stage.by == "max" else min)(numbers, key=lambda each: (each, math.copysign(1, each)))


def resampling(stage, image):
    """The values for a whole ZYX image, before they are stored."""
    source = np.moveaxis(image, stage.side, 0).astype(stage.weights.dtype)
    result = np.zeros((len(stage.starts), *source.shape[1:]), source.dtype)
    for row, (start, weights) in enumerate(zip(stage.starts, stage.weights, strict=True)):
        for tap in np.flatnonzero(weights):
            result[row] = fma(weights[tap], source[start + tap], result[row])
    return np.moveaxis(np.where(np.isnan(result), source.dtype.type(np.nan), result), 0, stage.side)


def regridded(stage, image, dtype):
    """The result of a `Binning` or a `Resampling` on a whole ZYX image, and which voxels were clipped."""
    with np.errstate(all="ignore"):
        return stored((binning if isinstance(stage, Binning) else resampling)(stage, image), np.dtype(dtype))


def stored(value, dtype):
    if dtype.kind == "f":
        result = value.astype(dtype)
        clipped = np.isinf(result) & np.isfinite(value)
        return np.where(clipped, np.copysign(np.finfo(dtype).max, result), result), clipped
    limits = np.iinfo(dtype)
    whole = (np.rint(value) if value.dtype.kind == "f" else value).ravel().tolist()
    held = [int(min(max(each, limits.min), limits.max)) if each == each else 0 for each in whole]
    clipped = [old != new for old, new in zip(whole, held, strict=True)]
    return np.array(held, dtype).reshape(value.shape), np.reshape(clipped, value.shape)


def run(plan, image):
    """The result for a ZYX image, and for each counted node which voxels were clipped and which flagged."""

    def applied(stage, inputs, dtype):
        stage = stage.as_window() if isinstance(stage, Copy | Zero) else stage
        family = {Linear: linear, Rank: rank, Pointwise: pointwise}[type(stage)]
        with np.errstate(all="ignore"):
            value, flagged = family(stage, *(images[each] for each in inputs))
            return *stored(value, dtype), flagged

    images, marks = [image], []
    for node in plan.nodes:
        made = applied(node.stage, node.inputs, node.dtype)
        if node.margin:
            inside = np.zeros(image.shape, bool)
            spans = zip(node.margin.before, node.margin.after, image.shape, strict=True)
            inside[tuple(slice(before, max(0, size - after)) for before, after, size in spans)] = True
            edge = applied(node.margin.stage, node.reads[-1:], node.dtype)
            made = [np.where(inside, *pair) for pair in zip(made, edge, strict=True)]
        images.append(made[0])
        marks += [made[1:]] * node.is_counted
    return images[-1], marks
