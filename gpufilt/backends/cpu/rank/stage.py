"""A median that omits NaN sorts all of its window, so a block without any is left to the plain one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.nan_search import holds_nan, is_worth_a_search
from gpufilt.backends.cpu.rank.methods import rank_method
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.core.stages import Rank
from gpufilt.core.types import Triple


def rank_stage(stage: Rank, inputs: Types, output: np.dtype, workers: Workers) -> CpuStage:
    asked = TiledStage(rank_method(stage, inputs[0], output), workers)
    if not stage.omit_nan:
        return asked
    plain = TiledStage(rank_method(replace(stage, omit_nan=False), inputs[0], output), workers)
    spared = asked.method.nanoseconds - plain.method.nanoseconds
    return OmittingStage(asked, plain) if is_worth_a_search(stage, spared, workers.threads) else asked


class OmittingStage(CpuStage):
    def __init__(self, omitting: TiledStage, plain: TiledStage) -> None:
        self._omitting, self._plain = omitting, plain

    def load(self, on_compile: Callable[[], None]) -> None:
        self._omitting.load(on_compile)
        self._plain.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        return (self._omitting if holds_nan(sources[0]) else self._plain).run(sources, out, origin)

    def scratch(self, shape: Triple) -> int:
        return self._omitting.scratch(shape) + self._plain.scratch(shape)
