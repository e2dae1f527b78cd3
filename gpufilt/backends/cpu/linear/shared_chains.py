"""A pass along Y or X that has `SharedChains`. Each chain of the basis is computed once, into `state`."""

from itertools import product

import numpy as np

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value, Variable
from gpufilt.backends.cpu.compiler.task import CACHE_LINE, FinalStep, RegisterBlock
from gpufilt.backends.cpu.crossovers import PANEL_BLOCKS
from gpufilt.backends.cpu.linear.correlate import finish_sum
from gpufilt.backends.cpu.tiles.sweep import Result, panels, sweep


class _Line:
    """What the `table` of `methods.py` says, and the sums for the rows of a block."""

    def __init__(self, code: Routine, block: RegisterBlock, work: np.dtype) -> None:
        self.code, self.block, self.work = code, block, work
        self.step, self.length, *lengths = map(code.table.item, range(6))
        self.basis_length, factor_count, self.head_length, tail_length = lengths
        self.tail_start = self.length - tail_length
        self.later = (factor_count - 1) * self.step  # how far past the last output chains start
        parts, weights = [], code.table + 6 * 8
        for length in lengths:
            parts.append((weights, weights := weights + length * work.itemsize))
        self.basis, self.factors, self.head, self.tail = parts

    def _new_chains(self) -> list[Variable]:
        return [Variable(self.code.constant(0, self.work, self.block.lanes)) for _ in range(self.block.rows)]

    def _extend(
        self, chains: list[Variable], weights: tuple[Value, Value], corner: Value, pitch: Value, step: Value
    ) -> None:
        """`weights` lie between two addresses. `step` leads to the next term, and `pitch` to the next row."""
        first = Variable(corner)
        with self.code.loop(*weights, self.work.itemsize) as address:
            weight = address.load(self.work).spread(self.block.lanes)
            for row, chain in enumerate(chains):
                term = (first.value + pitch * row).load(self.work, self.block.lanes)
                chain.value = term.fma(weight, chain.value)
            first.value += step

    def store_chains(self, voxels: Value, step: Value, chains: Value, pitch: Value) -> None:
        """`step` leads to the line's next voxel, and `pitch` to the next row of chains."""
        self._extend(made := self._new_chains(), self.basis, voxels, self.code.pitch, step)
        _store_rows(chains, pitch, made)

    def middles(self, chains: Value, pitch: Value, step: Value) -> list[Variable]:
        """The chains of the factors. `step` leads from one stored chain to its neighbour."""
        self._extend(made := self._new_chains(), self.factors, chains, pitch, self.step * step)
        return made

    def results(self, middles: list[Value], voxels: Value, step: Value) -> list[Result]:
        self._extend(ends := self._new_chains(), self.head, voxels, self.code.pitch, step)
        self._extend(ends, self.tail, voxels + self.tail_start * step, self.code.pitch, step)
        return [Result(middle + end.value) for middle, end in zip(middles, ends, strict=True)]


def _store_rows(first: Value, pitch: Value, rows: list[Variable]) -> None:
    for number, row in enumerate(rows):
        (first + pitch * number).store(row.value)


def along_x(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """The `state` has the chains of one block's rows."""
    line, step = _Line(code, block, work), code.constant(work.itemsize)
    voxels, chains = code.planes.item(0), code.field("state")

    def start_row(y: Value) -> None:
        with code.loop(0, code.width + line.later, block.lanes) as column:
            x = column.min(code.width + line.later - block.lanes) * step
            line.store_chains(voxels + y * code.pitch + x, step, chains + x, code.pitch)

    def body(y: Value, x: Value) -> list[Result]:
        middles = [each.value for each in line.middles(chains + x * step, code.pitch, step)]
        return line.results(middles, voxels + y * code.pitch + x * step, step)

    sweep(code, block, final, body, finish_sum, start_row=start_row)


def along_y(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """The `state` has the chains of one panel, which are then replaced by those of the factors."""
    line, block_bytes = _Line(code, block, work), block.lanes * work.itemsize
    voxels, chains = code.planes.item(0), code.field("state")
    pitch = code.constant(PANEL_BLOCKS * block_bytes)

    def voxels_at(y: Value, x: Value, *reaches: Operand) -> Value:
        """Rows of a panel lie too far apart for the processor to foresee, so those further on are fetched."""
        corner = voxels + y * code.pitch + x * work.itemsize
        for reach, row, offset in product(reaches, range(block.rows), range(0, block_bytes, CACHE_LINE)):
            (corner + code.pitch * (2 * block.rows + row) + code.pitch * reach + offset).prefetch()
        return corner

    with panels(code, block) as (left, right):

        def chains_at(y: Value, x: Value) -> Value:
            number = (x - left + (block.lanes - 1)) // block.lanes  # a row's last block starts early
            return chains + y * pitch + number * block_bytes

        def body(y: Value, x: Value) -> list[Result]:
            middles = [(chains_at(y, x) + pitch * row).load(work, block.lanes) for row in range(block.rows)]
            return line.results(middles, voxels_at(y, x, line.head_length, line.length), code.pitch)

        with (
            code.loop(0, code.rows + line.later, block.rows) as y,
            code.loop(left, right, block.lanes) as column,
        ):
            x = column.min((code.width - block.lanes).max(0))
            line.store_chains(voxels_at(y, x, line.basis_length), code.pitch, chains_at(y, x), pitch)
        # Outputs that lie a step apart read the same chains, so they are made together.
        with (
            code.loop(left, right, block.lanes) as column,
            code.loop(0, line.step) as first_row,
            code.loop(first_row, code.rows, line.step * block.rows) as y,
        ):
            first, apart = chains_at(y, column), pitch * line.step
            _store_rows(first, apart, line.middles(first, apart, pitch))
        sweep(code, block, final, body, finish_sum, panel=(left, right))
