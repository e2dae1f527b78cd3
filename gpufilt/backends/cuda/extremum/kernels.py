"""The device code of minima and maxima: their two ends, and the sweep over global memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.extremum.specs import SHARE, WARP, Extremes, Sweeping
from gpufilt.backends.cuda.kernels.primitives import advance
from gpufilt.backends.cuda.kernels.voxels import infinity_key, pointer_to, read, report
from gpufilt.backends.cuda.rank import keys
from gpufilt.backends.cuda.rank.specs import Ranks
from gpufilt.backends.cuda.windows.specs import KernelInput, KernelOutput


def _orienter(ends: Extremes) -> Any:
    """A device function that, if need be, turns the key of a float into that of its negative."""
    if not ends.negates:
        return device_function(lambda number: number)
    key = np.dtype(ends.work).type
    infinity = key(infinity_key(8 * key().itemsize))
    return device_function(lambda number: key(infinity - number))


def loader(ends: Extremes) -> Any:
    to_key, orient = keys.loader(Ranks(ends.source, ends.target, ends.work)), _orienter(ends)
    return device_function(lambda voxel: orient(to_key(voxel)))


def finisher(ends: Extremes, straight: bool) -> Any:
    finish, orient = keys.finisher(Ranks(ends.source, ends.target, ends.work), straight), _orienter(ends)
    return device_function(lambda target, result, own: finish(target, orient(result), own))


def build(spec: Sweeping) -> Callable[..., None]:
    gather = _padder(spec) if spec.pads else _gatherer(spec)
    key, joins, largest = np.dtype(spec.ends.work).type, spec.joins, spec.ends.op == "max"
    finish = device_function(lambda target, result, own: (result, False, False))
    if spec.finishes:
        finish = finisher(spec.ends, False)

    def sweep(source: KernelInput, target: KernelOutput, offsets: Any) -> None:
        _, y, z = cuda.grid(3)
        x = np.int32(cuda.blockIdx.x * (WARP * SHARE) + cuda.threadIdx.x)
        if x >= target.width or y >= target.height or z >= target.depth:
            return
        extremes = cuda.local.array(SHARE, key)
        gather(source, target, offsets, z, y, x, extremes)
        first, clipped = pointer_to(target, z, y, x), 0
        for i in range(SHARE):
            if x + i * WARP < target.width:
                voxel, extreme = advance(first, i * WARP * target.x_stride), extremes[i]
                if joins:
                    extreme = max(extreme, key(voxel[0])) if largest else min(extreme, key(voxel[0]))
                voxel[0], was_clipped, _ = finish(target, extreme, extreme)
                clipped += 1 if was_clipped else 0
        report(target.counts, clipped, 0)

    return sweep


def _padder(spec: Sweeping) -> Any:
    to_key = loader(spec.ends)

    @device_function
    def pad(
        source: KernelInput, target: KernelOutput, offsets: Any, z: int, y: int, x: int, out: Any
    ) -> None:
        for i in range(SHARE):
            out[i] = to_key(read(source, z, y, min(x + i * WARP, target.width - 1)))

    return pad


def _gatherer(spec: Sweeping) -> Any:
    """Its source is a table, with room after it for a share that overhangs the last row."""
    key, largest = np.dtype(spec.ends.work).type, spec.ends.op == "max"
    neutral = key(0 if largest else np.iinfo(key).max)

    @device_function
    def gather(
        source: KernelInput, target: KernelOutput, offsets: Any, z: int, y: int, x: int, out: Any
    ) -> None:
        """`offsets` has how many numbers follow, and then z, y and x of each."""
        corner = source.z_index[z] * source.z_stride + source.y_index[y] * source.y_stride + source.x_index[x]
        for i in range(SHARE):
            out[i] = neutral
        for at in range(1, offsets[0], 3):
            offset = offsets[at] * source.z_stride + offsets[at + 1] * source.y_stride + offsets[at + 2]
            row = advance(source.data, corner + offset)
            for i in range(SHARE):
                cell = key(row[i * WARP])
                out[i] = max(out[i], cell) if largest else min(out[i], cell)

    return gather
