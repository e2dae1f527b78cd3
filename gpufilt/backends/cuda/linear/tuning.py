"""Default tiles, and where one kernel gives way to the next. Measured on an H100 with tests/benchmarks."""

import math
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cuda.linear.specs import Chains, Sums
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape
from gpufilt.core.types import Triple

MARCH_WEIGHT_BYTES = 3800  # with more, a step outgrows the instruction cache however few its rows
MARCH_FLAT_WEIGHTS = 640  # likewise, of a dense 2D mask
MARCH_OWN_ROWS_AREA = 49  # taps in Y and X of a separable mask, up to which a thread filters its own rows
MARCH_FUSED_AREA = 33 * 33  # the same, up to which one trip through memory beats two
MARCH_FUSED_DEPTH = 21  # and the taps in Z

PATCH_WIDTH = 25  # of a mask; on longer rows the kernel for rows catches up
PATCH_REGISTERS = 128  # with many to spare, the assembler moves the weights out of the uniform registers
PATCH_BAND_WEIGHTS = 49  # that are unrolled together: they fit the 63 uniform registers of a warp

ROWS_SHARED_BYTES = 48 * 1024  # leaves room for four thread blocks on a multiprocessor
ROWS_REGISTERS = 128
SHARED_CHAIN_REGISTERS = 80  # its larger thread blocks then still run two or three at once
LINE_REGISTERS = 102  # of that kernel, if its weights travel with the launch: see `PATCH_REGISTERS`


class PatchShape(NamedTuple):
    """See `specs.Patches`."""

    depth: int
    height: int
    width: int
    planes: int
    rows: int
    band: int


def march_shape(ends: Sums, window: Triple, passes: int) -> MarchShape:
    """Kernels that wait for memory want wide, shallow tiles, which split few cache lines and find their
    halo in the cache. Those that wait for arithmetic want small blocks, and depth to spread the halo over.
    """
    depth, height, width = window
    words = np.dtype(ends.work).itemsize // 4
    voxels, slots = math.prod(window) * words, depth * words
    deep = 16 * max(1, depth - 1)
    if height == 1:
        return _flat_shape(depth, width, slots, passes)
    if passes == 3 and height * width > MARCH_OWN_ROWS_AREA:
        return _shared_pass_shape(ends, slots, max(height, width))
    if voxels <= 27 and np.dtype(ends.source).itemsize == 4:
        return MarchShape(deep, 4, 128, rows=4, columns=2)
    if height <= 3 and voxels <= 54:
        return MarchShape(deep, 8, 128, rows=8 // words)
    if passes == 3:
        return MarchShape(deep, 16, 64, rows=8 // words)
    if voxels <= 80:
        return MarchShape(DEEPEST, 8, 64, rows=8, stacked=True)
    return MarchShape(DEEPEST, 16, 32, rows=8 if slots <= 9 and voxels * words <= 370 else 4, stacked=True)


def _flat_shape(depth: int, width: int, slots: int, passes: int) -> MarchShape:
    """A tile is one row here. Long lines leave room for few threads, so each loads several rows a step."""
    deep, voxels = DEEPEST if depth > 17 else 16 * max(1, depth - 1), slots * width
    columns = 4 if slots <= 17 else 2 if slots <= 75 else 1
    if passes == 2 and width > 7:
        return MarchShape(deep, 1, 256, rows=1, columns=columns, planes=8 // columns, run=8)
    if width == 1 and slots > 17:
        return MarchShape(deep, 1, 256, rows=1, columns=columns, planes=8)
    planes = 2 if voxels <= 49 or (slots > 12 and depth + width <= 40) else 1
    return MarchShape(
        16 if depth <= 3 else deep, 1, 256, rows=1, columns=4 if slots <= 12 else 2, planes=planes
    )


def _shared_pass_shape(ends: Sums, slots: int, side: int) -> MarchShape:
    """A thread takes as many rows as its registers hold, at `slots` for each.

    That leaves room for few threads, so they load two planes a step to keep the memory busy.
    """
    work, longest = np.dtype(ends.work), max(slots, side)
    if work.itemsize == 8:
        height = 16 if work.kind == "i" and side <= 13 else 32
        return MarchShape(DEEPEST, height, 32, rows=4, planes=2 if side <= 17 else 1, run=8)
    # The optimiser regroups exact sums, which takes more registers.
    for most, rows in ((13, 8), (19, 6), (21, 5)) if work.kind == "i" else ((17, 8), (21, 7)):
        if longest <= most:
            return MarchShape(DEEPEST, 4 * rows, 64, rows, planes=2, run=16)
    return MarchShape(DEEPEST, 48, 32, rows=6, run=8)


def leaner_shapes(tuned: MarchShape) -> list[MarchShape]:
    """Stand-ins for a shape with a shared pass, on a GPU with less shared memory, the best first."""
    if tuned.height == 1:
        return []
    lean = tuned._replace(height=32, width=32, rows=4, planes=1)
    if tuned.planes == 1:  # the mask is too wide for more rows a thread, or for a lower tile
        return [lean]
    return [lean._replace(rows=8), lean] if tuned.width > 32 else [lean, lean._replace(height=16)]


def prefers_patches(weights: np.ndarray) -> bool:
    """Whether patches beat marching, which leaves out zeros and loads cheaply, but unrolls it all."""
    used, depth = int(np.count_nonzero(weights)), weights.shape[0]
    large, full = used >= (340 if depth >= 7 else 500), used >= 0.75 * weights.size
    return large and full and weights[0].size >= 25 and weights.itemsize == 4


def patch_shape(ends: Sums, chains: Chains) -> PatchShape:
    """A smaller tile would fit more masks, but run them more slowly than the other kernels do."""
    (_, height, width), group = chains.window, chains.group[1]

    def loads(band: int) -> int:
        """The tile rows that a patch reads under one plane of the mask."""
        groups = [min(group, height - first) for first in range(0, height, group)]
        return sum(rows // band * (band + 7) + rows % band * 8 for rows in groups)

    words = np.dtype(ends.work).itemsize // 4
    band = min(range(1, min(group, PATCH_BAND_WEIGHTS // width) + 1), key=loads)
    return PatchShape(128, 32, 32 // words, planes=8, rows=8, band=band)


def rows_run(ends: Sums) -> int:
    """A thread's usual run of outputs."""
    return 16 if np.dtype(ends.work).itemsize == 4 else 8


def rows_shape(ends: Sums, chains: Chains) -> tuple[Triple, int, int]:
    """The tile, a thread's run, and the `piece` of `specs.Rows`."""
    (_, height, width), chain = chains.window, chains.group[2]
    run = rows_run(ends)
    if height > 1 or width == chain:
        return (1, 32, 4 * run), run, chain
    # A thread passes along a line only once, so its loop must be short enough to stay in the cache.
    if chains.shared:  # these do so little for each voxel that loading the halo counts
        return (1, 32, (24 if width > 256 else 16) * run), 2 * run, 16
    return (1, 32, (12 if width > 256 else 8) * run), 2 * run, min(chain, 32)
