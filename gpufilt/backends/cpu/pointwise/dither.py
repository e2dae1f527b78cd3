"""A dither's thresholds are copied by NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.core.dither import Dither, sequence
from gpufilt.core.types import Triple


class DitherStage(CpuStage):
    def __init__(self, stage: Dither, inputs: Types, output: np.dtype, workers: Workers) -> None:
        self._stage = stage

    def load(self, on_compile: Callable[[], None]) -> None:
        """It has no kernel."""

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Any) -> Tally:
        stage, shape = self._stage, out.shape[1:]
        thresholds = sequence(stage.length(shape))
        out[...] = np.ndarray(shape, np.uint8, thresholds, stage.start(origin.in_image), stage.strides)
        return np.zeros(2, np.int64)

    def scratch(self, shape: Triple) -> int:
        return self._stage.length(shape)
