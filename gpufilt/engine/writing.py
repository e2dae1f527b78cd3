"""The passes that write a job's output, which appears whole or not at all."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpufilt.backends.base import Backend, Outcome
from gpufilt.core.regions import Block, Region, Shape, grid_shape, relative_to, shape_of, whole
from gpufilt.engine.blocks import Consumer, Pass, timing
from gpufilt.engine.execution import activity_of
from gpufilt.engine.kept import KeptArray, KeptFiles
from gpufilt.engine.passes import Passes
from gpufilt.engine.pyramids import Blank, LowerLevel, lower_levels
from gpufilt.engine.resuming import Journal
from gpufilt.engine.segments import effort_of
from gpufilt.engine.sources import Layout
from gpufilt.engine.tiling import Tiling
from gpufilt.engine.work import Work
from gpufilt.errors import LimitError, OutputError
from gpufilt.formats import OutputPlan, Sink

Binned = KeptArray | KeptFiles | None
"""Where the next level waits for its pass. None if it is not made while the one before is written."""


class _Prepared(NamedTuple):
    """A pass into a sink, ready to run."""

    work: Work
    tiling: Tiling
    sink_chunk: Shape  # along the output's axes
    binned: Binned = None


def write_output(
    passes: Passes,
    pass_: Pass,
    output: OutputPlan,
    consumers: Sequence[Consumer] = (),
    journal: Journal | None = None,
) -> None:
    # The output lacks the axes of which only one voxel is left.
    as_output = Layout.by_letters(pass_.region, pass_.pipeline.kind.axes, output.info.axes)
    levels, report = lower_levels(output), passes.report
    if levels:
        efforts = [effort_of(level.copying, whole(level.shape)) for level in levels]
        passes.progress.expect(effort_of(pass_.pipeline, pass_.region) + sum(efforts), efforts[-1])

    second = levels[0] if levels else None
    if journal and journal.tiling:  # the same blocks as before, so that each is finished or not
        block, chunk = journal.tiling
        binnings = tuple(each.binning for each in levels[:1])
        work = Work(pass_, {block: output.memory(chunk)}, compresses=output.takes_frames, binnings=binnings)
        tiling = passes.prepare(work)._replace(block=block)
        second = binned = None  # the finished blocks will not pass, so the level is read back
    else:
        memory = {chunk: output.memory(chunk) for chunk in output.chunk_shapes}
        work = Work(pass_, memory, output.ordered, output.takes_frames)
        work, tiling, chunk, binned = _prepare(passes, work, as_output, output, second)

    with passes.listener.undisturbed(), ExitStack() as opened:
        if journal:
            journal.begin(tiling.block, chunk)
        with timing(writing := Outcome(), "write"):
            output = replace(output, writers=tiling.in_flight)
            sink = opened.enter_context(output.open(chunk))
        with ExitStack() as scratch:
            binned = binned or _in_files(passes, second, sink, as_output.pick(tiling.block), output, scratch)
            storing = Consumer(functools.partial(_store, sink, as_output), sink.acknowledge)
            consumers = [storing, *_binning(second, binned, as_output), *consumers]
            _write_result(passes, work, tiling, sink, as_output, consumers, journal)
            del consumers  # or the second level would stay in memory after its pass
            for level in levels:
                binned = _write_level(passes, output, sink, levels[level.number - 1 :], binned, scratch)
        with timing(writing, "write"):
            sink.finish(bool(report.chain and report.chain.keeps_scale) and not report.total("clipped"))
            opened.close()
    report.add(writing)


def _write_result(
    passes: Passes,
    work: Work,
    tiling: Tiling,
    sink: Sink,
    as_output: Layout,
    consumers: list[Consumer],
    journal: Journal | None,
) -> None:
    """The pass that filters, and writes the full resolution."""
    finished: frozenset[Region] = frozenset()
    if journal:
        checksum = functools.partial(_checksum, sink, as_output)
        finished = journal.replay(sink, checksum, passes, tiling.in_flight)
        consumers.append(Consumer(functools.partial(_checksum_of_block, sink, as_output), _ignore))
    passes.run(
        replace(work, pass_=replace(work.pass_, folder=sink.folder)),
        tiling,
        consumers,
        activity_of(work.pass_.pipeline),
        is_last=not sink.lower_levels,
        finished=finished,
        on_done=journal.record if journal else _ignore,
    )


def _write_level(
    passes: Passes,
    output: OutputPlan,
    first: Sink,
    levels: Sequence[LowerLevel],
    binned: Binned,
    scratch: ExitStack,
) -> Binned:
    """The first of these levels. Returns where the next one is."""
    level, following = levels[0], levels[1] if len(levels) > 1 else None
    finer, sink = [first, *first.lower_levels][level.number - 1 : level.number + 1]
    source = binned or Blank(level.shape, output.info.dtype)
    pass_ = Pass(level.copying, (source,), whole(level.shape), folder=first.folder)
    as_it_is = Layout.by_letters(pass_.region, output.info.axes, output.info.axes)
    work = Work(pass_, {sink.chunk_shape: output.memory(first.chunk_shape)}, compresses=output.takes_frames)
    filling = []
    if not binned:
        work = replace(work, binnings=(level.binning,))
        filling = [Consumer(functools.partial(level.fill, finer), _ignore)]

    with passes.report.of_no_step():
        work, tiling, _, next_binned = _prepare(passes, work, as_it_is, output, following)
        next_binned = next_binned or _in_files(passes, following, first, tiling.block, output, scratch)
        storing = Consumer(functools.partial(_store_level, sink), sink.acknowledge)
        consumers = [*filling, storing, *_binning(following, next_binned, as_it_is)]
        passes.run(work, tiling, consumers, "writing the pyramid", is_last=not following)
    passes.release(source)
    return next_binned


def _prepare(
    passes: Passes, work: Work, as_output: Layout, output: OutputPlan, following: LowerLevel | None
) -> _Prepared:
    """The work's chunks are along the output's axes. The `following` level is kept in memory if it fits."""
    as_result = Layout.by_letters((), output.info.axes, work.pass_.pipeline.kind.axes)
    chunks: dict[Shape, Shape] = {}  # the sink's, by the shape of which the planner is to make blocks
    for chunk in work.sink_chunks:
        for unit in (following.in_whole_boxes(chunk), chunk) if following else (chunk,):
            chunks.setdefault(as_result.pick(unit), chunk)
    memory: Mapping[Shape, int] = {unit: work.sink_chunks[chunk] for unit, chunk in chunks.items()}
    binnings = (*work.binnings, following.binning) if following else work.binnings
    work = replace(work, sink_chunks=memory, binnings=binnings)
    tiling = passes.prepare(work)
    unit = tiling.sink_chunk

    if following and following.is_whole_boxes(as_output.pick(unit)):
        # It must leave most of the memory to the blocks, which would else repeat their halos.
        needed = max(2 * following.size, work.buffer_bytes(unit) + memory[unit])
        leaves_room = needed <= passes.runner.kept_memory
        if leaves_room and (kept := passes.keeper.in_memory(*following.room)):
            # What is kept may make the blocks smaller, but not the output's chunks.
            work = replace(work, sink_chunks={unit: memory[unit]})
            return _Prepared(work, passes.prepare(work), chunks[unit], kept)
    return _Prepared(work, tiling, chunks[unit])


def _in_files(
    passes: Passes,
    level: LowerLevel | None,
    first: Sink,
    block: Shape,
    output: OutputPlan,
    scratch: ExitStack,
) -> KeptFiles | None:
    if not level or not level.is_whole_boxes(block):
        return None
    if first.folder:
        return scratch.enter_context(level.in_files(first.folder, block, output.path))
    # The output is on a server, and a cluster's workers need then share no disk.
    if passes.runner.kept_memory:
        with suppress(LimitError, OutputError):
            return passes.keeper.on_disk(*level.room, grid_shape(block, level.factors))
    return None


def _binning(level: LowerLevel | None, binned: Binned, layout: Layout) -> list[Consumer]:
    if level and binned:
        return [Consumer(functools.partial(_bin, level, binned, layout), _ignore)]
    return []


def _ignore(receipt: object) -> None:
    pass


def _place_in_output(layout: Layout, region: Region) -> Region:
    relative = relative_to(region, layout.part)
    return tuple(relative[axis] for axis in layout.order if axis is not None)


def _store(sink: Sink, layout: Layout, before: Block, after: Block, backend: Backend) -> Any:
    place = _place_in_output(layout, after.region)
    return sink.write(place, np.ascontiguousarray(after.voxels).reshape(shape_of(place)), backend.compress)


def _store_level(sink: Sink, before: Block, after: Block, backend: Backend) -> Any:
    return sink.write(after.region, after.voxels, backend.compress)


def _bin(
    level: LowerLevel,
    kept: KeptArray | KeptFiles,
    layout: Layout,
    before: Block,
    after: Block,
    backend: Backend,
) -> None:
    place = _place_in_output(layout, after.region)
    level.take(kept, place, after.voxels.reshape(shape_of(place)), backend)


def _checksum(sink: Sink, layout: Layout, region: Region) -> int | None:
    return sink.checksum(_place_in_output(layout, region))


def _checksum_of_block(
    sink: Sink, layout: Layout, before: Block, after: Block, backend: Backend
) -> int | None:
    return _checksum(sink, layout, after.region)
