"""Direct sums along Z of spectra that were transformed only along Y and X.

A thread block keeps to a few frequencies, and marches down the stack. Shared memory holds a ring of planes,
and after it the mask's. A thread has one vector of a plane: two complex numbers in float32, one in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function, numba_type
from gpufilt.backends.cuda.fft import specs
from gpufilt.backends.cuda.fft.specs import ROWS, RUN, TAPS
from gpufilt.backends.cuda.kernels.primitives import advance, fma, prefetch, split
from gpufilt.backends.cuda.kernels.vectors import held, load_vector, store_vector
from gpufilt.backends.cuda.pointwise.runs import movers
from gpufilt.backends.cuda.specs import VECTOR_BYTES

_STRETCH = ROWS * RUN  # the planes that a thread block makes at once


def build_sum_planes(spec: specs.SumPlanes) -> Callable[..., None]:
    work, width = np.dtype(spec.work).type, VECTOR_BYTES // np.dtype(spec.work).itemsize
    cell_type, (_, load, store) = numba_type(spec.work), movers(width, spec.work)
    lanes, pitch = spec.lanes, spec.lanes * width
    run_numbers, tap_numbers, window_numbers = RUN * width, TAPS * width, (RUN + TAPS) * width

    @device_function
    def put(numbers: Any, plane: int, vector: Any) -> None:
        for k in range(width):
            numbers[plane * width + k] = vector[k]

    @device_function
    def fetch(numbers: Any, count: int, source: Any, stride: int, left: int) -> None:
        """From `count` planes, with 0 for those past the `left` that there are."""
        for i in range(count):
            for k in range(width):
                numbers[i * width + k] = 0
            if i < left:
                put(numbers, i, load(source))
            source = advance(source, stride)

    @device_function
    def prefetch_run(source: Any, stride: int, left: int) -> None:
        for i in range(RUN):
            if i < left:
                prefetch(source)
            source = advance(source, stride)

    @device_function
    def onward(cell: Any, ring_size: Any) -> Any:
        after = np.int32(cell + TAPS * pitch)
        return np.int32(after - ring_size) if after >= ring_size else after

    @device_function
    def read_planes(numbers: Any, first: int, shared: Any, cell: int) -> None:
        for i in range(TAPS):
            put(numbers, first + i, load_vector(shared, cell, i * pitch))

    @device_function
    def write_planes(numbers: Any, first: int, shared: Any, cell: int) -> None:
        for i in range(TAPS):
            store_vector(shared, cell, i * pitch, numbers, (first + i) * width)

    @device_function
    def add_products(sums: Any, values: Any, factors: Any, gain: Any) -> None:
        for at in range(0, run_numbers, 2):
            real = imaginary = work(0)  # short sums first, so that rounding does not pile up
            for tap in range(0, tap_numbers, width):
                a, b = values[at + tap], values[at + tap + 1]
                c, d = factors[at % width + tap], factors[at % width + tap + 1]
                real, imaginary = fma(a, c, fma(b, d, real)), fma(b, c, fma(-a, d, imaginary))
            sums[at], sums[at + 1] = fma(real, gain, sums[at]), fma(imaginary, gain, sums[at + 1])

    def sum_planes(spectra: Any, mask: Any, size: int, count: int, depth: int, taps: int, gain: Any) -> None:
        """Correlates `count` stacks of `depth` spectra of `size` vectors, in place.

        Only the planes that have a whole window are made. The mask has zeros up to whole `TAPS`.
        """
        shared = held(cuda.shared.array(0, cell_type))
        values, factors = cuda.local.array(window_numbers, work), cuda.local.array(tap_numbers, work)
        sums, vector = cuda.local.array(run_numbers, work), cuda.local.array(width, work)
        part, stack = split(cuda.blockIdx.x, count)  # so neighbouring blocks find the mask in the cache
        place, stride = min(part * lanes + cuda.threadIdx.x, size - 1), np.int32(width * size)
        first = advance(spectra, np.int64(stack) * stride * depth + width * place)
        lane, own = np.int32(width * cuda.threadIdx.x), np.int32(RUN * cuda.threadIdx.y)
        halo, made = np.int32((taps + TAPS - 1) & -TAPS), np.int32(depth - taps + 1)
        ring_size = np.int32((_STRETCH + halo) * pitch)

        source = advance(first, np.int64(halo + own) * stride)
        prefetch_run(source, stride, depth - halo - own)
        for plane in range(TAPS * cuda.threadIdx.y, halo, TAPS * ROWS):
            fetch(values, TAPS, advance(first, np.int64(plane) * stride), stride, depth - plane)
            fetch(factors, TAPS, advance(mask, np.int64(plane) * stride + width * place), stride, TAPS)
            write_planes(values, 0, shared, np.int32(plane * pitch + lane))
            write_planes(factors, 0, shared, np.int32(ring_size + plane * pitch + lane))
        for top in range(0, made, _STRETCH):
            z = np.int32(top + own)
            fetch(values, RUN, source, stride, depth - halo - z)
            cuda.syncthreads()  # the planes that these replace have been used
            cell = np.int32(split(z + halo, _STRETCH + halo)[1] * pitch + lane)
            for group in range(0, RUN, TAPS):
                write_planes(values, group, shared, cell)
                cell = onward(cell, ring_size)
            cuda.syncthreads()
            source = advance(source, np.int64(_STRETCH) * stride)
            prefetch_run(source, stride, depth - halo - z - _STRETCH)
            if z >= made:
                continue

            cell = np.int32(split(z, _STRETCH + halo)[1] * pitch + lane)
            for group in range(TAPS, TAPS + RUN, TAPS):
                read_planes(values, group, shared, cell)
                cell = onward(cell, ring_size)
            for at in range(run_numbers):
                sums[at] = 0
            for tap in range(0, halo, TAPS):
                for at in range(run_numbers):
                    values[at] = values[at + tap_numbers]
                read_planes(values, RUN, shared, cell)
                read_planes(factors, 0, shared, np.int32(ring_size + tap * pitch + lane))
                cell = onward(cell, ring_size)
                add_products(sums, values, factors, gain)

            out = advance(first, np.int64(z) * stride)
            for i in range(RUN):
                for k in range(width):
                    vector[k] = sums[i * width + k]
                if z + i < made:
                    store(out, vector)
                out = advance(out, stride)

    return sum_planes
