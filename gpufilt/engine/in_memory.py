"""Runs passes over arrays, whose blocks are views. They are cut only to bound the scratch, or to overlap."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from gpufilt.backends.base import Backend
from gpufilt.core.projections import Projection
from gpufilt.core.regions import Block, Region, shape_of
from gpufilt.engine.blocks import Consumer, Done, Pass, Taker, run_block
from gpufilt.engine.kept import Keeper
from gpufilt.engine.memory import BLOCK_BYTES, MIB, Memory, memory_allowance
from gpufilt.engine.passes import Passes, moments_of
from gpufilt.engine.planner import Planner
from gpufilt.engine.progress import Progress
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Ended, Prepared, Runner, drain
from gpufilt.engine.sources import ArraySource, Source
from gpufilt.engine.tiling import Route, Tiling
from gpufilt.engine.work import Work

_LARGE_BLOCK_BYTES = 128 * MIB
_NEGLIGIBLE_BYTES = 64 * MIB  # less than the interpreter and its libraries take
_NOBODY = Listener()


class ArrayPasses:
    """A `PassMaker`. A pass of one block is just run: planning it would take as long as a GPU does."""

    can_measure = True

    def __init__(self, backend: Backend, report: Report) -> None:
        self._backend, self._report = backend, report

    @functools.cached_property
    def _in_blocks(self) -> Passes:
        return Passes(ArrayRunner(self._backend), Keeper(), self._report, _NOBODY, Progress(_NOBODY, 0, 0))

    def _is_one_block(self, pass_: Pass) -> bool:
        if self._backend.is_resident:
            return True
        voxels = max(math.prod(pass_.sources[0].shape), math.prod(shape_of(pass_.region)))
        return voxels * pass_.pipeline.output_dtype.itemsize <= BLOCK_BYTES

    def _run(self, pass_: Pass, target: Block | None, takers: Sequence[Taker] = ()) -> Done:
        pass_ = Pass(pass_.pipeline, pass_.sources, pass_.region, target, tuple(takers))
        return run_block(pass_, self._backend, pass_.region, self._backend.new_array)

    def scan(self, pass_: Pass, consumers: Sequence[Consumer], activity: str) -> None:
        if not self._is_one_block(pass_):
            self._in_blocks.scan(pass_, consumers, activity)
            return
        done = self._run(pass_, None, [consumer.take for consumer in consumers])
        for consumer, receipt in zip(consumers, done.receipts, strict=True):
            consumer.accept(receipt)

    def fill(self, pass_: Pass, target: Block) -> None:
        if self._is_one_block(pass_):
            self._report.add(*self._run(pass_, target).outcomes)
        else:
            self._in_blocks.fill(pass_, target, "")

    def keep(self, pass_: Pass, activity: str) -> Source:
        kept = Block.of_whole(self._backend.new_array(shape_of(pass_.region), pass_.pipeline.output_dtype))
        self.fill(pass_, kept)
        return ArraySource(kept)

    def project(self, pass_: Pass, projection: Projection, activity: str) -> dict[str, Source]:
        if not self._is_one_block(pass_):
            work = Work.of_any_blocks(pass_, projection)
            if ArrayRunner(self._backend).tiling(work).block != work.wanted:  # or merging would only copy
                return self._in_blocks.project(pass_, projection, activity)
        done = self._run(
            pass_, None, [lambda before, after, backend: moments_of(projection, after.voxels, backend)]
        )
        self._report.add(*done.outcomes)
        return {name: ArraySource.of(voxels) for name, voxels in done.receipts[0].items()}

    def release(self, source: Source) -> None:
        """An array goes with the last reference to it."""


class ArrayRunner(Runner):
    kept_memory = math.inf

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def start(self) -> int:
        return 1

    def prepare(self, work: Work, held_bytes: int, listener: Listener) -> Prepared:
        return Prepared(self.tiling(work), [], self._backend.name, self._backend.description)

    def tiling(self, work: Work) -> Tiling:
        backend, whole = self._backend, Tiling(work.wanted, next(iter(work.sink_chunks)), 1, work.wanted)
        # Several blocks let a GPU's copies and kernels overlap, and a result that is not kept stay small.
        is_cut = backend.concurrency > 1 or work.pass_.needs_result_buffer
        planner = Planner(
            work, backend, backend.concurrency, block_bytes=_LARGE_BLOCK_BYTES if is_cut else math.inf
        )
        needed = planner.memory(whole) if work.block_bytes(work.wanted) <= planner.block_bytes else math.inf
        if needed <= _NEGLIGIBLE_BYTES:
            return whole  # which spares reading the process's limits
        memory = Memory(None, memory_allowance())
        return whole if needed <= memory.budget(0) else planner.tiling(memory)  # a search takes milliseconds

    def run(
        self,
        work: Work,
        tiling: Tiling,
        finished: Collection[Region],
        ended: Ended,
        iterated: Callable[[int], None],
    ) -> None:
        pass_, backend = work.pass_, self._backend
        regions = (
            [pass_.region]
            if tiling.block == work.wanted
            else Route(pass_.region, tiling.block, tiling.column)
        )
        tasks = (
            functools.partial(run_block, pass_, backend, region, backend.new_array) for region in regions
        )
        self.run_tasks(tasks, tiling.in_flight, ended)

    def run_tasks(self, tasks: Iterable[Callable[[], Done]], in_flight: int, ended: Ended) -> None:
        if in_flight == 1:
            for task in tasks:
                ended(task())
            return
        with ThreadPoolExecutor(in_flight, "gpufilt_block") as pool:
            drain(map(pool.submit, tasks), lambda: in_flight, ended)
