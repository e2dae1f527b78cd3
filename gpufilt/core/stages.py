"""Stages: what is computed for each voxel, down to the order of the arithmetic.

Every back end follows these docstrings to the bit, which is why all of them give the same voxels.
Arrays are always ZYX; a plane is a volume of depth 1. A stage is defined on its source padded once by
the border rule: output voxel `p` reads the padded source from `p - anchor` to `p - anchor + window`.

Storing a value as the output's type:
- a float becomes an integer by rounding half to even, then saturating; NaN becomes 0;
- an integer becomes a narrower one by saturating, and a float by rounding to the nearest;
- a finite float64 that would overflow float32 saturates;
- every voxel that saturated, or was NaN and became 0, counts as clipped;
- every NaN that a stage computes is stored with the bits of `np.nan`.

Beside clipped voxels, a stage may count some as flagged. Its docstring says which.

Stages that change the shape are in `regridding.py`, and those that only count in `histograms.py`.
The rolling ball's is in `rolling.py`, and those of `denoise` in `shrinkage.py` and `dither.py`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpufilt.core.dither import Dither
from gpufilt.core.graph import Program
from gpufilt.core.needs import Needs, OneVoxel
from gpufilt.core.regions import Shape
from gpufilt.core.regridding import Regridding
from gpufilt.core.rolling import BallOpening
from gpufilt.core.shared_chains import SharedChains, of_smooth_line
from gpufilt.core.shrinkage import BlockShrinkage
from gpufilt.core.types import FLOAT32, Triple

CHAIN_TAPS = 128
"""The longest run of float32 additions. A longer one would drift by whole uint16 counts."""

MEAN_CHAIN = 512
"""The same for a weighted mean, which adds only differences and has a wider tolerance."""

SHORT_BOX = 32
"""The longest line of equal weights that is summed as a chain. Longer ones are quicker pairwise."""

# A plane of this many taps is a chain of its own, so that a kernel can finish it in one visit.
_WHOLE_PLANE_TAPS = 25


@dataclass(frozen=True, eq=False)
class Correlation:
    """A correlation, computed in the type of its ZYX `weights`.

    The weights are cut into boxes of shape `group`. Each group is a chain that starts at +0 and takes
    `chain = fma(weight, voxel, chain)` for its non-zero weights in raster order. One group's chain is
    the result. Several are added, in raster order, to a total that starts at +0; when `wide_total`,
    that total is a float64 and is rounded once at the end.

    Two kinds of line are summed otherwise. One that `is_long_box` is the `pairwise_sum` of its terms, each
    `fma(weight, voxel, +0)`, unless its stage is `centred`. One that has `shared_chains` is summed as
    those say.
    """

    weights: np.ndarray
    anchor: Triple

    @property
    def window(self) -> Triple:
        return self.weights.shape

    @cached_property
    def is_long_box(self) -> bool:
        """Whether it is a line of equal weights that is longer than `SHORT_BOX`."""
        weights = self.weights
        return weights.size == max(self.window) > SHORT_BOX and bool(weights.min() == weights.max() != 0)

    @cached_property
    def shared_chains(self) -> SharedChains | None:
        """Those of a long and smooth line of float32 along Y or X."""
        line = self.weights.ravel()
        is_long = line.size == max(self.window[1:]) > CHAIN_TAPS and not self.is_long_box
        return of_smooth_line(line) if is_long and line.dtype == FLOAT32 else None

    @property
    def group(self) -> Triple:
        _, height, width = self.window
        if self.weights.size <= CHAIN_TAPS:
            return self.window
        if width > CHAIN_TAPS:
            return 1, 1, CHAIN_TAPS
        if height * width >= _WHOLE_PLANE_TAPS:
            return 1, min(height, CHAIN_TAPS // width), width
        return CHAIN_TAPS // (height * width), height, width

    @property
    def group_count(self) -> int:
        return math.prod(-(-side // part) for side, part in zip(self.window, self.group, strict=True))

    @property
    def wide_total(self) -> bool:
        return self.weights.dtype == FLOAT32 and self.group_count > CHAIN_TAPS


class _Centred(Needs, ABC):
    """A stage whose output voxel lies in the middle of its window."""

    @property
    @abstractmethod
    def window(self) -> Triple: ...

    @property
    def anchor(self) -> Triple:
        depth, height, width = self.window
        return depth // 2, height // 2, width // 2


@dataclass(frozen=True, eq=False)
class Linear(Needs):
    """One dense pass, or one line each along X, Y and Z in that order (unit lines left out).

    Voxels are converted to the weights' type, and each pass reads the unrounded result of the last.
    The final `sum` is converted to `compute`, in which the value is `sum * gain`.

    - Integer weights are all ones, and their sums cannot overflow: any order, sliding too, is exact.
    - With `centre_weight`, the value is `fma(gain, fma(-centre_weight, v, sum), v)` for the source
      voxel `v`. The passes are then three wide, and a flat image stays flat however often it is run.
    - With `centred`, each pass sums `voxel - c` and then adds `c`, the voxel at its anchor. This keeps
      64-bit integers flat up to 2^53.
    - `reads` says what a voxel of the padded source counts as: its `value`; `filled`, which is 0 for NaN;
      or its `presence`, which is 0 for NaN and 1 for the rest.
    """

    passes: tuple[Correlation, ...]
    compute: np.dtype
    mode: str = "nearest"
    cval: float = 0
    gain: float = 1.0
    centre_weight: float | None = None
    centred: bool = False
    reads: str = "value"

    @cached_property
    def window(self) -> Triple:
        depth, height, width = (max(each.window[axis] for each in self.passes) for axis in range(3))
        return depth, height, width

    @cached_property
    def anchor(self) -> Triple:
        z, y, x = (sum(each.anchor[axis] for each in self.passes) for axis in range(3))
        return z, y, x

    @property
    def sum_type(self) -> np.dtype:
        return self.passes[0].weights.dtype

    def is_pairwise(self, one: Correlation) -> bool:
        """Of one of its passes. Under `centred`, no two outputs have a term in common."""
        return one.is_long_box and not self.centred

    @property
    def effort(self) -> float:
        return sum(each.weights.size for each in self.passes)


class Fourier(Linear):
    """One dense pass, by the FFT. Its last bits are not fixed, but it keeps the direct sum's tolerance."""


@dataclass(frozen=True, eq=False)
class Deconvolution(_Centred):
    """Richardson-Lucy by the FFT, in the type of the ZYX `psf`, which is also its output's. No bit is fixed.

    With `d = max(source - background, 0)`, it starts from a flat image and repeats
    `e *= correlate(d / convolve(e, psf), psf)`, with a ratio of 0 where the divisor is not positive.

    With `accelerates`, the `k`th iteration takes its start `s` to `e`, and the next one starts from
    `max(e + a * (e - previous + (e - s) / 4), e / 2)`, for `a = (k - 1) / (k + 2)`. That is Nesterov's
    momentum and a slightly longer step. Held at 0 instead of `e / 2`, most voxels would stay there.

    Under the mode `open`, `e` goes on beyond the source by the PSF's radii, and the ratio is 0 there. Each
    correlation is divided by the share of a voxel's light that reaches the source. That lengthens the step.
    Where clearly more of the squared PSF reaches it, the step would be too long for fine detail and for
    noise, and shrinks within a few iterations to what suits those: see `backends/fourier/deconvolution.py`.
    """

    psf: np.ndarray
    iterations: int
    background: float
    accelerates: bool = False
    mode: str = "nearest"
    cval: float = 0

    wants_whole_volumes = True

    @property
    def window(self) -> Triple:
        return self.psf.shape

    @cached_property
    def reach(self) -> Triple:
        """Each iteration reaches further, but next to nothing comes from beyond four of the PSF's radii.

        It takes ten where the light is spread evenly, as a widefield PSF's is along Z. Momentum carries it
        further still, since the work that it does grows with the square of the iterations.
        """
        momentum = min(max(1, self.iterations / 30), 4) if self.accelerates else 1

        def along(axis: int) -> int:
            side = self.window[axis]
            light = np.moveaxis(self.psf, axis, 0).sum(axis=(1, 2), dtype=float)
            evenness = light @ (np.arange(side) - side // 2) ** 2 / (side**2 / 12)  # 1 for a long box
            return round(momentum * min(max(4, 10 * evenness), 10) * (side // 2))

        return along(0), along(1), along(2)

    @property
    def reported_iterations(self) -> int:
        return self.iterations

    @property
    def effort(self) -> float:
        return 1000 * self.iterations


@dataclass(frozen=True, eq=False)
class Rank(_Centred):
    """`sorted[ranks(n)[n]]` of the `n` voxels under a boolean ZYX `footprint`, where -0 sorts before +0.

    Here and in the kernels that voxel is called the median, whatever the `percent`.
    A NaN among them makes the median NaN. With `omit_nan` it is not among them, and no voxels give NaN.

    With a `threshold`, the source voxel `v` is kept, NaN payload included, unless it is an outlier:
    `v - median > threshold` for `bright`, `median - v > threshold` for `dark`, either for `both`; or
    `v` is NaN under `omit_nan` and the median is not. Outliers are flagged. Floats subtract in their
    own type and integers exactly; `threshold` is a value of that type, unsigned for integers.
    """

    footprint: np.ndarray
    percent: float = 50
    mode: str = "nearest"
    cval: float = 0
    omit_nan: bool = False
    threshold: float | None = None
    outliers: str = "both"

    @property
    def window(self) -> Triple:
        return self.footprint.shape

    @cached_property
    def count(self) -> int:
        return int(self.footprint.sum())

    @property
    def effort(self) -> float:
        return 2 * self.count

    def ranks(self, most: int) -> np.ndarray:
        """The rank among `n` voxels, for `n` from 0 to `most`. Kernels look it up, and so round alike."""
        counts = np.arange(most + 1)
        return np.minimum(counts * float(self.percent) / 100, counts - 1).clip(0).astype(np.int32)

    @cached_property
    def possible_ranks(self) -> tuple[int, ...]:
        """The rank among all of the footprint's voxels or, with `omit_nan`, among 1, 2 and so on to all."""
        return tuple(self.ranks(self.count)[1 if self.omit_nan else -1 :].tolist())

    def as_extremum(self) -> "Extremum | None":
        """The quicker stage with the same result, if the rank is always the first or always the last."""
        largest = self.possible_ranks[-1] == self.count - 1
        # One or two voxels need no quicker stage.
        if self.count <= 2 or self.threshold is not None or (self.possible_ranks[-1] and not largest):
            return None
        return Extremum(self.footprint, self.anchor, largest, self.mode, self.cval, self.omit_nan)


@dataclass(frozen=True, eq=False)
class Extremum(Needs):
    """The least or the `largest` voxel under a boolean ZYX `footprint`. -0 and NaN count as in `Rank`."""

    footprint: np.ndarray
    anchor: Triple
    largest: bool
    mode: str = "nearest"
    cval: float = 0
    omit_nan: bool = False

    @property
    def window(self) -> Triple:
        return self.footprint.shape

    def on_keys(self, voxel: np.dtype) -> tuple[str, bool]:
        """`min` or `max`, and whether of the voxels' negatives. NaN sorts last, so only `max` spreads it."""
        takes_max = not self.omit_nan if voxel.kind == "f" else self.largest
        return "max" if takes_max else "min", takes_max != self.largest

    def window_on(self, shape: tuple[int, ...]) -> Triple:
        """The part of the window that matters on a source of that shape: a box that reaches further
        than across the whole source meets no new voxel, whatever the border.
        """
        if not self.is_box:
            return self.window
        z, y, x = (min(side, 2 * length + 1) for side, length in zip(self.window, shape, strict=True))
        return z, y, x

    def cut_to(self, window: Triple) -> "Extremum":
        """The same stage, with a window that `window_on` gave."""
        if window == self.window:
            return self
        sides = zip(self.anchor, self.window, window, strict=True)
        z, y, x = (anchor if cut == side else cut // 2 for anchor, side, cut in sides)
        return replace(self, footprint=np.ones(window, bool), anchor=(z, y, x))

    @cached_property
    def is_box(self) -> bool:
        return bool(self.footprint.all())

    @property
    def effort(self) -> float:
        return sum(self.window)


@dataclass(frozen=True, eq=False)
class WeightedMean(_Centred):
    """The mean of a box, in which a voxel counts by how much its `patch` is like that of the output voxel.

    The box has the shape of the ZYX `biases`, and all is computed in their type. All sides are odd.
    `core/means.py` has this as programs. For the voxel `v` at `p`, and each offset `o` in raster order:

    - The `distance` sums the squares of `d = x[q + o] - x[q]` over the patch around `p`. Each row is a chain
      `fma(d, d, chain)` from +0. A plane's rows are added in order, and then the planes.
    - The weight is `2^t`, for `t = fma(distance, scale, biases[o])` held between 0 and minus the type's
      exponent bias. With `n` the even-rounded `t`, it is Horner's rule in `fma` on `means.POWER_OF_TWO` at
      `t - n`, times `2^n`. At the lower end that factor is 0, so a far value adds nothing.
    - Two chains from +0 take `fma(weight, x[p + o] - v, chain)` and `chain + weight`. After `MEAN_CHAIN`
      offsets, and after the last, each is added to a total that starts at +0.

    The value is `v` plus the first total divided by the second, so a flat image stays flat.

    With `omit_nan`, a `d` that is NaN counts as 0, and the distance is multiplied by the patch's voxels over
    the number of other `d` (at least 1). Where `v` is NaN, it and the distance count as 0. Where
    `x[p + o] - v` is NaN, it and the weight count as 0.
    """

    biases: np.ndarray
    scale: float  # below 0
    patch: Triple = (1, 1, 1)
    mode: str = "nearest"
    cval: float = 0
    omit_nan: bool = False

    @cached_property
    def window(self) -> Triple:
        depth, height, width = (a + b - 1 for a, b in zip(self.biases.shape, self.patch, strict=True))
        return depth, height, width

    @property
    def effort(self) -> float:
        return 20 * self.biases.size


@dataclass(frozen=True, eq=False)
class Local(Needs):
    """Any arithmetic on a small window, in the float type `compute`. It serves statistics.

    The program's `cell`s count from the window's corner. Its operations are those of `core/means.py`.
    Its border is never `constant`.
    """

    program: Program
    compute: np.dtype
    window: Triple
    anchor: Triple
    mode: str = "mirror"

    cval = 0

    @property
    def effort(self) -> float:
        return len(self.program.nodes)


@dataclass(frozen=True, eq=False)
class Pointwise(OneVoxel):
    """Arithmetic on the voxels that its inputs have at one place, in the type `compute`.

    The program's leaves are `input` (i,), converted to that type; `weight` (i,), which is `numbers[i]`; and
    `ratio` (a, b), which is a / b. Its operations:

    - `add`, `subtract`, `multiply`, `divide`, `sqrt`, `abs` and `fma(a, b, c)` are IEEE's, each rounded on
      its own and never fused with another.
    - `less`, `less_or_equal` and `equal` give 1 or 0. With NaN they give 0.
    - `where(condition, then, otherwise)` is `otherwise` if the condition is 0, and else `then`.
    - `minimum(a, b)` is `a` if that is NaN or `a < b`, and else `b`. `maximum` likewise, with `a > b`.
    - `clamp(x, low, high)` is `low` if `x < low`, `high` if `x > high`, and else `x`, NaN too.
    - A positive, normal number is `mantissa(x) * 2^exponent(x)`, with a mantissa from 1 up to 2.
      `as_exponent(x)` has the bits of `x`, shifted left by the width of the mantissa.
      `core/elementary.py` makes logarithms and powers of these.

    If `compute` is an integer type, the only operation is `subtract`, which saturates and counts nothing.

    The first output is the value. If there is a second, the voxels where it is zero are flagged.
    """

    program: Program
    compute: np.dtype
    numbers: tuple[float, ...] = ()


@dataclass(frozen=True)
class Copy(OneVoxel):
    """Stores each voxel as the output's type."""

    def as_window(self) -> Rank:
        """The same, for the GPU's kernels with a window, which convert 64-bit integers exactly."""
        return Rank(np.ones((1, 1, 1), bool))


@dataclass(frozen=True)
class Zero(OneVoxel):
    """Stores 0, whatever its input holds."""

    def as_window(self) -> Linear:
        return Linear((Correlation(np.zeros((1, 1, 1), FLOAT32), (0, 0, 0)),), FLOAT32)


@dataclass(frozen=True)
class SecondImage(OneVoxel):
    """No work for a back end: its image is the source with that `place`, counted after the first."""

    place: int
    shape: Shape


Stage = (
    Linear
    | Deconvolution
    | Rank
    | Extremum
    | BallOpening
    | WeightedMean
    | BlockShrinkage
    | Dither
    | Local
    | Pointwise
    | Regridding
    | Copy
    | Zero
    | SecondImage
)

COPY, ZERO = Copy(), Zero()
