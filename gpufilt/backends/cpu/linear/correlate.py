"""The passes of a linear filter, in the order of arithmetic that `stages.Pass` lays down."""

from collections.abc import Callable

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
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
