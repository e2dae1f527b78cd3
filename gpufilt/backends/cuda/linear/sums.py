"""The two ends of a linear kernel: voxels into terms, and sums into voxels."""

from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import device_function
from gpufilt.backends.cuda.kernels.primitives import fma, numpy_nan
from gpufilt.backends.cuda.kernels.voxels import converter
from gpufilt.backends.cuda.linear.specs import Sums
from gpufilt.backends.cuda.windows.specs import KernelOutput


def loader(ends: Sums) -> Any:
    work = np.dtype(ends.work).type
    as_it_is, presence = ends.reads == "value", ends.reads == "presence"

    @device_function
    def term(voxel: Any) -> Any:
        if as_it_is:
            return work(voxel)
        return work(0) if voxel != voxel else work(1) if presence else work(voxel)

    return term


def finisher(ends: Sums, straight: bool) -> Any:
    compute = np.dtype(ends.compute or ends.work).type
    convert = converter(np.dtype(compute), np.dtype(ends.target))
    if straight and ends.work == ends.target == np.dtype(compute).name == "float32":
        convert = device_function(lambda value: (numpy_nan(value), False))
    scaled, relaxed = ends.finish == "gain", ends.finish == "relax"

    @device_function
    def finish(target: KernelOutput, total: Any, own: Any) -> tuple[Any, bool, bool]:
        value = compute(total)
        if scaled:
            value = compute(value * target.gain)
        if relaxed:
            value = fma(target.gain, fma(-target.centre_weight, own, value), compute(own))
        voxel, clipped = convert(value)
        return voxel, clipped, False

    return finish
