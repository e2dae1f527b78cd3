"""The shapes of transforms. Y and X are always transformed, and Z where the window is deep."""

import functools
import math
from collections.abc import Callable
from itertools import product
from typing import Any

from gpufilt.core.types import Triple

_ODD_FACTORS = 1, 3, 5, 7, 9, 15, 25, 27, 35, 45
_LONGEST_BLOCK = 2048  # unless the window needs more

Cost = Callable[[Triple, Triple, int], Any]
"""What a back end takes for a window, in so many blocks of those lengths."""


@functools.lru_cache(maxsize=256)
def quick_length(least: int, multiple: int = 4) -> int:
    """The next with only small factors. Being a multiple of that power of 2, it keeps rows aligned."""
    return min(odd * max(multiple, 1 << (-(-least // odd) - 1).bit_length()) for odd in _ODD_FACTORS)


def even_sides(size: int) -> set[int]:
    """The shortest side for each number of parts."""
    root = math.isqrt(size)
    return {-(-size // parts) for parts in range(1, root + 1)} | {*range(1, root + 1)}


@functools.lru_cache(maxsize=64)
def block_lengths(cost: Cost, window: Triple, region: Triple, any_depth: bool = False) -> Triple:
    """Those of the overlapping blocks that cover a region at the least cost.

    `any_depth` is for a back end that does not transform along Z.
    """

    def choices(axis: int, side: int, size: int) -> list[tuple[int, int]]:
        """Lengths, each with its count of blocks. Powers of 2 are so quick that they may waste some."""
        if axis == 0 and side == 1:
            return [(1, size)]
        if axis == 0 and any_depth:
            return [(step + side - 1, -(-size // step)) for step in even_sides(size)]
        found, length, fewest = [], quick_length(max(side, min(size, side + side // 4, 32))), math.inf
        while fewest > 1 and length <= max(_LONGEST_BLOCK, 4 * side):
            count = -(-size // (length - side + 1))
            if count < fewest or length.bit_count() == 1:
                found.append((length, fewest := count))
            length = quick_length(length + 1)
        return found

    def cost_of(choice: tuple[tuple[int, int], ...]) -> Any:
        (z, deep), (y, down), (x, across) = choice
        return cost(window, (z, y, x), deep * down * across)

    (z, _), (y, _), (x, _) = min(product(*map(choices, range(3), window, region)), key=cost_of)
    return z, y, x


def whole_lengths(window: Triple, shape: Triple) -> Triple:
    """Those of one transform that holds an image and its border."""
    z, y, x = (quick_length(size + side // 2 * 2) for size, side in zip(shape, window, strict=True))
    return z if window[0] > 1 else 1, y, x


def spectrum_shape(lengths: Triple) -> Triple:
    """Of a real array."""
    return lengths[0], lengths[1], lengths[2] // 2 + 1
