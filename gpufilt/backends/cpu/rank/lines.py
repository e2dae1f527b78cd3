"""Medians of a long line along Z, such as a time series: each lane of a vector keeps its window sorted."""

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
from gpufilt.backends.cpu.compiler.task import key_type, last_number


def keep_sorted(code: Routine, voxel: np.dtype) -> None:
    """Store the key of every median of the tile. The task's `second_table` is `Rank.ranks`."""
    key, size = key_type(voxel), code.vector_bytes
    lanes = size // key.itemsize
    least, most = (code.constant(limit, key, lanes) for limit in (np.iinfo(key).min, np.iinfo(key).max))
    ordered, count, plane = code.field("state"), code.field("count"), code.field("slot_bytes")

    def nth(rank: Value) -> Value:
        return (ordered + rank * size).load(key, lanes)

    def exchange(leaving: Value, entering: Value, length: Value) -> None:
        this, before = Variable(ordered.load(key, lanes)), Variable(least)
        with code.loop(ordered, ordered + length * size, size) as place:
            following = (place + size).load(key, lanes)
            kept = this.value.where(this.value < leaving, following)
            place.store(kept.min(entering).max(before.value))
            this.value, before.value = following, kept

    def median() -> Value:
        ranks = code.field("second_table")
        if voxel.kind != "f":
            return nth(ranks.item(count))
        is_nan = nth(count - 1) > last_number(voxel)
        result = Variable(most.where(is_nan, nth(ranks.item(count))))
        with (
            code.when(is_nan.bits().differs(0) & code.field("omit_nan").differs(0)),
            code.loop(0, count) as i,
        ):
            result.value = result.value.where(nth(i) > last_number(voxel), nth(ranks.item(i + 1)))
        return result.value

    with code.loop(0, code.field("height")) as y, code.loop(0, code.field("width"), lanes) as x:
        code.return_if_stopped()
        # Until the window is full, the largest key stands for the voxels that are missing.
        with code.loop(0, count + 1) as i:
            (ordered + i * size).store(most)
        leaving, column = Variable(most), y * code.field("pitch") + x * key.itemsize
        with code.loop(0, code.field("depth") + count - 1) as z:
            entering = (code.field("ring") + column + z * plane).load(key, lanes)
            exchange(leaving.value, entering, count.min(z + 1))
            with code.when(z + 1 >= count, likely=True):
                first = column + (z + 1 - count) * plane
                (code.field("medians") + first).store(median())
                leaving.value = (code.field("ring") + first).load(key, lanes)
