"""Which method runs a median, and the tables that it needs."""

import math
from abc import abstractmethod

import numpy as np

from gpufilt.backends.cpu import crossovers
from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.compiler.task import FinalStep, Pattern, RegisterBlock, key_type
from gpufilt.backends.cpu.tiles.methods import Fields, Method, ScratchLayout, bits_of, ring_for
from gpufilt.core.stages import Rank
from gpufilt.core.types import Triple

DIGIT_BITS = 11
"""Keys are ranked by a radix sort on digits of this size."""

RANKS_PER_BLOCK = 64
"""A large median is sought among this many ranks at a time."""

LEVELS = 256
"""The values of a byte."""

_RANK_BYTES = 4


class SlidingRanks(Method):
    skeleton = CpuKernel("rank.skeleton:whole_tiles")
    stage: Rank

    @property
    def grain(self) -> Triple:
        return 1, 1, 1

    @property
    def plane_by_plane(self) -> bool:
        # Ranks from other planes would only lengthen a flat window's search.
        return self.halo[0] == 0

    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        depth, height, width = (side + halo for side, halo in zip(tile, self.halo, strict=True))
        size, voxels = self.work.itemsize, depth * height * width + RANKS_PER_BLOCK
        layout.pitches.update(load_pitch=width * size, pitch=width * size, slot_bytes=height * width * size)
        per_voxel = {"ring": size, "items": 8, "spare": 8, "ranks": _RANK_BYTES, "places": 4, "members": 1}
        per_voxel |= {"ranked_z": 2, "ranked_y": 2, "ranked_x": 2}
        layout.buffers.update({name: each * voxels for name, each in per_voxel.items()})
        layout.buffers.update(bins=4 << DIGIT_BITS, medians=tile[0] * height * width * size)

    def fields(self, layout: ScratchLayout, index_z: np.ndarray, source_depth: int) -> Fields:
        size = self.work.itemsize
        plane, row = layout.pitches["slot_bytes"] // size, layout.pitches["pitch"] // size
        strides = np.array([plane, row, 1])
        voxels = np.argwhere(self.stage.footprint) @ strides
        edges = [_edges(self.stage, axis, strides) for axis in range(3)]
        # The snake runs along the axis where a step costs least.
        levels = sorted((2, 1, 0), key=lambda axis: (axis == 0 and self.plane_by_plane, len(edges[axis])))
        starts = 8 * np.cumsum([12 + len(voxels), *(edges[axis].size for axis in levels)])
        header = [(axis, strides[axis], *starts[level : level + 2]) for level, axis in enumerate(levels)]
        return {
            "first_table": np.concatenate([*header, voxels, *(edges[axis].ravel() for axis in levels)]),
            "centre": int(strides @ self.stage.anchor) * size,
            "y_shift": row.bit_length(),
            "z_shift": row.bit_length() + (plane // row).bit_length(),
        }

    def table_bytes(self) -> int:
        return 220 * self.stage.count + 3 * self.stage.footprint.size


class Unsorted(Method):
    """Works on a whole tile's keys as they are, with some `state` of its own."""

    skeleton = SlidingRanks.skeleton

    @abstractmethod
    def state_bytes(self, tile: Triple) -> int: ...

    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        plane, state = layout.pitches["slot_bytes"], self.state_bytes(tile)
        layout.buffers.update(state=state, ring=(tile[0] + self.halo[0]) * plane, medians=tile[0] * plane)

    def fields(self, layout: ScratchLayout, index_z: np.ndarray, source_depth: int) -> Fields:
        strides = layout.pitches["slot_bytes"], layout.pitches["pitch"], self.work.itemsize
        return {"centre": int(np.dot(self.stage.anchor, strides))}


class SortedLines(Unsorted):
    def state_bytes(self, tile: Triple) -> int:
        return (self.halo[0] + 2) * self.block.lanes * self.work.itemsize


class CountedLevels(Unsorted):
    stage: Rank

    @property
    def plane_by_plane(self) -> bool:
        return self.halo[0] == 0

    def state_bytes(self, tile: Triple) -> int:
        return (tile[2] + self.halo[2]) * LEVELS * _column_type(self.stage).itemsize


def _column_type(stage: Rank) -> np.dtype:
    """One that can count the voxels of a box's column."""
    return np.min_scalar_type(stage.window[0] * stage.window[1])


def _is_box(stage: Rank) -> bool:
    return stage.count == stage.footprint.size


def _edges(stage: Rank, axis: int, strides: np.ndarray) -> np.ndarray:
    """Rows of `rank.sliding.slide`'s table. Those of a box stand for a vector of voxels each."""
    along = stage.footprint.swapaxes(0, axis)
    front, back = along.copy(), along.copy()
    front[:-1] &= ~along[1:]
    back[1:] &= ~along[:-1]
    entering, leaving = (np.argwhere(edge.swapaxes(0, axis)) for edge in (front, back))
    lanes = host_processor().vector_bytes // _RANK_BYTES if _is_box(stage) else 1
    columns = leaving[:, 2]
    masks = (1 << np.minimum(columns.max() + 1 - columns, lanes)) - 1
    rows = np.stack([entering @ strides + strides[axis], leaving @ strides, masks], axis=1)
    return rows[columns % lanes == 0]


def rank_method(stage: Rank, voxel: np.dtype, output: np.dtype) -> Method:
    key = key_type(voxel)
    final = FinalStep("median" if stage.threshold is None else stage.outliers, voxel, output, voxel.itemsize)
    lanes = host_processor().vector_bytes // key.itemsize
    kernels = {"load": CpuKernel("tiles.copies:load", (voxel, "key", key))}
    difference = voxel if voxel.kind == "f" else np.dtype(f"u{voxel.itemsize}")
    constants: Fields = {"omit_nan": stage.omit_nan, "threshold": bits_of(stage.threshold or 0, difference)}
    depth, height, _ = stage.window
    sliding_nanoseconds = crossovers.SLIDING_NANOSECONDS[depth > 1]
    nanoseconds = 0.08 * key.itemsize + _network_nanoseconds(stage, voxel) / lanes
    is_line = stage.count == depth == stage.footprint.size
    line_nanoseconds = 1 + crossovers.LINE_NANOSECONDS * depth * key.itemsize if is_line else math.inf
    counting_nanoseconds = _counting_nanoseconds(stage, voxel)
    small = stage.count <= crossovers.NETWORK_VOXELS and depth * height <= crossovers.NETWORK_ROWS
    if small and nanoseconds < min(sliding_nanoseconds, line_nanoseconds, counting_nanoseconds):
        block = _network_block(stage, lanes)
        structure = block, final, Pattern.of(stage.footprint), stage.possible_ranks
        kernels["finish"] = CpuKernel("rank.medians:network", structure)
        share = 0.04 * key.itemsize / nanoseconds
        z, y, x = (1 if axis == block.marches else share for axis in range(3))
        ring = ring_for(stage.window, converts_voxels=voxel != key)
        return ring(stage, voxel, key, block, final, kernels, constants, nanoseconds, (z, y, x))

    block = RegisterBlock(1, 1, lanes)
    kernels["finish"] = CpuKernel("rank.medians:store_medians", (block, final))
    constants |= {"count": stage.count, "second_table": stage.ranks(stage.count).astype(np.int64)}
    if line_nanoseconds < min(crossovers.SLIDING_NANOSECONDS):  # a line slides as a flat window does
        kernels["first_pass"] = CpuKernel("rank.lines:keep_sorted", (voxel,))
        return SortedLines(stage, voxel, key, block, final, kernels, constants, line_nanoseconds, (0.5, 0, 0))

    box_axes = 0 if not _is_box(stage) else 3 if stage.window[0] > 1 else 2
    nanoseconds = sliding_nanoseconds + stage.count / max(stage.window) / (8 if box_axes else 1)
    if counting_nanoseconds < nanoseconds:
        in_box = np.dtype("int16" if stage.count < 2**15 else "int32")
        kernels["first_pass"] = CpuKernel(
            "rank.counting:count_levels", (_column_type(stage), in_box, depth == 1)
        )
        shares = 0.01, 0.5, 0.7
        return CountedLevels(
            stage, voxel, key, block, final, kernels, constants, counting_nanoseconds, shares
        )

    kernels["sort"] = CpuKernel("rank.sorting:rank_tile", (voxel,))
    kernels["first_pass"] = CpuKernel("rank.sliding:slide", (key, box_axes, voxel.kind == "f"))
    share = (7 + 2 * key.itemsize) / nanoseconds
    return SlidingRanks(stage, voxel, key, block, final, kernels, constants, nanoseconds, (share,) * 3)


def _counting_nanoseconds(stage: Rank, voxel: np.dtype) -> float:
    if voxel.itemsize > 1 or not _is_box(stage):
        return math.inf
    along_row, for_plane = crossovers.COUNTING_NANOSECONDS
    return along_row + for_plane * stage.window[0] * _column_type(stage).itemsize


def _shares_work(stage: Rank) -> bool:
    depth, height, _ = stage.window
    return _is_box(stage) and 1 < max(depth, height) <= crossovers.NETWORK_MARCH


def _network_nanoseconds(stage: Rank, voxel: np.dtype) -> float:
    """For one vector of medians."""
    nanoseconds = crossovers.NETWORK_NANOSECONDS[not _shares_work(stage)] * stage.count**2
    if voxel.kind == "f":
        nanoseconds *= crossovers.NETWORK_OMIT_FACTOR if stage.omit_nan else crossovers.NETWORK_FLOAT_FACTOR
    return nanoseconds + 0.3 * stage.count


def _network_block(stage: Rank, lanes: int) -> RegisterBlock:
    """The more outputs at once, the more work they share, and the longer the routine."""
    depth, height, _ = stage.window
    if not _shares_work(stage):
        return RegisterBlock(1, 2 if stage.count <= 64 else 1, lanes)
    if depth > 1:
        return RegisterBlock(2, 2 if stage.count <= crossovers.PAIRED_ROWS_VOXELS else 1, lanes, marches=0)
    if height <= 5:  # sorting a few rows again costs less than carrying them
        return RegisterBlock(1, 4, lanes)
    return RegisterBlock(1, 4 if stage.count <= 64 else 2, lanes, marches=1)
