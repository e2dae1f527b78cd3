"""The pointwise kernel. A thread loads a short run of each input, computes, and stores its run.

In a row that does not suit wide accesses, a warp's threads take every so many voxels instead, so that their
narrow accesses still lie side by side.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.primitives import advance
from gpufilt.backends.cuda.kernels.unroll import unrolled
from gpufilt.backends.cuda.kernels.voxels import converter, pointer_to, report
from gpufilt.backends.cuda.pointwise.launches import PointwiseSpec
from gpufilt.backends.cuda.pointwise.runs import movers
from gpufilt.backends.cuda.specs import Strided

_WARP = 32


def build(spec: PointwiseSpec) -> Callable[..., None]:
    run, threads, cell_count = spec.run, spec.threads, spec.run * len(spec.sources)
    compute, voxel = np.dtype(spec.compute).type, np.dtype(spec.target).type
    calculate = unrolled(spec.program, spec.compute, plane_pitch=run, row_pitch=0)
    convert, flags = converter(np.dtype(compute), np.dtype(voxel)), len(spec.program.outputs) > 1
    is_aligned, _, store_run = movers(run, spec.target)
    are_aligned, load_runs, load_voxels = _loaders(run, spec.sources)

    def pointwise(sources: Any, target: Strided, counts: Any, shape: Any, numbers: Any) -> None:
        depth, height, width = shape
        runs = (width + run - 1) // run
        row, x = divmod(np.uint64(cuda.blockIdx.x * threads + cuda.threadIdx.x), np.uint64(runs))
        plane, row = divmod(row, np.uint64(height))
        z, y, first = np.int64(plane), np.int64(row), np.int64(x) * run
        if z >= depth:
            return
        step, is_wide = np.int64(1), target.x_stride == 1 and is_aligned(pointer_to(target, z, y, 0))
        if not (is_wide and are_aligned(sources, z, y)):
            lane = np.int64(x) & (_WARP - 1)
            first, step, is_wide = (
                first - lane * (run - 1),
                min(runs - np.int64(x) + lane, np.int64(_WARP)),
                False,
            )
        left = np.int32(min(width - first, run * step))  # how far the thread's voxels reach
        is_wide = is_wide and left == run

        cells = cuda.local.array(cell_count, compute)
        if is_wide:
            load_runs(sources, z, y, first, cells)
        else:
            load_voxels(sources, z, y, first, step, left, cells)

        results, voxels = cuda.local.array(2, compute), cuda.local.array(run, voxel)
        clipped = flagged = 0
        for i in range(run):
            calculate(cells, i, numbers, results, results)
            voxels[i], was_clipped = convert(results[0])
            clipped += 1 if was_clipped and i * step < left else 0
            flagged += 1 if flags and results[1] == 0 and i * step < left else 0

        start = pointer_to(target, z, y, first)
        if is_wide:
            store_run(start, voxels)
        else:
            for i in range(run):
                if i * step < left:
                    advance(start, i * step * target.x_stride)[0] = voxels[i]
        report(counts, clipped, flagged)

    return pointwise


def _loaders(run: int, dtypes: tuple[str, ...]) -> tuple[Any, Any, Any]:
    """Device functions for inputs of those types: if wide loads suit a row, those loads, and single ones.

    Each calls its like for the inputs before the last, since Numba cannot loop over a tuple of mixed types.
    """
    if not dtypes:
        return (
            device_function(lambda sources, z, y: True),
            device_function(lambda sources, z, y, x, cells: None),
            device_function(lambda sources, z, y, x, step, left, cells: None),
        )
    last, (is_aligned, load_run, _) = len(dtypes) - 1, movers(run, dtypes[-1])
    others_aligned, load_other_runs, load_other_voxels = _loaders(run, dtypes[:-1])

    @device_function
    def are_aligned(sources: Any, z: int, y: int) -> bool:
        own = (sources[last].x_stride == 1) & is_aligned(pointer_to(sources[last], z, y, 0))
        return own & others_aligned(sources, z, y)

    @device_function
    def load_runs(sources: Any, z: int, y: int, x: int, cells: Any) -> None:
        voxels = load_run(pointer_to(sources[last], z, y, x))
        load_other_runs(sources, z, y, x, cells)
        for i in range(run):
            cells[last * run + i] = voxels[i]

    @device_function
    def load_voxels(sources: Any, z: int, y: int, x: int, step: int, left: int, cells: Any) -> None:
        load_other_voxels(sources, z, y, x, step, left, cells)
        start, stride = pointer_to(sources[last], z, y, x), step * sources[last].x_stride
        for i in range(run):
            cells[last * run + i] = advance(start, i * stride if i * step < left else 0)[0]

    return are_aligned, load_runs, load_voxels
