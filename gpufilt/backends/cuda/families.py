"""Which kernels run which stages. A new family is a folder of its own, and a line in this table."""

import functools
import weakref
from collections.abc import Callable

from gpufilt.backends.cuda.extremum.tables import loaded_extremum
from gpufilt.backends.cuda.fft.convolution import LoadedFourier
from gpufilt.backends.cuda.fft.deconvolution import LoadedDeconvolution
from gpufilt.backends.cuda.linear.schedule import LinearScheduler
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.means.schedule import LocalScheduler, MeanScheduler
from gpufilt.backends.cuda.pointwise.launches import LoadedPointwise
from gpufilt.backends.cuda.rank.schedule import RankScheduler
from gpufilt.backends.cuda.script import LoadedStage
from gpufilt.backends.cuda.widening import Widening, WideningScheduler
from gpufilt.backends.cuda.windows.launches import LoadedWindow
from gpufilt.stencils.formulas import identity, pointwise_stage
from gpufilt.stencils.plans import Plan, Signature
from gpufilt.stencils.stages import (
    COPY,
    Deconvolution,
    Extremum,
    Fourier,
    Linear,
    Local,
    Pointwise,
    Rank,
    WeightedMean,
)
from gpufilt.stencils.types import compute_type


def _loaded_rank(signature: Signature, loader: Loader) -> LoadedStage:
    """A copy is a rank of one voxel, but runs far faster as arithmetic, where a float holds its values."""
    stage, (source,), target = signature
    if stage is COPY and source == target and (source.kind == "f" or source.itemsize < 8):
        same = pointwise_stage(identity, 1, compute_type(source))
        return LoadedPointwise(Signature(same, (source,), target), loader)
    return LoadedWindow(RankScheduler, signature, loader)


FAMILIES: dict[type, Callable[[Signature, Loader], LoadedStage]] = {
    Linear: functools.partial(LoadedWindow, LinearScheduler),
    Rank: _loaded_rank,
    Extremum: loaded_extremum,
    WeightedMean: functools.partial(LoadedWindow, MeanScheduler),
    Fourier: LoadedFourier,
    Deconvolution: LoadedDeconvolution,
    Local: functools.partial(LoadedWindow, LocalScheduler),
    Pointwise: LoadedPointwise,
    Widening: functools.partial(LoadedWindow, WideningScheduler),
}


class LoadedStages:
    """The stages of each plan, which stay loaded for as long as the plan lives."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._known: weakref.WeakKeyDictionary[Plan, dict[Signature, LoadedStage]] = (
            weakref.WeakKeyDictionary()
        )

    def of(self, plan: Plan) -> dict[Signature, LoadedStage]:
        if plan not in self._known:
            self._known[plan] = {
                each: FAMILIES[type(each.stage)](each, self._loader) for each in plan.signatures
            }
        return self._known[plan]
