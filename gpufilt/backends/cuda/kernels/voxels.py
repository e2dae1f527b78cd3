"""The two ends of every kernel: voxels into cells, and results back into voxels."""

import math
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_code, device_function
from gpufilt.backends.cuda.kernels.primitives import advance, atomic_add, round_half_even, round_saturating
from gpufilt.backends.cuda.specs import COUNTERS, Strided
from gpufilt.backends.cuda.windows.specs import Ends, KernelInput, KernelOutput


def infinity_key(bits: int) -> int:
    """The largest key of a float that is not NaN."""
    return 2 * int(np.array(math.inf, f"float{bits}").view(f"uint{bits}")) + 1


@device_function
def read(source: KernelInput, z: int, y: int, x: int) -> Any:
    """The voxel at a position in the padded source."""
    plane, row, column = source.z_index[z], source.y_index[y], source.x_index[x]
    if (plane | row | column) < 0:
        return source.cval
    return source.data[plane * source.z_stride + row * source.y_stride + column * source.x_stride]


@device_function
def pointer_to(array: KernelOutput | Strided, z: int, y: int, x: int) -> Any:
    return advance(array.data, z * array.z_stride + y * array.y_stride + x * array.x_stride)


@device_function
def report(counts: Any, clipped: int, flagged: int) -> None:
    if clipped != 0:
        atomic_add(counts, cuda.threadIdx.x % COUNTERS, clipped)
    if flagged != 0:
        atomic_add(counts, COUNTERS + cuda.threadIdx.x % COUNTERS, flagged)


def loader(ends: Ends) -> Any:
    """A device function from a voxel, or one widened to 32 bits, to a cell."""
    return device_code(ends.device_code).loader(ends)


def finisher(ends: Ends, straight: bool = False) -> Any:
    """A device function `finish(target, result, own)`: the output voxel, and if it is clipped and replaced.

    `own` is the source voxel's cell. `straight` promises that a result comes straight from arithmetic in
    the type that it is given in.
    """
    return device_code(ends.device_code).finisher(ends, straight)


def storer(ends: Ends) -> Any:
    """A device function `store(target, z, y, x, result, own)`, which returns the two counts."""
    finish = finisher(ends)

    @device_function
    def store(target: KernelOutput, z: int, y: int, x: int, result: Any, own: Any) -> tuple[int, int]:
        voxel = pointer_to(target, z, y, x)
        voxel[0], clipped, replaced = finish(target, result, own)
        return 1 if clipped else 0, 1 if replaced else 0

    return store


def converter(source: np.dtype, target: np.dtype) -> Any:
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
