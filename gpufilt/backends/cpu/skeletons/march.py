"""Marches through tiles plane by plane, so that a source plane is read once and stays in the cache."""

from numba import int64

from gpufilt.backends.cpu.skeletons.support import (
    Task,
    at,
    call,
    finish_planes,
    helper,
    is_set,
    load_plane,
    next_tile,
    task_at,
)

_NO_PLANE = -2


def march_ring(address: int) -> None:
    """The planes that a step needs are kept in a ring, after their passes along X and Y if there are any."""
    task = task_at(address)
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


def march_box(address: int) -> None:
    """Keeps the sum of a box's planes: one enters at each step, and the one that leaves is read anew."""
    task = task_at(address)
    at(task.planes, int64)[0] = task.ring
    while next_tile(task):
        for z in range(task.depth):
            if z == 0 or task.halo_z == 0:
                _sum_planes(task, z)
            else:
                load_plane(task, task.add, z + task.halo_z, task.ring)
                load_plane(task, task.subtract, z - 1, task.ring)
            if is_set(task.stop):
                return
            finish_planes(task, z)


@helper
def _sum_planes(task: Task, z: int) -> None:
    """Sum the box's planes from `z` on. One that the border repeats is read once, and multiplied."""
    index = at(task.index_z + 8 * (task.z + z), int64)
    load_plane(task, task.load, z, task.ring)
    for i in range(1, task.halo_z + 1):
        times = earlier = 0
        for other in range(1, task.halo_z + 1):
            times += index[other] == index[i]
            earlier += index[other] == index[i] and other < i
        if not earlier and not is_set(task.stop):
            task.times = times
            load_plane(task, task.add if times == 1 else task.add_times, z + i, task.ring)
