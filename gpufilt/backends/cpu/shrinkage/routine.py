"""The routine of `stage.py`. A vector is one row of a square, and a block is one square or a pile of them.

Along an axis that the stage's blocks do not span, a square holds several of those side by side.
"""

import numpy as np

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value
from gpufilt.backends.cpu.pointwise.operations import ARITHMETIC
from gpufilt.backends.cpu.tiles.programs import lowered
from gpufilt.core.graph import Instruction, Program
from gpufilt.core.shrinkage import SIDE, line_transform, noise_in_coefficient
from gpufilt.core.types import Triple

# The rounds of a transposition: how far apart the rows of a pair lie, and the lanes that each takes of both.
_ROUNDS = (
    (2, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def add_noise(code: Routine, block: Triple, work: np.dtype) -> None:
    """Adds the noise to a tile's total, shift by shift.

    For each shift, `task` has the start and stop of the blocks' corners on each axis. `planes` has the tile's
    two pitches, and the number of shifts. `table` has the addresses of the three images, of the scale and of
    the variances. `pitch` is scratch.
    """
    (spans_z, spans_y, spans_x), row_bytes = (side > 1 for side in block), SIDE * work.itemsize
    noisy, pilot, total, scale, *variances = map(code.table.item, range(7))
    plane_pitch, row_pitch, shifts = map(code.planes.item, range(3))
    noisy_pile, pilot_pile = code.pitch, code.pitch + SIDE * SIDE * row_bytes
    zero = code.constant(0, work, SIDE)

    def run(program: Program, inputs: list[Value]) -> list[Value]:
        def read(leaf: Instruction) -> Value:
            return inputs[leaf.place[0]] if leaf.op == "input" else zero.like(leaf.place[0] / leaf.place[1])

        return list(lowered(code, program, ARITHMETIC, read))

    def line(start: Value, step: Operand) -> list[Value]:
        return [start + step * place for place in range(SIDE)]

    def load(addresses: list[Value]) -> list[Value]:
        return [address.load(work, SIDE) for address in addresses]

    def store(addresses: list[Value], rows: list[Value], adds: bool = False) -> None:
        for address, row in zip(addresses, rows, strict=True):
            address.store(address.load(work, SIDE) + row if adds else row)

    def coefficients_of(rows: list[Value]) -> list[Value]:
        """If blocks span X, a vector is then a column."""
        rows = run(line_transform(False), rows) if spans_y else rows
        return run(line_transform(False), _transposed(rows)) if spans_x else rows

    def rows_of(coefficients: list[Value]) -> list[Value]:
        rows = _transposed(run(line_transform(True), coefficients)) if spans_x else coefficients
        return run(line_transform(True), rows) if spans_y else rows

    def noise_in(squares: list[list[Value]], corner: tuple[Value, Value, Value], plane: Value) -> list[Value]:
        """From the addresses of the rows of a square in each input."""
        along_z, along_y, along_x = (
            table + at * row_bytes for table, at in zip(variances, corner, strict=True)
        )
        shared = [zero.like(each.load(work)) for each in (scale, along_z + plane * work.itemsize)]
        means = zero.listing(lane == 0 or not (spans_x and spans_y) for lane in range(SIDE))
        noise = []
        for place, pair in enumerate(zip(*(coefficients_of(load(each)) for each in squares), strict=True)):
            in_lanes, in_turn = (along_y, along_x) if spans_x else (along_x, along_y)
            pairs = [in_lanes.load(work, SIDE), zero.like((in_turn + place * work.itemsize).load(work))]
            has_means = place == 0 or not (spans_x or spans_y)
            is_mean = means.where(plane.equals(0), zero) if has_means else zero
            noise += run(
                noise_in_coefficient(), [*pair, *shared, *(pairs if spans_x else pairs[::-1]), is_mean]
            )
        return rows_of(noise)

    def add_block(z: Value, y: Value, x: Value) -> None:
        offset = z * plane_pitch + y * row_pitch + x * work.itemsize
        if not spans_z:
            *squares, sums = (line(image + offset, row_pitch) for image in (noisy, pilot, total))
            store(sums, noise_in(squares, (z, y, x), code.constant(0)), adds=True)
            return
        with code.loop(0, SIDE) as dy:
            for image, pile in (noisy, noisy_pile), (pilot, pilot_pile):
                rows = load(line(image + offset + dy * row_pitch, plane_pitch))
                store(line(pile + dy * row_bytes, SIDE * row_bytes), run(line_transform(False), rows))
        with code.loop(0, SIDE) as dz:
            squares = [line(pile + dz * (SIDE * row_bytes), row_bytes) for pile in (noisy_pile, pilot_pile)]
            store(squares[0], noise_in(squares, (z, y, x), dz))
        with code.loop(0, SIDE) as dy:
            rows = run(line_transform(True), load(line(noisy_pile + dy * row_bytes, SIDE * row_bytes)))
            store(line(total + offset + dy * row_pitch, plane_pitch), rows, adds=True)

    with code.loop(0, shifts) as shift:
        front, back, top, bottom, left, right = (code.task.item(shift * 6 + place) for place in range(6))
        with (
            code.loop(front, back, block[0]) as z,
            code.loop(top, bottom, SIDE) as y,
            code.loop(left, right, SIDE) as x,
        ):
            add_block(z, y, x)


def _transposed(rows: list[Value]) -> list[Value]:
    rows = rows.copy()
    for distance, lower, upper in _ROUNDS:
        for first in (place for place in range(SIDE) if not place & distance):
            one, other = rows[first], rows[first + distance]
            rows[first], rows[first + distance] = one.shuffled(lower, other), one.shuffled(upper, other)
    return rows
