"""Two iterations of `smooth26` in one march, which halves their trips through memory.

A thread computes the first iteration around its own outputs, and keeps it in registers. Beyond an end of
the image that is not what the border rule asks for, so there the second iteration takes another of its terms.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufilt.backends.cuda.linear.march import SumMarch, in_lockstep
from gpufilt.backends.cuda.linear.schedule import taps_of
from gpufilt.backends.cuda.linear.specs import Sums
from gpufilt.backends.cuda.specs import Inline
from gpufilt.backends.cuda.windows.scheduling import Scheduler, Step
from gpufilt.backends.cuda.windows.stepping import DEEPEST, MarchShape, Reader
from gpufilt.backends.layouts import along
from gpufilt.core.graph import Graph, Program, Value
from gpufilt.core.needs import Needs
from gpufilt.core.stages import Linear
from gpufilt.core.types import Triple

# By border rule: which of the three terms stands for the one beyond an end, counted from that end.
_STAND_INS = {"wrap": None, "nearest": 1, "reflect": 1, "mirror": 2}


@dataclass(frozen=True)
class Twice(Needs):
    """A stage with a `centre_weight`, and then the same on its unrounded result."""

    once: Linear

    anchor = property(lambda self: tuple(2 * side for side in self.once.anchor))
    window = property(lambda self: tuple(2 * side - 1 for side in self.once.window))
    mode = property(lambda self: self.once.mode)
    cval = property(lambda self: self.once.cval)
    passes = property(lambda self: self.once.passes)
    gain = property(lambda self: self.once.gain)
    centre_weight = property(lambda self: self.once.centre_weight)

    @staticmethod
    def suits(stage: Any) -> bool:
        if type(stage) is not Linear or stage.centre_weight is None or stage.centre_weight <= 0:
            return False
        later_passes_only_add = all((each.weights == 1).all() for each in stage.passes[1:])
        return later_passes_only_add and stage.reads == "value" and stage.mode in _STAND_INS


@dataclass(frozen=True)
class TwiceMarch(SumMarch):
    """Its `taps` are those of one iteration. The gain and the negated centre weight follow the weights."""

    stand_in: int | None = field(kw_only=True)

    @property
    def knows_ends(self) -> bool:
        return self.stand_in is not None

    @property
    def operand(self) -> Inline:
        return Inline(self.ends.work, super().operand.length + 2)

    def operand_values(self, part: Any, axes: Triple) -> np.ndarray:
        weights = super().operand_values(part, axes)
        return np.append(weights, np.array([part.gain, -part.centre_weight], weights.dtype))

    def operations(self, part: Any) -> float:
        return 5 * super().operations(part)

    def step(self) -> Program:
        graph, (dz, dy, dx) = Graph(), (side // 2 for side in self.anchor)
        gain, centre_weight = (graph.leaf("weight", self.operand.length - back) for back in (2, 1))
        cell: Reader = functools.partial(graph.leaf, "cell")
        sums = cell
        for number in range(len(self.taps)):
            sums = self._pass(graph, number, sums, None)

        def first_iteration(z: int, y: int, x: int) -> Value:
            own = cell(z + dz, y + dy, x + dx)
            return graph.apply("fma", gain, graph.apply("fma", centre_weight, own, sums(z, y, x)), own)

        result: Reader = first_iteration
        for number in range(len(self.taps)):
            result = self._pass(graph, number, result, self.stand_in)
        return in_lockstep(
            self.step_of(graph, result, lambda z, y, x: first_iteration(z + dz, y + dy, x + dx))
        )

    def _pass(self, graph: Graph, number: int, read: Reader, stand_in: int | None) -> Reader:
        axis = self.taps[number].window.index(3)
        dz, dy, dx = (side // 2 for side in self.taps[number].window)

        @functools.cache
        def result(z: int, y: int, x: int) -> Value:
            terms = [read(z + tap * dz, y + tap * dy, x + tap * dx) for tap in range(3)]
            if stand_in is not None:
                is_first, is_last = (graph.leaf("end", bit) for bit in self.end_bits(axis, (z, y, x)[axis]))
                # Along the march, whether an output lies at an end is known only when its last term is.
                first = graph.apply("if_end", is_first, terms[stand_in], terms[0], terms[2])
                last = graph.apply("if_end", is_last, terms[2 - stand_in], terms[2], terms[2])
                terms = [first, terms[1], last]
            if number > 0:
                # The weights are ones. Starting at +0 would only turn a sum of -0 into +0, and under a
                # positive centre weight both give the same voxel.
                return graph.apply("add", graph.apply("add", terms[0], terms[1]), terms[2])
            chain = graph.leaf("zero")
            for index, term in enumerate(terms):
                chain = graph.apply("fma", graph.leaf("weight", index), term, chain)
            return chain

        return result


class TwiceScheduler(Scheduler):
    stage: Twice

    def plain(self) -> list[Step]:
        raise NotImplementedError("iterations are paired only for the march")

    def march_axes(self, part: Twice) -> Triple:
        return self.usual_march_axes(part)

    def tiled(self) -> list[Step] | None:
        once, axes = self.stage.once, self.march_axes(self.stage)
        ends = Sums(self.source, self.target, once.sum_type.name, once.compute.name, "relax")
        shapes = self.shapes_from(march_shape(ends, along(self.stage.window, axes)), self.stage)
        kind = functools.partial(TwiceMarch, stand_in=_STAND_INS[once.mode])
        step = self.march(kind, self.stage, ends, tuple(taps_of(each, axes) for each in once.passes), shapes)
        return [step] if step else None


def march_shape(ends: Sums, window: Triple) -> MarchShape:
    """Measured on an H100."""
    if window[1] == 1:
        return MarchShape(64, 1, 256, rows=1, columns=4, planes=2)
    rows = 32 // np.dtype(ends.work).itemsize
    return MarchShape(DEEPEST, 2 * rows, 32, rows, planes=2)
