"""What the ways to run a stage have in common: their kernels, and the scratch and tables for a tile."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from gpufilt.backends.cpu.compiler import native
from gpufilt.backends.cpu.compiler.native import CpuKernel
from gpufilt.backends.cpu.compiler.task import (
    CACHE_LINE,
    MAX_BLOCK_ROWS,
    MAX_BLOCK_SIDE,
    FinalStep,
    RegisterBlock,
    warm_up_steps,
)
from gpufilt.backends.cpu.crossovers import CACHE_BYTES, SCRATCH_BYTES
from gpufilt.core.borders import OUTSIDE
from gpufilt.core.rolling import BallSinking
from gpufilt.core.stages import Extremum, Linear, Local, Rank, WeightedMean
from gpufilt.core.types import Triple

_ROW_NANOSECONDS = 300

Fields = dict[str, int | np.ndarray]
"""Fields of a task. An array stands for its address."""


def bits_of(number: float, dtype: np.dtype) -> int:
    """A number as a field that routines read in that type."""
    field = np.zeros(1, np.int64)
    field.view(dtype)[0] = number
    return int(field[0])


def row_pitch(size: int) -> int:
    """An odd number of cache lines, so that rows and planes do not compete for the same cache sets."""
    return (-(-size // CACHE_LINE) | 1) * CACHE_LINE


class ScratchLayout(NamedTuple):
    """The pitches of a tile's planes, and the size of each buffer in a thread's scratch."""

    pitches: dict[str, int]
    buffers: dict[str, int]

    @property
    def slack(self) -> int:
        return MAX_BLOCK_ROWS * self.pitches["load_pitch"] + 4 * CACHE_LINE

    @property
    def size(self) -> int:
        return sum(self.buffers.values()) + 2 * CACHE_LINE * len(self.buffers) + 2 * self.slack

    def offsets(self) -> dict[str, int]:
        offsets, offset = {}, self.slack
        for name, size in self.buffers.items():
            offsets[name] = offset
            offset += row_pitch(size)
        return offsets


@dataclass(eq=False)
class Method(ABC):
    """One stage between two types. Voxels are loaded as `work`, and `kernels` are named by their fields."""

    skeleton: ClassVar[CpuKernel]

    stage: Linear | Rank | Extremum | BallSinking | WeightedMean | Local
    voxel: np.dtype
    work: np.dtype
    block: RegisterBlock
    final: FinalStep
    kernels: dict[str, CpuKernel]
    constants: Fields  # those that no tile changes
    nanoseconds: float  # for one voxel, roughly
    halo_shares: tuple[float, float, float]  # how much of an output's work a voxel of each halo takes

    def __post_init__(self) -> None:
        self.entry: native.Loaded | None = None
        self.routines: dict[str, native.Loaded] = {}
        z, y, x = (side - 1 for side in self.stage.window)
        self.halo = z, y, x

    def load(self, on_compile: Callable[[], None]) -> None:
        kernels = self.kernels | {"scatter": CpuKernel("tiles.copies:scatter", (self.final.output.itemsize,))}
        self.routines = {name: native.load(kernel, on_compile) for name, kernel in kernels.items()}
        self.entry = native.load(self.skeleton, on_compile)

    @property
    def structure(self) -> Hashable:
        """All that the choice of a tile depends on."""
        return *self.kernels.values(), self.halo, self.stage.mode, self.nanoseconds, self.halo_shares

    @property
    def grain(self) -> Triple:
        return self.block.planes, self.block.rows, self.block.lanes

    @property
    def plane_by_plane(self) -> bool:
        return False

    @property
    def waste(self) -> tuple[float, float, float]:
        """A tile takes as long as if it had no halo and were this much longer."""
        z, y, x = (halo * share for halo, share in zip(self.halo, self.halo_shares, strict=True))
        # Each new row of the source starts with a wait for memory.
        return z, y + 0.5, x + _ROW_NANOSECONDS / self.nanoseconds

    def scratch_limit(self, source_depth: int) -> int:
        """The most that a thread takes: enough for a tile a few times as long as its halo, within reason."""
        z, y, x = self.halo
        long_row = min(512, 16 + int(4 * _ROW_NANOSECONDS / self.nanoseconds))
        roomy = self.layout((2 * z + 4, 3 * y + 16, 2 * x + long_row), source_depth)
        least = self.layout(self.grain, source_depth).size
        return max(min(roomy.size - roomy.buffers.get("state", 0), SCRATCH_BYTES), CACHE_BYTES, 2 * least)

    def layout(self, tile: Triple, source_depth: int) -> ScratchLayout:
        _, height, width = tile
        load_pitch = row_pitch((width + self.halo[2]) * self.work.itemsize)
        staging_pitch = max(width, self.block.lanes) * self.final.output.itemsize
        layout = ScratchLayout(
            {"load_pitch": load_pitch, "pitch": load_pitch, "staging_pitch": staging_pitch},
            {"planes": 8 * (self.halo[0] + MAX_BLOCK_SIDE), "targets": 8 * MAX_BLOCK_SIDE},
        )
        layout.pitches["slot_bytes"] = row_pitch((height + self.halo[1]) * load_pitch)
        self.lay_out(layout, tile, source_depth)
        layout.buffers.update(dump=staging_pitch, staging=self.block.planes * height * staging_pitch)
        return layout

    @abstractmethod
    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        """Add the method's own buffers."""

    def fields(self, layout: ScratchLayout, index_z: np.ndarray, source_depth: int) -> Fields:
        """The method's own tables and numbers. `index_z` has the source plane of each padded plane."""
        return {}

    def table_bytes(self) -> int:
        """The most memory that `fields` takes for what grows with the window."""
        return 0


class Ring(Method):
    """The march with a ring of planes, which serves most linear filters and the selection networks."""

    skeleton = CpuKernel("tiles.marching:march_ring")

    @property
    def span(self) -> int:
        return self.block.planes if self.block.marches == 0 else self.halo[0] + self.block.planes

    @property
    def state_vectors(self) -> int:
        """Until the routine is loaded, an upper bound."""
        if self.routines:
            return self.routines["finish"].state_vectors
        return 0 if self.block.marches is None else 4 * self.block.rows * math.prod(self.stage.window)

    def held_planes(self, source_depth: int) -> int:
        """A plane that the border repeats is held once, so a thin stack needs few."""
        return min(self.span, source_depth)

    def slot_count(self, source_depth: int) -> int:
        return self.held_planes(source_depth) + (self.stage.mode == "constant" and self.span > 1)

    def lay_out(self, layout: ScratchLayout, tile: Triple, source_depth: int) -> None:
        _, height, width = tile
        slots = self.slot_count(source_depth)
        state_rows = height // self.block.rows if self.block.marches == 0 else 1
        state = self.state_vectors * state_rows * width * self.work.itemsize
        layout.buffers.update(held=8 * slots, ring=slots * layout.pitches["slot_bytes"], state=state)

    def fields(self, layout: ScratchLayout, index_z: np.ndarray, source_depth: int) -> Fields:
        count, held = self.slot_count(source_depth), self.held_planes(source_depth)
        if self.stage.mode == "wrap" and source_depth > held:
            slots = np.arange(len(index_z)) % self.span
        else:
            # The planes under a window are neighbours in the source, however the border folds.
            slots = np.where(index_z == OUTSIDE, count - 1, index_z % held)
        warm_up = warm_up_steps(self.stage.window[0], self.block.planes) if self.block.marches == 0 else 0
        return {"span": self.span, "warm_up": warm_up, "slots": slots, "slot_count": count}


class InPlace(Ring):
    """A ring of one plane, which is needed only at the border."""

    skeleton = CpuKernel("tiles.marching:march_in_place")


def ring_for(window: Triple, converts_voxels: bool) -> type[Ring]:
    return Ring if converts_voxels or window[0] > 1 else InPlace
