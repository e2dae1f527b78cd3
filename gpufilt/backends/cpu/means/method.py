"""A weighted mean marches with a ring of planes, and each block of outputs loops over the box's offsets."""

import numpy as np

from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.compiler.task import MAX_BLOCK_SIDE, FinalStep, RegisterBlock
from gpufilt.backends.cpu.family import Types
from gpufilt.backends.cpu.tiles.methods import Fields, Ring
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Workers
from gpufilt.stencils.means import MeanBlock, numbers_of
from gpufilt.stencils.stages import WeightedMean

_MOST_CELLS = 400  # of a block: a longer routine leaves the cache of decoded instructions
_OPERATION_NANOSECONDS = 0.15


def mean_stage(stage: WeightedMean, inputs: Types, output: np.dtype, workers: Workers) -> TiledStage:
    (voxel,), work = inputs, stage.biases.dtype
    planes = MAX_BLOCK_SIDE if stage.patch[0] > 1 else 1
    shared = MeanBlock.of(stage, planes, MAX_BLOCK_SIDE).within(_MOST_CELLS)
    block = RegisterBlock(shared.planes, shared.rows, host_processor().vector_bytes // work.itemsize)
    final = FinalStep("copy", work, output, voxel.itemsize)
    kernels = {
        "load": CpuKernel("tiles.copies:load", (voxel, "value", work)),
        "finish": CpuKernel("means.routine:weighted_means", (shared, block, final)),
    }
    offsets = np.indices(stage.biases.shape, np.int64).reshape(3, -1).T.copy()
    constants: Fields = {"table": numbers_of(stage), "first_table": offsets, "count": len(offsets)}
    nanoseconds = _OPERATION_NANOSECONDS * shared.operations * len(offsets) / block.lanes
    share = min(1, 0.1 / nanoseconds)
    return TiledStage(
        Ring(stage, voxel, work, block, final, kernels, constants, nanoseconds, (share,) * 3), workers
    )
