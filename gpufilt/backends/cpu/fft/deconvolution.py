"""Deconvolution's transforms, in slices that stay in the cache and that the threads share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.fft.columns import ColumnTransforms
from gpufilt.backends.cpu.fft.spectra import fft
from gpufilt.backends.cpu.linear.methods import linear_method
from gpufilt.backends.cpu.pointwise.stage import PointwiseStage
from gpufilt.backends.cpu.tiles.stage import TiledStage
from gpufilt.backends.cpu.workers import Tally, Workers
from gpufilt.backends.fourier.deconvolution import RichardsonLucy, Space, check_finite
from gpufilt.backends.fourier.lengths import spectrum_shape
from gpufilt.core.plans import Signature
from gpufilt.core.regions import Shape, cut
from gpufilt.core.stages import Deconvolution, Pointwise, Stage
from gpufilt.core.types import Triple

_NANOSECONDS = 4
_SPECTRA = 2


def _slice_voxels(voxels: int, threads: int) -> int:
    """Each slice waits several times for Python's lock, so a thread gets a few large ones."""
    return min(max(voxels // (4 * threads), 1 << 17), 1 << 19)


class DeconvolutionStage(CpuStage):
    method_name = "fft"

    def __init__(self, stage: Deconvolution, inputs: Types, output: np.dtype, workers: Workers) -> None:
        self.algorithm, self.workers = RichardsonLucy(Signature(stage, inputs, output)), workers
        self.stages = {each: _stage_for(workers, *each) for each in self.algorithm.signatures}
        self.columns = ColumnTransforms(workers)

    def load(self, on_compile: Callable[[], None]) -> None:
        fft()
        self.columns.load([self.algorithm.stage.psf.dtype], on_compile)
        for stage in self.stages.values():
            stage.load(on_compile)

    def scratch(self, shape: Triple) -> int:
        depth, height, width = lengths = self.algorithm.lengths(shape)
        each, threads = 2 * math.prod(spectrum_shape(lengths)), self.workers.threads
        thinnest = max(width * (max(depth, height) if depth > 1 else 1), height)
        slices = 3 * threads * max(_slice_voxels(each, threads), thinnest)
        voxels = (self.algorithm.arrays + _SPECTRA) * each + slices
        tiles = max(stage.scratch(lengths) for stage in self.stages.values())
        return voxels * self.algorithm.stage.psf.itemsize + tiles

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        first, y, x = origin
        for image, made in zip(sources[0], out, strict=True):
            volumes = [(image, made, origin)]
            if self.algorithm.stage.window[0] == 1:
                volumes = [(image[first + z][None], made[z][None], (0, y, x)) for z in range(len(made))]
            for volume, result, corner in volumes:
                space = _HostSpace(self, volume.shape, result.size)
                self.algorithm.run(space, volume[None], result[None], corner)
        return np.zeros(2, np.int64)


def _stage_for(workers: Workers, stage: Any, inputs: Types, output: np.dtype) -> CpuStage:
    if isinstance(stage, Pointwise):
        return PointwiseStage(stage, inputs, output, workers)
    return TiledStage(linear_method(stage, inputs[0], output), workers)


class _HostSpace(Space):
    """For a stack of one. The `outer` axis, which is Z or in a plane Y, is transformed last."""

    def __init__(self, owner: DeconvolutionStage, shape: Triple, wanted_voxels: int) -> None:
        self._stages, self._workers, self._wanted_voxels = owner.stages, owner.workers, wanted_voxels
        self._weights, self._shape = owner.algorithm.stage.psf, owner.algorithm.estimated(shape)
        self._lengths = lengths = owner.algorithm.lengths(shape)
        self._outer, self._columns = 0 if lengths[0] > 1 else 1, owner.columns
        self._spectrum = np.empty(spectrum_shape(lengths), np.result_type(self._weights, np.complex64))

    def zeros(self, shape: Shape) -> np.ndarray:
        return np.zeros(shape, self._weights.dtype)

    def repeated(self, array: np.ndarray, shape: Shape) -> np.ndarray:
        return np.broadcast_to(array, shape)

    def psf(self) -> np.ndarray:
        return self._weights[None]

    def apply(self, stage: Stage, sources: list[Any], out: Any, origin: Triple = (0, 0, 0)) -> None:
        signature = Signature(stage, tuple(source.dtype for source in sources), out.dtype)
        self._stages[signature].run(sources, out, origin)

    def keep_psf(self, padded: np.ndarray) -> None:
        self._psf: dict[int, np.ndarray] = {}  # conjugated, by the start of each slice

        def finish(part: Any) -> None:
            psf = fft().fft(self._columns_of(part), axis=0).conj()
            self._psf[part[-1].start] = self._columns.laid_out(psf)

        self._transform_inner_axes(padded[0])
        self._in_slices(self._outer + 1, finish)

    def filter(self, padded: np.ndarray, out: np.ndarray, correlate: bool) -> None:
        outer, (depth, height, _) = self._outer, self._shape

        def along_outer_axis(part: Any) -> None:
            self._columns.multiply(self._columns_of(part), self._psf[part[-1].start], conjugate=not correlate)

        def back(part: Any) -> None:
            rows = self._spectrum[part]
            if outer == 0:
                rows = fft().ifft(rows, axis=1, overwrite_x=True)[:, :height]
            out[0][part][:, : rows.shape[1]] = fft().irfft(rows, self._lengths[2])

        self._transform_inner_axes(padded[0])
        self._in_slices(outer + 1, along_outer_axis)
        self._in_slices(outer, back, height if outer else depth)

    def repeat(self, count: int, iterate: Callable[[], None], watched: np.ndarray) -> None:
        for _ in range(count):
            iterate()
            self._workers.iterated(self._wanted_voxels)
            check_finite(watched)

    def _columns_of(self, part: Any) -> np.ndarray:
        """A slice of the spectrum, with the outer axis first."""
        return self._spectrum[part][0] if self._outer else self._spectrum[part]

    def _transform_inner_axes(self, padded: np.ndarray) -> None:
        def forth(part: Any) -> None:
            self._spectrum[part] = fft().rfftn(padded[part], axes=(1, 2)[self._outer :])

        self._in_slices(self._outer, forth)

    def _in_slices(self, axis: int, work: Callable[[Any], None], stop: int | None = None) -> None:
        """Call `work` with the index of each slice of the spectrum along an axis."""
        length, voxels = self._spectrum.shape[axis], 2 * self._spectrum.size
        thickness = max(1, _slice_voxels(voxels, self._workers.threads) * length // voxels)
        spans = cut(range(stop or length), thickness)

        def take(tally: Tally, span: range) -> None:
            with np.errstate(all="ignore"):
                work((slice(None),) * axis + (slice(span.start, span.stop),))

        threads = min(self._workers.threads, len(spans))
        self._workers.share_parts(take, zip(spans), threads, _NANOSECONDS * voxels)
