"""Cuts a region into tiles that fit the cache, waste little on halos, and keep every thread busy."""

import math
from collections.abc import Hashable, Iterator

from gpufilt.backends.cpu.crossovers import CACHE_BYTES, COLD_NANOSECONDS, SLOWER_PER_DOUBLING
from gpufilt.backends.cpu.tiles.methods import Method
from gpufilt.core.regions import grid_shape, tile_count
from gpufilt.core.types import Triple

_SHARES_PER_THREAD = 16  # with this many strips each, threads finish together
_LONG_STRIP = 8  # tiles
_SLOWEST_THREAD = 0.15  # takes this share longer for the same work
_KEPT_CHOICES = 1024
_chosen: dict[Hashable, Triple] = {}


def whole_tile(region: Triple, method: Method) -> Triple:
    """The largest tile that the method would use."""
    z, y, x = map(_rounded_up, region, method.grain)
    return 1 if method.plane_by_plane else z, y, x


def strip_length(region: Triple, tile: Triple, threads: int) -> int:
    """A thread takes this many tiles at once, one below the other, so that it can prefetch the next."""
    counts = grid_shape(region, tile)
    return max(1, min(counts[1], math.prod(counts) // (_SHARES_PER_THREAD * threads)))


def choose_tile(region: Triple, method: Method, source_depth: int, threads: int) -> Triple:
    """Choices outlive their plans, because the search takes as long as filtering a few megabytes."""
    question = region, method.structure, source_depth, threads
    if (tile := _chosen.get(question)) is None:
        if len(_chosen) >= _KEPT_CHOICES:
            _chosen.clear()
        tile = _chosen[question] = _quickest_tile(region, method, source_depth, threads)
    return tile


def _quickest_tile(region: Triple, method: Method, source_depth: int, threads: int) -> Triple:
    """Tiles are halved, each time along the axis where that costs least; the quickest on the way is taken."""
    waste, limit = method.waste, method.scratch_limit(source_depth)

    def scratch(tile: Triple) -> int:
        return method.layout(tile, source_depth).size

    def work(tile: Triple) -> float:
        counts = grid_shape(region, tile)
        return math.prod(
            side + count * extra for side, count, extra in zip(region, counts, waste, strict=True)
        )

    def halved(tile: Triple) -> Iterator[Triple]:
        for axis, count in enumerate(grid_shape(region, tile)):
            side = _rounded_up(-(-region[axis] // (2 * count)), method.grain[axis])
            if side < tile[axis]:
                z, y, x = (side if each == axis else tile[each] for each in range(3))
                yield z, y, x

    tile = whole_tile(region, method)
    times = {}
    while True:
        size, count = scratch(tile), tile_count(region, tile)
        if size <= limit:
            # Threads are never equally quick, so the last is late, by up to half a tile.
            rounds: float = -(-count // threads)
            rounds += min(0.5, _SLOWEST_THREAD * rounds) if threads > 1 else 0
            doublings = math.log2(max(1, size / CACHE_BYTES))
            # Nothing has prefetched a strip's first step.
            steps = strip_length(region, tile, threads) * tile[0] / method.grain[0]
            cold = COLD_NANOSECONDS * method.voxel.itemsize / method.nanoseconds / steps
            times[tile] = work(tile) / count * rounds * (1 + SLOWER_PER_DOUBLING * doublings + cold)
        smaller = list(halved(tile))
        if not smaller or (size <= CACHE_BYTES and count > _LONG_STRIP * _SHARES_PER_THREAD * (threads - 1)):
            return min(times, key=times.__getitem__)
        if size > CACHE_BYTES:
            smaller = [each for each in smaller if scratch(each) < 0.95 * size] or smaller
        tile = min(smaller, key=work)


def _rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step
