"""Several separable sums of one image, and the arithmetic between them, in one march: a gradient or a `log`.

The image is read once, no sum is stored, and a pass that two sums begin with is computed once.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufilt.backends.cuda.linear import tuning
from gpufilt.backends.cuda.linear.march import SumMarch, correlation, in_lockstep
from gpufilt.backends.cuda.linear.schedule import taps_of
from gpufilt.backends.cuda.linear.specs import Sums
from gpufilt.backends.cuda.windows.scheduling import MARCH_SHARE_STATE, Scheduler, Step
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape, Reader
from gpufilt.backends.layouts import along
from gpufilt.core.graph import Graph, Program, Value
from gpufilt.core.needs import Needs
from gpufilt.core.stages import Correlation, Linear, Pointwise
from gpufilt.core.types import Triple

_ARITHMETIC = {"input", "add", "subtract", "multiply", "sqrt"}  # whose NaN the march knows how to store


@dataclass(frozen=True)
class Combined(Needs):
    sums: tuple[Linear, ...]
    then: Pointwise  # on their unrounded results

    anchor = property(lambda self: self.sums[0].anchor)
    window = property(lambda self: self.sums[0].window)
    mode = property(lambda self: self.sums[0].mode)
    cval = property(lambda self: self.sums[0].cval)
    gain, centre_weight = 1, None

    @staticmethod
    def suits(sums: list[Any], then: Any) -> bool:
        if not isinstance(then, Pointwise) or len(then.program.outputs) > 1:
            return False
        if any(node.op not in _ARITHMETIC for node in then.program.nodes):
            return False
        return all(_is_plain(each, then.compute) and _layout(each) == _layout(sums[0]) for each in sums)

    @functools.cached_property
    def passes(self) -> tuple[Correlation, ...]:
        """Those that differ."""
        return tuple({_identity(each): each for one in self.sums for each in one.passes}.values())

    @property
    def routes(self) -> tuple[tuple[int, ...], ...]:
        """For each sum, the numbers of its passes."""
        known = list(map(_identity, self.passes))
        return tuple(tuple(known.index(_identity(each)) for each in one.passes) for one in self.sums)


def _is_plain(stage: Any, compute: np.dtype) -> bool:
    if type(stage) is not Linear or len(stage.passes) < 2 or stage.centred or stage.reads != "value":
        return False
    return stage.sum_type == stage.compute == compute and stage.gain == 1 and stage.centre_weight is None


def _layout(stage: Linear) -> tuple[Any, ...]:
    return [(each.window, each.anchor) for each in stage.passes], stage.mode, str(stage.cval)


def _identity(one: Correlation) -> tuple[Triple, bytes]:
    return one.window, one.weights.tobytes()


@dataclass(frozen=True)
class CombinedMarch(SumMarch):
    """Its `taps` are those of `Combined.passes`."""

    routes: tuple[tuple[int, ...], ...] = field(kw_only=True)
    arithmetic: Program = field(kw_only=True)

    @property
    def shared_passes(self) -> tuple[int, ...]:
        return tuple(sorted({route[0] for route in self.routes}))

    def operations(self, part: Any) -> float:
        return len(self.routes) * super().operations(part)

    def step(self) -> Program:
        graph = Graph()
        sums = [self._sum(graph, route) for route in self.routes]

        def result(z: int, y: int, x: int) -> Value:
            values: list[Value] = []
            for op, operands, place in self.arithmetic.nodes:
                is_input = op == "input"
                values.append(
                    sums[place[0]](z, y, x)
                    if is_input
                    else graph.apply(op, *(values[each] for each in operands))
                )
            return values[self.arithmetic.outputs[0]]

        return in_lockstep(self.step_of(graph, result))

    def _sum(self, graph: Graph, route: tuple[int, ...]) -> Reader:
        top = self.shared_passes.index(route[0]) * self.filtered_rows if self.run else 0

        def cell(z: int, y: int, x: int) -> Value:
            return graph.leaf("cell", z, top + y, x)

        result: Reader = cell
        for number in route[1:] if self.run else route:
            result = correlation(graph, self, number, result)
        return result


class CombinedScheduler(Scheduler):
    stage: Combined

    def plain(self) -> list[Step]:
        raise NotImplementedError("sums are combined only for the march")

    def march_axes(self, part: Combined) -> Triple:
        return self.usual_march_axes(part)

    def tiled(self) -> list[Step] | None:
        stage, axes, work = self.stage, self.march_axes(self.stage), self.stage.then.compute.name
        ends = Sums(self.source, self.target, work, work)
        shape = march_shape(ends, along(stage.window, axes), len(stage.sums[0].passes), len(stage.sums))
        shapes = self.shapes_from(shape, stage)
        shapes = [
            each._replace(planes=planes) for each in shapes for planes in dict.fromkeys((shape.planes, 1))
        ]
        kind = functools.partial(CombinedMarch, routes=stage.routes, arithmetic=stage.then.program)
        step = self.march(kind, stage, ends, tuple(taps_of(each, axes) for each in stage.passes), shapes)
        return [step] if step else None


def march_shape(ends: Sums, window: Triple, passes: int, sums: int) -> MarchShape:
    """As for one sum, but a thread carries them all, and so has room for fewer rows."""
    single = tuning.march_shape(ends, window, passes)
    if window[1] == 1 or not single.run:
        return single
    slots = sums * (window[0] - 1) * np.dtype(ends.work).itemsize // 4
    rows = min(max(1, MARCH_SHARE_STATE // slots), 6)
    return MarchShape(DEEPEST, 8 * rows, 32, rows, planes=2, run=8)
