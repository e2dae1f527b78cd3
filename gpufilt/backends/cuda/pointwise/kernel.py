"""The pointwise kernel. A thread loads a short run of each input, computes, and stores its run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.primitives import advance
from gpufilt.backends.cuda.kernels.unroll import unrolled
from gpufilt.backends.cuda.kernels.voxels import converter, report
from gpufilt.backends.cuda.pointwise.launches import PointwiseSpec, Strided
from gpufilt.backends.cuda.pointwise.runs import movers


@device_function
def _pointer_to(array: Strided, z: int, y: int, x: int) -> Any:
    return advance(array.data, z * array.z_stride + y * array.y_stride + x * array.x_stride)


def build(spec: PointwiseSpec) -> Callable[..., None]:
    run, threads, cell_count = spec.run, spec.threads, spec.run * len(spec.sources)
    compute, voxel = np.dtype(spec.compute).type, np.dtype(spec.target).type
    calculate = unrolled(spec.program, spec.compute, plane_pitch=run, row_pitch=0)
    convert, flags = converter(np.dtype(compute), np.dtype(voxel)), len(spec.program.outputs) > 1
    is_aligned, _, store_run = movers(run, spec.target)
    are_aligned, load_runs, load_voxels = _loaders(run, spec.sources)

    def pointwise(sources: Any, target: Strided, counts: Any, shape: Any, numbers: Any) -> None:
        depth, height, width = shape
        row, x = divmod(
            np.uint64(cuda.blockIdx.x * threads + cuda.threadIdx.x), np.uint64((width + run - 1) // run)
        )
        plane, row = divmod(row, np.uint64(height))
        z, y, first = np.int64(plane), np.int64(row), np.int64(x) * run
        if z >= depth:
            return
        length = min(run, width - first)

        cells = cuda.local.array(cell_count, compute)
        if length == run and are_aligned(sources, z, y, first):
            load_runs(sources, z, y, first, cells)
        else:
            load_voxels(sources, z, y, first, length, cells)

        results, voxels = cuda.local.array(2, compute), cuda.local.array(run, voxel)
        clipped = flagged = 0
        for i in range(run):
            calculate(cells, i, numbers, results, results)
            voxels[i], was_clipped = convert(results[0])
            clipped += 1 if was_clipped and i < length else 0
            flagged += 1 if flags and results[1] == 0 and i < length else 0

        start = _pointer_to(target, z, y, first)
        if length == run and target.x_stride == 1 and is_aligned(start):
            store_run(start, voxels)
        else:
            for i in range(run):
                if i < length:
                    advance(start, i * target.x_stride)[0] = voxels[i]
        report(counts, clipped, flagged)

    return pointwise


def _loaders(run: int, dtypes: tuple[str, ...]) -> tuple[Any, Any, Any]:
    """Device functions for inputs of those types: whether wide loads suit, those loads, and single ones.

    Each calls its like for the inputs before the last, since Numba cannot loop over a tuple of mixed types.
    """
    if not dtypes:
        return (
            device_function(lambda sources, z, y, x: True),
            device_function(lambda sources, z, y, x, cells: None),
            device_function(lambda sources, z, y, x, length, cells: None),
        )
    last, (is_aligned, load_run, _) = len(dtypes) - 1, movers(run, dtypes[-1])
    others_aligned, load_other_runs, load_other_voxels = _loaders(run, dtypes[:-1])

    @device_function
    def are_aligned(sources: Any, z: int, y: int, x: int) -> bool:
        own = (sources[last].x_stride == 1) & is_aligned(_pointer_to(sources[last], z, y, x))
        return own & others_aligned(sources, z, y, x)

    @device_function
    def load_runs(sources: Any, z: int, y: int, x: int, cells: Any) -> None:
        voxels = load_run(_pointer_to(sources[last], z, y, x))
        load_other_runs(sources, z, y, x, cells)
        for i in range(run):
            cells[last * run + i] = voxels[i]

    @device_function
    def load_voxels(sources: Any, z: int, y: int, x: int, length: int, cells: Any) -> None:
        load_other_voxels(sources, z, y, x, length, cells)
        for i in range(run):
            cells[last * run + i] = _pointer_to(sources[last], z, y, x + min(i, length - 1))[0]

    return are_aligned, load_runs, load_voxels
