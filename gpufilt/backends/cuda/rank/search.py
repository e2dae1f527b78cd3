"""The tiled median for windows too large or sparse to sort: the global kernel's search, in shared memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.tiles import cell_reader, locator, placer
from gpufilt.backends.cuda.kernels.voxels import infinity_key, report, storer
from gpufilt.backends.cuda.rank.specs import Search
from gpufilt.backends.cuda.windows.specs import KernelInput, KernelOutput

TOGETHER = 4  # outputs that a thread searches for at once, sharing each look at the footprint


def build(spec: Search) -> Callable[..., None]:
    depth, height, width, threads = spec.depth, spec.height, spec.width, spec.threads
    (_, held_height, held_width), cells, outputs = spec.held, spec.cells, spec.outputs
    count, bits, floats, omit_nan = spec.count, spec.ends.key_bits, spec.ends.floats, spec.ends.omit_nan
    key = np.dtype(spec.ends.work).type
    first_nan = key(infinity_key(bits) + 1 if floats else 0)
    own_cell = spec.own_cell
    read_key, locate, place, store = (
        cell_reader(spec),
        locator(height, width),
        placer(spec),
        storer(spec.ends),
    )

    @device_function
    def count_below(shared: Any, footprint: Any, corners: Any, bounds: Any, below: Any) -> None:
        for i in range(TOGETHER):
            below[i] = 0
        for member in range(count):
            cell = footprint[member]
            for i in range(TOGETHER):
                below[i] += 1 if shared[np.uint32(corners[i] + cell)] < bounds[i] else 0

    cell_type = np.dtype(key)

    def median(source: KernelInput, target: KernelOutput, footprint: Any) -> None:
        """`footprint` holds each member's distance, in cells, from the window's corner."""
        shared = cuda.shared.array(0, cell_type)
        for cell in range(cuda.threadIdx.x, cells, threads):
            shared[cell] = read_key(source, target, cell)
        cuda.syncthreads()

        corners = cuda.local.array(TOGETHER, np.int32)
        numbers = cuda.local.array(TOGETHER, np.int32)
        below = cuda.local.array(TOGETHER, np.int32)
        trials = cuda.local.array(TOGETHER, key)
        clipped = replaced = 0
        for first in range(cuda.threadIdx.x, outputs, TOGETHER * threads):
            for i in range(TOGETHER):
                z, y, x = locate(min(first + i * threads, outputs - 1))
                corners[i], numbers[i], trials[i] = (z * held_height + y) * held_width + x, count, first_nan
            if floats:
                count_below(shared, footprint, corners, trials, numbers)
            for i in range(TOGETHER):
                trials[i] = 0
            for bit in range(bits - 1, -1, -1):
                for i in range(TOGETHER):
                    trials[i] |= key(1) << key(bit)
                count_below(shared, footprint, corners, trials, below)
                for i in range(TOGETHER):
                    if below[i] > footprint[count + numbers[i]]:
                        trials[i] ^= key(1) << key(bit)
            for i in range(TOGETHER):
                z, y, x = locate(first + i * threads)
                plane, row, column = place(z, y, x)
                if z < depth and plane < target.depth and row < target.height and column < target.width:
                    result = trials[i] if omit_nan or numbers[i] == count else first_nan
                    was_clipped, was_replaced = store(
                        target, plane, row, column, result, shared[corners[i] + own_cell]
                    )
                    clipped, replaced = clipped + was_clipped, replaced + was_replaced
        report(target.counts, clipped, replaced)

    return median
