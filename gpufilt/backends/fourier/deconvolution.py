"""Richardson-Lucy's iteration, as ordinary stages between the transforms.

An image lies at the start of the array that is transformed. The transform wraps around, so the border after
the image follows it, and the border before the image lies at the array's end. Under the mode `open`
the border is estimated too, and it is this wider image that lies at the start.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.fourier.lengths import whole_lengths
from gpufilt.core.formulas import Formula, Term, identity, pointwise_stage
from gpufilt.core.plans import Signature
from gpufilt.core.regions import Shape, laps, whole, within
from gpufilt.core.stages import Deconvolution, Stage
from gpufilt.core.sums import padding_stage
from gpufilt.core.types import Triple
from gpufilt.errors import InputError

_LEAST_SEEN = 1e-4  # a voxel of which less light reaches the image is left dark: rounding would drive it
_SLIGHT_EXCESS = 0.2  # as any PSF has near the ends of the image, where it does more good than harm


class Space(ABC):
    """A back end's arrays and transforms for one stack of ZYX volumes. Arrays have the compute type."""

    @abstractmethod
    def zeros(self, shape: Shape) -> Any: ...

    @abstractmethod
    def repeated(self, array: Any, shape: Shape) -> Any:
        """As `Workspace.repeated`."""

    @abstractmethod
    def psf(self) -> Any: ...

    @abstractmethod
    def apply(self, stage: Stage, sources: list[Any], out: Any, origin: Triple = (0, 0, 0)) -> None:
        """As `Workspace.apply`."""

    @abstractmethod
    def keep_psf(self, padded: Any) -> None:
        """Keep its transform for `filter`."""

    @abstractmethod
    def filter(self, padded: Any, out: Any, correlate: bool) -> None:
        """Convolve or correlate with the PSF. Of `out`, only the `estimated` part has to be made."""

    @abstractmethod
    def repeat(self, count: int, iterate: Callable[[], None], watched: Any) -> None:
        """After each iteration, give the `watched` voxels to `check_finite`, and tell of the progress."""


class RichardsonLucy:
    signatures: list[Signature]
    """What a `Space` must be able to apply."""

    def __init__(self, signature: Signature) -> None:
        stage: Any = signature.stage
        self.stage: Deconvolution = stage
        (voxel,), compute = signature.inputs, stage.psf.dtype
        tiny, huge = float(np.finfo(compute).tiny), float(np.finfo(compute).max)

        def ratio(image: Term, blurred: Term) -> Term:
            # The difference is NaN for a voxel that is not finite, and the next transform spreads that.
            data = (image - stage.background).apply("clamp", 0, np.inf) + (image - image)
            is_positive = (blurred * huge * huge).apply("clamp", 0, 1)
            return data * is_positive / blurred.apply("clamp", tiny, np.inf)

        def updated_if_open(
            estimate: Term, correlation: Term, gain: Term, excess: Term, momentum: Term
        ) -> Term:
            # The first steps, which place the haze, are whole. Momentum would carry their excess on.
            kept = (1 - momentum) * (1 - momentum) if stage.accelerates else 1 - momentum
            factor = correlation * gain
            return _updated(estimate, factor + (1 - kept) * excess * (1 - factor))

        self.is_open, self.signatures = stage.mode == "open", []

        def pointwise(formula: Formula, inputs: int, first: np.dtype = compute) -> Stage:
            made = pointwise_stage(formula, inputs, compute)
            self.signatures.append(Signature(made, (first, *[compute] * (inputs - 1)), compute))
            return made

        def padding(cval: float) -> Stage:
            made = padding_stage(compute, stage.mode, cval)
            self.signatures.append(Signature(made, (compute,), compute))
            return made

        # A constant border is known exactly: the estimate has its value there, and needs no correction.
        border = min(max(stage.cval - stage.background, 0), huge) if stage.mode == "constant" else 0
        self._start, self._copy = pointwise(lambda zero: zero + (border or 1), 1), pointwise(identity, 1)
        self._ratio = pointwise(ratio, 2, voxel)
        self._updated = pointwise(updated_if_open, 5) if self.is_open else pointwise(_updated, 2)
        if self.is_open:
            energy = float(np.square(stage.psf, dtype=float).sum())
            self._square = pointwise(lambda weight: weight * weight * (1 / energy), 1)
            self._clear = pointwise(lambda value: value * 0, 1)
            self._gain, self._excess = pointwise(_gain, 1), pointwise(_excess, 2)
        else:
            self._pad_estimate, self._pad_ratio = padding(border), padding(float(border > 0))
        if stage.accelerates:
            self._ahead = pointwise(_ahead, 4)
        if stage.accelerates or self.is_open:
            self._next_momentum = pointwise(_next_momentum, 1)

    @property
    def arrays(self) -> int:
        """How many it takes that are as large as a transform."""
        return 3 + 2 * self.is_open + self.stage.accelerates

    def lengths(self, shape: Triple) -> Triple:
        return whole_lengths(self.stage.window, shape)

    def estimated(self, shape: Triple) -> Triple:
        """The shape of what is estimated for an image."""
        z, y, x = (length + 2 * before for length, before in zip(shape, self._corner, strict=True))
        return z, y, x

    @property
    def _corner(self) -> Triple:
        """Where the image lies in that."""
        return self.stage.anchor if self.is_open else (0, 0, 0)

    def run(self, space: Space, image: Any, out: Any, origin: Triple) -> None:
        """Each volume of the stack has transforms of its own, and under a flat PSF each plane."""
        count, volume = image.shape[0], image.shape[1:]
        lengths, wide = self.lengths(volume), (count, *self.estimated(volume))
        shape = count, max(lengths[0], volume[0]), *lengths[1:]
        estimate, ratio, sums = (space.zeros(shape) for _ in range(3))
        inside, corners = within(whole(wide), whole(shape)), space.zeros((*wide[:2], 1, 1))
        seen = tuple(slice(at, at + n) for at, n in zip((0, *self._corner), image.shape, strict=True))

        factors, latest = [estimate[inside], sums[inside]], estimate
        padded_psf = sums[within(whole((1, *lengths)), whole(shape))]
        # The momentum is an array, so that every iteration runs the very same stages.
        momentum = space.zeros((1, 1, 1, wide[-1]))
        if self.is_open:
            gain, excess = space.zeros(wide), space.zeros(wide)
            factors += gain, excess, space.repeated(momentum, wide)
            space.apply(self._start, [ratio[seen]], ratio[seen])
            self._transform_psf(space, self._square, padded_psf)
            space.filter(ratio, sums, correlate=True)
            space.apply(self._copy, [sums[inside]], excess)
            space.apply(self._clear, [padded_psf], padded_psf)
        self._transform_psf(space, self._copy, padded_psf)
        if self.is_open:
            space.filter(ratio, sums, correlate=True)
            space.apply(self._gain, [sums[inside]], gain)
            space.apply(self._excess, [sums[inside], excess], excess)
        if self.stage.accelerates:
            latest = space.zeros(wide)

        def iterate() -> None:
            if not self.is_open:
                self._pad(space, image.shape, self._pad_estimate, estimate)
            space.filter(estimate, sums, correlate=False)
            space.apply(self._ratio, [image, sums[seen]], ratio[seen])
            if not self.is_open:
                self._pad(space, image.shape, self._pad_ratio, ratio)
            space.filter(ratio, sums, correlate=True)
            if self.stage.accelerates:
                space.apply(self._updated, factors, sums[inside])
                steps = [sums[inside], latest, estimate[inside], space.repeated(momentum, wide)]
                space.apply(self._ahead, steps, estimate[inside])
                space.apply(self._copy, [sums[inside]], latest)
            else:
                space.apply(self._updated, factors, estimate[inside])
            if self.stage.accelerates or self.is_open:
                space.apply(self._next_momentum, [momentum], momentum)
            space.apply(self._copy, [latest], corners)

        space.apply(self._start, [estimate[inside]], estimate[inside])
        space.repeat(self.stage.iterations, iterate, corners)
        space.apply(self._copy, [latest[seen]], out, origin)

    def _transform_psf(self, space: Space, weighing: Stage, zeros: Any) -> None:
        """With its centre at the origin, so that filtering moves nothing."""
        psf = space.psf()
        around = tuple(range(-(side // 2), side - side // 2) for side in psf.shape)
        for part, place in laps(around, zeros.shape):
            space.apply(weighing, [psf[within(part, around)]], zeros[within(place, whole(zeros.shape))])
        space.keep_psf(zeros)

    def _pad(self, space: Space, shape: Shape, padding: Stage, array: Any) -> None:
        """Axis by axis, so that the corners come from the borders that are there by then."""
        held = [slice(0, size) for size in shape]
        for axis in -1, -2, -3:
            size, length, reach = shape[axis], array.shape[axis], self.stage.anchor[axis]
            for start in (size, -reach) if reach else ():
                border = held.copy()
                border[axis] = slice(start % length, start % length + reach)
                z, y, x = (start * (each == axis) for each in (-3, -2, -1))
                space.apply(padding, [array[tuple(held)]], array[tuple(border)], (z, y, x))
            held[axis] = slice(0, length)


def _updated(estimate: Term, factor: Term) -> Term:
    return estimate * factor.apply("clamp", 0, np.inf) + 0


def _gain(light_seen: Term) -> Term:
    return light_seen.apply("less", _LEAST_SEEN).apply("where", 0, 1 / light_seen)


def _excess(light_seen: Term, detail_seen: Term) -> Term:
    """The share of a step that is too long for fine detail, and so for noise.

    Under a widefield PSF much of a voxel's haze leaves a thin stack, but none of its sharp image does.
    """
    excess = 1 - (light_seen / detail_seen.apply("maximum", _LEAST_SEEN)).apply("clamp", 0, 1)
    return (4 * (excess - _SLIGHT_EXCESS)).apply("clamp", 0, excess)


def _ahead(new: Term, previous: Term, start: Term, momentum: Term) -> Term:
    """Where the next iteration starts. `start` is where this one did."""
    return (new + momentum * (new - previous + (new - start) * 0.25)).apply("maximum", new * 0.5)


def _next_momentum(momentum: Term) -> Term:
    """From `(k - 1) / (k + 2)` to `k / (k + 3)`."""
    return (1 + 2 * momentum) / (4 - momentum)


def check_finite(watched: np.ndarray) -> None:
    if not np.isfinite(watched).all():
        raise InputError(
            "the image holds NaN, infinity or values too large to add up, which cannot be deconvolved",
            "Replace them first. This step replaces only NaN: median --nan omit --threshold inf",
        )
