"""The kernels that step along Z, and how they lay out shared memory."""

from dataclasses import KW_ONLY, dataclass

from gpufilt.backends.cuda.specs.base import Chains, Inline, Sums, Taps, Tiled, odd_multiple, round_up
from gpufilt.stencils.types import Triple


@dataclass(frozen=True)
class Stepping(Tiled):
    """A kernel that steps along Z, and loads each plane of its tile and halo once."""

    planes: int  # in one step
    _: KW_ONLY
    lanes: int = 1  # 2: a register holds two 16-bit keys, from the two halves of the tile's depth
    prefetches: bool = False  # a load also brings the 256 bytes around it into the cache
    offset_type: str = "int32"  # of voxels within a plane

    @property
    def stack(self) -> int:
        """The rows whose cells take turns in shared memory, so that one load gets a cell of each."""
        return 1

    @property
    def pitch(self) -> int:
        return self.width + self.window[2] - 1

    @property
    def plane_cells(self) -> int:
        return self.pitch * round_up(self.height + self.window[1] - 1, self.stack)

    @property
    def loads(self) -> int:
        """How many cells of a plane each thread loads."""
        return -(-self.plane_cells // self.threads)

    @property
    def lead_in(self) -> int:
        """The planes that are loaded before the step that gives the first outputs."""
        return round_up(self.window[0] - 1, self.planes)


@dataclass(frozen=True)
class March(Stepping):
    taps: tuple[Taps, ...]
    anchor: Triple
    rows: int  # a thread makes this many neighbouring rows,
    columns: int  # in this many columns spread over the tile
    run: int = 0  # if set, the block shares the pass along X, in runs of this many outputs
    stacked: bool = False

    @property
    def threads(self) -> int:
        return self.height // self.rows * (self.width // self.columns)

    @property
    def stack(self) -> int:
        return self.vector if self.stacked and self.rows % self.vector == 0 else 1

    @property
    def pitch(self) -> int:
        return odd_multiple(super().pitch, self.vector) if self.run else super().pitch

    @property
    def plane_cells(self) -> int:
        return round_up(super().plane_cells, self.threads * self.stack)

    @property
    def lag(self) -> int:
        """The shared pass is a step ahead of the others."""
        return self.planes if self.run else 0

    @property
    def lead_in(self) -> int:
        return super().lead_in + self.lag

    @property
    def loaded_cells(self) -> int:
        """Two buffers take turns, so one barrier a step is enough."""
        return 2 * self.planes * self.plane_cells

    @property
    def filtered_pitch(self) -> int:
        """Of the rows that the shared pass along X leaves."""
        return odd_multiple(self.width, self.vector)

    @property
    def filtered_cells(self) -> int:
        """Of one plane."""
        return self.filtered_pitch * (self.height + self.window[1] - 1) if self.run else 0

    @property
    def shared_bytes(self) -> int:
        return (self.loaded_cells + 2 * self.planes * self.filtered_cells) * self.cell_bytes

    @property
    def operand(self) -> Inline:
        count = sum(len(taps.used) for taps in self.taps) if isinstance(self.ends, Sums) else 1
        return Inline(self.ends.work, count)


@dataclass(frozen=True)
class Patches(Stepping):
    ends: Sums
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
