"""A pass that is a long box, by `core/pairwise.py`. Its `table` is the box's one weight."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value, Variable, joined
from gpufilt.backends.cpu.compiler.task import CACHE_LINE, FinalStep, RegisterBlock
from gpufilt.backends.cpu.crossovers import PAIRWISE_PLANES, PAIRWISE_RADIX, PAIRWISE_VECTORS
from gpufilt.backends.cpu.linear.correlate import finish_sum
from gpufilt.backends.cpu.tiles.programs import lowered
from gpufilt.backends.cpu.tiles.sweep import Result, sweep
from gpufilt.core.graph import Instruction
from gpufilt.core.pairwise import pairwise_sum, sums_along_x


def along_x(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, length: int) -> None:
    """The `state` has two rows. In the first, each round makes sums of more voxels. The second has the sums
    of the voxels that are then left over at the end of each window.
    """
    lanes, size = code.vector_bytes // work.itemsize, work.itemsize
    sums = code.field("state")
    rests = sums + code.pitch + PAIRWISE_VECTORS * code.vector_bytes
    constants = {"weight": code.table.load(work).spread(lanes), "zero": code.constant(0, work, lanes)}

    steps = [1]  # the voxels in each sum, round by round
    while length // steps[-1] >= 2 * PAIRWISE_RADIX:
        steps.append(steps[-1] * PAIRWISE_RADIX)
    # The rounds need no memory, so between them they fetch the row that will be loaded next.
    upcoming = Variable(code.field("upcoming"))
    fetched_lines = math.ceil(PAIRWISE_VECTORS * lanes * final.source_bytes / CACHE_LINE / (len(steps) - 1))

    def add_up(row: Value, x: Value, vectors: int, count: int, step: int, has_rest: bool) -> Iterator[Value]:
        def read(leaf: Instruction) -> Value:
            if leaf.op == "cell":
                return (row + (x + leaf.place[2]) * size).load(work, lanes)
            if leaf.op == "state":
                return (rests + (x + leaf.place[0] * lanes) * size).load(work, lanes)
            return constants[leaf.op]

        starts = range(0, vectors * lanes, lanes)
        program = sums_along_x(starts, count, step, weighs=step == 1, has_rest=has_rest)
        return lowered(code, program, {"add": operator.add, "fma": Value.fma}, read)

    def fill(target: Value, width: Value, row: Value, count: int, step: int, has_rest: bool) -> None:
        with code.loop(0, width, PAIRWISE_VECTORS * lanes) as x:
            for _ in range(fetched_lines if target is sums else 0):
                upcoming.value.prefetch()
                upcoming.value += CACHE_LINE
            for number, vector in enumerate(add_up(row, x, PAIRWISE_VECTORS, count, step, has_rest)):
                (target + (x + number * lanes) * size).store(vector)

    def start_row(y: Value) -> None:
        row = code.planes.item(0) + y * code.pitch
        upcoming.value = code.field("upcoming") + y * code.field("source_y")
        for step, longer in itertools.pairwise(steps):
            covered = length // longer * longer  # by sums of the longer kind
            if left_over := (length - covered) // step:
                fill(rests, code.width, row + covered * size, left_over, step, length % step > 0)
            fill(sums, code.width + (covered - longer), row, PAIRWISE_RADIX, step, has_rest=False)
            row = sums

    def body(y: Value, x: Value) -> list[Result]:
        count, rest = divmod(length, steps[-1])
        return [Result(joined(list(add_up(sums, x, block.lanes // lanes, count, steps[-1], rest > 0))))]

    sweep(code, block, final._replace(source_bytes=0), body, finish_sum, start_row=start_row)


def along_z(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, length: int) -> None:
    """Each window on its own, for outputs that are too few to make up for the start of a march.

    Its planes are summed in parts, which keeps the routine short. Their sums wait in `earlier`.
    """
    weight, size = code.table.load(work).spread(block.lanes), block.lanes * work.itemsize
    count, left_over = divmod(length, PAIRWISE_PLANES)

    def body(y: Value, x: Value) -> list[Result]:
        def term(plane: Operand) -> Value:
            start = code.planes.item(plane)
            return (start + y * code.pitch + x * work.itemsize).load(work, block.lanes).fma(weight, 0)

        def part(first: Operand, planes: int) -> Callable[[], Value]:
            return _sum_of([partial(term, first + plane) for plane in range(planes)])

        with code.loop(0, count) as number:
            (code.field("earlier") + number * size).store(part(number * PAIRWISE_PLANES, PAIRWISE_PLANES)())
        parts = [partial((code.field("earlier") + n * size).load, work, block.lanes) for n in range(count)]
        rest = [part(length - left_over, left_over)] if left_over else []
        return [Result(_sum_of([*parts, *rest])())]

    sweep(code, block, final, body, finish_sum)


def _sum_of(terms: list[Callable[[], Value]]) -> Callable[[], Value]:
    """Each term is made only when its turn comes, so that few wait in registers."""
    return pairwise_sum(terms, lambda first, second: lambda: first() + second())


def marching(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype, length: int) -> None:
    """A step of a march along Z: one more plane enters the window.

    The sum of the newest planes is doubled in length again and again, by adding the sum that was the newest
    so many steps ago. For that, `earlier` has a ring of planes for each length.
    """
    step = code.address_of("step").load()
    code.address_of("step").store(step + 1)
    spans = [1 << power for power in range(length.bit_length())]
    # The longest sum is not doubled. It only waits until the rest of its window has entered.
    ring_sizes = {span: min(span, length - span) for span in spans}

    def plane_of(span: int, age: int) -> Value:
        _, slot = divmod(step + (ring_sizes[span] - age), ring_sizes[span])
        return code.field("earlier") + (slot + (span - 1)) * code.field("slot_bytes")

    oldest = {span: plane_of(span, size) for span, size in ring_sizes.items() if size}
    # The window has a part for each power of two in its length, and the shorter parts are the newer.
    parts = {span: plane_of(span, length % span) for span in spans if length & span and length % span}
    weight, cursor = code.table.load(work).spread(block.lanes), Variable(code.constant(0))
    plane = code.planes.item(0)

    def body(y: Value, x: Value) -> list[Result]:
        place = cursor.value  # not from `x`, since the last block of a row overlaps the one before it
        cursor.value += block.lanes * work.itemsize
        newest = (plane + y * code.pitch + x * work.itemsize).load(work, block.lanes).fma(weight, 0)
        total = newest
        for span in spans:
            if length & span:
                total = (parts[span] + place).load(work, block.lanes) + total if span in parts else newest
            if span in oldest:
                older = (oldest[span] + place).load(work, block.lanes)
                (oldest[span] + place).store(newest)
                newest += older
        return [Result(total)]

    sweep(code, block, final, body, finish_sum, to_next_output=code.field("out_z"))
