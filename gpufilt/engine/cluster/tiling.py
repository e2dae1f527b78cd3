"""The output's chunks, and the blocks of whole chunks that tasks work on. Nothing here touches a voxel."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gpufilt.engine.memory import MIB
from gpufilt.formats import Source
from gpufilt.formats.zarr.array import COPIES_IN_CODEC
from gpufilt.formats.zarr.ngff_write import channel_axes
from gpufilt.formats.zarr.source import MOST_CODEC_THREADS, ZarrSource
from gpufilt.stencils.plans import Plan
from gpufilt.stencils.regions import Shape, tile_count
from gpufilt.stencils.types import Triple

CHUNK_VOXELS = 1 << 20
CHUNK_DEPTH = 64
HUGE_VOXELS = 1 << 36  # from here on chunks are twice as long each way, or they would be millions of files
SMALLEST_CHUNK_VOXELS = 1 << 14  # to which a tight budget shrinks them
LARGEST_INHERITED_CHUNK = 64 * MIB
LAYER_BYTES = 128 * MIB  # of the whole planes that fill one layer of chunks

TASK_BYTES = 32 * MIB
"""Enough to hide the cost of a task. A block grows further only to read less around it."""
LANE_BYTES = 256 * MIB
"""What each task of a worker with many threads gets by default."""
TASKS_PER_LANE = 4
"""So that no lane idles long at the end."""


@dataclass(frozen=True)
class Tiling:
    chunks: Shape
    block: Shape
    lanes: int  # tasks that fit in the budget at once


@dataclass(frozen=True)
class BlockNeeds:
    """What the memory of a job's tasks depends on. Between `fewest_lanes` and `lanes` run at once."""

    source: Source
    plan: Plan
    scratch: Callable[[Plan, Triple], int]  # a back end's `host_scratch`
    threads: int  # of one task
    lanes: int
    fewest_lanes: int

    @property
    def least(self) -> int:
        return self.fewest_lanes * min(map(self._least_for, self._chunk_choices))

    @property
    def reasonable(self) -> int:
        return max(self.lanes * LANE_BYTES, self.fewest_lanes * self._least_for(self._chunk_choices[0]))

    def memory(self, block: Shape, chunks: Shape) -> int:
        """The most bytes that one task holds."""
        info, plan = self.source.info, self.plan
        around = dict(zip(info.axes, self._with_halo(block), strict=True))
        chunk_bytes = math.prod(chunks) * plan.output_dtype.itemsize
        writers = min(self.threads, MOST_CODEC_THREADS, tile_count(block, chunks))
        filtering = (
            math.prod(around.values()) * info.dtype.itemsize
            + math.prod(block) * plan.output_dtype.itemsize
            + self.scratch(plan, (around.get("Z", 1), around["Y"], around["X"]))
            + self.source.extra_memory
            + writers * COPIES_IN_CODEC * chunk_bytes
        )
        if not (isinstance(self.source, ZarrSource) and len(self.source.pyramid.arrays) > 1):
            return filtering
        # A chunk of a lower level, a part of the level before, and its sums in float64.
        return max(filtering, writers * ((COPIES_IN_CODEC + 2) * chunk_bytes + 12 * math.prod(chunks)))

    def tiling(self, budget: int, all_lanes: int) -> Tiling:
        """The best one within a budget of at least `least`, when `all_lanes` share the work."""
        chunks = next(
            each for each in self._chunk_choices if self.fewest_lanes * self._least_for(each) <= budget
        )
        lanes = min(self.lanes, budget // self._least_for(chunks))
        block = self._smallest_block(chunks)
        while larger := self._grown(block, chunks, budget // lanes, TASKS_PER_LANE * all_lanes):
            block = larger
        return Tiling(chunks, block, lanes)

    def _grown(self, block: Shape, chunks: Shape, memory: int, tasks: int) -> Shape | None:
        """The block, longer along the axis where that saves the most reading."""
        info = self.source.info
        is_mostly_halo = math.prod(self._with_halo(block)) > 2 * math.prod(block)
        is_small = math.prod(block) * info.dtype.itemsize < TASK_BYTES
        choices = [
            (*block[:axis], _longer(block[axis], chunks[axis], info.shape[axis]), *block[axis + 1 :])
            for axis in reversed(range(len(block)))
            if block[axis] < info.shape[axis]
        ]
        for larger in sorted(choices, key=self._reads_per_voxel):
            pays = is_small or self._reads_per_voxel(larger) < 0.98 * self._reads_per_voxel(block)
            leaves_enough = is_mostly_halo or tile_count(info.shape, larger) >= tasks
            if pays and leaves_enough and self.memory(larger, chunks) <= memory:
                return larger
        return None

    def _reads_per_voxel(self, block: Shape) -> float:
        """A halo costs the whole chunks that it reaches into."""
        info = self.source.info
        grain = self.source.array.chunks if isinstance(self.source, ZarrSource) else (1,) * len(block)
        reads = 1.0
        for side, halo, step, length in zip(block, self._halo, grain, info.shape, strict=True):
            extra = 2 * -(-halo // step) * step + (step - math.gcd(side, step))
            reads *= 1 + extra * (-(-length // side) - 1) / length
        return reads

    @cached_property
    def _halo(self) -> Shape:
        reach = dict(zip("ZYX", self.plan.halo, strict=True))
        return tuple(reach.get(axis, 0) for axis in self.source.info.axes)

    def _with_halo(self, block: Shape) -> Shape:
        sides = zip(block, self._halo, self.source.info.shape, strict=True)
        return tuple(min(side + 2 * halo, length) for side, halo, length in sides)

    def _smallest_block(self, chunks: Shape) -> Shape:
        """Only a Zarr can be read in parts of planes."""
        info = self.source.info
        return (
            chunks
            if isinstance(self.source, ZarrSource)
            else chunks[: len(info.leading_axes)] + info.plane_shape
        )

    def _least_for(self, chunks: Shape) -> int:
        return self.memory(self._smallest_block(chunks), chunks)

    @cached_property
    def _chunk_choices(self) -> list[Shape]:
        return list(_chunk_choices(self.source, self.plan.output_dtype.itemsize))


def _longer(side: int, chunk: int, length: int) -> int:
    """The next side, in whole chunks, that cuts the axis into fewer and even parts."""
    total, now = -(-length // chunk), side // chunk
    parts = max(1, min(-(-total // now) - 1, total * 4 // (5 * now)))
    return min(length, -(-total // parts) * chunk)


def _chunk_choices(source: Source, itemsize: int) -> Iterator[Shape]:
    """The best first, then ever smaller ones."""
    info = source.info
    zoom = 2 if math.prod(info.shape) >= HUGE_VOXELS else 1
    depth = min(CHUNK_DEPTH * zoom, info.size("Z"))

    def of_depth(depth: int) -> Shape:
        side = 1 << (math.isqrt(CHUNK_VOXELS * zoom**3 // depth).bit_length() - 1)
        return tuple(
            min({"Z": depth, "Y": side, "X": side}.get(axis, 1), info.size(axis)) for axis in info.axes
        )

    if isinstance(source, ZarrSource):
        folded = channel_axes(info.axes) if len(channel_axes(info.axes)) > 1 else ""
        sides = zip(info.axes, source.array.chunks, info.shape, strict=True)
        chunks = tuple(1 if axis in folded else min(side, length) for axis, side, length in sides)
        # A shard's inner chunks would be too many files.
        if source.is_sharded or math.prod(chunks) * itemsize > LARGEST_INHERITED_CHUNK:
            chunks = of_depth(depth)
    else:
        while depth > 1:
            if depth * info.plane_bytes <= LAYER_BYTES:
                yield of_depth(depth)
            depth = 1 << ((depth - 1).bit_length() - 1)
        chunks = of_depth(1)
    yield chunks
    while math.prod(chunks) > SMALLEST_CHUNK_VOXELS:
        axis = chunks.index(max(chunks))
        chunks = (*chunks[:axis], -(-chunks[axis] // 2), *chunks[axis + 1 :])
        yield chunks
