"""Which kernels run a linear stage."""

import itertools
import math
from dataclasses import replace

import numpy as np

from gpufilt.backends.cuda.linear import specs, tuning
from gpufilt.backends.cuda.linear.march import SumMarch
from gpufilt.backends.cuda.linear.specs import Sums
from gpufilt.backends.cuda.specs import round_up
from gpufilt.backends.cuda.windows.scheduling import Scheduler, Step
from gpufilt.backends.cuda.windows.stepping import Taps
from gpufilt.backends.layouts import ZYX, along
from gpufilt.backends.partial_sums import border_after
from gpufilt.core.stages import Correlation, Linear
from gpufilt.core.types import Triple, exact_sum_type


class LinearScheduler(Scheduler):
    stage: Linear

    def plain(self) -> list[Step]:
        count = len(self.stage.passes)
        if self.stage.centre_weight is not None:
            return [Step(specs.PlainSmooth(ends, part.window), part) for part, ends in self._cut([count])]
        parts = self._cut([1] * count)
        return [Step(specs.PlainConvolve(ends, _chains(part, ZYX)), part) for part, ends in parts]

    def tiled(self) -> list[Step] | None:
        # As few trips through memory as will fit: all passes at once, or X with Y, or one at a time.
        choices = {1: [[1]], 2: [[2], [1, 1]], 3: [[3], [2, 1], [1, 1, 1]]}[len(self.stage.passes)]
        if self.fit.planes and self.stage.window[0] > self.fit.planes and self.stage.centre_weight is None:
            # The earlier passes would mostly filter the halo's planes.
            choices = [cuts for cuts in choices if cuts[-1] == 1]
        for cuts in choices:
            steps = [self._step(*part) for part in self._cut(cuts)]
            if all(steps):
                return [step for step in steps if step]
            if self.stage.centre_weight is not None:
                break  # only one kernel has both the sum and the source voxel
        return None

    def march_axes(self, part: Linear) -> Triple:
        """Sums keep their order, so of the deep windows only a line can march along Y."""
        return super().march_axes(part) if part.window[1:] == (1, 1) else self.usual_march_axes(part)

    def _cut(self, counts: list[int]) -> list[tuple[Linear, Sums]]:
        """The stage in parts of so many passes, which hand on their raw sums."""
        stage, source, reads, cval = self.stage, self.source, self.stage.reads, self.stage.cval
        finish = "relax" if stage.centre_weight is not None else "gain" if stage.gain != 1 else "none"
        parts: list[tuple[Linear, Sums]] = []
        for stop, count in zip(itertools.accumulate(counts), counts, strict=True):
            passes, work = stage.passes[stop - count : stop], stage.sum_type
            if stop == len(stage.passes):
                ends = Sums(source, self.target, work.name, stage.compute.name, finish, reads)
            else:
                if work.kind == "i":  # a box may outgrow 32 bits only in its last pass
                    taps = math.prod(each.weights.size for each in stage.passes[:stop])
                    work = exact_sum_type(np.dtype(self.source), taps)
                    passes = tuple(replace(each, weights=each.weights.astype(work)) for each in passes)
                ends = Sums(source, work.name, work.name, reads=reads)
            parts.append((part := replace(stage, passes=passes, cval=cval, reads=reads), ends))
            if stop < len(stage.passes):
                cval = border_after(part)
            source, reads = ends.target, "value"
        return parts

    def _step(self, part: Linear, ends: Sums) -> Step | None:
        kernels = [self._march, self._patches, self._rows]
        if tuning.prefers_patches(part.passes[0].weights):
            kernels = [self._patches, self._march, self._rows]
        return next(filter(None, (kernel(part, ends) for kernel in kernels)), None)

    def _march(self, part: Linear, ends: Sums) -> Step | None:
        if part.centred:
            return None
        axes = self.march_axes(part)
        taps = tuple(taps_of(each, axes) for each in part.passes)
        tuned = tuning.march_shape(ends, along(part.window, axes), len(taps))
        shapes = self.shapes_from(tuned, part)
        if tuned.run:
            shapes = [shapes[0], *tuning.leaner_shapes(tuned)]
        return self.march(SumMarch, part, ends, taps, shapes)

    def _patches(self, part: Linear, ends: Sums) -> Step | None:
        if self.tile or len(part.passes) > 1 or part.centred or min(part.window) == 1:
            return None
        chains = _chains(part, ZYX)
        if chains.total != ends.work or chains.group == part.window or part.window[2] > tuning.PATCH_WIDTH:
            return None  # it adds several chains, in their own type
        depth, height, width, planes, rows, band = tuning.patch_shape(ends, chains)
        spec = specs.Patches(ends, part.window, height, width, planes, chains, rows, band, **self.stepping)
        spec = replace(spec, registers=tuning.PATCH_REGISTERS)
        return Step(spec, part, ZYX, depth) if self.fits(spec) else None

    def _rows(self, part: Linear, ends: Sums) -> Step | None:
        if len(part.passes) > 1:
            return None
        # A line along Z or Y becomes the kernel's row.
        depth, height, width = part.window
        axes = (
            (1, 2, 0) if depth > 1 == height == width else (0, 2, 1) if height > 1 == depth == width else ZYX
        )
        window = along(part.window, axes)
        chains = _chains(part, axes)
        tile, run, piece = tuning.rows_shape(ends, chains)
        if self.tile:
            tile = along(self.tile, axes)
            while (
                run > 1 and (tile[2] % run or tile[1] * tile[2] < 32 * run) and tile[1] * tile[2] <= 512 * run
            ):
                run //= 2
        spec = specs.Rows(
            ends,
            window,
            height=tile[1],
            width=round_up(tile[2], run),
            chains=chains,
            run=run,
            band=1,
            transposed=axes != ZYX,
            piece=piece,
            offset_type=self.stepping["offset_type"],
        )
        spec = replace(spec, registers=tuning.ROWS_REGISTERS)
        if not self.tile:  # a long halo leaves less of the shared memory for the tile
            run = tuning.rows_run(ends)
            narrow = replace(spec, width=4 * run, run=run)
            # Shared chains are computed for the halo too, so they would rather have few rows than short ones.
            lower = [replace(spec, height=rows) for rows in (16, 8) if chains.shared]
            spec = next(filter(self.fits, (spec, *lower, narrow)), replace(narrow, height=4))
        registers = tuning.SHARED_CHAIN_REGISTERS if chains.shared else tuning.LINE_REGISTERS
        inline = replace(spec, has_inline_weights=True, registers=registers)
        if window[:2] == (1, 1) and not (part.centred or self.tile) and self.fits(inline):
            spec = inline
        spare_rows = (tuning.ROWS_SHARED_BYTES - spec.shared_bytes) // (spec.pitch * spec.cell_bytes)
        bands = -(-window[1] // max(1, spare_rows + 1))
        spec = replace(spec, band=-(-window[1] // bands))
        return Step(spec, part, axes, min(tile[0], 2**30)) if self.fits(spec) else None


def taps_of(one: Correlation, axes: Triple) -> Taps:
    used = (one.weights != 0).transpose(axes).tobytes()
    return Taps(along(one.window, axes), along(one.group, axes), used, one.is_long_box)


def _chains(part: Linear, axes: Triple) -> specs.Chains:
    (one,) = part.passes
    total = "float64" if one.wide_total else one.weights.dtype.name
    centre = along(one.anchor, axes) if part.centred else None
    lengths, is_pairwise = None, part.is_pairwise(one)
    if is_pairwise:
        step = 2 ** (one.weights.size.bit_length() // 2)  # near the square root, which takes the least work
        count, left_over = divmod(one.weights.size, step)
        lengths = specs.SharedLengths(step, basis=step, factors=count, head=0, tail=left_over)
    elif shared := one.shared_chains:
        lengths = specs.SharedLengths(shared.step, *map(len, shared.parts))
    window, group = along(one.window, axes), along(one.group, axes)
    return specs.Chains(window, group, total, not one.weights.all(), centre, lengths, is_pairwise)
