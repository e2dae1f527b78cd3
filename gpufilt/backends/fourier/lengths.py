"""The shapes of transforms. Y and X are always transformed, and Z where the window is deep."""

import functools
import math
from itertools import product

from gpufilt.stencils.types import Triple

_BLOCK_LENGTHS = sorted(odd << power for odd in (1, 3, 5, 9, 15) for power in range(14))
_ODD_FACTORS = 1, 3, 5, 7, 9, 15, 25, 27, 35, 45, 75, 135


@functools.lru_cache(maxsize=64)
def block_lengths(window: Triple, region: Triple, most_voxels: int) -> Triple:
    """Those of the overlapping blocks that cover a region with the least work."""

    def choices(axis: int, side: int, size: int) -> list[tuple[int, int]]:
        # Each is a length, and the length of all blocks along the axis together.
        if axis == 0 and side == 1:
            return [(1, size)]
        lengths = [n for n in _BLOCK_LENGTHS if side <= n <= min(2 * (size + side), max(256, 16 * side))]
        return [(n, n * -(-size // (n - side + 1))) for n in lengths]

    def cost(choice: tuple[tuple[int, int], ...]) -> tuple[int, float]:
        (z, all_z), (y, all_y), (x, all_x) = choice
        size = z * y * x
        return max(size, most_voxels), all_z * all_y * all_x * (math.log2(size) + 1e5 / size)

    (z, _), (y, _), (x, _) = min(product(*map(choices, range(3), window, region)), key=cost)
    return z, y, x


def whole_lengths(window: Triple, shape: Triple) -> Triple:
    """Those of one transform that holds an image and its border. Rows stay aligned for vectors."""

    def quick(least: int) -> int:
        return min(odd << max(2, (-(-least // odd) - 1).bit_length()) for odd in _ODD_FACTORS)

    z, y, x = (quick(size + side // 2 * 2) for size, side in zip(shape, window, strict=True))
    return z if window[0] > 1 else 1, y, x


def spectrum_shape(lengths: Triple) -> Triple:
    return lengths[0], lengths[1], lengths[2] // 2 + 1
