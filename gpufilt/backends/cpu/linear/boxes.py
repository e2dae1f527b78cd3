"""Sums over boxes of integers, by sliding: exact, and at a cost that does not depend on the box."""

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
from gpufilt.backends.cpu.compiler.task import FinalStep, RegisterBlock
from gpufilt.backends.cpu.linear.correlate import finish_sum
from gpufilt.backends.cpu.tiles.sweep import Result, sweep


def slide_rows(code: Routine, block: RegisterBlock, final: FinalStep, work: np.dtype) -> None:
    """Slide the sums of a plane's columns down by a row. Along the row, a box is the difference between
    two running totals, which is right even where they wrap round.
    """
    lanes = code.vector_bytes // work.itemsize
    plane = code.planes.item(0)
    height, width = code.field("halo_y") + 1, code.field("halo_x") + 1
    row_bytes = (code.width + width - 1) * work.itemsize
    columns = code.field("state")
    totals = columns + code.pitch + code.vector_bytes
    zero = code.constant(0, work, lanes)

    (totals - code.vector_bytes).store(zero)
    with code.loop(0, row_bytes, code.vector_bytes) as x:
        (columns + x).store(zero)
    with code.loop(0, height - 1) as y, code.loop(0, row_bytes, code.vector_bytes) as x:
        (columns + x).store((columns + x).load(work, lanes) + (plane + y * code.pitch + x).load(work, lanes))

    def start_row(y: Value) -> None:
        top = plane + y * code.pitch
        bottom = top + (height - 1) * code.pitch
        before = Variable(zero)
        with code.loop(0, row_bytes, code.vector_bytes) as x:
            sums = (columns + x).load(work, lanes) + (bottom + x).load(work, lanes)
            (columns + x).store(sums - (top + x).load(work, lanes))
            running = _running_totals(sums)
            (totals + x).store(running + before.value)
            before.value += running.shuffled([lanes - 1] * lanes)

    def body(y: Value, x: Value) -> list[Result]:
        left = totals + (x - 1) * work.itemsize
        return [Result((left + width * work.itemsize).load(work, block.lanes) - left.load(work, block.lanes))]

    sweep(code, block, final, body, finish_sum, start_row=start_row)


def _running_totals(vector: Value) -> Value:
    """Each step adds the last lane of every group's first half to its second half."""
    half = 1
    while half < vector.lanes:
        picks = (lane // half * half - 1 if lane & half else vector.lanes for lane in range(vector.lanes))
        vector += vector.shuffled(picks)
        half *= 2
    return vector
