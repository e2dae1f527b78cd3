"""How one pass is cut into blocks, and the order in which they are done."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gpufilt.core.regions import Region, Shape, grid_shape, shape_of


class Tiling(NamedTuple):
    """What the planner decides."""

    block: Shape
    sink_chunk: Shape  # of which a block is a whole number
    in_flight: int  # how many blocks are under way at once
    column: (
        Shape  # a box of whole blocks that are all done before the next box, while their chunks are cached
    )
    cache_bytes: int = 0  # in which the sources keep the chunks that they have decoded
    notes: tuple[str, ...] = ()


class Route:
    """Numbers the blocks of a region: column after column, and in C order within each."""

    def __init__(
        self, region: Region, block: Shape, column: Shape, finished: Collection[Region] = ()
    ) -> None:
        self._region, self._block, self._finished = region, block, finished
        self._grid = grid_shape(shape_of(region), column), grid_shape(column, block)
        self.numbers = range(math.prod(map(math.prod, self._grid)))

    def at(self, number: int) -> Region | None:
        """None if that block is finished, or lies where its column reaches beyond the region."""
        columns, blocks = self._grid
        column, place = np.reshape(np.unravel_index(number, columns + blocks), (2, -1))
        corner = ((column * blocks + place) * self._block).tolist()
        region = tuple(
            span[at:][:side] for span, at, side in zip(self._region, corner, self._block, strict=True)
        )
        return region if all(region) and region not in self._finished else None

    def __iter__(self) -> Iterator[Region]:
        if len(self.numbers) == 1 and not self._finished:
            return iter([self._region])
        return filter(None, map(self.at, self.numbers))
