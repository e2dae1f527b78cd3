"""Which kernel runs a weighted mean, and on what tile. Measured on an H100 with tests/benchmarks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufilt.backends.cuda.linear.specs import Sums
from gpufilt.backends.cuda.specs import round_up
from gpufilt.backends.cuda.windows.scheduling import Scheduler, Step
from gpufilt.backends.cuda.windows.specs import WEIGHT_VECTOR, HeldTile, WindowSpec
from gpufilt.backends.layouts import ZYX, along
from gpufilt.core.graph import Program, marching
from gpufilt.core.means import MeanBlock, numbers_of
from gpufilt.core.regions import Shape
from gpufilt.core.stages import Local, WeightedMean
from gpufilt.core.types import Triple

_MOST_CELLS = 400  # of a thread's block, which is unrolled: more take too long to compile
_SMALL_PATCH = 27
_LOCAL_STEPS = 32  # of a thread. Before them it takes a few that only fill its registers

# The best first, and then those for halos that leave less of the shared memory.
_DEEP_TILES = (8, 16, 32), (8, 8, 32), (4, 8, 32), (4, 8, 8)


class Means(Sums):
    def numbers(self, part: Any) -> tuple[float, ...]:
        return 0, 0, 0, 0


@dataclass(frozen=True)
class PlainMean(WindowSpec):
    builder = "means.kernels:build_plain"

    block: MeanBlock
    box: Triple

    def operand_values(self, part: WeightedMean, axes: Triple) -> np.ndarray:
        return np.pad(numbers_of(part), ((0, 0), (0, WEIGHT_VECTOR - 2)))

    def operations(self, part: WeightedMean) -> float:
        return 10 * self.block.operations * part.biases.size


@dataclass(frozen=True)
class TiledMean(PlainMean, HeldTile):
    """Each thread makes one block of outputs, and neighbouring threads lie along X."""

    builder = "means.kernels:build_tiled"

    @property
    def threads(self) -> int:
        return self.outputs // self.block.outputs

    @property
    def shared_bytes(self) -> int:
        return self.cells * self.cell_bytes

    def operations(self, part: WeightedMean) -> float:
        return self.block.operations * part.biases.size


class MeanScheduler(Scheduler):
    stage: WeightedMean

    @property
    def ends(self) -> Means:
        return Means(self.source, self.target, self.stage.biases.dtype.name)

    def plain(self) -> list[Step]:
        return [Step(PlainMean(self.ends, MeanBlock.of(self.stage), self._box), self.stage)]

    def tiled(self) -> list[Step] | None:
        if self._block.cells > _MOST_CELLS:
            return None
        flat = [(1, warps * self._block.rows, 32) for warps in (8, 4)]
        tiles = [self.tile] if self.tile else _DEEP_TILES if self.stage.window[0] > 1 else flat
        spec = next(filter(self.fits, map(self._on_tile, tiles)), None)
        return [Step(spec, self.stage, ZYX, spec.depth)] if spec else None

    @property
    def _box(self) -> Triple:
        depth, height, width = self.stage.biases.shape
        return depth, height, width

    @property
    def _block(self) -> MeanBlock:
        """The more outputs a thread makes, the fewer cells it loads for each, until its registers run out."""
        stage = self.stage
        is_heavy = stage.omit_nan or stage.biases.itemsize > 4
        outputs = 8 if is_heavy else 32 if math.prod(stage.patch) <= _SMALL_PATCH else 16
        planes, rows = (4, outputs // 4) if stage.window[0] > 1 else (1, outputs // 2)
        return MeanBlock.of(stage, planes, rows).within(_MOST_CELLS)

    def _on_tile(self, tile: Triple) -> TiledMean:
        (depth, height, width), best = tile, self._block
        block = best._replace(planes=min(best.planes, depth), rows=min(best.rows, height))
        sides = round_up(height, block.rows), width, round_up(depth, block.planes)
        registers = 168 if block.outputs > 16 else 128
        return TiledMean(self.ends, self.stage.window, *sides, block, self._box, registers=registers)


@dataclass(frozen=True)
class LocalMarch(WindowSpec):
    """A thread steps along the kernel's Z, and carries what its windows have in common in registers."""

    builder = "means.kernels:build_local"

    step: Program
    window: Triple
    offset_type: str  # of voxels within a plane

    def operand_values(self, part: Local, axes: Triple) -> np.ndarray:
        return np.zeros(1, part.compute)  # its numbers are in the program

    def operations(self, part: Local) -> float:
        return len(self.step.nodes) + 20 * math.prod(self.window[1:])

    def geometry(self, shape: Shape, tile_depth: int) -> tuple[Triple, Triple]:
        rows, columns = (1 << (side - 1).bit_length() for side in shape[1:])
        height = min(rows, self.threads // min(columns, 64))
        width = min(columns, self.threads // height)
        return (tile_depth, height, width), (width, height, 1)


class LocalScheduler(Scheduler):
    def plain(self) -> list[Step]:
        stage, ends = self.stage, Means(self.source, self.target, self.stage.compute.name)
        assert stage.mode != "constant", "the kernel reads a voxel for every cell"
        axes = self.usual_march_axes(stage)
        window = along(stage.window, axes)
        nodes = (
            node._replace(place=along(node.place, axes)) if node.op == "cell" else node
            for node in stage.program.nodes
        )
        step = marching(replace(stage.program, nodes=tuple(nodes)), planes=window[0], stride=1)
        spec = LocalMarch(ends, step, window, self.stepping["offset_type"], registers=128)
        return [Step(spec, stage, axes, _LOCAL_STEPS)]

    tiled = plain
