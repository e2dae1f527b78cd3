"""The two ends of every kernel: voxels into terms or keys, and results back into voxels."""

import math
from typing import Any

import numpy as np

from gpufilt.backends.cuda.kernels.primitives import (
    advance,
    atomic_add,
    fma,
    numpy_nan,
    reinterpret,
    round_half_even,
    round_saturating,
)
from gpufilt.backends.cuda.runtime import cuda, device_function
from gpufilt.backends.cuda.specs import COUNTERS, Ranks, Source, Sums, Target


def infinity_key(bits: int) -> int:
    """The largest key of a float that is not NaN."""
    return 2 * int(np.array(math.inf, f"float{bits}").view(f"uint{bits}")) + 1


@device_function
def read(source: Source, z: int, y: int, x: int) -> Any:
    """The voxel at a position in the padded source."""
    plane, row, column = source.z_index[z], source.y_index[y], source.x_index[x]
    if (plane | row | column) < 0:
        return source.cval
    return source.data[plane * source.z_stride + row * source.y_stride + column * source.x_stride]


@device_function
def pointer_to(target: Target, z: int, y: int, x: int) -> Any:
    return advance(target.data, z * target.z_stride + y * target.y_stride + x * target.x_stride)


@device_function
def report(target: Target, clipped: int, replaced: int) -> None:
    if clipped != 0:
        atomic_add(target.counts, cuda.threadIdx.x % COUNTERS, clipped)
    if replaced != 0:
        atomic_add(target.counts, COUNTERS + cuda.threadIdx.x % COUNTERS, replaced)


def loader(ends: Sums | Ranks) -> Any:
    """A device function from a voxel, or one widened to 32 bits, to a term or key."""
    if isinstance(ends, Ranks):
        return _keys(ends)[0]
    work = np.dtype(ends.work).type
    as_it_is, presence = ends.reads == "value", ends.reads == "presence"

    @device_function
    def term(voxel: Any) -> Any:
        if as_it_is:
            return work(voxel)
        return work(0) if voxel != voxel else work(1) if presence else work(voxel)

    return term


def finisher(ends: Sums | Ranks, straight: bool = False) -> Any:
    """A device function `finish(target, result, other)`: the output voxel, and if it is clipped and replaced.

    `result` is a sum or the median's key. `other` is the source voxel's own term or key, or the divisor.
    `straight` promises that a sum comes straight from arithmetic in the type that it is given in.
    """
    return _median_finisher(ends) if isinstance(ends, Ranks) else _sum_finisher(ends, straight)


def storer(ends: Sums | Ranks) -> Any:
    """A device function `store(target, z, y, x, result, own)`, which returns the two counts."""
    finish, divides = finisher(ends), ends.divides

    @device_function
    def store(target: Target, z: int, y: int, x: int, result: Any, own: Any) -> tuple[int, int]:
        voxel = pointer_to(target, z, y, x)
        voxel[0], clipped, replaced = finish(target, result, voxel[0] if divides else own)
        return 1 if clipped else 0, 1 if replaced else 0

    return store


def _sum_finisher(ends: Sums, straight: bool) -> Any:
    compute = np.dtype(ends.compute or ends.work).type
    convert = _converter(np.dtype(compute), np.dtype(ends.target))
    if straight and ends.work == ends.target == np.dtype(compute).name == "float32" and not ends.divides:
        convert = device_function(lambda value: (numpy_nan(value), False))
    scaled, relaxed, divided = (ends.finish == name for name in ("gain", "relax", "divide"))

    @device_function
    def finish(target: Target, total: Any, other: Any) -> tuple[Any, bool, bool]:
        value = compute(total)
        if scaled:
            value = compute(value * target.gain)
        if relaxed:
            value = fma(target.gain, fma(-target.centre_weight, other, value), compute(other))
        if divided:
            value = compute(value / other)
        voxel, clipped = convert(value)
        return voxel, clipped, False

    return finish


def _median_finisher(ends: Ranks) -> Any:
    to_voxel = _keys(ends)[1]
    convert = _converter(np.dtype(ends.source), np.dtype(ends.target))
    floats, omit_nan, threshold = ends.floats, ends.omit_nan, ends.threshold
    narrow, keeps_bits = ends.key_bits <= 16, threshold and ends.source == ends.target
    key, stored = np.dtype(ends.work).type, np.dtype(ends.target).type

    @device_function
    def finish(target: Target, median_key: Any, own_key: Any) -> tuple[Any, bool, bool]:
        median, own = to_voxel(median_key), to_voxel(own_key)
        if not threshold:
            outlier = True
        elif floats:
            outlier = (own - median > target.bright) | (median - own > target.dark)
            outlier |= omit_nan and own != own and median == median
        elif narrow:  # one comparison: a difference below -dark wraps round to a huge one
            outlier = key(key(own_key - median_key) + target.dark) > key(target.bright + target.dark)
        elif own_key > median_key:  # keys differ by as much as integers do, and cannot overflow
            outlier = key(own_key - median_key) > target.bright
        else:
            outlier = key(median_key - own_key) > target.dark
        chosen = median if outlier else own
        voxel, clipped = (stored(chosen), False) if keeps_bits else convert(chosen)
        return voxel, clipped, threshold and outlier

    return finish


def _keys(ends: Ranks) -> tuple[Any, Any]:
    """Device functions from a voxel to an unsigned key that sorts as it does, and back."""
    voxel, key = np.dtype(ends.source).type, np.dtype(ends.work).type
    sign = key(1 << ends.key_bits - 1)
    if not ends.floats:
        signed = np.dtype(f"int{8 * sign.itemsize}").type
        bias = sign if np.dtype(voxel).kind == "i" else key(0)
        return (
            device_function(lambda value: key(key(signed(value)) + bias)),
            device_function(lambda number: voxel(key(number - bias))),
        )

    # Flipping orders the floats, with NaN at both ends. The shift then takes the low NaNs round to the top.
    every_bit = key(2**ends.key_bits - 1)
    shift = key(np.array(-math.inf, voxel).view(key) ^ every_bit)

    @device_function
    def to_key(value: Any) -> Any:
        bits = reinterpret(voxel(value), key(0))
        return key((bits ^ (every_bit if bits >= sign else sign)) - shift)

    @device_function
    def to_voxel(number: Any) -> Any:
        bits = key(number + shift)
        return reinterpret(key(bits ^ (sign if bits >= sign else every_bit)), voxel(0))

    return to_key, to_voxel


def _converter(source: np.dtype, target: np.dtype) -> Any:
    """A device function from a value to the target's voxel, and whether it was clipped."""
    voxel = target.type
    if target.kind == "f":
        return _to_float(source, target)
    limits = np.iinfo(target)
    least, most = voxel(limits.min), voxel(limits.max)
    if source.kind != "f":
        own = np.iinfo(source)
        low, high = source.type(max(own.min, limits.min)), source.type(min(own.max, limits.max))

        @device_function
        def saturate(value: Any) -> tuple[Any, bool]:
            held = low if value < low else high if value > high else value
            return voxel(held), held != value

        return saturate

    if target.itemsize <= 2:
        # Halves round to even, which the least voxel is and the largest is not.
        first, stop = source.type(limits.min - 0.5), source.type(limits.max + 0.5)

        @device_function
        def round_narrow(value: Any) -> tuple[Any, bool]:
            return round_saturating(value, least), not ((value >= first) & (value < stop))

        return round_narrow

    # Powers of two, which the float holds exactly; the largest integer it may not.
    lowest, beyond = source.type(limits.min), source.type(limits.max + 1)

    @device_function
    def round_wide(value: Any) -> tuple[Any, bool]:
        whole = round_half_even(value)
        if lowest <= whole < beyond:
            return voxel(whole), False
        return least if whole < lowest else most if whole >= beyond else voxel(0), True

    return round_wide


def _to_float(source: np.dtype, target: np.dtype) -> Any:
    voxel = target.type
    nan, largest = voxel(math.nan), np.finfo(target).max
    from_integer, narrows = source.kind != "f", source.itemsize > target.itemsize

    @device_function
    def to_float(value: Any) -> tuple[Any, bool]:
        result = voxel(value)
        if from_integer:
            return result, False
        if narrows and math.isinf(result) and not math.isinf(value):
            return largest if value > 0 else voxel(-largest), True
        return result if result == result else nan, False

    return to_float
