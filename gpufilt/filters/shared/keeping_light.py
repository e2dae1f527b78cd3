"""How the denoising filters keep the mean of every neighbourhood."""

from dataclasses import replace

import numpy as np

from gpufilt.core.dither import LEVELS, Dither
from gpufilt.core.formulas import Formula, Term, pointwise_stage
from gpufilt.core.masks import Mask
from gpufilt.core.noise_models import Noise, ShotNoise
from gpufilt.core.plans import ANY_AXIS
from gpufilt.core.sums import linear_stage
from gpufilt.filters.shared.lowering import Lowering

_WIDTHS = {1: 41, 2: 21, 3: 13}  # of a neighbourhood, by the number of its axes
_MOST_PHOTONS = 1e6  # beyond them, the errors of floats are larger than the light that is lost

_LOUD_VARIANCE = 64  # under more noise, what is left of it spreads the values enough for plain rounding
_LEAST_VARIANCE = 0.01
_HARMLESS_SHIFT, _HARMFUL_SHIFT = 0.02, 0.05  # of a neighbourhood's mean, in standard deviations of the noise
_STEPS = 500  # to a count, in which a rounding error fits a byte


def within_type(value: Term, plan: Lowering) -> Term:
    """A saturated area may overshoot a little, which is no loss to warn of."""
    if plan.dtype.kind == "f":
        return value
    return value.apply("clamp", np.iinfo(plan.dtype).min, np.iinfo(plan.dtype).max)


def with_lost_light(plan: Lowering, denoised: int, noise: ShotNoise) -> int:
    """Smoothing square roots loses a little light where there is detail. This gives it back nearby."""

    def lost(source: Term, result: Term) -> Term:
        size = abs(source - noise.offset) + abs(result - noise.offset)
        return size.apply("less", _MOST_PHOTONS * noise.gain).apply("where", source - result, 0)

    nearby = _mean_nearby(plan, lost, (plan.source, denoised), plan.compute)
    return plan.pointwise(lambda result, light: within_type(result + light, plan), denoised, nearby)


def is_faint(noise: Noise) -> bool:
    """Whether plain rounding can shift the result's mean. Of shot noise, that of dim parts counts."""
    return (noise**2 if isinstance(noise, float) else noise.gain) < _LOUD_VARIANCE


def dithered(plan: Lowering, denoised: int, noise: Noise) -> int:
    """Whole numbers, each the one below or above its value, that keep the source's mean nearby.

    A level of 0.3 would round to 0 everywhere. So where plain rounding shifts a neighbourhood's mean, just
    enough voxels are rounded the other way. Elsewhere it is plain, since a dither doubles the squared error.
    """

    def rounded(value: Term, lost: Term, mean_error: Term, threshold: Term) -> Term:
        variance = (
            value.constant(noise**2) if isinstance(noise, float) else (value - noise.offset) * noise.gain
        )
        shift = abs(lost) / variance.apply("maximum", _LEAST_VARIANCE).apply("sqrt")
        harm = ((shift - _HARMLESS_SHIFT) * (1 / (_HARMFUL_SHIFT - _HARMLESS_SHIFT))).apply("clamp", 0, 1)
        harm *= variance.apply("less", _LOUD_VARIANCE)
        # If every voxel that erred to the side of the loss were dithered, this much would be given back.
        available = ((mean_error * (1 / _STEPS) + abs(lost)) * 0.5).apply("maximum", 1 / _STEPS)
        error = _rounding_error(value)
        chance = error * harm * lost / available  # negative for a voxel that erred to the other side
        goes_other_way = ((threshold + 0.5) * (1 / LEVELS)).apply("less", chance)
        return value - error + goes_other_way * error.apply("less", 0).apply("where", -1, 1)

    def loss(source: Term, value: Term) -> Term:
        return source - (value - _rounding_error(value))

    byte = np.dtype("uint8")
    lost = _mean_nearby(plan, loss, (plan.source, denoised), np.dtype("int16"))
    mean_error = _mean_nearby(plan, lambda value: abs(_rounding_error(value)) * _STEPS, (denoised,), byte)
    thresholds = plan.add(Dither(is_flat=plan.axes.sides[0] == ANY_AXIS), denoised, dtype=byte)
    return plan.pointwise(rounded, denoised, lost, mean_error, thresholds)


def _rounding_error(value: Term) -> Term:
    """The value minus the nearest whole number."""
    limit = 2.0 ** (np.finfo(value.compute).nmant - 1)
    rounder = value.fixed(3 * limit)  # a sum with it has no bits left for a fraction
    return abs(value).apply("less", value.fixed(limit)).apply("where", value - (value + rounder - rounder), 0)


def _mean_nearby(plan: Lowering, formula: Formula, images: tuple[int, ...], dtype: np.dtype) -> int:
    """Of the formula's values, once they are stored as that type."""
    values = plan.add(pointwise_stage(formula, len(images), plan.compute), *images, dtype=dtype)
    width = _WIDTHS[len(plan.axes.along)]
    box = Mask.from_lines(*(np.ones(width if spanned else 1) for spanned in plan.axes.spans)).normalized()
    averaging = linear_stage(box, dtype)
    return plan.add(replace(plan.bordered(averaging), cval=0), values, dtype=averaging.compute)
