from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpufilt.errors import InputError, LimitError, OptionError
from gpufilt.filters.shared.base import BORDER, MODES, Default, Filter, Lowered, Measured
from gpufilt.filters.shared.options import REQUIRED, count, number, option, switch
from gpufilt.filters.shared.weights import WeightsFile, is_microscope, read_psf, unlike_voxels
from gpufilt.messages import Message, mention

if TYPE_CHECKING:
    from numpy import dtype as DType
    from numpy import ndarray
    from numpy.typing import ArrayLike

    from gpufilt.core.extents import WindowAxes
    from gpufilt.core.masks import Mask
    from gpufilt.core.percentiles import Survey
    from gpufilt.filters.shared.kinds import ImageKind
    from gpufilt.filters.shared.lowering import Lowering

_CHECK_SIZES = "Check the voxel sizes with gpufilt info"
_NONE_GIVEN = Default(0)


class Deconvolve(Filter):
    """Undo a known blur, by Richardson-Lucy's iteration.

    The result is float, and has no negative value.

    >>> deconvolve([[0, 0, 1, 2, 1, 0, 0]], [[1, 2, 1]], iterations=200).round(1)
    array([[0., 0., 0., 4., 0., 0., 0.]])
    """

    heading = "Restoring"
    takes_calibrated_options = only_checks = True
    measures = True
    notes = """PSFs:
  widefield, confocal        from the optics that an OME, CZI or ND2 file states
  widefield:1.4,520nm,1.515  from the aperture, emission wavelength and refractive index
  confocal:1.4,520nm,1.515   the square of that
  gauss:0.4x0.1x0.1um        a Gaussian of that sigma
  a .npy, TIFF or text file  a bead's image"""
    examples = (
        "cells.czi --psf widefield --accelerate --mode open -o sharp.ome.tif",
        "cells.tif --psf bead.tif --psf-background auto --background 100 -o sharp.tif",
        "cells.tif --psf gauss:0.4x0.1x0.1um --iterations 40 -o sharp.tif",
        "two.tif --channel 0 --psf green.tif --then deconvolve --channel 1 --psf red.tif -o sharp.tif",
    )

    psf: str | ArrayLike = option(
        REQUIRED,
        "NAME|FILE",
        "The point spread function: a bead's image, or a name such as widefield.",
        read=read_psf,
        positional=True,
    )
    iterations: int = option(20, "N", "More give a sharper and noisier result.", read=number)
    accelerate: bool = switch("Add momentum, so that 30 iterations do the work of 100.")
    background: Any = option(
        _NONE_GIVEN,
        "NUMBER",
        "Subtracted from the image. With commas, one for each channel.",
        per_channel=True,
    )
    psf_background: Any = option(
        0, "NUMBER|auto", "Subtracted from the PSF; auto is the median of its faces.", per_channel=True
    )
    mode: str = option(
        "reflect",
        "BORDER",
        f"One of {', '.join(MODES)}, or open: the specimen goes on, and is estimated there too.",
        choices=(*MODES, "open"),
        group=BORDER,
    )

    def check(self) -> None:
        from gpufilt.core import limits, psfs

        if count(self.iterations, "--iterations") > limits.ITERATIONS:
            raise LimitError(
                Message("{--iterations} is over the limit of {most:,}", most=limits.ITERATIONS), "Use fewer"
            )
        if self.nan == "omit":
            raise OptionError(
                "deconvolve cannot omit NaN", Message("Replace them first, and leave out {--nan}")
            )
        _finite(self.background, "--background")
        if self.psf_background != "auto":
            _finite(self.psf_background, "--psf-background")
        if is_microscope(self.psf):
            return
        if isinstance(self.psf, str):
            self._named(self.psf, self.any_axes())
        else:
            psfs.without_background(weights := self._weights(self.any_axes()), self._psf_background(weights))

    def for_channel(self, kind: ImageKind, channel: int) -> Filter:
        from gpufilt.core.optics import DiffractionPsf, Optics

        if not is_microscope(self.psf):
            return self
        microscope, number = str(self.psf).strip().lower(), channel if kind.channel_axis == "C" else 0
        optics = kind.channel_optics[number] if kind.channel_optics else Optics()
        whose = f" of channel {number}" if kind.channels > 1 else ""
        if optics.missing:
            typed = optics.words if any(optics) else "1.4,520nm,1.515"
            missing = ", the ".join(optics.missing[:-1]), optics.missing[-1]
            raise InputError(
                f"it does not state the {' or the '.join(filter(None, missing))}{whose}",
                Message(
                    "Give the optics, as in {--psf:{microscope}:{typed}}", microscope=microscope, typed=typed
                ),
            )
        try:
            DiffractionPsf.parse(microscope, optics.words)
        except OptionError:
            raise InputError(
                f"the optics{whose} that it states are impossible: {optics.described}",
                Message(
                    "Give the right ones, as in {--psf:{microscope}:1.4,520nm,1.515}", microscope=microscope
                ),
            ) from None
        return _with_psf(self, f"{microscope}:{optics.words}")

    def gauge(self, kind: ImageKind) -> Filter | None:
        """The leading bits of a wide integer say nothing of its size, as those of a float do."""
        return _AsFloat() if kind.dtype.kind != "f" and kind.dtype.itemsize > 2 else None

    def survey(self, dtype: DType, value_scale: tuple[float, float] | None) -> Survey[dict[str, Measured]]:
        from gpufilt.core.deconvolvable import check_voxels

        background = _finite(self.background, "--background")
        yield from check_voxels(dtype, value_scale, background, is_given=self.background is not _NONE_GIVEN)
        if self.psf_background != "auto" or isinstance(self.psf, str):  # a name's weights follow the image
            return {}
        level = self._psf_background(self._weights(self.any_axes()))
        return {"psf_background": Measured(level, repr(level))}

    def lower(self, plan: Lowering) -> Lowered:
        from gpufilt.core import psfs
        from gpufilt.core.formulas import identity

        psf = self._weights(plan.axes)
        psf = psfs.without_background(psf, self._psf_background(psf))
        plan.axes.check(psf.shape, "the PSF")
        if not self.psf_background and isinstance(self.psf, WeightsFile) and psfs.is_mostly_offset(psf):
            plan.axes.warnings.append(
                Message(
                    "Much of the PSF's light is in its background. If that is the camera's offset, "
                    "add {--psf-background:auto}"
                )
            )
        if offset := psfs.peak_offset(psf):
            places = (
                f"{far:+} along {axis}" for axis, far in zip(plan.axes.sides, offset, strict=True) if far
            )
            plan.axes.warnings.append(
                f"The PSF's peak is not at its centre but at {', '.join(places)}, which shifts the result. "
                "Crop the PSF around its bead, and remove any hot pixel from it"
            )
        steps, sizes = unlike_voxels(self.psf, plan.axes)
        resampled = f"PSF resampled from {sizes}"
        if steps:
            _check_size([length / steps.get(side, 1) for side, length in enumerate(psf.shape)], resampled)
            for side in sorted(steps, key=lambda side: -steps[side]):  # it shrinks before it grows
                psf = psfs.resampled(psf, side, steps[side])
            if psf.size == 1:
                plan.axes.warnings.append(f"The {resampled} is one voxel, and undoes no blur. {_CHECK_SIZES}")
        background = _finite(self.background, "--background")
        if plan.value_scale:  # whatever the output's type
            plan.calibrate_source()
        image = plan.deconvolve(plan.source, psf, int(self.iterations), background, bool(self.accelerate))
        if self.dtype is not None:  # the stage itself cannot round
            image = plan.pointwise(identity, image)
        iterations = "1 iteration" if self.iterations == 1 else f"{self.iterations} iterations"
        notes = [resampled] if steps else []
        if isinstance(self.psf, _StatedPsf):
            notes.append(f"PSF from the file's optics: {self.psf}")
        if isinstance(self.psf, WeightsFile) and bool(self.psf.voxel_size) != ("X" in plan.axes.spacing):
            notes.append("the PSF's voxels are taken to be the image's, as only one of them has a size")
        return Lowered(
            image,
            False,
            (iterations, "accelerated") if self.accelerate else (iterations,),
            notes=tuple(notes),
        )

    def _weights(self, axes: WindowAxes) -> ndarray:
        from gpufilt.core.masks import window_array

        if isinstance(self.psf, str):
            mask = self._named(self.psf, axes)
            _check_size(mask.shape, "PSF")
            return mask.dense().factors[0]
        weights = window_array(self.psf, "PSF").astype(float)
        return weights.transpose(axes.order_for(weights.shape))

    @staticmethod
    def _named(name: str, axes: WindowAxes) -> Mask:
        from gpufilt.core.masks import Mask
        from gpufilt.core.named_masks import named_mask

        mask = named_mask(name)(axes)
        if not (isinstance(mask, Mask) and mask.averages):
            raise OptionError(
                f"'{name}' is no PSF, since it does not average", "Use widefield, gauss:SIGMA or a file"
            )
        return mask

    def _psf_background(self, weights: ndarray) -> float:
        from gpufilt.core.psfs import median_of_faces

        if self.psf_background == "auto":
            return median_of_faces(weights)
        return _finite(self.psf_background, "--psf-background")


class _StatedPsf(str):
    """A PSF's name, with the optics that the image's file states."""


@functools.lru_cache(maxsize=64)
def _with_psf(step: Deconvolve, name: str) -> Deconvolve:
    """Channels with the same optics get one step, and so share their plan."""
    return dataclasses.replace(step, psf=_StatedPsf(name))


class _AsFloat(Filter):
    takes_calibrated_options = True  # the values stay the stored ones

    def lower(self, plan: Lowering) -> Lowered:
        return Lowered(plan.copy(plan.source), keeps_scale=False)


def _finite(typed: Any, flag: str) -> float:
    try:
        if math.isfinite(value := float(typed.value if isinstance(typed, Measured) else typed)):
            return value
    except (TypeError, ValueError):
        pass
    raise OptionError(
        Message("{flag} must be a finite number, not '{typed}'", flag=mention(flag), typed=typed),
        "Write it as in 100",
    )


def _check_size(shape: Sequence[float], what: str) -> None:
    from gpufilt.core.limits import PSF_WEIGHTS, WINDOW_AXIS

    if math.prod(shape) > PSF_WEIGHTS or max(shape) > WINDOW_AXIS:
        raise LimitError(
            f"the {what} would be {'x'.join(f'{side:.0f}' for side in shape)} voxels; "
            f"the limit is {PSF_WEIGHTS:,} in all, and {WINDOW_AXIS:,} on an axis",
            f"{_CHECK_SIZES}, or use a narrower PSF",
        )
