"""Copies planes of a tile between the caller's arrays, with any strides, and scratch."""

from collections.abc import Callable

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value
from gpufilt.backends.cpu.compiler.numbers import negated_key, to_key
from gpufilt.backends.cpu.walks.arrays import GATHERED_LANES, Rows, copy_rows

READINGS: dict[str, Callable[[Value], Value]] = {
    "value": lambda voxel: voxel,
    "key": to_key,
    "negated key": lambda voxel: negated_key(to_key(voxel), voxel.dtype),
    "filled": lambda voxel: voxel.where(voxel.equals(voxel), 0),
    "presence": lambda voxel: voxel.like(1).where(voxel.equals(voxel), 0),
    "high": lambda voxel: voxel >> 32,
    "low": lambda voxel: voxel & 0xFFFFFFFF,
}


def load(code: Routine, voxel: np.dtype, reading: str, work: np.dtype, factor: int | str = 0) -> None:
    """Adds the halo and borders. `planes` and `targets` are the planes themselves; 0 is outside the image.

    The `table` has the index in the plane of each row.
    With a `factor`, a number or the name of a field, that multiple of the plane is added to the target.
    """
    lanes = code.vector_bytes // work.itemsize

    def read(address: Value, count: int = 1) -> Value:
        return READINGS[reading](address.load(voxel, count)).astype(work)

    times = code.field(factor, work) if isinstance(factor, str) else factor
    cval = code.address_of("cval")
    step, slope = code.field("source_x"), code.field("border_slope")
    columns = code.field("index_x") + code.field("x") * 8
    # Columns from `start` to `stop` follow each other in the source. The others are looked up.
    first = code.field("first_column") + code.field("x")
    start = (first * -1).max(0)
    stop = (code.field("source_width") - first).min(code.width)
    in_vectors = step.equals(voxel.itemsize) & (stop - start >= lanes)
    stop = stop.where(in_vectors, start + ((stop - start).max(0) & -GATHERED_LANES))
    start, stop = start.min(code.width), stop.min(code.width)

    with code.loop(0, code.rows) as y:
        index = code.table.item(y)
        row = code.planes + index * code.field("source_y")
        copy = code.targets + y * code.target_pitch
        outside = code.planes.equals(0) | (index < 0)

        def updated(x: Value, value: Value) -> tuple[Value, Value]:
            address = copy + x * work.itemsize
            return address, address.load(work, value.lanes) + value * times if factor else value

        def looked_up(x: Value) -> Value:
            column = columns.item(x)
            return read(cval.where(column < 0, row + column * step))

        def fill_border(left: Value, right: Value) -> None:
            """A vector's columns or fewer. They are read at once, unless the border turns among them."""
            one, other = columns.item(left), columns.item(right - 1)
            is_straight = (right - left).equals(lanes) & (other - one).equals(slope * (lanes - 1))
            with code.if_else(in_vectors & is_straight) as (at_once, singly):
                with at_once, code.if_else(slope.equals(0)) as (repeated, varying):
                    with repeated:
                        Value.store(*updated(left, looked_up(left).spread(lanes)))
                    with varying:
                        voxels = read(row + one.min(other) * step, lanes)
                        backwards = voxels.shuffled(reversed(range(lanes)))
                        Value.store(*updated(left, backwards.where(slope < 0, voxels)))
                with singly, code.loop(left, right) as x:
                    Value.store(*updated(x, looked_up(x)))

        with code.if_else(outside) as (border, inside):
            with border, code.loop(0, code.width, lanes) as x:
                Value.store(*updated(x, read(cval).spread(lanes)))
            with inside:
                with code.when(in_vectors ^ 1), code.loop(start, stop, GATHERED_LANES) as x:
                    voxels = (row + (first + x) * step).gather(step, voxel, GATHERED_LANES)
                    Value.store(*updated(x, READINGS[reading](voxels).astype(work)))
                with code.when(in_vectors):
                    run = row + first * voxel.itemsize
                    # The ends overlap the aligned vectors between them, so they are read before those change.
                    ends = [updated(x, read(run + x * voxel.itemsize, lanes)) for x in (start, stop - lanes)]
                    with code.loop((start + lanes) & -lanes, stop - lanes, lanes) as x:
                        Value.store(*updated(x, read(run + x * voxel.itemsize, lanes)))
                    for address, value in ends:
                        address.store(value)
                for low, high in (code.constant(0), start), (stop, code.width):
                    with code.loop(low, high, lanes) as x:
                        fill_border(x, (x + lanes).min(high))


def scatter(code: Routine, voxel_bytes: int) -> None:
    """For outputs that cannot take whole vectors. `planes` and `targets` are the planes themselves."""
    bits = np.dtype(f"u{voxel_bytes}")
    staged = Rows(code.planes, code.pitch, code.constant(voxel_bytes), bits)
    copy_rows(
        code, staged, Rows(code.targets, code.target_pitch, code.field("out_x"), bits), code.rows, code.width
    )
