"""The routines of a sweep. Their `table` has a count, and then that many offsets to read at."""

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
from gpufilt.backends.cpu.compiler.numbers import from_key, negated_key, plain_nan
from gpufilt.backends.cpu.compiler.task import FinalStep, RegisterBlock, key_type
from gpufilt.backends.cpu.tiles.sweep import Result, sweep


def _extremes(code: Routine, op: str, corners: list[Value], key: np.dtype, lanes: int) -> list[Value]:
    def read(entry: Value | int) -> list[Value]:
        offset = code.table.item(entry)
        return [(corner + offset).load(key, lanes) for corner in corners]

    extremes = [Variable(first) for first in read(1)]
    with code.loop(2, code.table.item(0) + 1) as entry:
        for extreme, keys in zip(extremes, read(entry), strict=True):
            extreme.value = getattr(extreme.value, op)(keys)
    return [extreme.value for extreme in extremes]


def sweep_keys(code: Routine, op: str, key: np.dtype, step_bytes: int) -> None:
    """`planes` and `targets` are the planes themselves. They may be the same, since no offset is negative."""
    with code.loop(0, code.rows) as y:
        code.return_if_stopped()
        with code.loop(y * code.pitch, y * code.pitch + code.width * key.itemsize, step_bytes) as place:
            (extreme,) = _extremes(code, op, [code.planes + place], key, step_bytes // key.itemsize)
            (code.targets + place).store(extreme)


def last_sweep(code: Routine, op: str, negates: bool, block: RegisterBlock, final: FinalStep) -> None:
    key, plane = key_type(final.value), code.planes.item(0)

    def body(y: Value, x: Value) -> list[Result]:
        corners = [plane + (y + row) * code.pitch + x * key.itemsize for row in range(block.rows)]
        return [Result(extreme) for extreme in _extremes(code, op, corners, key, block.lanes)]

    def finish(code: Routine, final: FinalStep, result: Result) -> tuple[Value, None]:
        keys = negated_key(result.value, final.value) if negates else result.value
        return plain_nan(from_key(keys, final.value)), None

    sweep(code, block, final, body, finish)
