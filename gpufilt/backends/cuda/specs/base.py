"""What every kernel takes, and the specs of those that need little more."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpufilt.stencils.types import Triple

COUNTERS = 64  # of each kind, which the host adds up: atomic adds to a single one would queue
WEIGHT_VECTOR = 4  # weights in memory are read this many at a time
VECTOR_BYTES = 16  # the widest load or store


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def odd_multiple(least: int, vector: int) -> int:
    """A pitch at which vectors down a column span every bank."""
    return (-(-least // vector) | 1) * vector


class Source(NamedTuple):
    """What a kernel reads. Strides count voxels.

    Output voxel `p` finds tap `t` of its window at `index[p + t]` along each axis, or has `cval` there
    where that is negative.
    """

    data: Any
    z_index: Any
    y_index: Any
    x_index: Any
    z_stride: Any
    y_stride: Any
    x_stride: Any
    cval: Any


class Target(NamedTuple):
    """What a kernel writes, and the numbers that finish each voxel."""

    data: Any
    counts: Any  # the counters of clipped voxels, then those of replaced ones
    z_stride: Any
    y_stride: Any
    x_stride: Any
    depth: Any
    height: Any
    width: Any
    tile_depth: Any  # this and the next two are those of `layers.Layers`
    taper: Any
    uncut: Any
    gain: Any
    centre_weight: Any
    bright: Any  # the thresholds; a side that is not wanted has one that nothing exceeds
    dark: Any


class Pointer(NamedTuple):
    """The type of an argument that points to device memory."""

    dtype: str


class Inline(NamedTuple):
    """The type of numbers that travel with the launch, where arithmetic reads them at no cost."""

    dtype: str
    length: int

    @property
    def words(self) -> int:
        """Of 64 bits, which is how they are aligned and read."""
        return -(-self.length * np.dtype(self.dtype).itemsize // 8)


@dataclass(frozen=True)
class Sums:
    """The two ends of a linear kernel: how voxels become terms, and sums become voxels."""

    source: str
    target: str
    work: str  # the type of terms, weights and sums
    compute: str | None = None  # None: the sum is stored as it is, for the next pass
    reads: str = "value"  # or, to omit NaN, `filled` (NaN is 0) and `presence` (NaN is 0, the rest 1)
    finish: str = "none"  # or `gain`, `relax`, or `divide` by what the target holds

    @property
    def divides(self) -> bool:
        return self.finish == "divide"


@dataclass(frozen=True)
class Ranks:
    """The two ends of a median kernel, which works on unsigned keys that sort as the voxels do."""

    source: str
    target: str
    omit_nan: bool = False
    threshold: bool = False
    divides = False

    @property
    def work(self) -> str:
        return "uint64" if np.dtype(self.source).itemsize == 8 else "uint32"

    @property
    def key_bits(self) -> int:
        return 8 * np.dtype(self.source).itemsize

    @property
    def floats(self) -> bool:
        return np.dtype(self.source).kind == "f"


class Taps(NamedTuple):
    """A pass without its weights, or a footprint."""

    window: Triple
    group: Triple
    used: bytes  # one for each cell of the window, in raster order

    @property
    def pattern(self) -> np.ndarray:
        return np.frombuffer(self.used, bool).reshape(self.window)


@dataclass(frozen=True)
class Chains:
    """How a pass adds up, for kernels that loop over its weights. See `plans.Pass`."""

    window: Triple
    group: Triple
    total: str  # the type that chains are added in
    has_zeros: bool
    centre: Triple | None  # the anchor, where terms are taken relative to that voxel

    @property
    def empty_total(self) -> Any:
        """Adding to -0 changes nothing, not even a zero's sign, so a lone chain passes through."""
        return np.dtype(self.total).type(-0.0 if self.group == self.window else 0)


@dataclass(frozen=True)
class Spec:
    ends: Any
    registers: int = field(default=255, kw_only=True)  # a thread's most; fewer let more blocks run at once

    @property
    def threads(self) -> int:
        return 256

    @property
    def shared_bytes(self) -> int:
        return 0

    @property
    def operand(self) -> Pointer | Inline:
        """The kernel's third argument: weights, or a footprint's cells."""
        return Pointer(self.ends.work if isinstance(self.ends, Sums) else "int32")

    def argument_types(self) -> tuple[Source, Target, Pointer | Inline]:
        ends = self.ends
        if isinstance(ends, Sums):
            factor, threshold = ends.compute or "float32", "uint32"
        else:
            factor, threshold = "float32", ends.source if ends.floats else ends.work
        index, strides = Pointer("int32"), ("int64",) * 3
        source = Source(Pointer(ends.source), index, index, index, *strides, ends.source)
        sizes = ("int32",) * 6
        numbers = factor, factor, threshold, threshold
        return (
            source,
            Target(Pointer(ends.target), Pointer("uint64"), *strides, *sizes, *numbers),
            self.operand,
        )


@dataclass(frozen=True)
class PlainConvolve(Spec):
    ends: Sums
    chains: Chains


@dataclass(frozen=True)
class PlainSmooth(Spec):
    ends: Sums
    window: Triple


@dataclass(frozen=True)
class PlainMedian(Spec):
    ends: Ranks
    window: Triple
    count: int


@dataclass(frozen=True)
class PlainLookup(Spec):
    """Turns voxels of a type that no filter reads into one that they do, through a table."""

    ends: Sums


@dataclass(frozen=True)
class Tiled(Spec):
    """A kernel whose thread blocks each make `height` by `width` outputs in `Target.tile_depth` planes."""

    window: Triple
    height: int
    width: int

    @property
    def cell_bytes(self) -> int:
        return np.dtype(self.ends.work).itemsize

    @property
    def vector(self) -> int:
        """The cells of the widest load."""
        return VECTOR_BYTES // self.cell_bytes


@dataclass(frozen=True)
class Rows(Tiled):
    ends: Sums
    chains: Chains
    run: int  # a thread makes this many neighbouring outputs of one row
    band: int  # the mask rows that one load of the tile serves
    transposed: bool  # memory is contiguous along this kernel's Y

    @property
    def threads(self) -> int:
        return self.height * self.width // self.run

    @property
    def weight_pitch(self) -> int:
        return round_up(self.window[2], WEIGHT_VECTOR)

    @property
    def pitch(self) -> int:
        return self.width + self.window[2] - 1 | 1  # odd, so that a column spans every bank

    @property
    def shared_bytes(self) -> int:
        return self.pitch * (self.height + self.band - 1) * self.cell_bytes
