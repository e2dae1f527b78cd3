"""How a kernel that steps along Z shares a volume's depth among its thread blocks.

Deep tiles spend less on their halo, but the last of them would leave most of the GPU idle. So tiles stay deep
while they fill it, and the rest are cut into layers.
"""

import functools
import heapq
import itertools
from typing import NamedTuple

from gpufilt.backends.cuda.specs import round_up

# What a plain queue of tiles leaves out, fitted to timings.
_TAIL_WEIGHT = 0.2  # tiles of one depth do not end together, so thin last ones are better
_HALO_WEIGHT = 0.5  # an idle slot speeds up its neighbours, so it is not always worth a halo to fill it


class Layers(NamedTuple):
    depth: int  # of a tile
    taper: int = 0  # this many of the last layers are each half as deep as the one before
    uncut: int = 0  # this many tiles come before the first layer, and span the volume's whole depth

    def deep_count(self, depth: int) -> int:
        """The layers before the taper, in a volume that deep. The first may be thinner than the others."""
        return -(-(depth + (self.depth >> self.taper)) // self.depth) - 1

    def blocks(self, depth: int, tiles: int) -> int:
        """`tiles` cover one plane."""
        return self.uncut + (tiles - self.uncut) * (self.deep_count(depth) + self.taper)


@functools.lru_cache(maxsize=256)
def quickest_layers(depth: int, tiles: int, slots: int, deepest: int, halo: int, step: int) -> Layers:
    """For a GPU that runs `slots` tiles at once.

    A tile takes as long as `halo` more planes than it has, and is best a multiple of `step` deep.
    """
    uncut = (tiles - 1) // slots * slots if depth <= deepest else 0
    cut, fewest = tiles - uncut, -(-depth // deepest)
    # Deep layers that just fill the GPU a few times, alone or with a taper after them.
    counts = {fewest, *(max(fewest, rounds * slots // cut) for rounds in (1, 2, 3, 4))}
    thinnest = min(max(8, halo), depth, deepest)
    candidates = {Layers(round_up(max(thinnest, -(-depth // count)), step), 0, uncut) for count in counts}
    for count, taper in itertools.product(counts, (1, 2, 3) if cut <= 4 * slots else ()):
        if (last := round_up(-(-depth // (((count + 1) << taper) - 1)), step)) >= thinnest:
            candidates.add(Layers(last << taper, taper, uncut))
    fitting = (each for each in sorted(candidates) if each.deep_count(depth) > 0)
    return min(fitting, key=lambda each: _duration(each, depth, cut, slots, halo))


def _duration(layers: Layers, depth: int, tiles: int, slots: int, halo: int) -> float:
    """The time that the cut tiles take, in planes, if each starts as soon as a slot is free."""
    deep_count = layers.deep_count(depth)
    rounds, busy = divmod(tiles * deep_count, slots)
    deep = layers.depth + halo
    free = [(rounds * deep, slots - busy), ((rounds + 1) * deep, busy)]  # from when, and how many slots
    for halvings in range(1, layers.taper + 1):
        waiting = tiles
        while waiting:
            start, count = heapq.heappop(free)
            if count > waiting:
                heapq.heappush(free, (start, count - waiting))
            count = min(count, waiting)
            heapq.heappush(free, (start + (layers.depth >> halvings) + halo, count))
            waiting -= count
    tail, halos = layers.depth >> layers.taper, halo * (deep_count + layers.taper) * tiles / slots
    return max(end for end, count in free if count) + _TAIL_WEIGHT * tail + _HALO_WEIGHT * halos
