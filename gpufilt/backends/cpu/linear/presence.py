"""The sum of the weights over voxels that are no NaN. Where none is, it is the same for every window."""

import numpy as np

from gpufilt.backends.cpu.nan_search import holds_nan
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Tally
from gpufilt.core.types import Triple


class PresenceStage(TiledStage):
    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        if holds_nan(sources[0]):
            return super().run(sources, out, origin)
        # The same kernel sums one window, so it rounds as it would have everywhere.
        one_sum = np.empty((1, 1, 1, 1), out.dtype)
        tally = super().run([sources[0][:1, :1, :1, :1]], one_sum, (0, 0, 0))
        out[...] = one_sum
        return tally * out.size
