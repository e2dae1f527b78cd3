from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from gpufilt.errors import OptionError
from gpufilt.filters.shared.base import Filter, Lowered
from gpufilt.filters.shared.options import REQUIRED, choice, option, switch
from gpufilt.filters.shared.weights import read_mask, unlike_voxels
from gpufilt.messages import Message

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gpufilt.core.extents import WindowAxes
    from gpufilt.core.masks import Mask
    from gpufilt.core.named_masks import Blend
    from gpufilt.filters.shared.lowering import Lowering


class Convolve(Filter):
    """Convolve with a named mask, or with weights of your own.

    The result keeps the image's type under an averaging mask, and is float otherwise.

    >>> convolve([[0.0, 3.0, 0.0, 0.0]], [[1, 2, 3]], mode="constant")
    array([[3., 6., 9., 0.]])
    """

    notes = """Masks:
  box3, box1x5x5, box0.5um             the mean over the extent
  ones3                                the sum over the extent
  binomial3, binomial5                 binomial weights of that width
  gauss:1.5, gauss:1x2x2, gauss:0.2um  a Gaussian of that sigma
  dog:1,2, dog:0.12um,0.3um            the first Gaussian less the second
  log:2                                the Laplacian of a Gaussian
  unsharp:2, unsharp:2,1.5             the image plus so much (or all) of its difference from a Gaussian
  widefield:1.4,520nm,1.515            a microscope's PSF, from its aperture, wavelength and index
  confocal:1.4,520nm,1.515             the square of that
  laplace, sharpen, sobel-x, sobel-y, sobel-z
  a .npy, TIFF or text file            text: a row a line, a blank line between planes"""
    examples = (
        "stack.tif --mask gauss:0.2um -o blurred.tif",
        "stack.tif --mask box3 --tile 8 -o mean.tif",
        "slices/ --mask psf.tif --normalize -o result.ome.tif",
    )

    mask: str | ArrayLike = option(
        REQUIRED,
        "NAME|FILE",
        "A name such as box3 or gauss:1.5, or weights.",
        read=read_mask,
        positional=True,
    )
    normalize: bool = switch("Divide the mask by its sum.")
    correlate: bool = switch("Do not flip the mask.")
    method: str = choice(
        "auto",
        "auto|direct|fft",
        "direct gives the same voxels everywhere, and fft is quicker for large masks. "
        "auto takes the FFT for large dense masks.",
    )

    def check(self) -> None:
        self._mask(self.any_axes())

    def lower(self, plan: Lowering) -> Lowered:
        from gpufilt.core.masks import Mask

        mask = self._mask(plan.axes)
        details = (f"sum {mask.total:.6g}",)
        if sizes := unlike_voxels(self.mask, plan.axes)[1]:
            plan.axes.warnings.append(
                f"The mask's voxels differ from the image's ({sizes}). It is used as it is"
            )
        if isinstance(mask, Mask):
            return Lowered(
                plan.convolve(plan.source, mask, self.correlate, self.method), mask.averages, details
            )
        terms = [
            plan.convolve(plan.source, each, method=self.method) if each else plan.source
            for each in mask.masks
        ]
        return Lowered(plan.pointwise(mask.formula, *terms), False, details)

    @cached_property
    def _mask_for(self) -> Callable[[WindowAxes], Mask | Blend]:
        from gpufilt.core.masks import Mask
        from gpufilt.core.named_masks import named_mask

        if isinstance(self.mask, str):
            return named_mask(self.mask)
        weights = Mask.from_array(self.mask)
        return lambda axes: weights.transposed(axes.order_for(weights.shape))

    def _mask(self, axes: WindowAxes) -> Mask | Blend:
        mask = self._mask_for(axes)
        if self.normalize:
            mask = mask.normalized()
        if self.nan == "omit" and not mask.averages:
            raise OptionError(
                Message("{--nan:omit} needs an averaging mask: no negative weight, and a sum of 1"),
                Message("Add {--normalize} to a mask with no negative weight, or leave NaN to propagate"),
            )
        return mask
