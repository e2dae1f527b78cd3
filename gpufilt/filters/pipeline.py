"""A step, lowered for one kind of image: a plan for its voxels, and one that copies its alpha."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpufilt.filters.base import Filter
from gpufilt.filters.lowering import Lowering
from gpufilt.stencils.extents import WindowAxes
from gpufilt.stencils.plans import Node, Plan
from gpufilt.stencils.regions import Block, Region, Shape, hull
from gpufilt.stencils.stages import COPY, Linear
from gpufilt.stencils.types import output_type


class ImageKind(NamedTuple):
    """All that lowering knows of an image. Images of one kind share their pipeline, whatever their size."""

    axes: str
    dtype: np.dtype
    spacing: tuple[tuple[str, float], ...] = ()  # micrometres, by axis
    samples: int = 1
    alpha: tuple[int, ...] = ()
    value_scale: tuple[float, float] | None = None  # gain and offset, from stored to calibrated values


class StepSummary(NamedTuple):
    """How a step came out, for reports."""

    name: str
    window: Mapping[str, int]
    details: tuple[str, ...]
    dtype: np.dtype
    counted: tuple[str, ...]  # what it counts beside clipped voxels


class Branch(NamedTuple):
    """A plan, and the part of the image that goes through it."""

    plan: Plan
    spans: Mapping[str, range]  # along the axes that it does not take whole

    def share_of(self, region: Region) -> Region:
        limits = (self.spans.get(axis, span) for axis, span in zip(self.plan.axes, region, strict=True))
        return tuple(
            range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(region, limits, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Pipeline:
    kind: ImageKind
    branches: tuple[Branch, ...]
    steps: tuple[StepSummary, ...]
    keeps_scale: bool
    warnings: tuple[str, ...]

    @property
    def output_dtype(self) -> np.dtype:
        return self.steps[-1].dtype

    @cached_property
    def plans(self) -> list[Plan]:
        return list(dict.fromkeys(branch.plan for branch in self.branches))

    @cached_property
    def compiled_plans(self) -> list[Plan]:
        """Without those that only copy: NumPy does that."""
        return [plan for plan in self.plans if not plan.is_copy]

    @cached_property
    def adds_voxels(self) -> bool:
        return any(isinstance(each.stage, Linear) for plan in self.plans for each in plan.signatures)

    @cached_property
    def halo(self) -> Shape:
        """How far from a voxel of the result its sources can lie."""
        return tuple(map(max, zip(*(plan.halos[0] for plan in self.plans), strict=True)))

    def source_region(self, wanted: Region, image: Shape) -> Region:
        """The part of the input that gives that part of the result."""
        region = wanted
        for plan in self.plans:
            region = hull(region, plan.regions(wanted, image)[0], image)
        return region

    def parts(self, out: Block) -> Iterator[tuple[Plan, Block]]:
        """Each plan with the part of `out` that it fills."""
        for branch in self.branches:
            if not branch.spans:
                yield branch.plan, out
            elif all(share := branch.share_of(out.region)):
                yield branch.plan, out.part(share)


def lower(step: Filter, kind: ImageKind) -> Pipeline:
    nodes: list[Node] = []
    plan = Lowering(nodes, kind.dtype, kind.axes, _window_axes(step, kind), step, 0)
    made = step.lower(plan)
    dtype = (
        (kind.dtype if made.keeps_scale else plan.compute) if step.dtype is None else output_type(step.dtype)
    )
    if kind.value_scale and dtype.kind == "f":  # no format keeps a calibration of floats
        nodes.clear()
        plan = Lowering(nodes, kind.dtype, kind.axes, _window_axes(step, kind), step, 0)
        plan.calibrate(*kind.value_scale)
        made = step.lower(plan)
    plan.mark_margin(plan.source)
    plan.store(dtype, is_counted=True)
    warnings = plan.axes.warnings
    if step.cval != 0 and step.mode != "constant":
        warnings.append("--cval has no effect without --mode constant")

    filtered = Plan(kind.axes, kind.dtype, tuple(nodes))
    copied = Plan(kind.axes, kind.dtype, (Node(COPY, (0,), dtype),))
    by_sample = (
        Branch(copied if sample in kind.alpha else filtered, {"S": range(sample, sample + 1)})
        for sample in range(kind.samples)
    )
    branches = tuple(by_sample) if kind.alpha else (Branch(filtered, {}),)
    summary = StepSummary(
        step.name, plan.window, made.details, dtype, tuple({node.flags for node in nodes} - {""})
    )
    return Pipeline(kind, branches, (summary,), made.keeps_scale, tuple(warnings))


def _window_axes(step: Filter, kind: ImageKind) -> WindowAxes:
    spacing = dict(kind.spacing)
    if "Z" in kind.axes:
        return (
            WindowAxes("YX", spacing, ", or leave out --2d") if step.planewise else WindowAxes("ZYX", spacing)
        )
    way_out = f". Its axes are {kind.axes}: if {kind.axes[0]} is really Z, pass --axes Z{kind.axes[1:]}"
    return WindowAxes("YX", spacing, way_out if kind.axes[0] not in "YX" else "")
