"""A scheduled kernel, loaded: its arguments, and the launches that cover a volume."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpufilt.backends.cuda import specs, tuning
from gpufilt.backends.cuda.driver import Constant, Device
from gpufilt.backends.cuda.layers import Layers, quickest_layers
from gpufilt.backends.cuda.schedules import Step, along
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.stencils.limits import WINDOW_AXIS
from gpufilt.stencils.plans import Linear, Rank
from gpufilt.stencils.types import Triple

TABLE_REACH = WINDOW_AXIS // 2
"""How far past each end of its axis a border table goes."""

_DATA_POINTERS = struct.Struct(f"P{8 * (len(specs.Source._fields) - 1)}sP")  # each leads its tuple
_GRID_LIMITS = (65535, 65535, 2**31 - 1)
_MOST_TILES = 2**27  # of a launch: cut into more layers, they still fit along a grid's X


class Launch(NamedTuple):
    function: int
    grid: Triple  # X first, as is `block`
    block: Triple
    shared_bytes: int
    arguments: bytes
    operations: float
    uses: tuple[Any, ...]  # keeps alive the device memory that the arguments point to

    def moved(self, source_bytes: int, target_bytes: int) -> bytes:
        """The arguments for arrays of the same layout, that far on in memory."""
        source, between, target = _DATA_POINTERS.unpack_from(self.arguments)
        moved = _DATA_POINTERS.pack(source + source_bytes, between, target + target_bytes)
        return moved + self.arguments[len(moved) :]


class Kernel:
    def __init__(self, device: Device, function: int, step: Step, cval: Any, fixed_tile: bool) -> None:
        self.step, self._device, self._function, self._cval = step, device, function, cval
        spec = step.spec
        self._fixed_tile = fixed_tile
        self._block = (spec.threads, 1, 1)
        self._shared_bytes = spec.shared_bytes
        self._slots = device.resident_blocks(function, spec.threads, spec.shared_bytes)
        self._operations = _operations_per_voxel(step)
        source_types, target_types, operand_type = spec.argument_types()
        codes = "".join(
            "P" if isinstance(each, specs.Pointer) else np.dtype(each).char
            for each in (*source_types, *target_types)
        )
        operand = _operand(step)
        if isinstance(operand_type, specs.Inline):
            self._layout = struct.Struct(f"{codes}0q{8 * operand_type.words}s")
            self._tail = (*_finishing_numbers(step), operand.tobytes())
        else:
            self._layout = struct.Struct(f"{codes}P")
            self._operand = device.constant(operand)
            self._tail = (*_finishing_numbers(step), self._operand.address)

    def launches(
        self, source: DeviceView, out: DeviceView, origin: Triple, borders: list[Constant], counts: int
    ) -> Iterator[Launch]:
        """The launches that fill `out`. `borders` has each axis's table."""
        indices = [
            table.address + 4 * (TABLE_REACH + start - before)
            for table, start, before in zip(borders, origin, self.step.part.anchor, strict=True)
        ]
        axes = self.step.axes
        source_strides, strides = along(source.strides, axes), along(out.strides, axes)
        shape, tables = along(out.shape, axes), along(tuple(indices), axes)
        tile, block = self._geometry(shape)
        for start, size in _boxes(shape, tile, tuning.LAUNCH_OPERATIONS / self._operations):
            grid, layers = self._grid(size, tile)
            offset = start[0] * strides[0] + start[1] * strides[1] + start[2] * strides[2]
            arguments = self._layout.pack(
                source.address,
                *[table + 4 * first for table, first in zip(tables, start, strict=True)],
                *source_strides,
                self._cval,
                out.address + offset * out.dtype.itemsize,
                counts,
                *strides,
                *size,
                *layers,
                *self._tail,
            )
            work = math.prod(size) * self._operations
            yield Launch(self._function, grid, block, self._shared_bytes, arguments, work, (self, borders))

    def _geometry(self, shape: Triple) -> tuple[Triple, Triple]:
        """The tile, and the thread block with X first."""
        spec = self.step.spec
        if not isinstance(spec, specs.Tiled):
            # One thread a voxel, in a block that follows the volume where that is thin.
            width = min(64, 1 << (shape[2] - 1).bit_length())
            height = min(spec.threads // width, 1 << (shape[1] - 1).bit_length())
            depth = min(64, spec.threads // (width * height), shape[0])
            return (depth, height, width), (width, height, depth)
        return (self.step.tile_depth, spec.height, spec.width), self._block

    def _grid(self, size: tuple[int, ...], tile: Triple) -> tuple[Triple, Layers]:
        """The thread blocks of a launch, with X first, and how they share its depth."""
        spec, layers = self.step.spec, Layers(tile[0])
        z, y, x = _tile_counts(size, tile)
        if not isinstance(spec, specs.Stepping):
            return (x, y, z), layers
        if not self._fixed_tile:
            halo, step = tuning.halo_cost(spec), spec.planes * spec.lanes
            layers = quickest_layers(size[0], x * y, self._slots, tile[0], halo, step)
        return (layers.blocks(size[0], x * y), 1, 1), layers


def _tile_counts(size: Sequence[int], tile: Triple) -> list[int]:
    return [-(-length // side) for length, side in zip(size, tile, strict=True)]


def _boxes(
    shape: Triple, tile: Triple, most_voxels: float
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Whole tiles that cover `shape`, in boxes that one launch may take: each box's start and size."""
    size = [min(length, side * limit) for length, side, limit in zip(shape, tile, _GRID_LIMITS, strict=True)]
    most_voxels = max(most_voxels, 128 * math.prod(tile))  # a launch that leaves the GPU idle is no shorter
    for axis in range(3):
        tiles = math.prod(_tile_counts(size, tile))
        if (excess := max(math.prod(size) / most_voxels, tiles / _MOST_TILES)) > 1:
            size[axis] = min(size[axis], max(1, int(size[axis] / excess) // tile[axis]) * tile[axis])
    for start in itertools.product(*map(range, (0, 0, 0), shape, size)):
        yield (
            start,
            tuple(
                [min(side, length - first) for side, length, first in zip(size, shape, start, strict=True)]
            ),
        )


def _operations_per_voxel(step: Step) -> float:
    """A rough count, to bound how long a launch runs."""
    spec, part = step.spec, step.part
    per_tap = 1 if isinstance(spec, specs.Tiled) else 20
    if isinstance(part, Linear):
        return per_tap * (10 + sum(each.weights.size for each in part.passes))
    if isinstance(spec, specs.Block):
        return tuning.median_cost(spec)
    return per_tap * part.count * (8 if isinstance(spec, specs.March) else 4 * spec.ends.key_bits)


def _operand(step: Step) -> np.ndarray:
    spec, part = step.spec, step.part
    if isinstance(part, Linear):
        passes = [each.weights.transpose(step.axes) for each in part.passes]
        if isinstance(spec, specs.Rows | specs.Patches):
            return np.pad(passes[0], ((0, 0), (0, 0), (0, spec.weight_pitch - spec.window[2])))
        if not isinstance(spec, specs.March):
            return np.concatenate([each.ravel() for each in passes])
        return np.concatenate([each.transpose(1, 2, 0).ravel() for each in passes])  # in the order of use
    if isinstance(spec, specs.PlainMedian):
        return np.argwhere(part.footprint).astype(np.int32)
    if not isinstance(spec, specs.Block):
        return np.zeros(1, spec.ends.work)
    members, others = (
        np.ravel_multi_index((part.footprint == inside).nonzero(), spec.held) for inside in (1, 0)
    )
    if not isinstance(spec, specs.Ordinal):
        return members.astype(np.int32)
    membership = np.packbits(np.isin(range(32 * spec.set_words), members), bitorder="little")
    return np.concatenate([min(members, others, key=len), membership.view(np.int32)], dtype=np.int32)


def _finishing_numbers(step: Step) -> tuple[float, ...]:
    """The last fields of a `Target`."""
    part = step.part
    if not isinstance(part, Rank):
        return part.gain, part.centre_weight or 0, 0, 0
    never = math.inf if step.spec.ends.floats else 2**step.spec.ends.key_bits - 1
    bright, dark = (
        never if part.threshold is None or part.outliers == other else part.threshold
        for other in ("dark", "bright")
    )
    return 1, 0, bright, dark
