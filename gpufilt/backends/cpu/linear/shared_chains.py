"""A pass along Y or X that has `SharedChains`. Each chain of the basis is computed once, into `state`."""

from itertools import product
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
from gpufilt.backends.cpu.compiler.task import CACHE_LINE, FinalStep, RegisterBlock
from gpufilt.backends.cpu.crossovers import PANEL_BLOCKS
from gpufilt.backends.cpu.linear.correlate import finish_sum
from gpufilt.backends.cpu.linear.runs import add_along_x, whole_rows
from gpufilt.backends.cpu.tiles.sweep import Result, panels, sweep


class _Part(NamedTuple):
    weights: Value
    length: Value


class _Line:
    """What the `table` of `methods.py` says, and the sums for the rows of a block.

    A `pitch` leads to the line's next voxel or chain. There is none along X, where they lie side by side.
    """

    def __init__(self, code: Routine, block: RegisterBlock, work: np.dtype) -> None:
        self.code, self.block, self.work = code, block, work
        self.step, self.length, *lengths = map(code.table.item, range(6))
        parts, weights = [], code.table + 6 * 8
        for length in lengths:
            parts.append(_Part(weights, length))
            weights += length * work.itemsize
        self.basis, self.factors, self.head, self.tail = parts
        self.later = (self.factors.length - 1) * self.step  # how far past the last output chains start

    def _chains(self, pitch: Value | None, *pieces: tuple[_Part, list[Value]]) -> list[Value]:
        """One for each row, through all the pieces: a part of the weights, and each row's first term."""
        code, work, half = self.code, self.work, self.block.lanes // 2
        halves = [Variable(code.constant(0, work, half)) for _ in range(2 * self.block.rows)]
        for part, rows in pieces:
            if pitch is None:
                add_along_x(code, halves, rows, *part)
                continue
            with code.loop(0, part.length) as tap:
                weight = (part.weights + tap * work.itemsize).load(work)
                for chain, (row, x) in zip(halves, product(rows, (0, half)), strict=True):
                    term = (row + tap * pitch + x * work.itemsize).load(work, half)
                    chain.value = term.fma(weight, chain.value)
        return whole_rows([each.value for each in halves])

    def rows_at(self, corner: Value, pitch: Value) -> list[Value]:
        return [corner + pitch * row for row in range(self.block.rows)]

    def store_chains(self, chains: list[Value], voxels: Value, pitch: Value | None = None) -> None:
        made = self._chains(pitch, (self.basis, self.rows_at(voxels, self.code.pitch)))
        for address, chain in zip(chains, made, strict=True):
            address.store(chain)

    def results(
        self,
        chains: list[Value],
        voxels: list[Value],
        chain_pitch: Value | None = None,
        pitch: Value | None = None,
    ) -> list[Result]:
        middles = self._chains(self.step * (chain_pitch or self.work.itemsize), (self.factors, chains))
        to_tail = (self.length - self.tail.length) * (pitch or self.work.itemsize)
        ends = self._chains(pitch, (self.head, voxels), (self.tail, [each + to_tail for each in voxels]))
        return [Result(middle + end) for middle, end in zip(middles, ends, strict=True)]


def along_x(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """The `state` has the chains of one block's rows."""
    line, voxels, chains = _Line(code, block, work), code.planes.item(0), code.field("state")

    def start_row(y: Value) -> None:
        with code.loop(0, code.width + line.later, block.lanes) as column:
            x = column.min(code.width + line.later - block.lanes) * work.itemsize
            line.store_chains(line.rows_at(chains + x, code.pitch), voxels + y * code.pitch + x)

    def body(y: Value, x: Value) -> list[Result]:
        own_chains = line.rows_at(chains + x * work.itemsize, code.pitch)
        return line.results(own_chains, line.rows_at(voxels + y * code.pitch + x * work.itemsize, code.pitch))

    sweep(code, block, final, body, finish_sum, start_row=start_row)


def along_y(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """The `state` has the chains of one panel. Outputs a step apart read the same, and are made together."""
    line, block_bytes = _Line(code, block, work), block.lanes * work.itemsize
    voxels, chains = code.planes.item(0), code.field("state")
    pitch = code.constant(PANEL_BLOCKS * block_bytes)

    def fetch(rows: list[Value]) -> None:
        """Rows of a panel lie too far apart for the processor to foresee the next."""
        for row, offset in product(rows, range(0, block_bytes, CACHE_LINE)):
            (row + offset).prefetch()

    with panels(code, block) as (left, right):

        def chains_at(y: Value, x: Value) -> Value:
            number = (x - left + (block.lanes - 1)) // block.lanes  # a row's last block starts early
            return chains + y * pitch + number * block_bytes

        def body(y: Value, x: Value) -> list[Result]:
            rows = [each.min(code.rows - 1) for each in line.rows_at(y, line.step)]
            own_voxels = [voxels + row * code.pitch + x * work.itemsize for row in rows]
            own_chains = line.rows_at(chains_at(y, x), pitch * line.step)
            fetch([each + code.pitch * line.length for each in own_voxels])
            return line.results(own_chains, own_voxels, pitch, code.pitch)

        with (
            code.loop(0, code.rows + line.later, block.rows) as y,
            code.loop(left, right, block.lanes) as column,
        ):
            x = column.min((code.width - block.lanes).max(0))
            corner = voxels + y * code.pitch + x * work.itemsize
            fetch(line.rows_at(corner + code.pitch * (line.basis.length + block.rows), code.pitch))
            line.store_chains(line.rows_at(chains_at(y, x), pitch), corner, code.pitch)
        sweep(code, block, final, body, finish_sum, panel=(left, right), apart=line.step)
