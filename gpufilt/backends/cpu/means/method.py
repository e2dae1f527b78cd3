"""A weighted mean marches with a ring of planes, and each block of outputs loops over the box's offsets."""

import numpy as np

from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.compiler.task import MAX_BLOCK_ROWS, MAX_BLOCK_SIDE, FinalStep, RegisterBlock
from gpufilt.backends.cpu.family import Types
from gpufilt.backends.cpu.tiles.methods import Fields, Ring
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Workers
from gpufilt.core.means import MeanBlock, numbers_of
from gpufilt.core.stages import Local, WeightedMean

_MOST_CELLS = 1000  # of a block, which is unrolled
_OPERATION_NANOSECONDS = 0.2


def mean_stage(stage: WeightedMean, inputs: Types, output: np.dtype, workers: Workers) -> TiledStage:
    planes = MAX_BLOCK_SIDE if stage.patch[0] > 1 else 1
    rows = MAX_BLOCK_ROWS if planes == 1 and stage.patch[1] > 1 else MAX_BLOCK_SIDE  # which share their sums
    shared = MeanBlock.of(stage, planes, rows).within(_MOST_CELLS)
    offsets = np.indices(stage.biases.shape, np.int64).reshape(3, -1).T.copy()
    constants: Fields = {"table": numbers_of(stage), "first_table": offsets, "count": len(offsets)}
    final = FinalStep("copy", stage.biases.dtype, output, inputs[0].itemsize)
    block = _block(shared.planes, shared.rows, final)
    routine = CpuKernel("means.routine:weighted_means", (shared, block, final))
    operations = shared.operations * len(offsets)
    return TiledStage(_ring(stage, inputs[0], block, final, routine, constants, operations), workers)


def local_stage(stage: Local, inputs: Types, output: np.dtype, workers: Workers) -> TiledStage:
    final = FinalStep("copy", stage.compute, output, inputs[0].itemsize)
    # Windows that follow each other along their outermost side have the most in common.
    block = _block(MAX_BLOCK_SIDE, 1, final) if stage.window[0] > 1 else _block(1, MAX_BLOCK_ROWS, final)
    routine = CpuKernel("means.routine:local", (stage.program, block, final))
    return TiledStage(_ring(stage, inputs[0], block, final, routine, {}, len(stage.program.nodes)), workers)


def _block(planes: int, rows: int, final: FinalStep) -> RegisterBlock:
    return RegisterBlock(planes, rows, host_processor().vector_bytes // final.value.itemsize)


def _ring(
    stage: WeightedMean | Local,
    voxel: np.dtype,
    block: RegisterBlock,
    final: FinalStep,
    routine: CpuKernel,
    constants: Fields,
    operations: float,
) -> Ring:
    kernels = {"load": CpuKernel("tiles.copies:load", (voxel, "value", final.value)), "finish": routine}
    nanoseconds = _OPERATION_NANOSECONDS * operations / block.lanes
    share = min(1, 0.1 / nanoseconds)
    return Ring(stage, voxel, final.value, block, final, kernels, constants, nanoseconds, (share,) * 3)
