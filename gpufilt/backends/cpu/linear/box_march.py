"""The skeleton of sums over boxes of integers."""

from numba import int64

from gpufilt.backends.cpu.tiles.marching import Task, at, finish_planes, helper, is_set, load_plane, next_tile


def march_box(task: Task) -> None:
    """Keeps the sum of a box's planes: one enters at each step, and the one that leaves is read anew."""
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
