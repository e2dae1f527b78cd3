"""Which method runs a linear stage, and the tables of weights that it needs."""

import math
from dataclasses import dataclass

import numpy as np

from gpufilt.backends.cpu import crossovers
from gpufilt.backends.cpu.methods import Fields, Layout, Method, row_pitch
from gpufilt.backends.cpu.native import Kernel
from gpufilt.backends.cpu.ring import RING, Ring
from gpufilt.backends.cpu.target import host_target
from gpufilt.backends.cpu.task import CACHE_LINE, Block, Ending, Pattern
from gpufilt.stencils.plans import Linear, Pass
from gpufilt.stencils.types import FLOAT64, Triple

_NANOSECONDS_PER_TAP = 0.03
_NANOSECONDS_TO_COPY = 0.3


@dataclass(eq=False)
class Unrolled(Ring):
    """One routine that has the window's shape compiled in."""

    weights: np.ndarray

    def fields(self, layout: Layout, index_z: np.ndarray, source_depth: int) -> Fields:
        return {**super().fields(layout, index_z, source_depth), "table": self.weights}


@dataclass(eq=False)
class Listed(Ring):
    """A routine for each pass, which reads its taps from a list."""

    stage: Linear

    def lay_out(self, layout: Layout, tile: Triple, source_depth: int) -> None:
        _, height, width = tile
        *early, last = self.stage.passes
        if early:
            pitches, buffers = layout
            pitches["pitch"] = row_pitch(width * self.work.itemsize)
            buffers["loaded"] = pitches["slot_bytes"]
            buffers["between"] = (height + self.halo[1]) * pitches["pitch"] * (len(early) - 1)
            pitches["slot_bytes"] = row_pitch((height + last.window[1] - 1) * pitches["pitch"])
        super().lay_out(layout, tile, source_depth)

    def fields(self, layout: Layout, index_z: np.ndarray, source_depth: int) -> Fields:
        fields = super().fields(layout, index_z, source_depth)
        names = [*("first_table", "second_table")[: len(self.stage.passes) - 1], "table"]
        for name, each in zip(names, self.stage.passes, strict=True):
            pitch = layout.pitches["load_pitch" if name == "first_table" else "pitch"]
            fields[name] = _line_table(each) if _is_plain_line(each, self.stage) else _tap_list(each, pitch)
        fields["first_halo"] = self.halo[1] - (self.stage.passes[0].window[1] - 1)
        return fields

    def table_bytes(self) -> int:
        return 128 * sum(int(np.count_nonzero(each.weights)) + each.group_count for each in self.stage.passes)


class SlidingBox(Method):
    def lay_out(self, layout: Layout, tile: Triple, source_depth: int) -> None:
        layout.buffers["ring"] = layout.pitches["slot_bytes"]
        layout.buffers["state"] = 2 * layout.pitches["pitch"] + CACHE_LINE


def linear_method(
    stage: Linear, voxel: np.dtype, output: np.dtype, reading: str = "voxel", divides: bool = False
) -> Method:
    """`reading` is what a voxel is loaded as. With `divides`, sums are divided by the task's divisor."""
    work = stage.sum_type
    rule = "divide" if divides else "scale" if stage.centre_weight is None else "blend"
    ending = Ending(rule, stage.compute, output, voxel.itemsize)
    lanes = host_target().vector_bytes // work.itemsize
    kernels = {"load": Kernel("vectors.copies:load", (voxel, reading, work))}
    taps = sum(np.count_nonzero(each.weights) for each in stage.passes)
    nanoseconds = (_NANOSECONDS_TO_COPY + _NANOSECONDS_PER_TAP * taps) * work.itemsize / 4
    first = stage.passes[0]
    lines = _lines(stage)

    if work.kind != "f" and sum(stage.window) >= crossovers.SLIDING_BOX_SIDES:
        block = Block(1, 1, lanes)
        for name, factor in ("add", 1), ("subtract", -1), ("add_times", "times"):
            kernels[name] = Kernel("vectors.copies:load", (voxel, reading, work, factor))
        kernels["finish"] = Kernel("vectors.boxes:slide_rows", (block, ending, work))
        skeleton = Kernel("skeletons:build", ("march", "march_box"))
        return SlidingBox(stage, voxel, work, block, ending, skeleton, kernels, 1, (0.3, 0.5, 0.7))

    if lines and max(stage.window) <= crossovers.SHORT_LINE and not stage.centred:
        block = Block(1, 4, lanes, marches=0 if stage.window[0] > 1 else None)
        used = tuple(tuple((line != 0).tolist()) for line in lines)
        kernels["finish"] = Kernel("vectors.straight:short_lines", (block, ending, work, used))
        weights = np.concatenate(lines)
        return Unrolled(stage, voxel, work, block, ending, RING, kernels, nanoseconds, (1, 0.4, 0.4), weights)

    if not lines and not stage.centred and _unrolls(first):
        block = Block(1, 4, 2 * lanes)
        group_rows = first.group[1] if first.group_count > 1 else None
        structure = block, ending, work, Pattern.of(first.weights), group_rows
        kernels["finish"] = Kernel("vectors.correlate:unrolled", structure)
        share = 0.5 * _NANOSECONDS_TO_COPY / nanoseconds
        return Unrolled(
            stage, voxel, work, block, ending, RING, kernels, nanoseconds, (share,) * 3, first.weights
        )

    names = [*("first_pass", "second_pass")[: len(stage.passes) - 1], "finish"]
    for name, each in zip(names, stage.passes, strict=True):
        total = None if each.group_count == 1 else FLOAT64 if each.wide_total else work
        end = ending if name == "finish" else Ending("copy", work, work)
        if _is_plain_line(each, stage) and each.window[2] > 1:
            block = Block(1, 4, 2 * lanes)
            kernels[name] = Kernel("vectors.correlate:along", (block, end, work))
        elif _is_plain_line(each, stage):
            block = Block(4, 1, 2 * lanes) if each.window[0] > 1 else Block(1, 4, 2 * lanes)
            kernels[name] = Kernel("vectors.correlate:across", (block, end, work))
        else:
            block = Block(1, 4, 2 * lanes)
            kernels[name] = Kernel("vectors.correlate:listed", (block, end, work, total, stage.centred))
    # A voxel of an axis's halo is loaded, and goes through the passes before that axis's own.
    before = [sum(map(len, lines[axis + 1 :])) for axis in range(3)]
    z, y, x = (min(1, (5 + count) / (10 + taps)) for count in before)
    return Listed(stage, voxel, work, block, ending, RING, kernels, nanoseconds, (z, y, x))


def _lines(stage: Linear) -> list[np.ndarray]:
    """The weights along Z, Y and X, empty where there is no pass; or no lines at all, for a dense stage."""
    lines = [np.empty(0, stage.sum_type)] * 3
    for each in stage.passes:
        if each.weights.size > max(each.window) or not each.weights.any():
            return []
        lines[each.window.index(each.weights.size)] = each.weights.ravel()
    return lines


def _unrolls(dense: Pass) -> bool:
    used = dense.weights != 0
    # Planes with one pattern of zeros share their code.
    written_out = used[0] if (used == used[0]).all() else used
    by_rows = dense.group_count == 1 or (dense.group[0] == 1 and dense.group[2] == dense.window[2])
    few = (
        np.count_nonzero(written_out) <= crossovers.UNROLLED_TAPS
        and written_out.size <= 4 * crossovers.UNROLLED_TAPS
    )
    return bool(few) and by_rows and not dense.wide_total and dense.window[1] > 1


def _is_plain_line(one: Pass, stage: Linear) -> bool:
    plain = one.weights.dtype.kind == "f" and one.group_count == 1 and not stage.centred
    lanes = host_target().vector_bytes // one.weights.itemsize
    least = 4 if one.window[2] == 1 else crossovers.SHARED_LOAD_VECTORS * lanes
    return plain and least <= one.weights.size == max(one.window) and bool(one.weights.all())


def _line_table(one: Pass) -> np.ndarray:
    return np.concatenate([np.array([one.weights.size]).view(one.weights.dtype), one.weights.ravel()])


def _tap_list(one: Pass, pitch: int) -> np.ndarray:
    """The table that `vectors.correlate.listed` reads."""
    size = one.weights.itemsize
    z, y, x = places = np.nonzero(one.weights)
    counts = [math.ceil(side / part) for side, part in zip(one.window, one.group, strict=True)]
    groups = np.ravel_multi_index(
        [place // part for place, part in zip(places, one.group, strict=True)], counts
    )
    taps = np.zeros((len(z), 3), np.int64)
    taps[:, 0], taps[:, 1] = z, y * pitch + x * size
    taps.view(one.weights.dtype)[:, 16 // size] = one.weights[places]
    order = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[order], np.arange(one.group_count + 1))
    anchor = one.anchor[0], one.anchor[1] * pitch + one.anchor[2] * size
    return np.concatenate([anchor, [one.group_count], starts, taps[order].ravel()])
