"""One input, from its open source to its finished output."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpufilt import formats
from gpufilt.backends.base import Outcome
from gpufilt.engine.blocks import Done, Sweep, Taker, run_task, timing
from gpufilt.engine.planner import Work
from gpufilt.engine.preview.sections import Sections
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.runner import Runner, drain
from gpufilt.filters.pipeline import Pipeline
from gpufilt.formats import OutputPlan, Sink, Source
from gpufilt.stencils.regions import Block, tile_count, tiles, whole


class Tap(NamedTuple):
    """Something that wants every block: `take` runs where the block is, and `accept` here, on its receipt."""

    take: Taker
    accept: Callable[[Any], object]


@dataclass
class Job:
    source: Source
    runner: Runner
    report: Report
    listener: Listener
    _done: int = 0
    _total: int = 0

    def write(self, pipeline: Pipeline, output: OutputPlan, preview: Path | None) -> None:
        """The output and the preview appear whole or not at all."""
        source, runner, shape = self.source, self.runner, self.source.info.shape
        grains = {grain: output.memory(grain) for grain in output.grains}
        cut = runner.prepare(
            Work(pipeline, shape, shape, grains, output.ordered, source.grain, source.extra_memory)
        )
        self.report.notes += filter(None, [cut.note])
        with self.listener.undisturbed(), contextlib.ExitStack() as outputs:
            taps = (
                [outputs.enter_context(self._previewing(preview, output.options.command))] if preview else []
            )
            with timing(writing := Outcome(), "write"):
                sink = outputs.enter_context(output.open(cut.grain))
            taps.append(Tap(functools.partial(_store, sink), sink.acknowledge))
            rounds = sink.rounds(cut.block)
            self._total = tile_count(shape, cut.block) + sum(count for count, _ in rounds)
            start = runner.start(
                Sweep(pipeline, tuple(tap.take for tap in taps)), getattr(sink, "folder", None)
            )
            self._drain(map(start, tiles(whole(shape), cut.block)), taps)
            for _, tasks in rounds:
                self._drain((runner.submit(functools.partial(run_task, task)) for task in tasks), [])
            with timing(writing, "write"):
                sink.finish(pipeline.keeps_scale and not self.report.total("clipped"))
                outputs.close()
        self.report.add(writing)

    def _drain(self, futures: Iterable[Future[Done]], taps: list[Tap]) -> None:
        def ended(done: Done | None) -> None:
            if done:
                self._done += 1
                self.report.add(*done.outcomes)
                for tap, receipt in zip(taps, done.receipts, strict=True):
                    tap.accept(receipt)
            self.listener.advanced(self._done, self._total)

        drain(iter(futures), self.runner.window, ended)

    @contextlib.contextmanager
    def _previewing(self, path: Path, title: str) -> Iterator[Tap]:
        from gpufilt.engine.preview.picture import draw_preview

        formats.refuse_writing_to_inputs(path, self.source.info.files)
        sections = Sections(self.source.info)
        # Opened first, so that a preview that cannot be written is known before the work.
        with formats.atomic_file(path) as file:
            yield Tap(sections.sampler(), sections.fill)
            draw_preview(sections, title).save(file, "PNG")


def _store(sink: Sink, before: Block, after: Block) -> Any:
    return sink.write(after.region, after.voxels)
