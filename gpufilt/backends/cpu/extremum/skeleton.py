"""The skeleton of minima and maxima."""

from numba import int64

from gpufilt.backends.cpu.tiles.marching import Task, at, call, finish_planes, is_set, load_plane, next_tile


def sweep_tiles(task: Task) -> None:
    """Loads a tile and its halo as the table, and runs the sweeps of `methods.Sweeps` on it."""
    while next_tile(task):
        for z in range(task.depth + task.halo_z):
            load_plane(task, task.load, z, task.ring + z * task.slot_bytes)
        for number in range(task.count):
            sweep = at(task.first_table + 8 * 5 * number, int64)
            reads, size = task.first_table + sweep[0], (task.height + sweep[3], task.width + sweep[4])
            for z in range(task.depth + sweep[2]):
                plane = task.ring + z * task.slot_bytes
                call(task.first_pass, task, (reads, plane, task.pitch, plane + sweep[1], task.pitch, *size))
        for z in range(task.depth):
            if is_set(task.stop):
                return
            at(task.planes, int64)[0] = task.ring + z * task.slot_bytes
            finish_planes(task, z)
