"""The loop over a plane that every filter shares: compute a block of outputs, finish it, store, count."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value, Variable
from gpufilt.backends.cpu.compiler.numbers import stored_as
from gpufilt.backends.cpu.compiler.task import CACHE_LINE, FinalStep, RegisterBlock
from gpufilt.backends.cpu.crossovers import PANEL_BLOCKS


class Result(NamedTuple):
    """A sum or a median's key, and the source voxel or its key where the final step needs it."""

    value: Value
    centre: Value | None = None


Body = Callable[[Value, Value], Iterable[Result]]
"""Gives the results of the block at a row and column, plane by plane and row by row."""

Finish = Callable[[Routine, FinalStep, Result], tuple[Value, Value | None]]
"""Gives the value to store for a result, and which of its lanes are flagged if any can be."""


@contextlib.contextmanager
def panels(code: Routine, block: RegisterBlock) -> Iterator[tuple[Value, Value]]:
    """Loops over narrow parts of the plane, in which all the rows under a tall window stay in the cache."""
    with code.loop(0, code.width, PANEL_BLOCKS * block.lanes) as left:
        yield left, (left + PANEL_BLOCKS * block.lanes).min(code.width)


@contextlib.contextmanager
def _top_rows(code: Routine, first_row: int, count: int, apart: Operand) -> Iterator[Value]:
    """Loops over the first rows of blocks that have `count` rows, so far apart."""
    with code.loop(first_row, code.rows, apart * count) as top:
        if isinstance(apart, Value):
            with code.loop(top, (top + apart).min(code.rows)) as y:
                yield y
        else:
            yield top


def sweep(
    code: Routine,
    block: RegisterBlock,
    final: FinalStep,
    body: Body,
    finish: Finish,
    first_row: int = 0,
    start_row: Callable[[Value], None] = lambda y: None,
    panel: tuple[Operand, Operand] | None = None,
    apart: Value | None = None,
    to_next_output: Value | None = None,
) -> None:
    """Nothing is stored past a row's end, unless the row is shorter than a block: the last block of a
    row overlaps the one before it. Rows that do not exist go to the task's `dump`.

    With a `panel`, only the blocks that start in those columns are made. With `apart`, a block's
    rows are not neighbours, but lie so many rows apart. The output is prefetched `to_next_output` bytes
    ahead of each store. By default, that is the place of the block below.
    """
    counts = {name: Variable(code.address_of(name).load()) for name in ("clipped", "flagged")}
    targets = [code.targets.item(plane) for plane in range(block.planes)]
    last_x = (code.width - block.lanes).max(0)
    in_row = (code.constant(2) << (code.width.min(block.lanes) - 1)) - 1  # a bit for each lane
    to_next_output = to_next_output or code.target_pitch * (1 if apart else block.rows)
    with _top_rows(code, first_row, block.rows, apart or 1) as y:
        code.return_if_stopped()
        start_row(y)
        rows, upcoming = [], []
        for (plane, target), below in product(enumerate(targets), range(block.rows)):
            row = y + (apart or 1) * below
            exists = target.differs(0) & (row >= 0) & (row < code.rows)
            address = (target + row * code.target_pitch).where(exists, code.field("dump"))
            rows.append((address, in_row.where(exists, 0)))
            upcoming.append(
                code.field("upcoming") + code.field("source_z") * plane + row * code.field("source_y")
            )
        with code.loop(*(panel or (0, code.width)), block.lanes) as column:
            x = column.min(last_x)
            unseen = code.constant(-1) << (column - x)
            # While this block is computed, memory can deliver the voxels that the next step will load.
            for start, line in product(upcoming, range(0, block.lanes * final.source_bytes, CACHE_LINE)):
                (start + column * final.source_bytes + line).prefetch()
            # And it can deliver the next rows of the output, since a store must first fetch its line.
            stored_bytes = 0 if final.rule == "copy" else block.lanes * final.output.itemsize
            for (address, _), line in product(rows, range(0, stored_bytes, CACHE_LINE)):
                (address + to_next_output + column * final.output.itemsize + line).prefetch()
            for result, (address, real) in zip(body(y, x), rows, strict=True):
                value, flagged = finish(code, final, result)
                value, clipped = stored_as(value, final.output)
                (address + x * final.output.itemsize).store(value)
                for name, lanes in ("clipped", clipped), ("flagged", flagged):
                    if lanes is not None:
                        counts[name].value += (lanes.bits() & real & unseen).intrinsic("ctpop")
    for name, count in counts.items():
        code.address_of(name).store(count.value)
