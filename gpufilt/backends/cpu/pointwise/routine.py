"""A pointwise program as one loop over voxels that lie side by side.

Where an array's voxels do not, a small piece of it at a time passes through the scratch.
"""

import numpy as np

from gpufilt.backends.cpu.compiler.code import MAX_COUNTED_LANES, Routine, Value, Variable
from gpufilt.backends.cpu.pointwise.operations import ARITHMETIC
from gpufilt.backends.cpu.pointwise.stage import PIECE_BYTES, PIECE_VOXELS
from gpufilt.backends.cpu.tiles.programs import lowered
from gpufilt.backends.cpu.walks.arrays import Part, Rows, copy_rows, in_vectors
from gpufilt.core.graph import Instruction, Program


def compute(
    code: Routine, program: Program, work: np.dtype, inputs: tuple[np.dtype, ...], output: np.dtype
) -> None:
    """The arrays are the output and then the inputs. The `table` has a piece's rows, and then the numbers."""
    part = Part(code, (output, *inputs))
    piece_rows, (top, bottom) = code.table.item(0), part.spans[2]
    weights = (each for each in program.nodes if each.op == "weight")
    held = [(Variable(code.constant(0)), Variable(code.constant(0))) for _ in inputs]
    numbers = {each: (code.table + 8 + each.place[0] * work.itemsize).load(work) for each in weights}

    with (
        part.counting(),
        part.strips(PIECE_VOXELS) as (i, j, x, width),
        code.loop(top, bottom, piece_rows) as y,
    ):
        height = (bottom - y).min(piece_rows)
        pieces = [array.rows(i, j, y, x) for array in part.arrays]
        staged, are_scattered, starts = [], [], []
        for place, piece in enumerate(pieces):
            size = code.constant(piece.dtype.itemsize)
            staged.append(Rows(part.scratch + place * PIECE_BYTES, width * size, size, piece.dtype))
            are_scattered.append(
                piece.step.differs(size) | (piece.pitch.differs(width * size) & (height > 1))
            )
            starts.append(staged[place].start.where(are_scattered[place], piece.start))
            if place:
                # A piece that repeats, such as a single number, is still there from the last time.
                held_start, held_count = held[place - 1]
                is_new = piece.start.differs(held_start.value) | (height * width).differs(held_count.value)
                with code.when(are_scattered[place] & is_new):
                    held_start.value, held_count.value = piece.start, height * width
                    copy_rows(code, piece, staged[place], height, width)

        def store(index: Value, lanes: int) -> None:
            def read(leaf: Instruction) -> Value:
                if leaf in numbers:
                    return numbers[leaf].spread(lanes)
                if leaf.op == "ratio":
                    return code.constant(leaf.place[0] / leaf.place[1], work, lanes)
                dtype = inputs[leaf.place[0]]
                return (starts[leaf.place[0] + 1] + index * dtype.itemsize).load(dtype, lanes).astype(work)

            if lanes > 1:  # the processor does not foresee the jump to the next piece
                for piece in pieces:
                    (piece.start + piece.pitch * height + index * piece.dtype.itemsize).prefetch()
            value, *tested = lowered(code, program, ARITHMETIC, read)
            part.store(starts[0] + index * output.itemsize, value, output)
            for each in tested:
                part.flag(each.equals(0))

        lanes_at_once = min(2 * code.vector_bytes // work.itemsize, MAX_COUNTED_LANES)
        in_vectors(code, height * width, lanes_at_once, store)
        with code.when(are_scattered[0]):
            copy_rows(code, staged[0], pieces[0], height, width)
