"""Which kernels run which stages. A new family is a folder of its own, and a line in this table."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

from gpufilt.backends.cuda.extremum.launches import loaded_extremum
from gpufilt.backends.cuda.extremum.schedule import ExtremumScheduler
from gpufilt.backends.cuda.fft.deconvolution import LoadedDeconvolution
from gpufilt.backends.cuda.fft.stacks import LoadedFourierStack
from gpufilt.backends.cuda.fusion import Fused, fused
from gpufilt.backends.cuda.linear.combined import Combined, CombinedScheduler
from gpufilt.backends.cuda.linear.schedule import LinearScheduler
from gpufilt.backends.cuda.linear.twice import Twice, TwiceScheduler
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.means.schedule import LocalScheduler, MeanScheduler
from gpufilt.backends.cuda.pointwise.dither import LoadedDither
from gpufilt.backends.cuda.pointwise.launches import LoadedPointwise
from gpufilt.backends.cuda.rank.schedule import RankScheduler
from gpufilt.backends.cuda.regridding.binning import LoadedBinning
from gpufilt.backends.cuda.regridding.resampling import LoadedResampling
from gpufilt.backends.cuda.rolling.launches import LoadedBall
from gpufilt.backends.cuda.script import LoadedStage
from gpufilt.backends.cuda.shrinkage.launches import LoadedShrinkage
from gpufilt.backends.cuda.widening import Widening, WideningScheduler
from gpufilt.backends.cuda.windows.launches import LoadedWindow
from gpufilt.backends.cuda.windows.scheduling import Scheduler
from gpufilt.backends.cuda.windows.stepping import March, Then
from gpufilt.core.dither import Dither
from gpufilt.core.formulas import identity, pointwise_stage
from gpufilt.core.plans import Plan, Signature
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
    WeightedMean,
    Zero,
)
from gpufilt.core.types import compute_type
from gpufilt.errors import OptionError


def _loaded_copy(signature: Signature, loader: Loader) -> LoadedStage:
    """A copy runs far faster as arithmetic, where a float holds its values."""
    _, (source,), target = signature
    if source.kind == "f" or source.itemsize < 8:
        same = pointwise_stage(identity, 1, compute_type(source))
        return LoadedPointwise(Signature(same, (source,), target), loader)
    return LoadedWindow(RankScheduler, signature, loader)


_MAY_MARCH: dict[type, type[Scheduler]] = {
    Linear: LinearScheduler,
    Rank: RankScheduler,
    Extremum: ExtremumScheduler,
}
_ONLY_MARCH: dict[type, type[Scheduler]] = {Combined: CombinedScheduler, Twice: TwiceScheduler}


def _loaded_fused(signature: Signature, loader: Loader) -> LoadedStage:
    stage: Any = signature.stage
    first, then, (source, second) = stage.first, stage.then, signature.inputs
    arithmetic = Then(then.program, then.compute.name, stage.place, second.name, signature.output.name)
    return LoadedWindow(
        _MAY_MARCH[type(first)], Signature(first, (source,), stage.between), loader, arithmetic
    )


FAMILIES: dict[type, Callable[[Signature, Loader], LoadedStage]] = {
    Linear: functools.partial(LoadedWindow, LinearScheduler),
    Rank: functools.partial(LoadedWindow, RankScheduler),
    Copy: _loaded_copy,
    Zero: functools.partial(LoadedWindow, LinearScheduler),
    Extremum: loaded_extremum,
    BallOpening: LoadedBall,
    WeightedMean: functools.partial(LoadedWindow, MeanScheduler),
    BlockShrinkage: LoadedShrinkage,
    Dither: LoadedDither,
    Fourier: LoadedFourierStack,
    Deconvolution: LoadedDeconvolution,
    Local: functools.partial(LoadedWindow, LocalScheduler),
    Pointwise: LoadedPointwise,
    Binning: LoadedBinning,
    Resampling: LoadedResampling,
    Fused: _loaded_fused,
    Combined: functools.partial(LoadedWindow, CombinedScheduler),
    Twice: functools.partial(LoadedWindow, TwiceScheduler),
    Widening: functools.partial(LoadedWindow, WideningScheduler),
}


class LoadedStages:
    """The stages of each plan, which stay loaded for as long as the plan lives."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._known: weakref.WeakKeyDictionary[Plan, dict[Signature, LoadedStage]] = (
            weakref.WeakKeyDictionary()
        )
        self._fused: weakref.WeakKeyDictionary[Plan, Plan] = weakref.WeakKeyDictionary()

    def fused(self, plan: Plan) -> Plan:
        """The plan to evaluate in its place."""
        if plan not in self._fused:
            self._fused[plan] = fused(plan, functools.cache(self._marches))  # iterations ask again and again
        return self._fused[plan]

    def of(self, plan: Plan) -> dict[Signature, LoadedStage]:
        if plan not in self._known:
            signatures = self.fused(plan).signatures
            stages = {each: FAMILIES[type(each.stage)](each, self._loader) for each in signatures}
            self._loader.load_waiting()
            self._known[plan] = stages
        return self._known[plan]

    def _marches(self, signature: Signature) -> bool:
        stage, inputs, target = signature
        if not (kind := (_MAY_MARCH | _ONLY_MARCH).get(type(stage))):
            return False
        tuning = self._loader.tuning
        scheduler = kind(stage, inputs[0].name, target.name, self._loader.device.capacity)
        if type(stage) in _ONLY_MARCH:
            return tuning.variant == "tiled" and not tuning.tile and scheduler.tiled() is not None
        with contextlib.suppress(OptionError):  # a tile that does not fit is refused when it is loaded
            return isinstance(scheduler.schedule(tuning)[-1].spec, March)
        return False
