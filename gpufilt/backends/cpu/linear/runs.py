"""Passes that loop over a table of their taps, so that one routine serves every mask.

A *run* is taps that follow each other in the image and in one chain. The `table` has:

- the anchor's plane and offset, the number of groups, and the offset of the weights in the table;
- the number of each group's first run, and then the number of runs;
- for each run, the plane and offset of its first voxel, the number of its first weight, and its length;
- the weights.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value, Variable, joined
from gpufilt.backends.cpu.compiler.task import FinalStep, RegisterBlock, Runs
from gpufilt.backends.cpu.linear.correlate import add_tap, finish_sum
from gpufilt.backends.cpu.tiles.sweep import Result, panels, sweep

_RUN_BYTES = 4 * 8


class Run(NamedTuple):
    plane: Value
    offset: Value
    weights: Value
    length: Value


def _sums(
    code: Routine, zero: Value, count: int, runs: Runs, add_run: Callable[[list[Variable], Run], None]
) -> list[Value]:
    """That many sums of all runs."""

    def read(entry: Value) -> Run:
        plane, offset, weight, length = map(entry.item, range(4))
        return Run(plane, offset, weights + weight * zero.dtype.itemsize, length)

    with code.builder.goto_entry_block():
        group_count, weights, starts = code.table.item(2), code.table + code.table.item(3), code.table + 4 * 8
        entries = starts + (group_count + 1) * 8
        # A short line would spend a tenth of its time on reading its run anew for each block.
        only_run = None if runs.several else read(entries)

    def group_sums(group: Value) -> list[Value]:
        chains = [Variable(zero) for _ in range(count)]
        if only_run:
            add_run(chains, only_run)
        else:
            first, stop = (entries + starts.item(each) * _RUN_BYTES for each in (group, group + 1))
            with code.loop(first, stop, _RUN_BYTES) as entry:
                add_run(chains, read(entry))
        return [chain.value for chain in chains]

    if runs.total is None:
        return group_sums(code.constant(0))
    totals = [Variable(zero.astype(runs.total)) for _ in range(count)]
    with code.loop(0, group_count) as group:
        for total, chain in zip(totals, group_sums(group), strict=True):
            total.value += chain.astype(runs.total)
    return [total.value.astype(zero.dtype) for total in totals]


def listed(
    code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, runs: Runs, centred: bool
) -> None:
    """Any weights at all, each a run of its own."""

    def body(y: Value, x: Value) -> list[Result]:
        corners = [(y + row) * code.pitch + x * work.itemsize for row in range(block.rows)]

        def voxels(plane: Value, offset: Value) -> list[Value]:
            first = code.planes.item(plane) + offset
            return [(first + corner).load(work, block.lanes) for corner in corners]

        centres = voxels(code.table.item(0), code.table.item(1)) if centred else []

        def add_run(chains: list[Variable], run: Run) -> None:
            weight = run.weights.load(work).spread(block.lanes)
            for row, (chain, voxel) in enumerate(zip(chains, voxels(run.plane, run.offset), strict=True)):
                chain.value = add_tap(chain.value, weight, voxel - centres[row] if centred else voxel)

        sums = _sums(code, code.constant(0, work, block.lanes), block.rows, runs, add_run)
        return [Result(each + centres[row] if centred else each) for row, each in enumerate(sums)]

    sweep(code, block, final, body, finish_sum)


def across(
    code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, runs: Runs, in_panels: bool
) -> None:
    """Runs along Z or Y, whichever the block spans. Each voxel loaded serves all outputs of the block."""
    outputs = block.planes * block.rows

    def body(y: Value, x: Value) -> list[Result]:
        def add_run(chains: list[Variable], run: Run) -> None:
            corner = y * code.pitch + x * work.itemsize + run.offset
            planes = code.planes + run.plane * 8
            first_plane = planes.item(0)

            def add(source: Value, to: range) -> None:
                start = planes.item(source) if block.planes > 1 else first_plane + source * code.pitch
                voxel = (start + corner).load(work, block.lanes)
                for output in to:
                    weight = (run.weights + (source - output) * work.itemsize).load(work)
                    chains[output].value = voxel.fma(weight, chains[output].value)

            with code.if_else(run.length < outputs) as (too_short_to_share, long_enough):
                with too_short_to_share, code.loop(0, run.length) as tap:
                    for output in range(outputs):
                        add(tap + output, range(output, output + 1))
                with long_enough:
                    for source in range(outputs - 1):
                        add(code.constant(source), range(source + 1))
                    with code.loop(outputs - 1, run.length) as tap:
                        add(tap, range(outputs))
                    for past in range(outputs - 1):
                        add(run.length + past, range(past + 1, outputs))

        sums = _sums(code, code.constant(0, work, block.lanes), outputs, runs, add_run)
        return [Result(each) for each in sums]

    with panels(code, block) if in_panels else nullcontext() as panel:
        sweep(code, block, final, body, finish_sum, panel=panel)


def add_along_x(
    code: Routine, halves: list[Variable], rows: list[Value], weights: Value, length: Value
) -> None:
    """Extends the chains of both halves of each row. Loads that straddle cache lines set the pace, so each
    serves both.
    """
    work, half = halves[0].value.dtype, halves[0].value.lanes

    def add(start: Operand, stop: Value, to: range) -> None:
        with code.loop(start * work.itemsize, stop * work.itemsize, work.itemsize) as offset:
            own = [(weights + offset - side * half * work.itemsize).load(work) for side in to]
            for number, row in enumerate(rows):
                voxel = (row + offset).load(work, half)
                for side, weight in zip(to, own, strict=True):
                    chain = halves[2 * number + side]
                    chain.value = voxel.fma(weight, chain.value)

    add(0, length.min(half), range(1))
    add(half, length, range(2))
    add(length.max(half), length + half, range(1, 2))


def whole_rows(halves: list[Value]) -> list[Value]:
    return [joined(each) for each in zip(halves[::2], halves[1::2], strict=True)]


def along(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, runs: Runs) -> None:
    """Runs along X."""

    def body(y: Value, x: Value) -> list[Result]:
        def add_run(halves: list[Variable], run: Run) -> None:
            corner = code.planes.item(run.plane) + run.offset + y * code.pitch + x * work.itemsize
            rows = [corner + code.pitch * row for row in range(block.rows)]
            add_along_x(code, halves, rows, run.weights, run.length)

        sums = _sums(code, code.constant(0, work, block.lanes // 2), 2 * block.rows, runs, add_run)
        return [Result(each) for each in whole_rows(sums)]

    sweep(code, block, final, body, finish_sum)
