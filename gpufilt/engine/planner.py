"""Chooses the tiling of a pass: the shape of its blocks, and how many are under way at once.

It looks for the tiling that repeats the least work within the memory budget. Work is repeated in two ways:
neighbouring blocks both read and filter their halos, and both decode the chunks that they share. The rules:

1. A block is made of the sink's chunks. It starts as a slab that is long on the last axes, because files are
   quickest in long unbroken runs.
2. It grows until it has `BLOCK_BYTES` and reads at most 4/3 of the voxels that it needs.
3. If memory is short, fewer blocks run at once, rather than that each reads over twice what it needs.
4. The memory that is left caches decoded chunks. If a layer of chunks across the image does not fit there,
   the blocks go in columns that are narrow enough, or else grow, whichever decodes less.
5. If memory is still left, more blocks run at once.
6. A stage that wants whole volumes gets them, whenever the process can hold one.

`work.py` says what a tiling costs. Nothing here touches a voxel.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpufilt.backends.base import IN_BLOCKS, Backend
from gpufilt.core.regions import Shape, tile_count
from gpufilt.engine.memory import BLOCK_BYTES, MIB, Memory, default_budget, format_size
from gpufilt.engine.tiling import Tiling
from gpufilt.engine.work import Work
from gpufilt.messages import Message

GOOD_READ_RATIO, TOLERABLE_READ_RATIO = 4 / 3, 2
BLOCKS_PER_THREAD = 4  # at the least, so that no thread idles long at the end
_SLAB_BYTES = (8 * MIB, MIB, 128 << 10, 16 << 10, 0)  # tried in turn: thinner slabs leave room for halos
_GOOD_DECODING_RATIO = 1.4  # a lower one would not make up for the cost of smaller blocks
_LEAST_GAIN = 0.98  # a block that is large enough grows only if that cuts its read ratio to this share

Fits = Callable[[Shape], bool]


@dataclass(frozen=True)
class Cluster:
    """The cluster of which the planner's machine is one worker."""

    workers: int  # each wants a column of its own
    threads: int  # of all workers
    sharers: int = 1  # the workers whose caches come out of this one budget


@dataclass(frozen=True)
class Planner:
    work: Work
    backend: Backend
    in_flight: int  # that keep the machine busy. A cluster's worker always runs that many, memory or not
    most_in_flight: int = 0  # if there is memory left for more
    block_bytes: float = BLOCK_BYTES
    cluster: Cluster | None = None

    def tiling(self, memory: Memory) -> Tiling:
        """Raises LimitError if even one of the sink's smallest chunks is too large."""
        work = self.work
        least = {chunk: self.memory(self._tiling_of(chunk, chunk, 1)) for chunk in work.sink_chunks}
        best_chunk = next(iter(least))
        tolerable = self._grown(best_chunk, best_chunk, 0, TOLERABLE_READ_RATIO, lambda block: True)
        tolerable_bytes = self.memory(self._tiling_of(tolerable, best_chunk, 1))
        usual = max(default_budget(max(self.in_flight, self.most_in_flight)), tolerable_bytes)
        wants_volumes = any(work.pass_.pipeline.whole_volume_reach) and not self.cluster
        budget = memory.budget(min(least.values()), memory.allowance if wants_volumes else usual)
        chunk = next(each for each in least if least[each] <= budget)

        tiling = self._as_requested(chunk)
        if not tiling and wants_volumes:
            tiling = next(
                (each for each in self._whole_volumes(min(usual, budget)) if self.memory(each) <= budget),
                None,
            )
        tiling = tiling or self._least_decoding(chunk, budget)

        notes = []
        if any(
            plan.splits_volumes(tiling.block, work.pass_.sources[0].shape)
            for plan in work.pass_.pipeline.plans
        ):
            notes.append(IN_BLOCKS)
        if budget < tolerable_bytes and work.read_ratio(tiling.block) > 2 * TOLERABLE_READ_RATIO:
            advice = "blocks are so thin that most work is repeated: {--memory:{size}} or more is faster"
            notes.append(Message(advice, size=format_size(tolerable_bytes)))
        cache_bytes = max(0, min(self._cache_room(tiling, budget), work.cache_needed(tiling)))
        return tiling._replace(cache_bytes=cache_bytes, notes=tuple(notes))

    def memory(self, tiling: Tiling) -> int:
        filtering = tiling.in_flight if self.cluster else min(tiling.in_flight, self.backend.concurrency)
        return self.work.memory(tiling, self.backend, filtering)

    def _tiling_of(self, block: Shape, chunk: Shape, in_flight: int) -> Tiling:
        """In one column, and with no more blocks in flight than there are."""
        wanted = self.work.wanted
        in_flight = self.in_flight if self.cluster else min(in_flight, tile_count(wanted, block))
        return Tiling(block, chunk, in_flight, wanted)

    def _as_requested(self, chunk: Shape) -> Tiling | None:
        """GPUFILT_BLOCK_SHAPE, such as 2x3x5, lets a test put seams into a small image."""
        if not (requested := os.environ.get("GPUFILT_BLOCK_SHAPE")):
            return None
        sides = ([1] * len(chunk) + [int(side) for side in requested.split("x")])[-len(chunk) :]
        block = [
            min(-(-side // step) * step, n)
            for side, step, n in zip(sides, chunk, self.work.wanted, strict=True)
        ]
        if self.work.ordered:
            first = next((axis for axis, side in enumerate(block) if side > 1), len(block))
            block[first + 1 :] = self.work.wanted[first + 1 :]
        return self._tiling_of(tuple(block), chunk, self.in_flight)

    # Rules 1 to 3: the block

    def _fitted(self, chunk: Shape, budget: int, decoded: Shape | None = None) -> Tiling:
        """With the most blocks in flight that leave each a tolerable read ratio, or else with the best ratio.

        `decoded` is the source's chunk, if no cache will hold it, so that each block pays for whole ones.
        """
        ratios = {}
        for in_flight in [self.in_flight] if self.cluster else range(self.in_flight, 0, -1):

            def fits(block: Shape, in_flight: int = in_flight) -> bool:
                return self.memory(self._tiling_of(block, chunk, in_flight)) <= budget

            for slab in filter(fits, dict.fromkeys(self._slab(chunk, size) for size in _SLAB_BYTES)):
                block = self._grown(slab, chunk, self._enough_bytes(), GOOD_READ_RATIO, fits, decoded)
                tiling = self._tiling_of(block, chunk, in_flight)
                ratios[tiling] = self.work.read_ratio(block, decoded)
                if ratios[tiling] <= TOLERABLE_READ_RATIO:
                    return tiling
        return min(ratios, key=ratios.__getitem__)

    def _enough_bytes(self) -> float:
        """A cluster's tasks cost more each, but there must be enough of them for all its threads."""
        if not self.cluster:
            return self.block_bytes
        share = self.work.block_bytes(self.work.wanted) / (BLOCKS_PER_THREAD * self.cluster.threads)
        return min(2 * self.block_bytes, share)

    def _slab(self, chunk: Shape, size: float) -> Shape:
        """Whole chunks of about that many bytes, as long as can be along the last axes."""
        block = list(chunk)
        for axis, length in reversed(list(enumerate(self.work.wanted))):
            chunks = max(1, int(min(size, self._enough_bytes()) // self.work.block_bytes(tuple(block))))
            block[axis] = min(length, chunks * chunk[axis])
            if block[axis] < length:
                break
        return tuple(block)

    def _grown(
        self, box: Shape, step: Shape, size: float, ratio: float, fits: Fits, decoded: Shape | None = None
    ) -> Shape:
        """The box, lengthened by whole steps until it has that size and read ratio, or no longer fits."""
        work = self.work

        def ratio_of(shape: Shape) -> float:
            return work.read_ratio(shape, decoded)

        while True:
            is_small, now = work.block_bytes(box) < size, ratio_of(box)
            are_few = (
                self.cluster and tile_count(work.wanted, box) <= BLOCKS_PER_THREAD * self.cluster.threads
            )
            if not is_small and now <= (TOLERABLE_READ_RATIO if are_few else ratio):
                return box
            # The last axes come first, which leaves the fewest chunks waiting in the cache.
            longer = [
                (*box[:axis], _longer(box[axis], step[axis], work.wanted[axis]), *box[axis + 1 :])
                for axis in reversed(range(len(box)))
                if box[axis] < work.wanted[axis]
            ]
            if work.ordered:
                longer = longer[:1]
            elif not is_small:
                longer = [each for each in longer if ratio_of(each) < _LEAST_GAIN * now]
            if now > ratio:
                longer.sort(key=ratio_of)
            if (larger := next(filter(fits, longer), None)) is None:
                return box
            box = larger

    # Rules 4 and 5: the cache

    def _least_decoding(self, chunk: Shape, budget: int) -> Tiling:
        work = self.work
        in_columns: dict[Tiling, float] = {}  # each with the times that it decodes a chunk
        # Each attempt leaves more of the budget to the cache.
        with_small_blocks = replace(self, block_bytes=self.block_bytes / 4)
        for planner, share in (self, budget), (self, budget // 3), (with_small_blocks, budget):
            if share < self.memory(self._tiling_of(chunk, chunk, 1)):
                continue
            tiling = planner._fitted(chunk, share)
            is_alone = not self.cluster or self.cluster.workers == 1
            if not work.cache_needed(tiling) or (is_alone and self._cache_fits(tiling, budget)):
                return self._with_more_in_flight(tiling, budget)
            has_thin_halos = work.read_ratio(tiling.block) <= GOOD_READ_RATIO
            is_needed = min(in_columns.values(), default=math.inf) > _GOOD_DECODING_RATIO
            if has_thin_halos and is_needed and not work.ordered:
                tiling = self._with_more_in_flight(tiling._replace(column=tiling.block), budget // 3)
                tiling = self._with_widest_column(tiling, budget)
                in_columns[tiling] = work.read_ratio(tiling.column, work.source_chunk)
        large = self._fitted(chunk, budget, work.source_chunk)
        decodings = {large: work.read_ratio(large.block, work.source_chunk)} | in_columns
        return min(decodings, key=decodings.__getitem__)

    def _cache_room(self, tiling: Tiling, budget: int) -> int:
        return (budget - self.memory(tiling)) // (self.cluster.sharers if self.cluster else 1)

    def _cache_fits(self, tiling: Tiling, budget: int) -> bool:
        return self.work.cache_needed(tiling) <= self._cache_room(tiling, budget)

    def _with_more_in_flight(self, tiling: Tiling, budget: int) -> Tiling:
        most = min(self.most_in_flight, tile_count(self.work.wanted, tiling.block))
        busier = (tiling._replace(in_flight=count) for count in range(most, self.in_flight, -1))
        return next((each for each in busier if self._cache_fits(each, budget)), tiling)

    def _with_widest_column(self, tiling: Tiling, budget: int) -> Tiling:
        room, workers = self._cache_room(tiling, budget), self.cluster.workers if self.cluster else 1

        def fits(column: Shape) -> bool:
            are_enough = tile_count(self.work.wanted, column) >= workers
            return are_enough and self.work.cache_needed(tiling._replace(column=column)) <= room

        column = self._grown(tiling.block, tiling.block, math.inf, 1, fits, self.work.source_chunk)
        return tiling._replace(column=column)

    # Rule 6

    def _whole_volumes(self, shared_bytes: int) -> Iterator[Tiling]:
        """The best first. Several volumes are in flight only within `shared_bytes`."""
        work, pipeline = self.work, self.work.pass_.pipeline
        # Best is to be whole along the axes of the other steps' windows too, since that needs no halo.
        for reach, chunk in itertools.product((pipeline.halo, pipeline.whole_volume_reach), work.sink_chunks):
            is_whole = [
                bool(far) or axis in "YX" for far, axis in zip(reach, pipeline.kind.axes, strict=True)
            ]
            if work.ordered:
                is_whole = list(itertools.accumulate(is_whole, max))
            block = tuple(work.wanted[axis] if whole else chunk[axis] for axis, whole in enumerate(is_whole))
            affordable = shared_bytes // max(1, self.memory(self._tiling_of(block, chunk, 1)))
            yield self._tiling_of(block, chunk, max(1, min(self.in_flight, affordable)))


def _longer(side: int, step: int, length: int) -> int:
    """The next side, in whole steps, that cuts the axis into even parts: at least one fewer, or a fifth."""
    steps, now = -(-length // step), side // step
    parts = max(1, min(-(-steps // now) - 1, steps * 4 // (5 * now)))
    return min(length, -(-steps // parts) * step)
