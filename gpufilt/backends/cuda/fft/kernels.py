"""The kernels around the transforms. Each warp takes rows of a `Mosaic` in turn.

Even threads have the real parts of a row, and odd ones the imaginary parts.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.fft import specs
from gpufilt.backends.cuda.fft.specs import FINDINGS, ROWS, WARP, Mosaic
from gpufilt.backends.cuda.kernels.primitives import advance, split
from gpufilt.backends.cuda.kernels.voxels import read
from gpufilt.backends.cuda.linear.specs import Sums
from gpufilt.backends.cuda.linear.sums import loader
from gpufilt.backends.cuda.pointwise.runs import movers
from gpufilt.backends.cuda.specs import Strided
from gpufilt.backends.cuda.windows.specs import KernelInput

_THREADS = WARP * ROWS
_SHARED = FINDINGS * _THREADS
_LOADS = 8  # that a thread has under way at once
_STRIDE = WARP // 2  # between a thread's voxels


@device_function
def _place(mosaic: Mosaic, row: int) -> tuple[int, int, int, int, bool]:
    """Where this thread's part of a row begins, in the arrays and in the box, and whether it has sums."""
    plane, y = split(row, mosaic.length_y)
    pair, z = split(plane, mosaic.planes)
    first = 2 * ((pair * mosaic.length_z + z) * mosaic.length_y + y) * mosaic.length_x + (
        cuda.threadIdx.x & 1
    )
    line, across = split(2 * pair + (cuda.threadIdx.x & 1), mosaic.across)
    deep, down = split(line, mosaic.down)
    has_sums = z < mosaic.step_z and y < mosaic.step_y
    return first, deep * mosaic.step_z + z, down * mosaic.step_y + y, across * mosaic.step_x, has_sums


@device_function
def _report(found: Any, first: Any, second: Any, third: Any, fourth: Any) -> None:
    """The largest of each among the thread block's.

    No argument may be a conditional expression: Python would copy a kernel's last call into both branches,
    and threads that took different ones would wait at different barriers for ever.
    """
    shared, thread = cuda.shared.array(_SHARED, np.float64), cuda.threadIdx.y * WARP + cuda.threadIdx.x
    own = FINDINGS * thread
    shared[own], shared[own + 1], shared[own + 2], shared[own + 3] = first, second, third, fourth
    cuda.syncthreads()
    if thread < FINDINGS:
        largest = shared[thread]
        for other in range(_THREADS):
            largest = max(largest, shared[FINDINGS * other + thread])
        found[thread * cuda.gridDim.x + cuda.blockIdx.x] = largest


def build_gather(spec: specs.Gather) -> Callable[..., None]:
    work, term = np.dtype(spec.work).type, loader(Sums(spec.source, spec.work, spec.work, reads=spec.reads))
    selects = spec.selects

    def gather(source: KernelInput, blocks: Any, reading: Any, mosaic: Mosaic, found: Any) -> None:
        """Fills the blocks, with zeros beyond the box, and finds the `Extremes`."""
        low, high, unit = reading
        gain = work(1 / math.sqrt(unit)) if unit else work(0)  # applied twice, since 1 / unit may overflow
        above, below, finite, has_nan = work(0), work(0), work(0), False
        voxels = cuda.local.array(_LOADS, work)
        for row in range(cuda.blockIdx.x * ROWS + cuda.threadIdx.y, mosaic.rows, cuda.gridDim.x * ROWS):
            first, z, y, left, _ = _place(mosaic, row)
            in_box = z < mosaic.depth and y < mosaic.height
            stop = np.int32(min(mosaic.length_x, mosaic.width - left) if in_box else 0)
            plane, line = source.z_index[z if in_box else 0], source.y_index[y if in_box else 0]
            start = advance(source.data, max(plane, 0) * source.z_stride + max(line, 0) * source.y_stride)
            columns, last = advance(source.x_index, left), np.int32(stop - 1 if stop > 0 else 0)
            out = advance(blocks, first)
            for run in range(cuda.threadIdx.x >> 1, mosaic.length_x, _STRIDE * _LOADS):
                # Every load is of some voxel, wanted or not, so that none waits for a branch.
                for i in range(_LOADS):
                    column = advance(columns, min(np.int32(run + _STRIDE * i), last))[0]
                    voxel = advance(start, max(column, np.int32(0)) * source.x_stride)[0]
                    voxels[i] = source.cval if np.int32(plane | line | column) < 0 else voxel
                for i in range(_LOADS):
                    x = np.int32(run + _STRIDE * i)
                    has_nan |= (x < stop) & (voxels[i] != voxels[i])
                    value = term(voxels[i]) if x < stop else work(0)
                    size = abs(value)
                    above, below = max(above, value), max(below, -value)
                    finite = size if finite < size <= low else finite
                    if selects and unit:
                        value = value * gain * gain if low < size <= high else work(0)
                    elif selects:
                        value = (
                            work(1) if low <= value <= high or (low != low and value != value) else work(0)
                        )
                    if x < mosaic.length_x:
                        out[2 * (run + _STRIDE * i)] = value
        _report(found, above, below, finite, work(has_nan))

    return gather


def build_multiply(spec: specs.Multiply) -> Callable[..., None]:
    work, (_, load, store) = np.dtype(spec.work).type, movers(4, spec.work)

    def multiply(
        spectra: Any, mask: Any, pairs: int, count: int, real_gain: Any, imaginary_gain: Any
    ) -> None:
        """`count` spectra by the mask's, whose parts have those gains. A thread takes a pair of numbers."""
        part, spectrum = split(cuda.blockIdx.x, count)  # so neighbouring blocks find the mask in the cache
        place = np.int64(part) * _THREADS + cuda.threadIdx.x
        if place < pairs:
            own, products = advance(spectra, 4 * (spectrum * pairs + place)), cuda.local.array(4, work)
            values, factors = load(own), load(advance(mask, 4 * place))
            for i in range(0, 4, 2):
                a, b, c, d = values[i], values[i + 1], factors[i] * real_gain, factors[i + 1] * imaginary_gain
                products[i], products[i + 1] = a * c - b * d, a * d + b * c
            store(own, products)

    return multiply


def build_scatter(spec: specs.Scatter) -> Callable[..., None]:
    work = np.dtype(spec.work).type
    infinity, adds = work(np.inf), spec.adds

    def scatter(blocks: Any, target: Strided, numbers: Any, mosaic: Mosaic, found: Any) -> None:
        """Stores or adds the sums, with 0 for those from `low` to `high`. Finds the least, and the peak."""
        low, high, gain, other_gain = numbers
        smallest, largest = infinity, work(0)
        sums, earlier = cuda.local.array(_LOADS, work), cuda.local.array(_LOADS, work)
        for row in range(cuda.blockIdx.x * ROWS + cuda.threadIdx.y, mosaic.rows, cuda.gridDim.x * ROWS):
            first, z, y, left, has_sums = _place(mosaic, row)
            in_box = has_sums and z < mosaic.depth and y < mosaic.height
            stop = np.int32(min(mosaic.step_x, mosaic.width - left) if in_box else 0)
            start = advance(blocks, first)
            out = advance(target.data, z * target.z_stride + y * target.y_stride + left * target.x_stride)
            for run in range(cuda.threadIdx.x >> 1, mosaic.length_x, _STRIDE * _LOADS):
                for i in range(_LOADS):
                    x = np.int32(run + _STRIDE * i)
                    sums[i] = start[2 * (run + _STRIDE * i)] if x < mosaic.length_x else work(0)
                    earlier[i] = out[x * target.x_stride] if adds and x < stop else work(0)
                for i in range(_LOADS):
                    x, value = np.int32(run + _STRIDE * i), sums[i]
                    largest = max(largest, abs(value))
                    if x < stop:
                        smallest = min(smallest, value)
                        value = work(0) if low <= value <= high else value * gain * other_gain
                        out[x * target.x_stride] = earlier[i] + value
        _report(found, -smallest, largest, 0, 0)

    return scatter


def build_inspect(spec: specs.Inspect) -> Callable[..., None]:
    work = np.dtype(spec.work).type

    def inspect(
        source: KernelInput, sums: Strided, samples: Any, count: int, levels: Any, mosaic: Mosaic, found: Any
    ) -> None:
        """Finds 1 if a window has neither a sum nor a sample that reaches its level."""
        sum_level, voxel_level = levels
        lacks = False
        for row in range(cuda.blockIdx.x * ROWS + cuda.threadIdx.y, mosaic.rows, cuda.gridDim.x * ROWS):
            _, z, y, left, has_sums = _place(mosaic, row)
            if lacks or not (has_sums and z < mosaic.depth and y < mosaic.height):
                continue
            for x in range(left + (cuda.threadIdx.x >> 1), min(left + mosaic.step_x, mosaic.width), _STRIDE):
                if (
                    not lacks
                    and abs(sums.data[z * sums.z_stride + y * sums.y_stride + x * sums.x_stride]) < sum_level
                ):
                    lacks = True
                    for at in range(0, 3 * count, 3):
                        voxel = read(source, z + samples[at], y + samples[at + 1], x + samples[at + 2])
                        if abs(work(voxel)) >= voxel_level:
                            lacks = False
                            break
        _report(found, work(lacks), 0, 0, 0)

    return inspect
