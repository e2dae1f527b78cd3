"""Large dense masks, by the FFT in blocks. Its rounding differs from the plan's, within the tolerance."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.fft.columns import ColumnTransforms
from gpufilt.backends.cpu.fft.rows import RowTransforms, row_length
from gpufilt.backends.cpu.fft.spectra import Correlator, fft
from gpufilt.backends.cpu.pointwise.stage import PointwiseStage
from gpufilt.backends.cpu.workers import Tally, Workers, affordable_threads, parts
from gpufilt.backends.fourier.lengths import block_lengths
from gpufilt.backends.fourier.sums import FourierSums
from gpufilt.core.borders import fold
from gpufilt.core.formulas import pointwise_stage
from gpufilt.core.regions import tile_count
from gpufilt.core.stages import Linear
from gpufilt.core.types import FLOAT64, Triple

_BLOCK_VOXELS = 1 << 18
_NANOSECONDS = 20


def _moderate_size(window: Triple) -> int:
    taps = math.prod(window)
    return max(_BLOCK_VOXELS, min(96 * taps, 4 * _BLOCK_VOXELS), min(16 * taps, 16 * _BLOCK_VOXELS), 3 * taps)


def _cost(window: Triple, lengths: Triple, count: int) -> tuple[int, float]:
    size = lengths[0] * lengths[1] * row_length(lengths[2])
    return max(size, _moderate_size(window)), count * (size * math.log2(size) + 1e5)


class FourierStage(CpuStage):
    method_name = "fft"

    def __init__(self, stage: Linear, inputs: Types, output: np.dtype, workers: Workers) -> None:
        self.stage, (voxel,) = stage, inputs
        self.workers = workers
        copy = pointwise_stage(lambda value: value + 0, 1, stage.compute)  # which turns -0 into 0
        self.store = PointwiseStage(copy, (stage.compute,), output, Workers(1))
        # A thread holds several copies of its block, some in float64, and most for voxels that may be NaN.
        self.voxel_bytes = 32 if voxel.itemsize <= 2 else 48
        self._rows, self._columns = RowTransforms(workers), ColumnTransforms(workers)
        correlator = functools.partial(Correlator, FourierSums(stage), self._rows, self._columns)
        self._correlator = functools.lru_cache(1)(correlator)

    def load(self, on_compile: Callable[[], None]) -> None:
        if self.stage.window[0] > 1:
            fft()
        self.store.load(on_compile)
        for transforms in self._rows, self._columns:
            transforms.load((self.stage.compute, FLOAT64), on_compile)

    def _lengths(self, shape: Triple) -> Triple:
        depth, height, width = block_lengths(_cost, self.stage.window, shape)
        width = row_length(width)
        if self.stage.window[0] == 1:  # one by one, small planes would spend their time in Python
            batches = -(-shape[0] // max(1, _BLOCK_VOXELS // (height * width)))
            depth = -(-shape[0] // batches)
        return depth, height, width

    def scratch(self, shape: Triple) -> int:
        # A part of the block may be given a larger transform than the whole, within the same bounds.
        padded = math.prod(size + side for size, side in zip(shape, self.stage.window, strict=True))
        voxels = max(math.prod(self._lengths(shape)), min(_moderate_size(self.stage.window), 8 * padded))
        each = voxels * self.voxel_bytes
        return (affordable_threads(self.workers.threads, each) + 1) * each

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        lengths = self._lengths(out.shape[1:])
        correlator = self._correlator(lengths)

        def work(tally: Tally, source: np.ndarray, part: np.ndarray, corner: Triple) -> None:
            z, y, x = (size + side - 1 for size, side in zip(part.shape, self.stage.window, strict=True))
            with np.errstate(all="ignore"):
                sums = correlator.correlate((z, y, x), functools.partial(self._read, source, corner))
            tally += self.store.run([sums[None]], part[None], (0, 0, 0))

        z, y, x = (length - side + 1 for length, side in zip(lengths, self.stage.window, strict=True))
        threads = min(self.workers.threads, tile_count(out.shape, (1, z, y, x)))
        threads = affordable_threads(threads, math.prod(lengths) * self.voxel_bytes)
        volumes = zip(sources[0], out, strict=True)
        waiting = ((source, *part) for source, volume in volumes for part in parts(volume, origin, (z, y, x)))
        return self.workers.share_parts(work, waiting, threads, _NANOSECONDS * out.size)

    def _read(self, source: np.ndarray, corner: Triple, block: np.ndarray) -> None:
        starts = np.subtract(corner, self.stage.anchor).tolist()
        pieces = map(functools.partial(_pieces, self.stage.mode), starts, block.shape, source.shape)
        for piece in itertools.product(*pieces):
            place, spans, orders = zip(*piece, strict=True)
            borders = {axis: order for axis, order in enumerate(orders) if order is not None}
            if borders and self.stage.mode == "constant":
                block[place] = source.dtype.type(self.stage.cval)
                continue
            voxels = source[spans]
            for axis, order in reversed(borders.items()):
                voxels = voxels.take(order, axis)
            block[place] = voxels


def _pieces(mode: str, start: int, size: int, length: int) -> Iterator[tuple[slice, slice, Any]]:
    """The parts of a block's axis that lie before, in and after the source.

    Each has its place in the block, the span of the source that it reads and, for a border, in which order.
    """
    edges = [min(max(edge, start), start + size) for edge in (start, 0, length, start + size)]
    for part, (low, high) in enumerate(itertools.pairwise(edges)):
        place = slice(low - start, high - start)
        if low < high and part == 1:
            yield place, slice(low, high), None
        elif low < high:
            indices = fold(low, high, length, mode)
            yield place, slice(indices.min(), indices.max() + 1), indices - indices.min()
