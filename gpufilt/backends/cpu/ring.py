"""The march with a ring of planes, which serves most linear filters and the selection networks."""

import math
from dataclasses import dataclass

import numpy as np

from gpufilt.backends.cpu.methods import Fields, Layout, Method
from gpufilt.backends.cpu.native import Kernel
from gpufilt.backends.cpu.task import warm_up_steps
from gpufilt.stencils.borders import OUTSIDE
from gpufilt.stencils.types import Triple

RING = Kernel("skeletons:build", ("march", "march_ring"))


@dataclass(eq=False)
class Ring(Method):
    @property
    def span(self) -> int:
        return self.block.planes if self.block.marches == 0 else self.halo[0] + self.block.planes

    @property
    def state_vectors(self) -> int:
        """Until the routine is loaded, an upper bound."""
        if self.routines:
            return self.routines["finish"].state_vectors
        return 0 if self.block.marches is None else 4 * self.block.rows * math.prod(self.stage.window)

    def slot_count(self, source_depth: int) -> int:
        """A plane that the border repeats is held once, so a thin stack needs few."""
        return min(self.span, source_depth) + (self.stage.mode == "constant" and self.span > 1)

    def lay_out(self, layout: Layout, tile: Triple, source_depth: int) -> None:
        _, height, width = tile
        slots = self.slot_count(source_depth)
        state_rows = height // self.block.rows if self.block.marches == 0 else 1
        state = self.state_vectors * state_rows * width * self.work.itemsize
        layout.buffers.update(held=8 * slots, ring=slots * layout.pitches["slot_bytes"], state=state)

    def fields(self, layout: Layout, index_z: np.ndarray, source_depth: int) -> Fields:
        count = self.slot_count(source_depth)
        if self.stage.mode == "wrap" and source_depth > self.span:
            slots = np.arange(len(index_z)) % self.span
        else:
            # The planes under a window are neighbours in the source, however the border folds.
            slots = np.where(index_z == OUTSIDE, count - 1, index_z % min(self.span, source_depth))
        warm_up = warm_up_steps(self.stage.window[0], self.block.planes) if self.block.marches == 0 else 0
        return {"span": self.span, "warm_up": warm_up, "slots": slots, "slot_count": count}
