"""The kernels that step along Z, and how they lay out shared memory."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from gpufilt.backends.cuda.specs import Inline, Pointer, round_up
from gpufilt.backends.cuda.windows.layers import Layers, quickest_layers
from gpufilt.backends.cuda.windows.specs import Tiled, odd_multiple
from gpufilt.core.graph import Graph, Program, Value, marching
from gpufilt.core.regions import Shape, grid_shape
from gpufilt.core.types import Triple

DEEPEST = 4096  # planes of a tile that may span the volume; a launch is never shorter than its tiles

Reader = Callable[[int, int, int], Value]
"""The value at a place in a thread's share of the tile."""


class Then(NamedTuple):
    """The `Pointwise` stage that a kernel applies to each finished voxel and to one of a second image."""

    program: Program
    compute: str
    place: int  # of the finished voxel among the program's inputs
    second: str  # the types of voxels
    target: str


@dataclass(frozen=True)
class Stepping(Tiled):
    """A kernel that steps along Z, and loads each plane of its tile and halo once."""

    planes: int  # in one step
    _: KW_ONLY
    lanes: int = 1  # 2: a register holds two 16-bit keys, from the two halves of the tile's depth
    prefetches: bool = False  # a load also brings the 256 bytes around it into the cache
    offset_type: str = "int32"  # of voxels within a plane
    then: Then | None = None  # only a march has one

    @property
    def others(self) -> tuple[str, ...]:
        return (self.then.second,) if self.then else ()

    def argument_types(self) -> Any:
        source, target, operand = super().argument_types()
        return source, target._replace(data=Pointer(self.then.target)) if self.then else target, operand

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

    @property
    @abstractmethod
    def halo_cost(self) -> int:
        """The time that a tile takes to start, counted in planes of output."""

    def grid(self, size: Shape, tile: Triple, slots: int | None) -> tuple[Triple, Layers]:
        _, y, x = grid_shape(size, tile)
        layers = Layers(tile[0])
        if slots is not None:
            layers = quickest_layers(size[0], x * y, slots, tile[0], self.halo_cost, self.planes * self.lanes)
        return (layers.blocks(size[0], x * y), 1, 1), layers


class Taps(NamedTuple):
    """A pass without its weights, or a footprint."""

    window: Triple
    group: Triple
    used: bytes  # one for each cell of the window, in raster order
    is_pairwise: bool = False  # it is a long box

    @property
    def pattern(self) -> np.ndarray:
        return np.frombuffer(self.used, bool).reshape(self.window)


class MarchShape(NamedTuple):
    """A tile, and each thread's share of it. See `March`."""

    depth: int
    height: int
    width: int
    rows: int
    columns: int = 1
    planes: int = 1
    run: int = 0
    stacked: bool = False


@dataclass(frozen=True)
class March(Stepping):
    builder = "kernels.march:build"

    taps: tuple[Taps, ...]
    anchor: Triple
    rows: int  # a thread makes this many neighbouring rows,
    columns: int  # in this many columns spread over the tile
    run: int = 0  # if set, the block shares the pass along X, in runs of this many outputs
    stacked: bool = False

    @property
    def operand(self) -> Inline:
        return Inline(self.ends.work, 1)  # which only a sum reads

    def operand_values(self, part: Any, axes: Triple) -> np.ndarray:
        return np.zeros(1, self.ends.work)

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
    def shared_passes(self) -> tuple[int, ...]:
        """With `run`: the numbers of the `taps` along X. Each leaves `filtered_rows` below the last."""
        return (0,)

    @property
    def filtered_rows(self) -> int:
        return self.height + self.window[1] - 1

    @property
    def filtered_cells(self) -> int:
        """Of one plane."""
        return self.filtered_pitch * self.filtered_rows * len(self.shared_passes) if self.run else 0

    @property
    def shared_bytes(self) -> int:
        return (self.loaded_cells + 2 * self.planes * self.filtered_cells) * self.cell_bytes

    @property
    def halo_cost(self) -> int:
        return 1 + self.lanes * self.lead_in

    @abstractmethod
    def suits(self) -> bool:
        """Whether the window is small enough to be unrolled whole."""

    @abstractmethod
    def least_state(self) -> int:
        """At least how many values a thread carries from step to step."""

    @abstractmethod
    def step(self) -> Program:
        """What a thread does in one step. See `step_of`."""

    def shared_run(self) -> Program:
        """With `run`: that many outputs of each of the `shared_passes`."""
        raise NotImplementedError

    @property
    def knows_ends(self) -> bool:
        """Whether its step has `end` leaves, which say if an output lies at an end of the source."""
        return False

    def end_bits(self, axis: int, place: int) -> tuple[int, int]:
        """Those leaves for the first and the last voxel of an axis, at a place in a thread's share."""
        column = place * self.columns // self.width
        number = (place, self.planes + place, self.planes + self.rows + column)[axis]
        return 2 * number, 2 * number + 1

    def own_cell(self, graph: Graph) -> Reader:
        dz, dy, dx = self.anchor
        return lambda z, y, x: graph.leaf("cell", z + dz, y + dy, x + dx)

    def step_of(self, graph: Graph, result: Reader, own: Reader | None = None) -> Program:
        """Its outputs are a thread's results by plane, row and column, then their `own` source voxels."""
        columns = range(0, self.width, self.width // self.columns)
        places = list(itertools.product(range(self.planes), range(self.rows), columns))
        results = [result(*place) for place in places]
        sources = [own(*place) for place in places] if own else results
        return marching(graph.program(results + sources), self.window[0] + self.planes - 1, self.planes)
