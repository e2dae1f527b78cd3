"""The march through tiles: the next tile, its planes, and the ring of planes.

These are the outer loops, or *skeletons*. They serve every window and type, and call the routines whose
addresses are in the task.
"""

import contextlib
from collections.abc import Iterator

from gpufilt.backends.cpu.compiler.code import Operand, Routine, Value, Variable
from gpufilt.backends.cpu.compiler.task import CACHE_LINE, MAX_BLOCK_ROWS
from gpufilt.backends.cpu.crossovers import CROWDED_PITCH, IN_PLACE_BLOCKS

_NO_PLANE = -2


class Task:
    """The fields of `task.TASK` as attributes. Unlike `Routine.field`, each use goes to the memory."""

    code: Routine

    def __init__(self, code: Routine) -> None:
        vars(self)["code"] = code

    def __getattr__(self, name: str) -> Value:
        return self.code.address_of(name).load()

    def __setattr__(self, name: str, value: Operand) -> None:
        self.code.address_of(name).store(self.code.task.like(value))


@contextlib.contextmanager
def each_tile(code: Routine) -> Iterator[Task]:
    """Loops down this thread's strip, and then takes a new one. The task has the tile's corner and size."""
    task = Task(code)
    with code.repeat(lambda: code.constant(True, bool)):
        task.y += task.tile_height
        with code.when(task.y >= task.strip_end):
            number = task.counter.fetch_and_add(1)
            number, across = divmod(number, task.strips_across)
            number, down = divmod(number, task.strips_down)
            volume, deep = divmod(number, task.strips_deep)
            code.return_if(volume >= task.volumes)
            task.source = task.source_stack + volume * task.source_volume
            task.out = task.out_stack + volume * task.out_volume
            task.z, task.y, task.x = (
                deep * task.tile_depth,
                down * task.strip_height,
                across * task.tile_width,
            )
            task.strip_end = (task.y + task.strip_height).min(task.region_height)
        task.depth = task.tile_depth.min(task.region_depth - task.z)
        task.height = task.tile_height.min(task.region_height - task.y)
        task.width = task.tile_width.min(task.region_width - task.x)
        code.return_if_stopped()
        yield task


def load_plane(task: Task, routine: Value, z: Value, target: Value) -> None:
    """Load a plane of the tile and its halo, counted from the halo's first."""
    _load_rows(task, routine, z, 0, task.height + task.halo_y, target)


def load_tile(task: Task) -> None:
    """Load all planes of the tile and its halo into the `ring`."""
    with task.code.loop(0, task.depth + task.halo_z) as z:
        load_plane(task, task.load, z, task.ring + z * task.slot_bytes)


def _load_rows(task: Task, routine: Value, z: Value, top: Operand, rows: Value, target: Value) -> None:
    index = task.index_z.item(task.z + z)
    plane = (task.source + index * task.source_z).where(index >= 0, 0)
    indices = task.index_y + (task.y + top) * 8
    task.code.call(routine, indices, plane, 0, target, task.load_pitch, rows, task.width + task.halo_x)


def _foresee(task: Task, z: Value, y: Value) -> None:
    """Have the next routine prefetch from that plane and row on, counted from the halo's first.

    Past the last plane comes the next tile.
    """
    is_past = z >= task.depth + task.halo_z
    plane = task.index_z.item(task.z + z.unless(is_past, 0))
    task.upcoming = _row_in_source(task, plane, y + task.height.where(is_past, 0))


def _row_in_source(task: Task, plane: Value, y: Operand) -> Value:
    """Where a row of the tile and its halo starts in that plane of the source, if there were no border."""
    row, column = task.first_row + task.y + y, task.first_column + task.x
    return task.source + plane * task.source_z + row * task.source_y + column * task.source_x


def finish_planes(task: Task, z: Value) -> None:
    """Run the last routine on `task.planes`, for those of the tile's planes from `z` on that exist."""
    code, size = task.code, (task.height, task.width)
    is_staged = task.out_x.differs(task.out_size) | (task.width < task.lanes)
    corner = task.out + (task.z + z) * task.out_z + task.y * task.out_y + task.x * task.out_x
    with code.loop(0, task.stride) as i:
        staged = task.staging + i * task.height * task.staging_pitch
        exists = (z + i >= 0) & (z + i < task.depth)
        task.targets.set_item(i, staged.where(is_staged, corner + i * task.out_z).where(exists, 0))
    upcoming = z + task.stride
    _foresee(task, upcoming + task.halo_z, (task.halo_y >> 1).where(upcoming < task.depth, task.halo_y))
    pitch = task.staging_pitch.where(is_staged, task.out_y)
    code.call(task.finish, task.table, task.planes, task.pitch, task.targets, pitch, *size)
    with code.when(is_staged), code.loop(0, task.stride) as i, code.when(task.targets.item(i).differs(0)):
        code.call(task.scatter, 0, task.targets.item(i), pitch, corner + i * task.out_z, task.out_y, *size)
    code.return_if_stopped()


def march_in_place(code: Routine) -> None:
    """For a flat window. A plane goes in three parts, of which the middle one is read where it lies."""
    with each_tile(code) as task, code.loop(0, task.depth) as z:
        x, width, plane = task.x, task.width, task.index_z.item(task.z + z)
        left, right = _columns_off_the_border(task, plane)
        with code.loop(0, 3) as part:
            start = right.where(part > 1, left.where(part > 0, 0))
            stop = width.where(part > 1, right.where(part > 0, left))
            with code.when(start < stop):
                task.x, task.width, is_middle = x + start, stop - start, part.equals(1)
                task.pitch = task.source_y.where(is_middle, task.load_pitch)
                task.planes.set_item(0, _row_in_source(task, plane, 0).where(is_middle, task.ring))
                with code.when(is_middle ^ 1):
                    load_plane(task, task.load, z, task.ring)
                finish_planes(task, z)
        task.x, task.width = x, width


def _columns_off_the_border(task: Task, plane: Value) -> tuple[Value, Value]:
    """The span of the tile's blocks that read nothing outside the source, or an empty one if they are few."""
    top, first = task.first_row + task.y, task.first_column + task.x
    rows_below = task.source_height - top - task.height - task.halo_y
    inner_stop = task.source_width - first - task.halo_x
    left = ((-first).max(0) + task.lanes - 1) & -task.lanes
    right = task.width.where(task.width <= inner_stop, inner_stop.min(task.width - task.lanes) & -task.lanes)
    is_inside = (plane >= 0) & (top.min(rows_below) >= MAX_BLOCK_ROWS)
    pays = task.source_x.equals(task.source_size) & (right - left >= task.lanes * IN_PLACE_BLOCKS)
    pays &= (task.source_y & CROWDED_PITCH - 1).differs(0)
    return left.where(is_inside & pays, 0), right.where(is_inside & pays, 0)


def march_ring(code: Routine) -> None:
    """The planes that a step needs are kept in a ring, after their passes along X and Y if there are any."""
    with each_tile(code) as task:
        with code.loop(0, task.slot_count) as slot:
            task.held.set_item(slot, _NO_PLANE)
        with code.loop(task.warm_up * task.stride * -1, task.depth, task.stride) as z:
            first = z + task.halo_z + task.stride - task.span
            with code.loop(0, task.span) as i:
                # A plane past either end is seen only by outputs that are dropped.
                plane = (first + i).max(0).min(task.depth + task.halo_z - 1)
                slot, index = task.slots.item(task.z + plane), task.index_z.item(task.z + plane)
                task.planes.set_item(i, task.ring + slot * task.slot_bytes)
                with code.when(task.held.item(slot).differs(index)):
                    task.held.set_item(slot, index)
                    _prepare_plane(task, plane, task.planes.item(i))
                    code.return_if_stopped()
            finish_planes(task, z)


def _prepare_plane(task: Task, z: Value, slot: Value) -> None:
    code, has_second_pass = task.code, task.second_pass.differs(0)
    with code.if_else(task.first_pass.equals(0)) as (without_passes, with_passes):
        with without_passes:
            load_plane(task, task.load, z, slot)
        with with_passes:
            _pass_over_bands(task, z, task.between.where(has_second_pass, slot))
            with code.when(has_second_pass):
                _pass(task, task.second_pass, task.second_table, task.between, task.pitch, slot, task.height)


def _pass_over_bands(task: Task, z: Value, target: Value) -> None:
    """Load a plane and run the first pass on it, a band of rows at a time. Rows that the border repeats
    are copied from their twins further up.
    """
    code, height = task.code, task.height + task.first_halo
    band_halo, top = task.halo_y - task.first_halo, Variable(code.constant(0))
    with code.while_(lambda: top.value < height):
        code.return_if_stopped()
        row, twin = target + top.value * task.pitch, task.twins.item(task.y + top.value) - task.y
        with code.if_else(twin >= 0) as (repeated, new):
            with repeated:
                original = target + twin * task.pitch
                with code.loop(0, task.pitch, CACHE_LINE) as x:
                    (row + x).store((original + x).load("uint8", CACHE_LINE))
                top.value += 1
            with new:
                rows = task.band.min(height - top.value)
                _load_rows(task, task.load, z, top.value, rows + band_halo, task.loaded)
                _foresee(task, z + 1, top.value + band_halo)
                _pass(task, task.first_pass, task.first_table, task.loaded, task.load_pitch, row, rows)
                top.value += rows


def _pass(
    task: Task, routine: Value, table: Value, plane: Value, pitch: Value, target: Value, rows: Value
) -> None:
    task.targets.set_item(0, plane)
    task.targets.set_item(1, target)
    task.code.call(routine, table, task.targets, pitch, task.targets + 8, task.pitch, rows, task.width)
