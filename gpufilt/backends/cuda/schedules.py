"""Which kernels run a stage. Pure: it needs no GPU, only a description of one."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda import specs, tuning
from gpufilt.backends.cuda.driver import Capacity
from gpufilt.backends.cuda.programs import march_step
from gpufilt.backends.cuda.specs import Ranks, Spec, Sums, round_up
from gpufilt.errors import OptionError
from gpufilt.stencils.plans import COPY, ZERO, Linear, Pass, Rank, Stage
from gpufilt.stencils.types import Triple, exact_sum_type

ZYX = (0, 1, 2)
YZX = (1, 0, 2)  # a flat window marches down each plane
_OTHER_ARGUMENT_BYTES = 256  # room for a `Source` and a `Target`


@dataclass(frozen=True)
class Step:
    """One kernel, and the part of a stage that it computes."""

    spec: Spec
    part: Stage
    axes: Triple = ZYX  # the image's axis that each of the kernel's Z, Y and X runs along
    tile_depth: int = 1

    @property
    def tile(self) -> Triple | None:
        """Along the image's axes."""
        if not isinstance(self.spec, specs.Tiled):
            return None
        sides = self.tile_depth, self.spec.height, self.spec.width
        z, y, x = (sides[self.axes.index(axis)] for axis in ZYX)
        return z, y, x


def along(values: tuple[int, ...], axes: Triple) -> Triple:
    return values[axes[0]], values[axes[1]], values[axes[2]]


def schedule(
    stage: Stage, ends: Sums | Ranks, gpu: Capacity, choices: Tuning, far: bool = False
) -> list[Step]:
    """The kernels to run, in order. `far` says that offsets within a plane do not fit 32 bits."""
    if choices.variant == "global" or stage is COPY or stage is ZERO:  # a margin is too thin for a tile
        return _Planner(gpu, None, far).plain(stage, ends)
    if choices.tile is None:
        return _Planner(gpu, None, far).tiled(stage, ends) or _Planner(gpu, None, far).plain(stage, ends)

    def attempt(tile: tuple[int, ...]) -> list[Step] | None:
        sides = tile * (3 if stage.window[0] > 1 else 2) if len(tile) == 1 else tile
        z, y, x = (1, *sides)[-3:]
        return _Planner(gpu, (z, y, x), far).tiled(stage, ends)

    if steps := attempt(choices.tile):
        return steps
    asked = choices.tile

    def capped(longest: int) -> tuple[int, ...]:
        return tuple(min(side, longest) for side in asked)

    sides = range(1, min(max(asked), 4 * tuning.MAX_THREADS) + 1)
    remedy = "No tile fits this window; leave out --tile"
    if longest := bisect.bisect(sides, False, key=lambda side: not attempt(capped(side))):
        remedy = f"The largest that fits is --tile {'x'.join(map(str, capped(longest)))}"
    raise OptionError(f"--tile {'x'.join(map(str, choices.tile))} does not fit this GPU", remedy)


@dataclass(frozen=True)
class _Planner:
    gpu: Capacity
    tile: Triple | None  # the user's
    far: bool

    @property
    def offset_type(self) -> str:
        return "int64" if self.far else "int32"

    @property
    def prefetches(self) -> bool:
        return self.gpu.capability >= (8, 0)

    def plain(self, stage: Stage, ends: Sums | Ranks) -> list[Step]:
        if isinstance(stage, Rank):
            assert isinstance(ends, Ranks)
            return [Step(specs.PlainMedian(ends, stage.window, stage.count), stage)]
        assert isinstance(ends, Sums)
        if stage.centre_weight is not None:
            return [Step(specs.PlainSmooth(ends, stage.window), stage)]
        parts = _cut(stage, ends, [1] * len(stage.passes))
        return [Step(specs.PlainConvolve(own, _chains(part, ZYX)), part) for part, own in parts]

    def tiled(self, stage: Stage, ends: Sums | Ranks) -> list[Step] | None:
        if isinstance(stage, Rank):
            assert isinstance(ends, Ranks)
            step = self._march(stage, ends) or self._block(stage, ends)
            return [step] if step else None
        assert isinstance(ends, Sums)
        # As few trips through memory as will fit: all passes at once, or X with Y, or one at a time.
        count = len(stage.passes)
        for cuts in {1: [[1]], 2: [[2], [1, 1]], 3: [[3], [2, 1], [1, 1, 1]]}[count]:
            steps = [self._linear(*part) for part in _cut(stage, ends, cuts)]
            if all(steps):
                return [step for step in steps if step]
            if stage.centre_weight is not None:
                break  # only one kernel has both the sum and the source voxel
        return None

    def _linear(self, part: Linear, ends: Sums) -> Step | None:
        kernels = [self._march, self._patches, self._rows]
        if tuning.prefers_patches(part.passes[0].weights):
            kernels = [self._patches, self._march, self._rows]
        return next(filter(None, (kernel(part, ends) for kernel in kernels)), None)

    def _fits(self, spec: Spec) -> bool:
        operand, room = spec.operand, self.gpu.argument_bytes - _OTHER_ARGUMENT_BYTES
        return (
            spec.threads <= tuning.MAX_THREADS
            and spec.shared_bytes <= self.gpu.shared_bytes
            and (isinstance(operand, specs.Pointer) or 8 * operand.words <= room)
        )

    def _march(self, part: Stage, ends: Sums | Ranks) -> Step | None:
        axes = YZX if part.window[0] == 1 else ZYX
        window = along(part.window, axes)
        if max(window) > tuning.MARCH_LINE or (isinstance(part, Linear) and part.centred):
            return None
        taps: tuple[specs.Taps, ...]
        if isinstance(part, Rank):
            taps = (specs.Taps(window, window, part.footprint.transpose(axes).tobytes()),)
        else:
            taps = tuple(_taps(each, axes) for each in part.passes)
        packs = isinstance(ends, Ranks) and ends.key_bits <= 16 and self.gpu.capability >= (9, 0)
        lanes = 2 if packs else 1
        for shape in self._march_shapes(tuning.march_shape(ends, window, lanes, len(taps)), axes):
            spec = specs.March(
                ends,
                window,
                shape.height,
                shape.width,
                shape.planes,
                taps,
                along(part.anchor, axes),
                shape.rows,
                shape.columns,
                shape.run,
                shape.stacked,
                lanes=lanes,
                prefetches=self.prefetches,
                offset_type=self.offset_type,
            )
            if self._fits(spec) and tuning.suits_march(spec) and _state_fits(spec):
                return Step(spec, part, axes, shape.depth)
        return None

    def _march_shapes(self, tuned: tuning.MarchShape, axes: Triple) -> Iterator[tuning.MarchShape]:
        if self.tile is None:
            yield tuned
            if tuned.run:
                yield from tuning.leaner_shapes(tuned)
                return
            # The same threads with smaller shares, should the registers not suffice.
            while tuned.columns > 1:
                yield (tuned := tuned._replace(columns=tuned.columns // 2, width=tuned.width // 2))
            while tuned.rows > 1:
                yield (tuned := tuned._replace(rows=tuned.rows // 2, height=tuned.height // 2))
            return
        depth, height, width = along(self.tile, axes)
        # The largest share that leaves a warp of threads, or else the smallest that fits a thread block.
        shares = list(itertools.product((1, 2, 4), repeat=2))
        modest = [
            (rows, columns)
            for rows, columns in shares
            if rows <= tuned.rows and columns <= tuned.columns and height * width >= 32 * rows * columns
        ]
        choices = itertools.product((min(tuned.planes, 2), 1), modest[-1:] + sorted(shares, key=math.prod))
        for planes, (rows, columns) in dict.fromkeys(choices):
            if rows <= height and columns <= width:
                padded = round_up(height, rows), round_up(width, columns)
                yield tuning.MarchShape(min(depth, 2**30), *padded, rows, columns, planes)

    def _patches(self, part: Linear, ends: Sums) -> Step | None:
        if self.tile or len(part.passes) > 1 or part.centred or min(part.window) == 1:
            return None
        chains = _chains(part, ZYX)
        if chains.total != ends.work or chains.group == part.window or part.window[2] > tuning.PATCH_WIDTH:
            return None  # it adds several chains, in their own type
        shape = tuning.patch_shape(ends, chains)
        spec = specs.Patches(
            ends,
            part.window,
            shape.height,
            shape.width,
            shape.planes,
            chains,
            shape.rows,
            shape.band,
            prefetches=self.prefetches,
            offset_type=self.offset_type,
            registers=tuning.PATCH_REGISTERS,
        )
        return Step(spec, part, ZYX, shape.depth) if self._fits(spec) else None

    def _rows(self, part: Linear, ends: Sums) -> Step | None:
        if len(part.passes) > 1:
            return None
        # A line along Z or Y becomes the kernel's row.
        depth, height, width = part.window
        axes = (
            (1, 2, 0) if depth > 1 == height == width else (0, 2, 1) if height > 1 == depth == width else ZYX
        )
        window = along(part.window, axes)
        tile, run = tuning.rows_shape(ends)
        if self.tile:
            tile = along(self.tile, axes)
            while (
                run > 1 and (tile[2] % run or tile[1] * tile[2] < 32 * run) and tile[1] * tile[2] <= 512 * run
            ):
                run //= 2
        spec = specs.Rows(
            ends, window, tile[1], round_up(tile[2], run), _chains(part, axes), run, 1, axes != ZYX
        )
        spec = replace(spec, registers=tuning.ROWS_REGISTERS)
        if not self.tile and not self._fits(spec):
            spec = replace(spec, height=4)
        spare_rows = (tuning.ROWS_SHARED_BYTES - spec.shared_bytes) // (spec.pitch * spec.cell_bytes)
        bands = -(-window[1] // max(1, spare_rows + 1))
        spec = replace(spec, band=-(-window[1] // bands))
        return Step(spec, part, axes, min(tile[0], 2**30)) if self._fits(spec) else None

    def _block(self, stage: Rank, ends: Ranks) -> Step | None:
        candidates: list[specs.Block] = [
            specs.Ordinal(ends, stage.window, y, x, z, stage.count, registers=tuning.ORDINAL_REGISTERS)
            for z, y, x in ([self.tile] if self.tile else _filling_tiles(stage.window))
        ]
        z, y, x = self.tile or tuning.search_tile(stage.window)
        candidates.append(specs.Search(ends, stage.window, y, x, z, stage.count))
        spec = min(filter(self._fits, candidates), key=tuning.median_cost, default=None)
        return Step(spec, stage, ZYX, spec.depth) if spec else None


def _state_fits(spec: specs.March) -> bool:
    share, words = spec.rows * spec.columns, spec.cell_bytes // 4
    registers = tuning.MARCH_STATE if share == 1 else tuning.MARCH_SHARE_STATE
    # Counting is quicker than building the program, which can take seconds where it is far too large.
    if isinstance(spec.ends, Ranks):
        least = share * int(spec.taps[0].pattern[:-1].sum()) // 2
    else:  # each plane with a weight, but the last, has begun a sum
        least = share * max(int(taps.pattern[:-1].any(axis=(1, 2)).sum()) for taps in spec.taps)
    return least * words <= registers and len(march_step(spec).carries) * words <= registers


def _cut(stage: Linear, ends: Sums, counts: list[int]) -> list[tuple[Linear, Sums]]:
    """The stage in parts of so many passes, which hand on their raw sums."""
    parts: list[tuple[Linear, Sums]] = []
    for stop, count in zip(itertools.accumulate(counts), counts, strict=True):
        passes = stage.passes[stop - count : stop]
        own = replace(ends, source=parts[-1][1].target, reads="value") if parts else ends
        if stop < len(stage.passes):
            work = stage.sum_type
            if work.kind == "i":  # a box may outgrow 32 bits only in its last pass
                taps = math.prod(each.weights.size for each in stage.passes[:stop])
                work = exact_sum_type(np.dtype(ends.source), taps)
                passes = tuple(replace(each, weights=each.weights.astype(work)) for each in passes)
            own = replace(own, work=work.name, target=work.name, compute=None, finish="none")
        parts.append((replace(stage, passes=passes), own))
    return parts


def _taps(one: Pass, axes: Triple) -> specs.Taps:
    return specs.Taps(
        along(one.window, axes), along(one.group, axes), (one.weights != 0).transpose(axes).tobytes()
    )


def _chains(part: Linear, axes: Triple) -> specs.Chains:
    (one,) = part.passes
    total = "float64" if one.wide_total else one.weights.dtype.name
    centre = along(one.anchor, axes) if part.centred else None
    return specs.Chains(along(one.window, axes), along(one.group, axes), total, not one.weights.all(), centre)


def _filling_tiles(window: Triple) -> list[Triple]:
    """For each size of sort, a tile that with its halo nearly fills it."""
    tiles = []
    for cells in tuning.ORDINAL_CELLS:
        tile, held = np.ones(3, int), np.array(window)
        growing = {axis for axis in ZYX if window[axis] > 1 or axis == 2}
        while growing:
            # Grow the axis on which the halo's share falls most.
            axis = max(growing, key=lambda axis: ((window[axis] - 0.9) / (tile[axis] * held[axis]), axis))
            if held.prod() // held[axis] * (held[axis] + 1) > cells:
                growing.remove(axis)
            else:
                tile[axis] += 1
                held[axis] += 1
        if held.prod() <= cells:
            tiles.append(along(tuple(tile.tolist()), ZYX))
    return tiles
