"""The CPU back end."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpufilt.backends.allowance import cpu_allowance
from gpufilt.backends.base import Backend, Outcome, Tuning
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.extremum.methods import ExtremumStage
from gpufilt.backends.cpu.family import CpuStage, Types
from gpufilt.backends.cpu.fft.deconvolution import DeconvolutionStage
from gpufilt.backends.cpu.fft.stage import FourierStage
from gpufilt.backends.cpu.histograms import counting
from gpufilt.backends.cpu.linear.stage import direct_stage
from gpufilt.backends.cpu.means.method import local_stage, mean_stage
from gpufilt.backends.cpu.pointwise.dither import DitherStage
from gpufilt.backends.cpu.pointwise.stage import PointwiseStage, copy_stage
from gpufilt.backends.cpu.rank.stage import rank_stage
from gpufilt.backends.cpu.regridding.binning import BinningStage
from gpufilt.backends.cpu.regridding.resampling import ResamplingStage
from gpufilt.backends.cpu.rolling.stage import BallStage
from gpufilt.backends.cpu.shrinkage.stage import ShrinkageStage
from gpufilt.backends.cpu.slabs import slabs
from gpufilt.backends.cpu.workers import Workers
from gpufilt.backends.evaluation import evaluate
from gpufilt.core.dither import Dither
from gpufilt.core.histograms import Histogram
from gpufilt.core.plans import Plan, Signature
from gpufilt.core.regions import Block, Shape, with_halo
from gpufilt.core.regridding import Binning, Resampling
from gpufilt.core.rolling import BallOpening
from gpufilt.core.shrinkage import BlockShrinkage
from gpufilt.core.stages import (
    Copy,
    Deconvolution,
    Extremum,
    Fourier,
    Linear,
    Local,
    Pointwise,
    Rank,
    Stage,
    WeightedMean,
    Zero,
)
from gpufilt.core.types import Triple

FAMILIES: dict[type, Callable[[Any, Types, np.dtype, Workers], CpuStage]] = {
    Linear: direct_stage,
    Fourier: FourierStage,
    Deconvolution: DeconvolutionStage,
    Rank: rank_stage,
    Extremum: ExtremumStage,
    BallOpening: BallStage,
    WeightedMean: mean_stage,
    BlockShrinkage: ShrinkageStage,
    Dither: DitherStage,
    Local: local_stage,
    Pointwise: PointwiseStage,
    Binning: BinningStage,
    Resampling: ResamplingStage,
    Copy: copy_stage,
    Zero: lambda stage, *rest: direct_stage(stage.as_window(), *rest),
}
"""What runs each family of stages, given a `Signature` and the threads."""

_KEPT_PLANS = 16  # each channel may have its own


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        self.threads = tuning.threads or cpu_allowance()
        processor = host_processor()
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        self.description = f"{processor.cpu}, {8 * processor.vector_bytes}-bit vectors, {threads}"
        self._workers = Workers(self.threads, self.iterated)
        self._unloaded = functools.lru_cache(_KEPT_PLANS)(self._stages)
        self._loaded = functools.lru_cache(_KEPT_PLANS)(self._load)
        self._known_scratch = functools.lru_cache(_KEPT_PLANS)(self._scratch)

    def prepare(self, plan: Plan) -> Outcome:
        start = time.perf_counter()
        stages = self._loaded(plan).items()
        methods = {
            plan.signatures[each].step: stage.method_name for each, stage in stages if stage.method_name
        }
        return Outcome(seconds={"compile": time.perf_counter() - start}, methods=methods)

    def filter(self, plan: Plan, sources: Sequence[Block], out: Block) -> Outcome:
        outcome = self.prepare(plan)
        start = time.perf_counter()
        workspace = _HostWorkspace(self, self._loaded(plan), len(plan.counted))
        for slab in slabs(plan, out.region, sources[0].image, self.threads):
            evaluate(plan, sources, out.part(slab), workspace, in_place=True)  # which spares a buffer
            workspace.take_back()
        outcome.counts = plan.counts(workspace.counters.tolist())
        outcome.seconds["kernel"] = time.perf_counter() - start
        return outcome

    def count(self, histogram: Histogram, voxels: np.ndarray) -> np.ndarray:
        counts = counting.count(histogram, voxels, self._workers, self.on_compile)
        self.check_cancelled()
        return counts

    def host_scratch(self, plan: Plan, wanted: Shape, image: Shape) -> int:
        return self._known_scratch(plan, wanted, image)

    def _scratch(self, plan: Plan, wanted: Shape, image: Shape) -> int:
        largest = plan.demands[0].largest(wanted, image)
        if plan.grids[-1]:  # resampling may enlarge the image
            largest = tuple(
                map(max, largest, with_halo(wanted, plan.demands[0].halo, plan.output_shape(image)))
            )
        sides = dict(zip(plan.axes, largest, strict=True))
        # Stages of one kind take their turns in the same memory.
        most: dict[type, int] = {}
        for signature, stage in self._unloaded(plan).items():
            axes = plan.signatures[signature].axes
            stacked = max((side for axis, side in sides.items() if axis not in axes), default=1)
            z, y, x = (sides.get(axis, stacked) for axis in axes)
            most[type(stage)] = max(most.get(type(stage), 0), stage.scratch((z, y, x)))
        return sum(plan.buffer_sizes(wanted, image)) + sum(most.values())

    def cancel(self) -> None:
        super().cancel()
        self._workers.cancel()

    def _stages(self, plan: Plan) -> dict[Signature, CpuStage]:
        return {each: FAMILIES[type(each.stage)](*each, self._workers) for each in plan.signatures}

    def _load(self, plan: Plan) -> dict[Signature, CpuStage]:
        stages = self._stages(plan)
        announce = functools.cache(lambda: self.on_compile())

        def before_compiling() -> None:
            self.check_cancelled()
            announce()

        for stage in stages.values():
            stage.load(before_compiling)
        return stages


class _HostWorkspace:
    def __init__(self, backend: Backend, stages: dict[Signature, CpuStage], counters: int) -> None:
        self.backend = backend
        self.stages = stages
        self.counters = np.zeros((counters, 2), np.int64)
        self._lent: list[np.ndarray] = []
        self._spare: list[np.ndarray] = []

    def allocate(self, size: int) -> np.ndarray:
        if self._spare and self._spare[0].size >= size:
            self._lent.append(self._spare.pop(0))
        else:
            self._spare.clear()
            self._lent.append(np.empty(size, np.uint8))
        return self._lent[-1]

    def take_back(self) -> None:
        """The next slab gets the same buffers in the same order, since new ones would cost page faults."""
        self._spare, self._lent = self._lent, []

    def view(self, buffer: np.ndarray, shape: Shape, dtype: np.dtype) -> np.ndarray:
        return np.ndarray(shape, dtype, buffer)

    def repeated(self, array: np.ndarray, shape: Shape) -> np.ndarray:
        return array if array.shape == shape else np.broadcast_to(array, shape)

    def apply(self, stage: Stage, sources: list[Any], out: Any, origin: Triple, counter: int | None) -> None:
        signature = Signature(stage, tuple(source.dtype for source in sources), out.dtype)
        tally = self.stages[signature].run(sources, out, origin)
        if counter is not None:
            self.counters[counter] += tally
        self.backend.check_cancelled()
