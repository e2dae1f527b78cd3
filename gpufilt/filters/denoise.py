"""Non-local means make a rough pilot. By that, Wiener's filter tells signal from noise in the cosine
transforms of small blocks, which keeps fine detail. Non-local means then polish the ripples along edges.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from gpufilt.filters.shared.denoising import Denoising, bordered, positive, weighted_mean
from gpufilt.filters.shared.options import number, option
from gpufilt.messages import mention

if TYPE_CHECKING:
    from gpufilt.core.extents import WindowAxes
    from gpufilt.core.formulas import Term
    from gpufilt.core.means import Likeness
    from gpufilt.core.noise_models import Noise
    from gpufilt.core.types import Triple
    from gpufilt.filters.shared.lowering import Lowering


class _Widths(NamedTuple):
    """In voxels: of the patches that are compared, and of the boxes that are averaged."""

    patch: int
    pilot: int
    polish: int


_WIDTHS = {1: _Widths(5, 7, 9), 2: _Widths(3, 3, 5), 3: _Widths(3, 3, 5)}  # by the number of axes
_DEEP_POLISH = 3, 5, 5  # a whole cube would make it a third slower, for a twentieth of a decibel

# These are in standard deviations of the noise.
_PILOT_STRENGTH = 1.7  # as that of nlmeans
_SHRINKING_NOISE = 0.84  # below 1, since the pilot has lost some of the signal too
_POLISH_STRENGTHS = {1: 1.1, 2: 0.55, 3: 0.36}  # the fewer the axes, the more noise is left by then


class Denoise(Denoising):
    """The best denoising that gpufilt has, with nothing to choose.

    >>> denoise([[10, 12, 8, 10, 90, 92, 88, 90]], noise=3)
    array([[10, 11,  9, 10, 90, 91, 89, 90]])
    """

    examples = (
        "stack.tif -o clean.tif --preview look.png",
        "movie.tif --along TYX -o clean.tif",
        "day1/*.tif --noise shot:2.2:100 --strength 0.8 -d clean",
    )

    strength: float = option(1, "NUMBER", "Scales the noise that it assumes. More smooths more.", read=number)

    def likeness(self, axes: WindowAxes, deviation: float) -> Likeness:
        """That of the pilot."""
        width = _PILOT_STRENGTH * self._assumed(deviation)
        return _likeness(axes, _box(axes, _widths(axes).pilot), 2 / _PILOT_STRENGTH**2, width)

    def _assumed(self, deviation: float) -> float:
        return positive(self.strength, mention("--strength")) * deviation

    def keeps_mean(self, noise: Noise) -> bool:
        return True

    def denoised(self, plan: Lowering, noise: Noise) -> int:
        from gpufilt.core.formulas import identity
        from gpufilt.filters.shared.keeping_light import with_lost_light

        if isinstance(noise, float):
            noisy = plan.source if plan.dtype == plan.compute else plan.pointwise(identity, plan.source)
            return self._evenly_denoised(plan, noisy, noise, noise)
        stabilised = self._evenly_denoised(plan, plan.pointwise(noise.stabilised, plan.source), 1, noise)
        return with_lost_light(plan, plan.pointwise(noise.restored, stabilised, plan.source), noise)

    def _evenly_denoised(self, plan: Lowering, noisy: int, deviation: float, noise: Noise) -> int:
        """`noisy` has the compute type, and that standard deviation everywhere."""
        import numpy as np

        from gpufilt.core.shrinkage import BlockShrinkage, spread_shifts
        from gpufilt.filters.shared.keeping_light import within_type

        axes, assumed = plan.axes, self._assumed(deviation)
        pilot = weighted_mean(plan, noisy, noise, self.likeness(axes, deviation))

        scale = min(1 / (_SHRINKING_NOISE * assumed), float(np.finfo(plan.compute).max))
        stage = BlockShrinkage(axes.spans, spread_shifts(axes.spans), plan.compute, scale)
        noise_sum = plan.add(bordered(plan, stage, noise), noisy, pilot, dtype=plan.compute)

        def shrunk(noisy: Term, noise_sum: Term, pilot: Term) -> Term:
            """Where a block holds NaN or infinity, the pilot stands."""
            value = noisy - noise_sum / len(stage.shifts)
            value = abs(value).apply("less", math.inf).apply("where", value, pilot)
            return within_type(value, plan) if isinstance(noise, float) and self.rounds(plan) else value

        box = _DEEP_POLISH if all(axes.spans) else _box(axes, _widths(axes).polish)
        polish = _likeness(axes, box, 0, _POLISH_STRENGTHS[len(axes.along)] * assumed)
        return weighted_mean(plan, plan.pointwise(shrunk, noisy, noise_sum, pilot), noise, polish)


def _widths(axes: WindowAxes) -> _Widths:
    return _WIDTHS[len(axes.along)]


def _box(axes: WindowAxes, side: int) -> Triple:
    depth, height, width = (side if spanned else 1 for spanned in axes.spans)
    return depth, height, width


def _likeness(axes: WindowAxes, box: Triple, exponent: float, width: float) -> Likeness:
    import numpy as np

    from gpufilt.core.means import Likeness

    return Likeness(np.full(box, float(exponent)), width, _box(axes, _widths(axes).patch))
