"""Hands a job's blocks to a crew, a few at a time, and puts the finished store in its place."""

import itertools
import queue
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

from gpufilt.engine.cluster.tasks import Done, Work
from gpufilt.engine.cluster.tiling import Tiling
from gpufilt.engine.job import Job
from gpufilt.engine.report import Listener, Report
from gpufilt.formats.zarr.array import Level
from gpufilt.formats.zarr.ngff_write import Ranges, widen
from gpufilt.formats.zarr.store import losses, open_store
from gpufilt.stencils.regions import Region, Shape, grid_shape, tile_count, tiles, whole

TICK_SECONDS = 0.1

Submit = Callable[[int, Region], Future[Done]]
"""Starts the task for a region of a level."""


class Crew(ABC):
    """Whoever runs a job's tasks."""

    @abstractmethod
    def prepare(self, job: Job, folder: Path, report: Report) -> Tiling:
        """Get ready to write into `folder`, or refuse the job, and say how to cut it."""

    @abstractmethod
    def take(self, work: Work) -> Submit:
        """Learn what the tasks have in common."""

    @abstractmethod
    def window(self) -> int:
        """How many tasks should be under way now. Raises if none of them can end."""


def write_store(job: Job, crew: Crew, report: Report, listener: Listener) -> None:
    report.warn(*losses(job.output.info, job.source))
    probes = job.sections.probes() if job.sections else []
    with open_store(job.output, job.source) as store:
        tiling = crew.prepare(job, store.folder, report)
        store.create_levels(tiling.chunks)
        work = Work(job.plan, job.output.path, tuple(store.levels), tuple(grid for grid, _ in probes))
        submit = crew.take(work)
        blocks = list(itertools.accumulate(store.levels, _block_of_level, initial=tiling.block))[1:]
        total = sum(tile_count(level.shape, block) for level, block in zip(store.levels, blocks, strict=True))

        finished = 0
        ranges: Ranges = {}
        # A level reads the one before, so it starts when that is complete.
        for number, (level, block) in enumerate(zip(store.levels, blocks, strict=True)):
            futures = (submit(number, region) for region in tiles(whole(level.shape), block))
            with closing(results_of(futures, crew.window)) as results:
                for done in results:
                    if done:
                        finished += 1
                        widen(ranges, done.ranges)
                        for outcome in done.outcomes:
                            report.add(outcome)
                        for probe, place, voxels in done.samples:
                            probes[probe][1][:, *place] = voxels
                    listener.advanced(finished, total)
        keeps_values = job.plan.keeps_scale and not report.clipped
        store.finish(ranges, keeps_values)


def _block_of_level(finer: Shape, level: Level) -> Shape:
    """The whole chunks that are made from about one block of the level before."""
    counts = grid_shape(grid_shape(finer, level.factors), level.chunks)
    return tuple(count * side for count, side in zip(counts, level.chunks, strict=True))


def results_of(
    futures: Iterator[Future[Done]], window: Callable[[], int]
) -> Generator[Done | None, None, None]:
    """As they end, and None at each tick without one. Only a window of tasks exists at any time."""
    pending: set[Future[Done]] = set()
    ended: queue.SimpleQueue[Future[Done]] = queue.SimpleQueue()
    try:
        while True:
            for future in itertools.islice(futures, max(0, window() - len(pending))):
                pending.add(future)
                future.add_done_callback(ended.put)
            if not pending:
                return
            try:
                future = ended.get(timeout=TICK_SECONDS)
            except queue.Empty:
                yield None
            else:
                pending.remove(future)
                yield future.result()
    finally:
        for future in pending:
            future.cancel()
