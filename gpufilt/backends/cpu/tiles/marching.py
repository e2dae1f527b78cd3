"""The march through tiles, in Numba: memory by address, the next tile, its planes, and the ring of planes."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.extending import intrinsic

from gpufilt.backends.cpu.compiler.skeletons import OPTIONS
from gpufilt.backends.cpu.compiler.task import ARGUMENTS

helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
_WORD = ir.IntType(64)
_NO_PLANE = -2

Task = Any
"""A record of the type `TASK`."""


@intrinsic
def at(typing: Any, address: Any, element: Any) -> Any:
    """The memory at an address, as an unchecked array of that type."""
    pointer = types.CPointer(element.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(int64, element), emit


@intrinsic
def call(typing: Any, routine: Any, task: Any, rest: Any) -> Any:
    """Run the routine at an address on the task, and a tuple of the other `ARGUMENTS`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_WORD] * len(ARGUMENTS))
        others = [builder.extract_value(arguments[2], i) for i in range(len(ARGUMENTS) - 1)]
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        builder.call(function, [builder.ptrtoint(arguments[1], _WORD), *others])

    return types.void(int64, task, types.UniTuple(int64, len(ARGUMENTS) - 1)), emit


@intrinsic
def _fetch_and_add(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", counter, _WORD(1), "monotonic")

    return int64(int64), emit


@intrinsic
def is_set(typing: Any, address: Any) -> Any:
    """Whether a flag is set, which another thread may do at any time."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        flag = builder.load_atomic(builder.inttoptr(arguments[0], _WORD.as_pointer()), "monotonic", 8)
        return builder.icmp_signed("!=", flag, _WORD(0))

    return types.boolean(int64), emit


@helper
def next_tile(task: Task) -> bool:
    """Note the corner and size of the next tile down this thread's strip, or else of a new strip's first."""
    task.y += task.tile_height
    if task.y >= task.strip_end:
        number = np.uint64(_fetch_and_add(task.counter))
        across, down = np.uint64(task.strips_across), np.uint64(task.strips_down)
        task.x = int64(number % across) * task.tile_width
        task.y = int64(number // across % down) * task.strip_height
        task.z = int64(number // across // down) * task.tile_depth
        task.strip_end = min(task.y + task.strip_height, task.region_height)
    task.depth = min(task.tile_depth, task.region_depth - task.z)
    task.height = min(task.tile_height, task.region_height - task.y)
    task.width = min(task.tile_width, task.region_width - task.x)
    return task.depth > 0 and not is_set(task.stop)


@helper
def load_plane(task: Task, routine: int, z: int, target: int) -> None:
    """Load a plane of the tile and its halo, counted from the halo's first."""
    index = at(task.index_z, int64)[task.z + z]
    plane = task.source + index * task.source_z if index >= 0 else 0
    rows, width = task.height + task.halo_y, task.width + task.halo_x
    call(routine, task, (0, plane, 0, target, task.load_pitch, rows, width))


@helper
def _foresee(task: Task, z: int) -> None:
    """Note where the source is read for the outputs from plane `z` on, or for the next tile."""
    if z < task.depth:
        z, y = z + task.halo_z, task.halo_y // 2
    else:
        z, y = 0, task.height + task.halo_y
    plane, row = at(task.index_z, int64)[task.z + z], task.first_row + task.y + y
    column = task.first_column + task.x
    task.upcoming = task.source + plane * task.source_z + row * task.source_y + column * task.source_x


@helper
def finish_planes(task: Task, z: int) -> None:
    """Run the last routine on `task.planes`, for those of the tile's planes from `z` on that exist."""
    staged = task.out_x != task.out_size or task.width < task.lanes
    corner = task.out + (task.z + z) * task.out_z + task.y * task.out_y + task.x * task.out_x
    targets = at(task.targets, int64)
    for i in range(task.stride):
        target = task.staging + i * task.height * task.staging_pitch if staged else corner + i * task.out_z
        targets[i] = target if 0 <= z + i < task.depth else 0
    _foresee(task, z + task.stride)
    pitch = task.staging_pitch if staged else task.out_y
    size = task.height, task.width
    call(task.finish, task, (task.table, task.planes, task.pitch, task.targets, pitch, *size))
    for i in range(task.stride):
        if staged and targets[i]:
            call(task.scatter, task, (0, targets[i], pitch, corner + i * task.out_z, task.out_y, *size))


def march_ring(task: Task) -> None:
    """The planes that a step needs are kept in a ring, after their passes along X and Y if there are any."""
    planes, held = at(task.planes, int64), at(task.held, int64)
    index, slots = at(task.index_z, int64), at(task.slots, int64)
    while next_tile(task):
        for slot in range(task.slot_count):
            held[slot] = _NO_PLANE
        z = -task.warm_up * task.stride
        while z < task.depth and not is_set(task.stop):
            first = z + task.halo_z + task.stride - task.span
            for i in range(task.span):
                # A plane past either end is seen only by outputs that are dropped.
                plane = min(max(first + i, 0), task.depth + task.halo_z - 1)
                slot = slots[task.z + plane]
                planes[i] = task.ring + slot * task.slot_bytes
                if held[slot] != index[task.z + plane] and not is_set(task.stop):
                    held[slot] = index[task.z + plane]
                    _prepare_plane(task, plane, planes[i])
            finish_planes(task, z)
            z += task.stride


@helper
def _prepare_plane(task: Task, z: int, slot: int) -> None:
    load_plane(task, task.load, z, task.loaded if task.first_pass else slot)
    if task.first_pass:
        ends = at(task.targets, int64)
        ends[0], ends[1], ends[2] = task.loaded, task.between if task.second_pass else slot, slot
        arguments = task.first_table, task.targets, task.load_pitch, task.targets + 8, task.pitch
        call(task.first_pass, task, (*arguments, task.height + task.first_halo, task.width))
        if task.second_pass:
            arguments = task.second_table, task.targets + 8, task.pitch, task.targets + 16, task.pitch
            call(task.second_pass, task, (*arguments, task.height, task.width))
