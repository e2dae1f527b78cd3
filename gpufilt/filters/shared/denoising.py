"""What the filters that keep edges share: the option `--noise`, and the measuring of it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpufilt.errors import LimitError, OptionError
from gpufilt.filters.shared.base import Filter, Lowered, Measured
from gpufilt.filters.shared.noise_gauge import NoiseGauge
from gpufilt.filters.shared.options import option
from gpufilt.messages import Message, mention

if TYPE_CHECKING:
    from gpufilt.core.extents import Extent, WindowAxes
    from gpufilt.core.means import Likeness
    from gpufilt.core.noise_models import Noise, ShotNoise
    from gpufilt.core.percentiles import Survey
    from gpufilt.filters.shared.kinds import ImageKind
    from gpufilt.filters.shared.lowering import Lowering

AUTO = "auto"
_FEW_COUNTS = 12  # in a dimmer image, most of a denoised signal lies between 0 and 1


class Denoising(Filter):
    heading = "Denoising"
    notes = (
        "Under shot noise the variance is GAIN * (v - OFFSET), as in fluorescence. The report says what auto "
        "took: give that to treat a batch alike."
    )

    noise: Any = option(
        AUTO,
        "NOISE",
        "A standard deviation, shot:GAIN:OFFSET, or auto. With commas, one for each channel.",
        per_channel=True,
    )

    @property
    def extents(self) -> list[Extent]:
        return []

    def likeness(self, axes: WindowAxes, deviation: float) -> Likeness:
        """The weights, for noise with that standard deviation."""
        raise NotImplementedError

    def check(self) -> None:
        axes = self.any_axes()
        # A window that is too large for a volume may suit a plane.
        if not self.along and all(len(extent.values) < 3 for extent in self.extents):
            axes.along = "YX"
        noise = self.known_noise
        self.likeness(axes, noise if noise and isinstance(noise, float) else 1)

    @property
    def known_noise(self) -> Noise | None:
        """None until it is measured."""
        if isinstance(self.noise, Measured):
            flag = Message("the measured {--noise}")
            return _parsed_noise(self.noise.value, flag) if self.noise.value else 0.0
        return None if str(self.noise).strip() == AUTO else _parsed_noise(self.noise, mention("--noise"))

    @property
    def measures(self) -> bool:
        return any(variant.known_noise is None for variant in self.variants)

    def gauge(self, kind: ImageKind) -> Filter:
        return NoiseGauge.suiting(self, kind)

    def survey_through(self, gauge: Any) -> Survey[dict[str, Measured]]:
        from gpufilt.core.noise_models import as_word

        if self.known_noise is not None:
            return {}
        noise = yield from gauge.noise()
        # As a number 0 is refused, so a history keeps the word that gave it.
        word = as_word(noise) if noise else AUTO
        note = "spans only a few counts" if gauge.span < _FEW_COUNTS else ""
        return {"noise": Measured(noise if isinstance(noise, float) else word, word, note)}

    def lower(self, plan: Lowering) -> Lowered:
        from gpufilt.core.noise_models import ShotNoise
        from gpufilt.filters.shared.keeping_light import dithered, is_faint

        if (noise := self.known_noise) == 0:
            plan.axes.warnings.append(
                f"{self.name} found no noise, as in a constant image or channel, and copied those voxels"
            )
            return Lowered(plan.copy(plan.source), keeps_scale=True)
        # Until it is measured, the plan must reach as far as it may then, and faint shot noise goes furthest.
        image = self.denoised(plan, noise := noise or ShotNoise(1, 0))
        if self.rounds(plan) and self.keeps_mean(noise):
            image = dithered(plan, image, noise) if is_faint(noise) else image
        elif self.rounds(plan) and isinstance(self.noise, Measured) and self.noise.note:
            text = "A channel {what}, so rounding may lose much of its light. Add {--dtype:float32}"
            plan.axes.warnings.append(Message(text, what=self.noise.note))
        return Lowered(image, keeps_scale=True)

    def rounds(self, plan: Lowering) -> bool:
        """Whether it makes integers of integers."""
        from gpufilt.core.types import output_type

        made = plan.dtype if self.dtype is None else output_type(self.dtype)
        return self.result == "filtered" and "f" not in (plan.dtype.kind, made.kind)

    def keeps_mean(self, noise: Noise) -> bool:
        """Whether it must do so through the rounding too. For a standard deviation, its formula stands."""
        return not isinstance(noise, float)

    def denoised(self, plan: Lowering, noise: Noise) -> int:
        """Add the nodes, and give their last image."""
        from gpufilt.filters.shared.keeping_light import within_type

        if isinstance(noise, float):
            return plan.weighted_mean(plan.source, self.likeness(plan.axes, noise))
        stabilised = plan.pointwise(noise.stabilised, plan.source)
        likeness = self.likeness(plan.axes, 1)
        mean = weighted_mean(plan, stabilised, noise, likeness)
        plan.state_reach(likeness.reach)  # the report and the margin leave out that of the rounding
        return plan.pointwise(lambda *values: within_type(noise.restored(*values), plan), mean, plan.source)


def bordered(plan: Lowering, stage: Any, noise: Noise) -> Any:
    """With the step's border, for an image that is stabilised if the noise is shot noise."""
    stage = plan.bordered(stage)
    return stage if isinstance(noise, float) else replace(stage, cval=noise.stabilised_number(stage.cval))


def weighted_mean(plan: Lowering, image: int, noise: Noise, likeness: Likeness) -> int:
    """Of such an image, in the compute type."""
    from gpufilt.core.means import mean_stage

    stage = bordered(plan, mean_stage(likeness, plan.compute), noise)
    return plan.add(replace(stage, omit_nan=plan.omits_nan), image, dtype=plan.compute)


def _parsed_noise(typed: Any, flag: str) -> Noise:
    if str(typed).strip().lower().startswith("shot"):
        return _parsed_shot_noise(typed, flag)
    return positive(typed, flag, ", shot:GAIN:OFFSET, or auto")


def _parsed_shot_noise(typed: str, flag: str) -> ShotNoise:
    from gpufilt.core.noise_models import ShotNoise

    try:
        name, gain, offset_word = typed.strip().lower().split(":")
        offset = float(offset_word)
    except ValueError:
        name, offset = "", math.nan
    if name != "shot" or not math.isfinite(offset):
        raise OptionError(
            Message("{flag} cannot be {typed}", flag=flag, typed=typed),
            "Write shot:GAIN:OFFSET with two numbers, as in shot:2.2:100",
        )
    return ShotNoise(positive(gain, Message("the gain of {flag}", flag=flag)), offset)


def positive(typed: Any, flag: str, other_words: str = "") -> float:
    try:
        value = float(typed)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not 0 < value < math.inf:
        raise OptionError(
            Message("{flag} cannot be {typed}", flag=flag, typed=typed), f"Use a number above 0{other_words}"
        )
    if not 1e-60 <= value <= 1e60:  # squares of their products must fit a float64
        raise LimitError(
            Message("{flag} is {typed}, outside the limits of 1e-60 and 1e60", flag=flag, typed=typed),
            "Scale the image first",
        )
    return value
