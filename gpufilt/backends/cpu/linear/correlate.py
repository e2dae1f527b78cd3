"""The passes of a linear filter, in the order of arithmetic that `stages.Pass` lays down."""

from collections.abc import Callable

import numpy as np

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value, Variable
from gpufilt.backends.cpu.compiler.numbers import plain_nan
from gpufilt.backends.cpu.compiler.task import FinalStep, Pattern, RegisterBlock
from gpufilt.backends.cpu.tiles.programs import unroll
from gpufilt.backends.cpu.tiles.sweep import Result, sweep
from gpufilt.stencils.graph import Graph


def add_tap(chain: Value, weight: Value, voxel: Value) -> Value:
    """Integer weights are all ones."""
    return voxel.fma(weight, chain) if chain.dtype.kind == "f" else chain + voxel


def finish_sum(code: Routine, final: FinalStep, result: Result) -> tuple[Value, None]:
    if final.rule == "copy":
        return result.value, None
    value, centre = result.value.astype(final.value), result.centre
    gain = code.field("gain", final.value, value.lanes)
    if centre is None:
        value *= gain
    else:
        others = (code.field("centre_weight", final.value, value.lanes) * -1).fma(centre, value)
        value = gain.fma(others, centre)
    return plain_nan(value) if final.output.kind == "f" else value, None


def short_lines(
    code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, used: tuple[tuple[bool, ...], ...]
) -> None:
    """All passes of a separable filter in one. `used` and the `table` have the lines along Z, Y and X."""

    def chain(graph: Graph, axis: int, term: Callable[[int], int]) -> int:
        if not used[axis]:
            return term(0)
        total = graph.leaf("zero")
        for tap in np.flatnonzero(used[axis]).tolist():
            weight = graph.leaf("weight", sum(map(len, used[:axis])) + tap)
            total = graph.apply("tap", total, weight, term(tap))
        return total

    def formula(graph: Graph, z: int, y: int) -> int:
        def row(dz: int, dy: int) -> int:
            return chain(graph, 2, lambda dx: graph.leaf("cell", z + dz, y + dy, dx))

        return chain(graph, 0, lambda dz: chain(graph, 1, lambda dy: row(dz, dy)))

    window = tuple(max(1, len(line)) for line in used)
    unroll(code, formula, window, {"tap": add_tap}, block, final, finish_sum, work)


def listed(
    code: Routine,
    block: RegisterBlock,
    final: FinalStep,
    work: np.dtype,
    total_type: np.dtype | None,
    centred: bool,
) -> None:
    """Any weights at all, from a list. Groups are added up in `total_type`, if there are several.

    The `table` has the anchor's plane and offset, the number of groups, where each group starts and the
    last ends, and then each tap's plane, offset and weight.
    """
    group_count = code.table.item(2)
    starts = code.table + 3 * 8
    taps = starts + (group_count + 1) * 8

    def body(y: Value, x: Value) -> list[Result]:
        corner = y * code.pitch + x * work.itemsize
        offsets = [code.pitch * row for row in range(block.rows)]

        def voxels(tap: Value) -> list[Value]:
            first = code.planes.item(tap.item(0)) + tap.item(1) + corner
            return [(first + offset).load(work, block.lanes) for offset in offsets]

        centres = voxels(code.table) if centred else []

        def group_sums(group: Value) -> list[Value]:
            chains = [Variable(code.constant(0, work, block.lanes)) for _ in offsets]
            with code.loop(taps + starts.item(group) * 24, taps + starts.item(group + 1) * 24, 24) as tap:
                weight = (tap + 16).load(work).spread(block.lanes)
                for row, (chain, voxel) in enumerate(zip(chains, voxels(tap), strict=True)):
                    chain.value = add_tap(chain.value, weight, voxel - centres[row] if centred else voxel)
            return [chain.value for chain in chains]

        if total_type is None:
            sums = group_sums(code.constant(0))
        else:
            totals = [Variable(code.constant(0, total_type, block.lanes)) for _ in offsets]
            with code.loop(0, group_count) as group:
                for total, chain in zip(totals, group_sums(group), strict=True):
                    total.value += chain.astype(total_type)
            sums = [total.value.astype(work) for total in totals]
        return [Result(each + centres[row] if centred else each) for row, each in enumerate(sums)]

    sweep(code, block, final, body, finish_sum)


def across(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """A line along Z or Y, whichever the block spans. Each voxel loaded serves all outputs of the block.

    The `table` has the number of taps, and then their weights. They are one group with no zero, and at
    least as many as the block's outputs.
    """
    outputs = block.planes * block.rows
    taps, weights, first_plane = code.table.item(0), code.table + 8, code.planes.item(0)

    def body(y: Value, x: Value) -> list[Result]:
        corner = y * code.pitch + x * work.itemsize
        chains = [Variable(code.constant(0, work, block.lanes)) for _ in range(outputs)]

        def add(source: Value, to: range) -> None:
            start = code.planes.item(source) if block.planes > 1 else first_plane + source * code.pitch
            voxel = (start + corner).load(work, block.lanes)
            for output in to:
                weight = (weights + (source - output) * work.itemsize).load(work)
                chains[output].value = voxel.fma(weight, chains[output].value)

        for source in range(outputs - 1):
            add(code.constant(source), range(source + 1))
        with code.loop(outputs - 1, taps) as tap:
            add(tap, range(outputs))
        for past in range(outputs - 1):
            add(taps + past, range(past + 1, outputs))
        return [Result(chain.value) for chain in chains]

    sweep(code, block, final, body, finish_sum)


def along(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """A line along X, with a `table` as for `across` and at least half as many taps as the block has lanes.

    Loads that straddle cache lines set the pace here, so each serves both halves of a row of the block.
    """
    half = block.lanes // 2
    taps, weights, plane = code.table.item(0), code.table + 8, code.planes.item(0)

    def body(y: Value, x: Value) -> list[Result]:
        rows = [plane + (y + row) * code.pitch + x * work.itemsize for row in range(block.rows)]
        chains = [[Variable(code.constant(0, work, half)) for _ in range(2)] for _ in rows]

        def add(start: Operand, stop: Operand, to: range) -> None:
            with code.loop(start, stop) as column:
                offset = column * work.itemsize
                factors = {side: (weights + offset - side * half * work.itemsize).load(work) for side in to}
                for row, pair in zip(rows, chains, strict=True):
                    voxel = (row + offset).load(work, half)
                    for side, weight in factors.items():
                        pair[side].value = voxel.fma(weight, pair[side].value)

        add(0, half, range(1))
        add(half, taps, range(2))
        add(taps, taps + half, range(1, 2))
        return [Result(left.value.shuffled(range(block.lanes), right.value)) for left, right in chains]

    sweep(code, block, final, body, finish_sum)


def unrolled(
    code: Routine,
    block: RegisterBlock,
    final: FinalStep,
    work: np.dtype,
    pattern: Pattern,
    group_rows: int | None,
) -> None:
    """A small dense mask, whose weights are the `table`. Each voxel loaded serves every row of the block.

    A group is `group_rows` rows of one plane, or else the whole mask.
    """
    used = pattern.array()
    depth, height, width = used.shape

    def body(y: Value, x: Value) -> list[Result]:
        corner = y * code.pitch + x * work.itemsize
        zero = code.constant(0, work, block.lanes)
        totals = [Variable(zero) for _ in range(block.rows)]

        def add_rows(chains: list[Value], z: Value, plane: np.ndarray, rows: range) -> list[Value]:
            weights = code.table + z * (height * width * work.itemsize)
            line = code.planes.item(z) + corner + code.pitch * rows.start
            for source_row in range(rows.start, rows.stop + block.rows - 1):
                for dx in range(width):
                    voxel = (line + dx * work.itemsize).load(work, block.lanes)
                    for row in range(block.rows):
                        if (dy := source_row - row) in rows and plane[dy, dx]:
                            weight = (weights + (dy * width + dx) * work.itemsize).load(work)
                            chains[row] = voxel.fma(weight, chains[row])
                line += code.pitch
                # Kept from one row to the next, the weights would push the sums out of registers.
                code.forget_memory()
            return chains

        def add_plane(z: Value, plane: np.ndarray) -> None:
            for top in range(0, height, group_rows or height):
                rows = range(top, min(top + (group_rows or height), height))
                chains = add_rows([zero if group_rows else each.value for each in totals], z, plane, rows)
                for total, chain in zip(totals, chains, strict=True):
                    total.value = total.value + chain if group_rows else chain

        if (used == used[0]).all():
            with code.loop(0, depth) as z:
                add_plane(z, used[0])
        else:
            for index, plane in enumerate(used):
                add_plane(code.constant(index), plane)
        return [Result(total.value) for total in totals]

    sweep(code, block, final, body, finish_sum)
