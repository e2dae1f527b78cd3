"""The work on one block: read it with its halo, filter it, and hand it on. A cluster may do it twice."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpufilt.backends.base import Backend, Outcome
from gpufilt.core.regions import Block, Region, Shape, laps, shape_of
from gpufilt.engine.sources import NewArray, Source
from gpufilt.filters.shared.pipeline import Pipeline
from gpufilt.messages import Message

ALIGNMENT = 4096  # of the arrays that follow each other in a block's buffer
_VOXELS_LOOKED_AT = 1 << 18  # for overflow: looking at all of a large array would slow the quickest filters

Taker = Callable[[Block, Block, Backend], Any]
"""Is shown the source's block and the result's, wherever they are, and gives a small receipt. Picklable."""


class Consumer(NamedTuple):
    """Something that wants every block: `take` runs where the block is, and `accept` here, on its receipt."""

    take: Taker
    accept: Callable[[Any], object]


@dataclass(frozen=True)
class Pass:
    """Makes a region of a pipeline's result from its sources, block by block."""

    pipeline: Pipeline
    sources: tuple[Source, ...]
    region: Region
    target: Block | None = None  # if the result goes straight into an array
    takers: tuple[Taker, ...] = ()
    folder: Path | None = None  # into which a taker writes, wherever it runs

    @property
    def needs_result_buffer(self) -> bool:
        return not (self.target or self.pipeline.changes_nothing)


class Done(NamedTuple):
    """All that comes back from a block."""

    outcomes: list[Outcome]
    receipts: list[Any]  # one from each taker
    region: Region = ()


def run_block(
    pass_: Pass,
    backend: Backend,
    region: Region,
    new_array: NewArray = np.empty,
    filtering: contextlib.AbstractContextManager[Any] = contextlib.nullcontext(),  # noqa: B008 - it has no state
    await_turn: Callable[[], object] = lambda: None,
) -> Done:
    """Files, clusters and arrays all come through here.

    `filtering` is held while the back end works, and the takers wait until `await_turn` returns.
    """
    pipeline, reading = pass_.pipeline, time.perf_counter()
    blocks = _source_blocks(pass_, region, new_array)
    own = Outcome(seconds={"read": time.perf_counter() - reading})
    if pass_.target:
        out = pass_.target.part(region)
    elif pass_.needs_result_buffer:
        shape = pipeline.output_shape(pass_.sources[0].shape)
        out = Block(new_array(shape_of(region), pipeline.output_dtype), region, shape)
    else:
        out = blocks[0].part(region)
    outcomes = []
    if pass_.target or pass_.needs_result_buffer:
        with filtering:
            outcomes = filter_block(pipeline, backend, blocks, out)
    own.warnings = tuple(warning for source in pass_.sources for warning in source.warnings)
    if isinstance(out.voxels, np.ndarray):
        own.warnings += _overflow_warnings(pipeline, blocks[0].voxels, out.voxels, pass_.sources[0])
    await_turn()
    writing = time.perf_counter()
    receipts = [take(blocks[0], out, backend) for take in pass_.takers]
    own.seconds["write"] = time.perf_counter() - writing
    return Done([*outcomes, own], receipts, region)


def expect_block(pass_: Pass, region: Region) -> None:
    """Tell the sources what that block will read."""
    shapes = [source.shape for source in pass_.sources]
    for place, needed in pass_.pipeline.source_regions(region, shapes).items():
        for _, inside in laps(needed, shapes[place]):
            pass_.sources[place].expect(inside)


def _source_blocks(pass_: Pass, region: Region, new_array: NewArray) -> list[Block]:
    sources = pass_.sources
    if not any(source.chunk_shape for source in sources):  # arrays give all that they hold
        return [source.block(region, new_array) for source in sources]
    regions = pass_.pipeline.source_regions(region, [source.shape for source in sources])
    unread = Block(None, (), ())  # a second image of a later step
    return [
        source.block(regions[place], new_array) if place in regions else unread
        for place, source in enumerate(sources)
    ]


def filter_block(pipeline: Pipeline, backend: Backend, sources: Sequence[Block], out: Block) -> list[Outcome]:
    outcomes = []
    for plan, part in pipeline.parts(out):
        if plan.is_copy and isinstance(part.voxels, np.ndarray):
            part.voxels[...] = sources[0].view(part.region)
        else:
            outcomes.append(backend.filter(plan, sources, part))
    return outcomes


def _overflow_warnings(
    pipeline: Pipeline, before: np.ndarray, after: np.ndarray, source: Source
) -> tuple[str, ...]:
    """Kernels do not look for overflow, which only extreme values cause."""
    if before.dtype.kind != "f" or not pipeline.adds_voxels:
        return ()
    if source.chunk_shape is None:
        some_rows = slice(0, None, 1 + before.size // _VOXELS_LOOKED_AT)
        before = before[(slice(None),) * pipeline.kind.axes.index("Y") + (some_rows,)]
    huge = float(np.finfo(before.dtype).max) ** 0.8
    if not (np.fmax.reduce(before, None) > huge or np.fmin.reduce(before, None) < -huge):
        return ()
    if np.isfinite(after).all() or not (np.isfinite(before) & ((before > huge) | (before < -huge))).any():
        return ()
    warning = Message(
        "Values beyond {huge:.0e} may have overflowed {dtype} in a sum, giving infinity or NaN. "
        "If they stand for missing data, make them NaN and use {--nan:omit}",
        huge=huge,
        dtype=before.dtype.name,
    )
    return (warning,)


def run_task(task: Callable[[], Any]) -> Done:
    """Work that is no block, such as checking a finished one. What it returns is its receipt."""
    with timing(outcome := Outcome(), "write"):
        receipt = task()
    return Done([outcome], [receipt])


@contextlib.contextmanager
def timing(outcome: Outcome, stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    outcome.seconds[stage] = outcome.seconds.get(stage, 0) + time.perf_counter() - start


def carving(buffer: np.ndarray) -> NewArray:
    """Gives arrays that lie one after the other in a buffer of bytes."""
    used = 0

    def new_array(shape: Shape, dtype: np.dtype) -> np.ndarray:
        nonlocal used
        start, size = used, math.prod(shape) * dtype.itemsize
        used += size + -size % ALIGNMENT
        return buffer[start : start + size].view(dtype).reshape(shape)

    return new_array
