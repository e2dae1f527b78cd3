"""Large medians begin by sorting a tile, so that each voxel has a rank of its own whatever its type."""

from typing import Any

from numba import int64, uint8, uint16, uint32

from gpufilt.backends.cpu.rank.methods import DIGIT_BITS, RANKS_PER_BLOCK
from gpufilt.backends.cpu.tiles.marching import Task, at, call, finish_planes, helper, load_plane, next_tile

# An item of the sort has 32 bits of a key above the voxel's coordinates.
_LOW_HALF = 2**32 - 1


def ranked_tiles(task: Task) -> None:
    planes = at(task.planes, int64)
    while next_tile(task):
        for z in range(task.depth + task.halo_z):
            load_plane(task, task.load, z, task.ring + z * task.slot_bytes)
        if task.items:  # which `SortedLines` does without
            _rank(task)
        call(task.first_pass, task, (task.first_table, 0, 0, 0, 0, 0, 0))
        for z in range(task.depth):
            planes[0] = task.medians + z * task.slot_bytes
            planes[1] = task.ring + z * task.slot_bytes + task.centre
            finish_planes(task, z)


@helper
def _rank(task: Task) -> None:
    """Give each voxel its rank, and each rank its voxel's key and coordinates."""
    items, spare = at(task.items, int64), at(task.spare, int64)
    # Keys of any size are read as eight bytes and masked, so that one compiled sort serves every type.
    keys, size, mask = task.ring, task.key_size, task.key_mask
    y_shift, z_shift = task.y_shift, task.z_shift
    x_mask, y_mask = (1 << y_shift) - 1, (1 << z_shift - y_shift) - 1
    row, plane, width = task.pitch // size, task.slot_bytes // size, task.width + task.halo_x

    def place_of(item: int) -> int:
        return ((item & _LOW_HALF) >> z_shift) * plane + (item >> y_shift & y_mask) * row + (item & x_mask)

    def key_at(place: int) -> int:
        return at(keys + place * size, int64)[0] & mask

    lowest = highest = key_at(0)
    count = numbers = 0
    last_number = task.last_number
    for z in range(task.depth + task.halo_z):
        for y in range(task.height + task.halo_y):
            for x in range(width):
                key = key_at(z * plane + y * row + x)
                items[count + x] = key << 32 | z << z_shift | y << y_shift | x
                lowest, highest = min(lowest, key), max(highest, key)
                numbers += key <= last_number
            count += width
    task.numbers, task.nans = numbers, count - numbers

    # Only the bits in which keys differ are sorted on: twelve, for a 12-bit camera.
    bits = 0
    while bits < 64 and (highest - lowest) >> bits:
        bits += 1
    items, spare = _sort(items, spare, count, lowest << 32, min(bits, 32), task.bins)
    if bits > 32:
        for i in range(count):
            items[i] = (key_at(place_of(items[i])) - lowest) & ~_LOW_HALF | items[i] & _LOW_HALF
        items, spare = _sort(items, spare, count, int64(0), bits - 32, task.bins)

    ranks, places, members = at(task.ranks, uint32), at(task.places, uint32), at(task.members, uint8)
    zs, ys, xs = at(task.ranked_z, uint16), at(task.ranked_y, uint16), at(task.ranked_x, uint16)
    for rank in range(count):
        item, place = items[rank], place_of(items[rank])
        ranks[place], places[rank] = rank, place
        zs[rank], ys[rank], xs[rank] = (item & _LOW_HALF) >> z_shift, item >> y_shift & y_mask, item & x_mask
    for rank in range(count + RANKS_PER_BLOCK):
        members[rank] = 0


@helper
def _sort(items: Any, spare: Any, count: int, lowest: int, bits: int, bins: int) -> tuple[Any, Any]:
    """A stable radix sort on the upper halves of `items - lowest`. Gives the sorted array and the other."""
    starts = at(bins, uint32)
    passes = (bits + DIGIT_BITS - 1) // DIGIT_BITS
    for done in range(passes):
        shift = 32 + bits * done // passes
        mask = (1 << 32 + bits * (done + 1) // passes - shift) - 1
        for digit in range(mask + 1):
            starts[digit] = 0
        for i in range(count):
            starts[(items[i] - lowest) >> shift & mask] += 1
        total = 0
        for digit in range(mask + 1):
            starts[digit], total = total, total + starts[digit]
        for i in range(count):
            item = items[i]
            digit = (item - lowest) >> shift & mask
            position = starts[digit]
            spare[position], starts[digit] = item, position + 1
        items, spare = spare, items
    return items, spare
