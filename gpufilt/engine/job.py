"""The passes over one open input: those that measure, and the one that writes."""

import functools
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpufilt.backends.base import Outcome
from gpufilt.engine.blocks import Done, Sweep, Tap, run_task, timing
from gpufilt.engine.planner import Cut, Work
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Runner, drain
from gpufilt.filters.pipeline import Pipeline
from gpufilt.formats import OutputPlan, Sink, Source
from gpufilt.stencils.regions import Block, Region, Shape, shape_of, tile_count, tiles


@dataclass
class Job:
    source: Source
    wanted: Region  # the crop, or all of the image
    runner: Runner
    report: Report
    listener: Listener
    _done: int = 0
    _total: int = 0

    def scan(self, regions: list[Region], pipeline: Pipeline, tap: Tap) -> None:
        """A pass that stores nothing, and whose voxels are therefore not counted."""
        counts = self.report.counts.copy()
        for region in regions:
            self._sweep(pipeline, region, self._prepare(pipeline, region, {(1,) * len(region): 0}), [tap])
        self.report.counts = counts

    def write(
        self, pipeline: Pipeline, output: OutputPlan, previews: list[AbstractContextManager[Tap]]
    ) -> None:
        """The output and any preview appear whole or not at all."""
        # The output lacks the axes that a crop has left one voxel long.
        kept = [self.source.info.axes.index(axis) for axis in output.info.axes]
        grains = {self._along_input(grain, kept): grain for grain in output.grains}
        cut = self._prepare(
            pipeline,
            self.wanted,
            {each: output.memory(grain) for each, grain in grains.items()},
            output.ordered,
        )
        with self.listener.undisturbed(), ExitStack() as outputs:
            taps = list(map(outputs.enter_context, previews))
            with timing(writing := Outcome(), "write"):
                sink = outputs.enter_context(output.open(grains[cut.grain]))
            taps.append(Tap(functools.partial(_store, sink, self.wanted, kept), sink.acknowledge))
            rounds = sink.rounds(tuple(cut.block[axis] for axis in kept))
            self._sweep(
                pipeline,
                self.wanted,
                cut,
                taps,
                getattr(sink, "folder", None),
                sum(count for count, _ in rounds),
            )
            for _, tasks in rounds:
                self._drain((self.runner.submit(functools.partial(run_task, task)) for task in tasks), [])
            with timing(writing, "write"):
                sink.finish(pipeline.keeps_scale and not self.report.total("clipped"))
                outputs.close()
        self.report.add(writing)

    def _along_input(self, shape: Shape, kept: list[int]) -> Shape:
        return tuple(shape[kept.index(axis)] if axis in kept else 1 for axis in range(len(self.wanted)))

    def _prepare(
        self, pipeline: Pipeline, region: Region, grains: dict[Shape, int], ordered: bool = False
    ) -> Cut:
        source = self.source
        work = Work(
            pipeline,
            source.info.shape,
            shape_of(region),
            grains,
            ordered,
            source.grain,
            source.extra_memory,
        )
        cut = self.runner.prepare(work)
        if cut.note and cut.note not in self.report.notes:
            self.report.notes.append(cut.note)
        return cut

    def _sweep(
        self,
        pipeline: Pipeline,
        region: Region,
        cut: Cut,
        taps: list[Tap],
        folder: Path | None = None,
        later: int = 0,
    ) -> None:
        """`later` tasks will follow, which count towards the progress."""
        self._done, self._total = 0, tile_count(shape_of(region), cut.block) + later
        start = self.runner.start(Sweep(pipeline, tuple(tap.take for tap in taps)), folder)
        self._drain(map(start, tiles(region, cut.block, from_corner=True)), taps)

    def _drain(self, futures: Iterable[Future[Done]], taps: list[Tap]) -> None:
        def ended(done: Done | None) -> None:
            if done:
                self._done += 1
                self.report.add(*done.outcomes)
                for tap, receipt in zip(taps, done.receipts, strict=True):
                    tap.accept(receipt)
            self.listener.advanced(self._done, self._total)

        drain(iter(futures), self.runner.window, ended)


def _store(sink: Sink, wanted: Region, kept: list[int], before: Block, after: Block) -> Any:
    spans = ((after.region[axis], wanted[axis].start) for axis in kept)
    region = tuple(range(span.start - first, span.stop - first) for span, first in spans)
    return sink.write(region, after.voxels.reshape(shape_of(region)))
