"""Large dense masks, by the FFT in blocks. Its rounding differs from the plan's, within the tolerance."""

import functools
import math
from collections.abc import Callable

import numpy as np

from gpufilt.backends.cpu import crossovers
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.fft.spectra import Correlator, fft
from gpufilt.backends.cpu.linear.methods import linear_method
from gpufilt.backends.cpu.linear.presence import direct_stage
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Tally, Workers, affordable_threads, parts
from gpufilt.backends.fourier.lengths import block_lengths
from gpufilt.backends.fourier.sums import FourierSums
from gpufilt.stencils.regions import tile_count
from gpufilt.stencils.stages import Linear
from gpufilt.stencils.sums import padding_stage
from gpufilt.stencils.types import Triple

_BLOCK_VOXELS = 1 << 18
_NANOSECONDS = 20


def fft_or_direct(stage: Linear, inputs: Types, output: np.dtype, workers: Workers) -> CpuStage:
    if suits(stage):
        return FourierStage(stage, inputs, output, workers)
    return direct_stage(stage, inputs[0], output, workers)


def suits(stage: Linear) -> bool:
    """Sums that omit NaN never do unasked, since they take several transforms."""
    weights = stage.passes[0].weights
    dense = stage.any_method and weights.size > max(weights.shape) and stage.reads == "value"
    return dense and int(np.count_nonzero(weights)) > crossovers.FFT_TAPS[len(weights) > 1]


def _moderate_size(window: Triple) -> int:
    taps = math.prod(window)
    return max(_BLOCK_VOXELS, min(96 * taps, 4 * _BLOCK_VOXELS), min(16 * taps, 16 * _BLOCK_VOXELS), 3 * taps)


def _cost(window: Triple, lengths: Triple, count: int) -> tuple[int, float]:
    size = math.prod(lengths)
    return max(size, _moderate_size(window)), count * (size * math.log2(size) + 1e5)


class FourierStage(CpuStage):
    method_name = "fft"

    def __init__(self, stage: Linear, inputs: Types, output: np.dtype, workers: Workers) -> None:
        self.stage, (voxel,) = stage, inputs
        self.workers = workers
        copy, padding = padding_stage(stage.compute), padding_stage(stage.compute, stage.mode, stage.cval)
        self.read = TiledStage(linear_method(padding, voxel, stage.compute), workers, threads=1)
        self.store = TiledStage(linear_method(copy, stage.compute, output), workers, threads=1)
        # A thread holds several copies of its block, some in float64, and most for voxels that may be NaN.
        self.voxel_bytes = 32 if voxel.itemsize <= 2 else 48
        self._lengths = functools.partial(block_lengths, _cost, stage.window)
        self._correlator = functools.lru_cache(1)(functools.partial(Correlator, FourierSums(stage)))

    def load(self, on_compile: Callable[[], None]) -> None:
        fft()
        self.read.load(on_compile)
        self.store.load(on_compile)

    def scratch(self, shape: Triple) -> int:
        # A part of the block may be given a larger transform than the whole, within the same bounds.
        padded = math.prod(size + side for size, side in zip(shape, self.stage.window, strict=True))
        voxels = max(math.prod(self._lengths(shape)), min(_moderate_size(self.stage.window), 8 * padded))
        each = voxels * self.voxel_bytes
        copies = self.read.scratch(shape) + self.store.scratch(shape)
        return (affordable_threads(self.workers.threads, each) + 1) * (each + min(each, copies))

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        lengths = self._lengths(out.shape)
        correlator = self._correlator(lengths)

        def work(part: np.ndarray, corner: Triple) -> Tally:
            with np.errstate(all="ignore"):
                sums = correlator.correlate(self._padded(sources[0], corner, part.shape))
            return self.store.run([sums], part, (0, 0, 0))

        z, y, x = (length - side + 1 for length, side in zip(lengths, self.stage.window, strict=True))
        threads = min(self.workers.threads, tile_count(out.shape, (z, y, x)))
        threads = affordable_threads(threads, math.prod(lengths) * self.voxel_bytes)
        return self.workers.share_parts(work, parts(out, origin, (z, y, x)), threads, _NANOSECONDS * out.size)

    def _padded(self, source: np.ndarray, corner: Triple, shape: Triple) -> np.ndarray:
        z, y, x = starts = np.subtract(corner, self.stage.anchor).tolist()
        sizes = np.add(shape, self.stage.window) - 1
        inside = source[tuple(map(slice, starts, starts + sizes))]
        if min(starts) >= 0 and inside.size == sizes.prod():
            return inside.astype(self.stage.compute, copy=False)
        padded = np.empty(sizes, self.stage.compute)
        self.read.run([source], padded, (z, y, x))
        return padded
