"""Which method runs a linear stage, and the tables of weights that it needs."""

import math

import numpy as np

from gpufilt.backends.cpu import crossovers
from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.compiler.task import CACHE_LINE, MAX_BLOCK_SIDE, FinalStep, RegisterBlock, Runs
from gpufilt.backends.cpu.linear.repeats import UnrolledMask
from gpufilt.backends.cpu.tiles.methods import (
    Fields,
    Method,
    Ring,
    ScratchLayout,
    bits_of,
    ring_for,
    row_pitch,
)
from gpufilt.core.shared_chains import SharedChains
from gpufilt.core.stages import Correlation, Linear
from gpufilt.core.types import FLOAT64, Triple

_NANOSECONDS_PER_TAP = 0.03
_NANOSECONDS_TO_COPY = 0.3
_LOAD_TAPS = 5  # that take as long as loading a voxel, or storing one
_DOUBLING_TAPS = 2, 4  # that take as long as doubling the length of a pairwise sum: along X, and along Z


class Listed(Ring):
    """A routine for each pass, which reads its taps from a list. A long box has only its one weight."""

    stage: Linear

    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        _, height, width = tile
        *early, last = self.stage.passes
        if early:
            pitches, buffers = layout
            pitches["pitch"] = row_pitch(width * self.work.itemsize)
            # A pass along X needs no other row, so a few at a time are loaded, and stay in the cache.
            pitches["band"] = crossovers.BAND_ROWS if early[0].window[1] == 1 else height
            buffers["loaded"] = (pitches["band"] + early[0].window[1] - 1) * pitches["load_pitch"]
            buffers["between"] = (height + self.halo[1]) * pitches["pitch"] * (len(early) - 1)
            pitches["slot_bytes"] = row_pitch((height + last.window[1] - 1) * pitches["pitch"])
        super().lay_out(layout, tile, source_depth)
        if steps := [each.shared_chains.step for each in self.stage.passes if each.shared_chains]:
            panel = crossovers.PANEL_BLOCKS * self.block.lanes * self.work.itemsize
            rows = MAX_BLOCK_SIDE * layout.pitches["load_pitch"]
            layout.buffers["state"] = max(rows, (height + self.halo[1] + MAX_BLOCK_SIDE * max(steps)) * panel)

    def fields(self, layout: ScratchLayout, index_z: np.ndarray, source_depth: int) -> Fields:
        fields = super().fields(layout, index_z, source_depth)
        names = [*("first_table", "second_table")[: len(self.stage.passes) - 1], "table"]
        for name, each in zip(names, self.stage.passes, strict=True):
            pitch = layout.pitches["load_pitch" if name == "first_table" else "pitch"]
            if self.stage.is_pairwise(each):
                fields[name] = each.weights.flat[:1]
            elif each.shared_chains:
                fields[name] = _shared_table(each.shared_chains, each.weights.size)
            else:
                fields[name] = _run_table(each, _run_axis(each, self.stage), pitch)
        fields["first_halo"] = self.halo[1] - (self.stage.passes[0].window[1] - 1)
        return fields

    def table_bytes(self) -> int:
        return 160 * sum(int(np.count_nonzero(each.weights)) + each.group_count for each in self.stage.passes)


class LongBox(Listed):
    """Some of its passes are summed pairwise, and keep partial sums."""

    @property
    def state_vectors(self) -> int:
        """None: a long box that marches keeps its sums in the buffer `earlier`."""
        return 0

    def held_planes(self, source_depth: int) -> int:
        """All of a stack that is thinner than the window, if the border brings its planes round again."""
        comes_again = self.stage.mode in ("reflect", "mirror", "wrap") and source_depth <= self.halo[0]
        return source_depth if comes_again else super().held_planes(source_depth)

    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        super().lay_out(layout, tile, source_depth)
        first, last = self.stage.passes[0], self.stage.passes[-1]
        if self.halo[2] and self.stage.is_pairwise(first):
            row = layout.pitches["load_pitch"] + crossovers.PAIRWISE_VECTORS * host_processor().vector_bytes
            layout.buffers["state"] = max(layout.buffers["state"], 2 * row)
        if self.block.marches == 0:
            layout.buffers["earlier"] = self.halo[0] * layout.pitches["slot_bytes"]
        elif self.halo[0] and self.stage.is_pairwise(last):
            parts = last.window[0] // crossovers.PAIRWISE_PLANES
            layout.buffers["earlier"] = parts * self.block.lanes * self.work.itemsize


class SlidingBox(Method):
    skeleton = CpuKernel("linear.box_march:march_box")

    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        layout.buffers["ring"] = layout.pitches["slot_bytes"]
        layout.buffers["state"] = 2 * layout.pitches["pitch"] + CACHE_LINE


def linear_method(stage: Linear, voxel: np.dtype, output: np.dtype, box_marches: bool = False) -> Method:
    """A long box of floats must lie along X or Z. With `box_marches`, windows along Z share their sums."""
    work = stage.sum_type
    rule = "scale" if stage.centre_weight is None else "blend"
    final = FinalStep(rule, stage.compute, output, voxel.itemsize)
    lanes = host_processor().vector_bytes // work.itemsize
    kernels = {"load": CpuKernel("tiles.copies:load", (voxel, stage.reads, work))}
    constants: Fields = {
        "gain": bits_of(stage.gain, stage.compute),
        "centre_weight": bits_of(stage.centre_weight or 0, stage.compute),
    }
    taps = sum(_terms(each, stage) for each in stage.passes)
    nanoseconds = (_NANOSECONDS_TO_COPY + _NANOSECONDS_PER_TAP * taps) * work.itemsize / 4
    first = stage.passes[0]
    lines = _lines(stage)
    ring = ring_for(stage.window, converts_voxels=voxel != work or stage.reads != "value")

    if work.kind != "f" and sum(stage.window) >= crossovers.SLIDING_BOX_SIDES:
        block = RegisterBlock(1, 1, lanes)
        for name, factor in ("add", 1), ("subtract", -1), ("add_times", "times"):
            kernels[name] = CpuKernel("tiles.copies:load", (voxel, stage.reads, work, factor))
        kernels["finish"] = CpuKernel("linear.boxes:slide_rows", (block, final, work))
        return SlidingBox(stage, voxel, work, block, final, kernels, constants, 1, (0.3, 0.5, 0.7))

    if lines and max(stage.window) <= crossovers.SHORT_LINE and not stage.centred:
        block = RegisterBlock(1, 4, lanes, marches=0 if stage.window[0] > 1 else None)
        used = tuple(tuple((line != 0).tolist()) for line in lines)
        kernels["finish"] = CpuKernel("linear.correlate:short_lines", (block, final, work, used))
        constants["table"] = np.concatenate(lines)
        return ring(stage, voxel, work, block, final, kernels, constants, nanoseconds, (1, 0.4, 0.4))

    if not lines and not stage.centred and _unrolls(first):
        mask = UnrolledMask.of(first)
        block = _unrolled_block(mask, lanes)
        kernels["finish"] = CpuKernel("linear.correlate:unrolled", (block, final, work, mask))
        share = 0.5 * _NANOSECONDS_TO_COPY / nanoseconds
        constants["table"] = first.weights
        return ring(stage, voxel, work, block, final, kernels, constants, nanoseconds, (share,) * 3)

    names = [*("first_pass", "second_pass")[: len(stage.passes) - 1], "finish"]
    for name, each in zip(names, stage.passes, strict=True):
        total = None if each.group_count == 1 else FLOAT64 if each.wide_total else work
        end = final if name == "finish" else FinalStep("copy", work, work)
        # The first pass prefetches, since it alone sees every row, and the last has the output to wait for.
        end = end._replace(source_bytes=voxel.itemsize * (each is first))
        axis = _run_axis(each, stage)
        block = RegisterBlock(4, 1, 2 * lanes) if axis == 0 else RegisterBlock(1, 4, 2 * lanes)
        if stage.is_pairwise(each):
            routine = "along_x" if each.window[2] > 1 else "marching" if box_marches else "along_z"
            block = RegisterBlock(1, 1, 2 * lanes, marches=0 if routine == "marching" else None)
            kernels[name] = CpuKernel(f"linear.pairwise:{routine}", (block, end, work, each.weights.size))
        elif each.shared_chains:
            routine = f"linear.shared_chains:along_{'x' if each.window[2] > 1 else 'y'}"
            kernels[name] = CpuKernel(routine, (block, end, work))
        elif axis is None:
            kernels[name] = CpuKernel(
                "linear.runs:listed", (block, end, work, Runs(True, total), stage.centred)
            )
        else:
            unbroken = each.weights.size == each.group[axis] and each.weights.all()
            structure = block, end, work, Runs(not unbroken, total)
            if axis == 2:
                kernels[name] = CpuKernel("linear.runs:along", structure)
            else:
                kernels[name] = CpuKernel(
                    "linear.runs:across", (*structure, each.window[1] >= crossovers.PANEL_TAPS)
                )
    shares = _halo_shares(stage)
    method = LongBox if any(map(stage.is_pairwise, stage.passes)) else Listed
    return method(stage, voxel, work, block, final, kernels, constants, nanoseconds, shares)


def _halo_shares(stage: Linear) -> tuple[float, float, float]:
    """A voxel of an axis's halo is loaded, goes through the passes before that axis's own, and starts one
    of its shared chains, or most of its pairwise sums.
    """
    halo_taps, taps = [_LOAD_TAPS] * 3, 2 * _LOAD_TAPS
    for each in stage.passes:
        axis = each.window.index(each.weights.size) if each.weights.size in each.window else None
        factor = 2 if axis == 2 else 1  # since loads along X straddle cache lines
        taps += factor * _terms(each, stage)
        for later in range(axis or 0):
            halo_taps[later] += factor * _terms(each, stage)
        if axis is not None and stage.is_pairwise(each):
            halo_taps[axis] += factor * _terms(each, stage) * 3 // 4
        elif axis and each.shared_chains:
            halo_taps[axis] += factor * len(each.shared_chains.basis)
    z, y, x = (each / taps for each in halo_taps)
    return z, y, x


def _terms(one: Correlation, stage: Linear) -> int:
    """How many a pass adds for each output."""
    if stage.is_pairwise(one):
        return _DOUBLING_TAPS[one.window[0] > 1] * one.weights.size.bit_length()
    return one.shared_chains.terms if one.shared_chains else int(np.count_nonzero(one.weights))


def _lines(stage: Linear) -> list[np.ndarray]:
    """The weights along Z, Y and X, empty where there is no pass; or no lines at all, for a dense stage."""
    lines = [np.empty(0, stage.sum_type)] * 3
    for each in stage.passes:
        if each.weights.size > max(each.window) or not each.weights.any():
            return []
        lines[each.window.index(each.weights.size)] = each.weights.ravel()
    return lines


def _unrolls(dense: Correlation) -> bool:
    by_rows = dense.group_count == 1 or (dense.group[0] == 1 and dense.group[2] == dense.window[2])
    if not by_rows or dense.wide_total or dense.window[1] == 1:
        return False
    is_narrow = _mean_run(dense, 2) < crossovers.UNROLLED_VECTORS * _lanes(dense)
    return is_narrow and UnrolledMask.of(dense).written_taps <= crossovers.UNROLLED_TAPS


def _unrolled_block(mask: UnrolledMask, lanes: int) -> RegisterBlock:
    if host_processor().vector_bytes != 32 or mask.width > crossovers.WIDE_BLOCK_TAPS:
        return RegisterBlock(1, 4, 2 * lanes)
    fewest, most = crossovers.THIRD_ROW_TAPS
    return RegisterBlock(1, 3 if fewest <= mask.written_taps <= most else 2, 4 * lanes)


def _run_axis(one: Correlation, stage: Linear) -> int | None:
    """The axis along which the pass has runs long enough to share their loads, if there is one."""
    if one.weights.dtype.kind != "f" or stage.centred:
        return None
    axis = one.window.index(one.weights.size) if one.weights.size in one.window else 2
    least = crossovers.SHARED_LOAD_VECTORS * _lanes(one) if axis == 2 else 4
    return axis if _mean_run(one, axis) >= least else None


def _mean_run(one: Correlation, axis: int) -> float:
    used = one.weights != 0
    return used.sum() / max(1, np.count_nonzero(np.diff(used, axis=axis, prepend=False) & used))


def _lanes(one: Correlation) -> int:
    return host_processor().vector_bytes // one.weights.itemsize


def _run_table(one: Correlation, axis: int | None, pitch: int) -> np.ndarray:
    """The table that `linear.runs` reads. With no axis, each tap is a run."""
    counts = [math.ceil(side / part) for side, part in zip(one.window, one.group, strict=True)]
    # Raster order finishes one group before it starts the next.
    places = np.argwhere(one.weights)
    groups = np.ravel_multi_index(tuple((places // one.group).T), counts)
    goes_on = np.zeros(len(places), bool)
    if axis is not None:
        goes_on[1:] = (np.diff(places, axis=0) == np.eye(3)[axis]).all(axis=1) & (np.diff(groups) == 0)
    firsts = np.flatnonzero(~goes_on)
    steps = pitch, one.weights.itemsize
    lengths = np.diff(firsts, append=len(places))
    runs = np.column_stack([places[firsts, 0], places[firsts, 1:] @ steps, firsts, lengths])
    starts = np.searchsorted(groups[firsts], np.arange(one.group_count + 1))
    head = one.anchor[0], np.dot(one.anchor[1:], steps), one.group_count, 8 * (4 + starts.size + runs.size)
    numbers = np.concatenate([head, starts, runs.ravel()], dtype=np.int64)
    return np.concatenate([numbers.view(np.uint8), one.weights[one.weights != 0].view(np.uint8)])


def _shared_table(shared: SharedChains, length: int) -> np.ndarray:
    """The step, the line's length, that of each part, and then their weights."""
    numbers = np.array([shared.step, length, *map(len, shared.parts)], np.int64)
    return np.concatenate([each.view(np.uint8) for each in (numbers, *shared.parts)])
