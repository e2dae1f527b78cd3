"""The linear kernels that loop over their weights, as data."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpufilt.backends.cuda.specs import Inline, Pointer, round_up
from gpufilt.backends.cuda.windows.specs import WEIGHT_VECTOR, Ends, Tiled, WindowSpec
from gpufilt.backends.cuda.windows.stepping import Stepping
from gpufilt.core.stages import Linear
from gpufilt.core.types import Triple


@dataclass(frozen=True)
class Sums(Ends):
    """Cells are terms, in the type of the weights."""

    device_code = "linear.sums"

    compute: str | None = None  # None: the sum is stored as it is, for the next pass
    finish: str = "none"  # or `gain`, or `relax`
    reads: str = "value"  # see `Linear`

    def number_types(self) -> tuple[str, ...]:
        return self.compute or "float32", self.compute or "float32", "uint32", "uint32"

    def numbers(self, part: Linear) -> tuple[float, ...]:
        return part.gain, part.centre_weight or 0, 0, 0


class SharedLengths(NamedTuple):
    """Those of `SharedChains`. Its parts follow each other in a kernel's weights, each in whole vectors.

    A long box has the same shape: its `basis` is `step` voxels, and its `factors` are all ones.
    """

    step: int
    basis: int
    factors: int
    head: int
    tail: int

    @property
    def offsets(self) -> tuple[int, ...]:
        """Of each part, and of the end."""
        return tuple(itertools.accumulate((round_up(n, WEIGHT_VECTOR) for n in self[1:]), initial=0))


@dataclass(frozen=True)
class Chains:
    """How a pass adds up, for kernels that loop over its weights. See `stages.Correlation`."""

    window: Triple
    group: Triple
    total: str  # the type that chains are added in
    has_zeros: bool
    centre: Triple | None  # the anchor, where terms are taken relative to that voxel
    shared: SharedLengths | None = None
    is_pairwise: bool = False  # the shared sums are no chains then, and the kernel has only one weight

    @property
    def empty_total(self) -> Any:
        """Adding to -0 changes nothing, not even a zero's sign, so a lone chain passes through."""
        return np.dtype(self.total).type(-0.0 if self.group == self.window else 0)


@dataclass(frozen=True)
class LinearSpec(WindowSpec):
    ends: Sums

    def operand_values(self, part: Linear, axes: Triple) -> np.ndarray:
        return np.concatenate([self.laid_out(each.weights.transpose(axes)).ravel() for each in part.passes])

    def laid_out(self, weights: np.ndarray) -> np.ndarray:
        """One pass's, as the kernel reads them."""
        return weights

    def operations(self, part: Linear) -> float:
        return (1 if isinstance(self, Tiled) else 20) * (10 + sum(each.weights.size for each in part.passes))


@dataclass(frozen=True)
class OnePass(LinearSpec):
    chains: Chains

    def operand_values(self, part: Linear, axes: Triple) -> np.ndarray:
        if self.chains.is_pairwise:
            return part.passes[0].weights.flat[:WEIGHT_VECTOR]
        if not (shared := part.passes[0].shared_chains):
            return super().operand_values(part, axes)
        return np.concatenate([np.pad(each, (0, -len(each) % WEIGHT_VECTOR)) for each in shared.parts])


@dataclass(frozen=True)
class PlainConvolve(OnePass):
    builder = "linear.plain:build_convolve"


@dataclass(frozen=True)
class PlainSmooth(LinearSpec):
    builder = "linear.plain:build_smooth"

    window: Triple


@dataclass(frozen=True)
class Rows(OnePass, Tiled):
    builder = "linear.rows:build"

    run: int  # a thread makes this many neighbouring outputs of one row
    band: int  # the mask rows that one load of the tile serves
    transposed: bool  # memory is contiguous along this kernel's Y
    piece: int  # the weights of a row that are unrolled together: a chain, or an even part of one
    offset_type: str  # of voxels within a plane
    has_inline_weights: bool = False

    @property
    def operand(self) -> Pointer | Inline:
        return (
            Inline(self.ends.work, self.weight_pitch) if self.has_inline_weights else Pointer(self.ends.work)
        )

    @property
    def threads(self) -> int:
        return self.height * self.width // self.run

    @property
    def weight_pitch(self) -> int:
        if self.chains.is_pairwise:
            return WEIGHT_VECTOR
        shared = self.chains.shared
        return shared.offsets[-1] if shared else round_up(self.window[2], WEIGHT_VECTOR)

    @property
    def pitch(self) -> int:
        overhang = self.run if self.chains.shared else 0  # of the last run of chains
        return self.width + self.window[2] - 1 + overhang | 1  # odd, so that a column spans every bank

    @property
    def shared_bytes(self) -> int:
        return self.pitch * (self.height + self.band - 1) * self.cell_bytes

    def laid_out(self, weights: np.ndarray) -> np.ndarray:
        return _widened(weights, self.weight_pitch)


@dataclass(frozen=True)
class Patches(LinearSpec, Stepping):
    builder = "linear.patches:build"

    chains: Chains
    rows: int  # a thread makes this many neighbouring rows of one plane, each a vector wide
    band: int  # the mask rows that are unrolled together

    @property
    def threads(self) -> int:
        return self.planes * (self.height // self.rows) * (self.width // self.vector)

    @property
    def pitch(self) -> int:
        return round_up(super().pitch, self.vector)

    @property
    def bands_are_groups(self) -> bool:
        return self.chains.group == (1, self.band, self.window[2]) and self.window[1] % self.band == 0

    @property
    def ring_cells(self) -> int:
        return (self.lead_in + self.planes) * self.plane_cells

    @property
    def shared_bytes(self) -> int:
        return self.ring_cells * self.cell_bytes

    @property
    def weight_pitch(self) -> int:
        return round_up(self.window[2], 8 // self.cell_bytes)

    @property
    def operand(self) -> Inline:
        return Inline(self.ends.work, self.window[0] * self.window[1] * self.weight_pitch)

    @property
    def halo_cost(self) -> int:
        return 1 + self.lead_in // 4  # the halo is only loaded

    def laid_out(self, weights: np.ndarray) -> np.ndarray:
        return _widened(weights, self.weight_pitch)


def _widened(weights: np.ndarray, pitch: int) -> np.ndarray:
    return np.pad(weights, ((0, 0), (0, 0), (0, pitch - weights.shape[2])))
