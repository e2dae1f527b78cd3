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
from gpufilt.core.regions import Shape, cut, tiles
from gpufilt.core.stages import Deconvolution, Pointwise, Stage
from gpufilt.core.types import Triple

_NANOSECONDS = 4
_SPECTRA = 2
_BATCH_VOLUMES, _BATCH_VOXELS_PER_THREAD = 32, 1 << 18


def _slice_voxels(voxels: int, threads: int) -> int:
    """Each slice waits several times for Python's lock, so a thread gets a few large ones."""
    return min(max(voxels // (4 * threads), 1 << 17), 1 << 19)


def _batch_voxels(each: int, threads: int) -> int:
    """Small volumes go together. One by one they would spend their time in Python, and on one thread."""
    return max(each, min(_BATCH_VOLUMES * each, _BATCH_VOXELS_PER_THREAD * threads))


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
        batch = _batch_voxels(each, threads)
        slices = 3 * threads * max(_slice_voxels(batch, threads), thinnest)
        voxels = (self.algorithm.arrays + _SPECTRA) * batch + slices
        borders = max(stage.scratch(lengths) for stage in self.stages.values())
        return voxels * self.algorithm.stage.psf.itemsize + borders

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        stacks, (first, y, x) = [(sources[0], out)], origin
        if self.algorithm.stage.window[0] == 1:
            planes = sources[0][:, first : first + out.shape[1], None]
            stacks, origin = list(zip(planes, out[:, :, None], strict=True)), (0, y, x)
        for images, results in stacks:
            each = 2 * math.prod(spectrum_shape(self.algorithm.lengths(images.shape[1:])))
            for span in cut(range(len(images)), _batch_voxels(each, self.workers.threads) // each):
                batch, made = images[span.start : span.stop], results[span.start : span.stop]
                self.algorithm.run(_HostSpace(self, batch.shape, made.size), batch, made, origin)
        return np.zeros(2, np.int64)


def _stage_for(workers: Workers, stage: Any, inputs: Types, output: np.dtype) -> CpuStage:
    if isinstance(stage, Pointwise):
        return PointwiseStage(stage, inputs, output, workers)
    return TiledStage(linear_method(stage, inputs[0], output), workers)


class _HostSpace(Space):
    """The `outer` axis of a stack's volumes, which is Z or in a plane Y, is transformed last."""

    def __init__(self, owner: DeconvolutionStage, shape: Any, wanted_voxels: int) -> None:
        self._stages, self._workers, self._wanted_voxels = owner.stages, owner.workers, wanted_voxels
        self._weights, self._shape = owner.algorithm.stage.psf, owner.algorithm.estimated(shape[1:])
        self._lengths = lengths = owner.algorithm.lengths(shape[1:])
        self._is_flat, self._columns = lengths[0] == 1, owner.columns
        self._outer = 2 if self._is_flat else 1
        complex_type = np.result_type(self._weights, np.complex64)
        self._spectra = np.empty((shape[0], *spectrum_shape(lengths)), complex_type)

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
            psf = fft().fft(self._columns_of(part)[0], axis=0).conj()
            self._psf[part[-1].start] = self._columns.laid_out(psf)

        self._transform_inner_axes(padded)
        self._in_slices(1, self._outer + 1, finish)

    def filter(self, padded: np.ndarray, out: np.ndarray, correlate: bool) -> None:
        depth, height, _ = self._shape

        def along_outer_axis(part: Any) -> None:
            for columns in self._columns_of(part):
                self._columns.multiply(columns, self._psf[part[-1].start], conjugate=not correlate)

        def back(part: Any) -> None:
            rows = self._spectra[part]
            if not self._is_flat:
                rows = fft().ifft(rows, axis=2, overwrite_x=True)[:, :, :height]
            out[part][:, :, : rows.shape[2]] = fft().irfft(rows, self._lengths[2])

        self._transform_inner_axes(padded)
        self._in_slices(len(out), self._outer + 1, along_outer_axis)
        self._in_slices(len(out), self._outer, back, height if self._is_flat else depth)

    def repeat(self, count: int, iterate: Callable[[], None], watched: np.ndarray) -> None:
        for _ in range(count):
            iterate()
            self._workers.iterated(self._wanted_voxels)
            check_finite(watched)

    def _columns_of(self, part: Any) -> np.ndarray:
        """A slice of some spectra, each with the outer axis first."""
        return self._spectra[part][:, 0] if self._is_flat else self._spectra[part]

    def _transform_inner_axes(self, padded: np.ndarray) -> None:
        def forth(part: Any) -> None:
            self._spectra[part] = fft().rfftn(padded[part], axes=range(self._outer + 1, 4))

        self._in_slices(len(padded), self._outer, forth)

    def _in_slices(self, count: int, axis: int, work: Callable[[Any], None], stop: int | None = None) -> None:
        """Call `work` with the index of each slice of the first `count` spectra.

        Large ones are cut along an axis, and a slice holds several small ones.
        """
        length, each = self._spectra.shape[axis], 2 * self._spectra[0].size
        voxels = _slice_voxels(2 * self._spectra.size, self._workers.threads)
        sides = max(1, voxels // each), max(1, voxels * length // each)
        parts = list(tiles((range(count), range(stop or length)), sides))

        def take(tally: Tally, *spans: range) -> None:
            volumes, along = (slice(span.start, span.stop) for span in spans)
            with np.errstate(all="ignore"):
                work((volumes, *(slice(None),) * (axis - 1), along))

        threads = min(self._workers.threads, len(parts))
        self._workers.share_parts(take, iter(parts), threads, _NANOSECONDS * count * each)
