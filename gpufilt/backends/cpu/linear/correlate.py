"""The passes of a linear filter, in the order of arithmetic that `stages.Correlation` lays down."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import TypeVar

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable, joined
from gpufilt.backends.cpu.compiler.numbers import plain_nan
from gpufilt.backends.cpu.compiler.task import FinalStep, RegisterBlock
from gpufilt.backends.cpu.linear.repeats import Repeats, UnrolledMask
from gpufilt.backends.cpu.tiles.programs import unroll
from gpufilt.backends.cpu.tiles.sweep import Result, sweep
from gpufilt.core.graph import Graph

_Part = TypeVar("_Part")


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


def _in_turn(code: Routine, parts: Repeats[_Part]) -> Iterator[tuple[Value, _Part]]:
    """Each part with its index. For one that repeats, what the caller then writes is a loop's body."""
    start = 0
    for count, part in parts:
        with code.loop(start, start + count) if count > 1 else nullcontext(code.constant(start)) as index:
            yield index, part
        start += count


def unrolled(
    code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, mask: UnrolledMask
) -> None:
    """A dense mask, whose weights are the `table`. Each voxel loaded serves every row of the block."""
    row_bytes, lanes = mask.width * work.itemsize, code.vector_bytes // work.itemsize
    vectors = block.lanes // lanes

    def add_rows(chains: list[Value], line: Value, table: Value, used: np.ndarray) -> list[Value]:
        """Beside the chains, only one voxel and a weight for each row need a register."""
        for source_row in range(len(used) + block.rows - 1):
            for dx in range(mask.width):
                weights = {
                    row: (table + (dy * row_bytes + dx * work.itemsize)).load(work)
                    for row in range(block.rows)
                    if 0 <= (dy := source_row - row) < len(used) and used[dy, dx]
                }
                for vector in range(vectors):
                    voxel = (line + (vector * lanes + dx) * work.itemsize).load(work, lanes)
                    for row, weight in weights.items():
                        chains[row * vectors + vector] = voxel.fma(weight, chains[row * vectors + vector])
            line += code.pitch
            # Kept from one row to the next, the weights would push the sums out of registers.
            code.forget_memory()
        return chains

    def body(y: Value, x: Value) -> list[Result]:
        corner = y * code.pitch + x * work.itemsize
        zero = code.constant(0, work, lanes)
        totals = [Variable(zero) for _ in range(block.rows * vectors)]
        for z, bands in _in_turn(code, mask.planes):
            for band, pattern in _in_turn(code, bands):
                top = band * mask.band_rows
                chains = add_rows(
                    [zero if mask.grouped else total.value for total in totals],
                    code.planes.item(z) + corner + code.pitch * top,
                    code.table + (z * mask.height + top) * row_bytes,
                    pattern.array(),
                )
                for total, chain in zip(totals, chains, strict=True):
                    total.value = total.value + chain if mask.grouped else chain
        sums = [total.value for total in totals]
        return [Result(joined(sums[row * vectors :][:vectors])) for row in range(block.rows)]

    sweep(code, block, final, body, finish_sum)
