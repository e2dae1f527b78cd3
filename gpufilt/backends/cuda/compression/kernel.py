"""Copies chunks out of a block as `Framing` describes. The grid's Y is the chunk, and a thread is a voxel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda
from gpufilt.backends.cuda.compression.specs import PLACE_ITEMS, LayOut
from gpufilt.backends.cuda.kernels.primitives import advance, split
from gpufilt.core.framing import MOST_AXES


def build(spec: LayOut) -> Callable[..., None]:
    threads, voxel_bytes = spec.threads, spec.voxel_bytes

    def lay_out(block: Any, places: Any, sides: Any, voxels: int, run: int, out: Any, pitch: int) -> None:
        """A chunk has so many `voxels`, and a whole frame a `run` of them."""
        number = np.int32(cuda.blockIdx.x * threads + cuda.threadIdx.x)
        if number >= voxels:
            return
        source, strides = block
        place = advance(places, cuda.blockIdx.y * PLACE_ITEMS)
        offset, rest, is_inside = place[0], number, True
        for axis in range(MOST_AXES - 1, -1, -1):
            rest, index = split(rest, sides[axis])
            offset += index * strides[axis]
            is_inside = is_inside and index < place[1 + axis]
        voxel = np.uint64(advance(source, offset)[0]) if is_inside else np.uint64(0)

        in_run = split(number, run)[1]
        first = np.int64(number - in_run)
        target = advance(out, cuda.blockIdx.y * pitch + first * voxel_bytes + in_run)
        for byte in range(voxel_bytes):
            value = voxel >> np.uint64(8 * byte) & np.uint64(0xFF)
            advance(target, byte * min(np.int64(run), voxels - first))[0] = np.uint8(value)

    return lay_out
