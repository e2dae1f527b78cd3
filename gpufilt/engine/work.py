"""What a tiling of a pass would cost, in memory and in repeated reading. `planner.py` chooses by these."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

from gpufilt.backends.base import Backend, Outcome
from gpufilt.core.plans import Plan
from gpufilt.core.projections import Projection
from gpufilt.core.regions import Shape, grid_shape, shape_of, trailing_box, with_halo
from gpufilt.engine.blocks import Pass
from gpufilt.engine.sources import Source
from gpufilt.engine.tiling import Tiling
from gpufilt.filters.shared.pipeline import Pipeline
from gpufilt.formats.shared.parallel import threads_each

_SMALLEST_BLOCK = 1024  # voxels, for a sink that would take even single ones
_MERGING_COST = 3
"""Merging a block's moments takes as long as reading this many times their bytes."""


@dataclass(frozen=True)
class Work:
    """A pass, and what its sink needs."""

    pass_: Pass
    sink_chunks: Mapping[Shape, int]
    """The sink takes whole chunks of one of these shapes, the best first, and holds so many bytes."""
    ordered: bool = False  # the sink takes only blocks that follow each other in C order
    compresses: bool = False  # the sink has the back end compress its chunks
    projection: Projection | None = None  # if that is the sink
    binnings: tuple[Pipeline, ...] = ()  # with which its consumers make a pyramid's levels

    @classmethod
    def of_any_blocks(cls, pass_: Pass, projection: Projection | None = None) -> "Work":
        return cls(pass_, {trailing_box(shape_of(pass_.region), _SMALLEST_BLOCK): 0}, projection=projection)

    @cached_property
    def wanted(self) -> Shape:
        return shape_of(self.pass_.region)

    @property
    def signature(self) -> Hashable:
        """Equal for work that needs the same kernels and tiling, as that on a batch's like inputs does."""
        pass_, sink = (
            self.pass_,
            (tuple(self.sink_chunks.items()), self.ordered, self.compresses, self.projection),
        )
        sources = tuple(
            (each.shape, each.dtype, each.chunk_shape, each.threads, each.reading_memory)
            for each in pass_.sources
        )
        return pass_.pipeline, pass_.region, pass_.needs_result_buffer, sources, sink

    @property
    def plans(self) -> list[Plan]:
        """Those that need kernels."""
        return [
            *self.pass_.pipeline.compiled_plans,
            *(self.projection.plans.values() if self.projection else ()),
            *(plan for binning in self.binnings for plan in binning.compiled_plans),
        ]

    def load_kernels(self, backend: Backend) -> list[Outcome]:
        if self.compresses:
            backend.prepare_to_compress(self.pass_.pipeline.output_dtype)
        return list(map(backend.prepare, self.plans))

    @cached_property
    def streamed(self) -> list[Source]:
        """The sources that are read in step with the first, chunk by chunk."""
        sources = self.pass_.sources
        return [source for source in sources if source.chunk_shape and source.shape == sources[0].shape]

    @cached_property
    def source_chunk(self) -> Shape | None:
        """The largest of their chunks. None for arrays."""
        chunks = [source.chunk_shape for source in self.streamed if source.chunk_shape]
        return tuple(map(max, zip(*chunks, strict=True))) or None

    @property
    def decodes(self) -> bool:
        """Whether the sources' chunks are more than single rows, which are stored raw or cost little."""
        chunk = self.source_chunk
        return bool(chunk and max(chunk[: self.pass_.pipeline.kind.axes.index("X")]) > 1)

    def block_bytes(self, block: Shape) -> float:
        """Of a block's source without its halo, or of its result if that is larger."""
        pipeline = self.pass_.pipeline
        read = math.prod(pipeline.demands[0].scale) * pipeline.kind.dtype.itemsize
        return math.prod(block) * max(read, pipeline.output_dtype.itemsize)

    def buffer_bytes(self, block: Shape) -> int:
        """Of all that a block is read into and filtered into."""
        pipeline, size = self.pass_.pipeline, 0
        for place, demand in pipeline.demands.items():
            if (source := self.pass_.sources[place]).chunk_shape:
                size += math.prod(demand.largest(block, source.shape)) * source.dtype.itemsize
        if self.pass_.needs_result_buffer:
            size += math.prod(block) * pipeline.output_dtype.itemsize
        return size

    def memory(self, tiling: Tiling, backend: Backend, filtering: int) -> int:
        """The most bytes beside the cache, while so many blocks are in the back end at once."""
        block, sources = tiling.block, self.pass_.sources
        reading = max(
            each.reading_memory // each.threads * threads_each(each.threads, tiling.in_flight)
            for each in sources
        )
        each_block = self.buffer_bytes(block) + reading + self._projecting_bytes(block, backend)
        if self.binnings:  # the next level's share of the block is at most half
            each_block += math.prod(block) * self.pass_.pipeline.output_dtype.itemsize // 2
        if self.compresses:
            each_block += backend.compressing_scratch(
                math.prod(block) * self.pass_.pipeline.output_dtype.itemsize
            )
        writing = self.sink_chunks[tiling.sink_chunk] * (1 if self.ordered else tiling.in_flight)
        plans = self.pass_.pipeline.compiled_plans
        scratch = max((backend.host_scratch(plan, block, sources[0].shape) for plan in plans), default=0)
        return tiling.in_flight * each_block + writing + filtering * scratch

    def _projecting_bytes(self, block: Shape, backend: Backend) -> int:
        """A block's moments, the totals that they are merged with, and the back end's scratch."""
        if not self.projection:
            return 0
        flat = self.projection.flattened_shape(block)
        scratch = max(backend.host_scratch(plan, flat, block) for plan in self.projection.plans.values())
        return 3 * math.prod(flat) * self._moment_bytes + scratch

    @cached_property
    def _moment_bytes(self) -> int:
        return (
            sum(plan.output_dtype.itemsize for plan in self.projection.plans.values())
            if self.projection
            else 0
        )

    def read_ratio(self, block: Shape, chunk: Shape | None = None) -> float:
        """The voxels that are read for each one that is needed, if only whole chunks of that shape can be."""
        pipeline, ratio = self.pass_.pipeline, 1.0
        scales, halos = pipeline.demands[0]
        for axis, (side, length) in enumerate(zip(block, self.wanted, strict=True)):
            step = chunk[axis] if chunk else 1
            # What is read twice at each seam: the chunks under both halos, and the one that the seam cuts.
            twice: float = (
                2 * -(-halos[axis] // step) * step + step - math.gcd(math.ceil(side * scales[axis]), step)
            )
            if self.projection and pipeline.kind.axes[axis] == self.projection.axis:
                twice += _MERGING_COST * self._moment_bytes / pipeline.kind.dtype.itemsize
            seams = -(-length // side) - 1
            ratio *= 1 + twice * seams / (length * scales[axis])
        return ratio

    def cache_needed(self, tiling: Tiling) -> int:
        """The bytes that are decoded between two blocks' reading of one chunk."""
        chunk, pipeline = self.source_chunk, self.pass_.pipeline
        if not (chunk and self.decodes):
            return 0
        demand, block = pipeline.demands[0], tiling.block
        counts = grid_shape(tiling.column, block)
        for axis, step in enumerate(chunk):
            shares_chunks = demand.halo[axis] or block[axis] * demand.scale[axis] % step
            if counts[axis] > 1 and shares_chunks:
                # The next block along this axis comes only after a whole layer of the column.
                layers = 1 + tiling.in_flight // math.prod(counts[axis + 1 :])
                box = (*block[:axis], layers * block[axis], *tiling.column[axis + 1 :])
                shape = self.pass_.sources[0].shape
                touched = with_halo(demand.largest(box, shape), tuple(side - 1 for side in chunk), shape)
                return math.prod(touched) * sum(source.dtype.itemsize for source in self.streamed)
        return 0

    def shared_sources(self, threads: int, cache_bytes: int) -> tuple[Source, ...]:
        """The pass's sources, with so many threads for each read, and the cache divided among them."""
        voxel_bytes = sum(source.dtype.itemsize for source in self.streamed)
        return tuple(
            source.shared(
                threads, cache_bytes * source.dtype.itemsize // voxel_bytes if source in self.streamed else 0
            )
            for source in self.pass_.sources
        )
