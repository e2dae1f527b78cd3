"""What the marching kernel does for a linear stage."""

import functools
from dataclasses import dataclass

import numpy as np

from gpufilt.backends.cuda.linear import tuning
from gpufilt.backends.cuda.linear.specs import LinearSpec
from gpufilt.backends.cuda.specs import Inline
from gpufilt.backends.cuda.windows.stepping import March, Reader
from gpufilt.core.graph import Graph, Program, Value
from gpufilt.core.pairwise import box_sum


@dataclass(frozen=True)
class SumMarch(LinearSpec, March):
    @property
    def operand(self) -> Inline:
        return Inline(self.ends.work, sum(len(taps.used) for taps in self.taps))

    def laid_out(self, weights: np.ndarray) -> np.ndarray:
        return weights.transpose(1, 2, 0)  # in the order of use

    def suits(self) -> bool:
        depth, height, width = self.window
        if self.operand.length * self.cell_bytes > tuning.MARCH_WEIGHT_BYTES:
            return False
        if len(self.taps) == 1:
            return height > 1 or depth * width <= tuning.MARCH_FLAT_WEIGHTS
        if height == 1:
            return True
        if not self.run:
            return height * width <= tuning.MARCH_OWN_ROWS_AREA
        return height * width <= tuning.MARCH_FUSED_AREA and depth <= tuning.MARCH_FUSED_DEPTH

    def least_state(self) -> int:
        # Each plane with a weight, but the last, has begun a sum.
        return (
            self.rows
            * self.columns
            * max(int(taps.pattern[:-1].any(axis=(1, 2)).sum()) for taps in self.taps)
        )

    def step(self) -> Program:
        graph = Graph()
        result: Reader = functools.partial(graph.leaf, "cell")
        for index in range(1 if self.run else 0, len(self.taps)):
            result = correlation(graph, self, index, result)
        return in_lockstep(
            self.step_of(graph, result, self.own_cell(graph) if self.ends.finish == "relax" else None)
        )

    def shared_run(self) -> Program:
        graph = Graph()
        cell = functools.partial(graph.leaf, "cell")
        passes = [correlation(graph, self, number, cell) for number in self.shared_passes]
        return in_lockstep(graph.program([result(0, 0, x) for result in passes for x in range(self.run)]))


def in_lockstep(program: Program) -> Program:
    """Advance all chains together, so that a weight or voxel is done with soon after it is loaded."""
    depths: list[int] = []
    for node in program.nodes:
        depths.append(1 + max((depths[each] for each in node.operands), default=0))
    graph = Graph()

    def copied(value: Value) -> Value:
        if value not in copies:
            node = program.nodes[value]
            copies[value] = graph.add(node._replace(operands=tuple(map(copied, node.operands))))
        return copies[value]

    copies: dict[Value, Value] = {}
    # The oldest chains first: each then leaves its register to the next, and none has to be copied.
    for value in sorted(range(len(depths)), key=lambda value: (depths[value], -value)):
        if program.nodes[value].operands:
            copied(value)
    return graph.program(list(map(copied, program.outputs)), list(map(copied, program.carries)))


def correlation(graph: Graph, spec: March, number: int, read: Reader) -> Reader:
    """The pass of that number, over what `read` gives. Its weights are numbered by Y, X and then Z."""
    taps, first_weight = spec.taps[number], sum(len(each.used) for each in spec.taps[:number])
    weighted = np.dtype(spec.ends.work).kind == "f"  # integer weights are ones
    depth, _, width = taps.window
    groups: dict[tuple[int, ...], list[tuple[int, list[int]]]] = {}
    for index, tap in enumerate(np.ndindex(taps.window)):
        members = groups.setdefault(tuple(t // g for t, g in zip(tap, taps.group, strict=True)), [])
        if taps.used[index]:
            members.append(((tap[1] * width + tap[2]) * depth + tap[0], list(tap)))

    @functools.cache
    def result(z: int, y: int, x: int) -> Value:
        total = graph.leaf("zero")
        for members in groups.values():
            chain = graph.leaf("zero")
            for index, (dz, dy, dx) in members:
                term = read(z + dz, y + dy, x + dx)
                if not weighted:
                    chain = graph.apply("add", chain, term)
                else:
                    chain = graph.apply("fma", graph.leaf("weight", first_weight + index), term, chain)
            total = graph.apply("add", total, chain) if len(groups) > 1 else chain
        return total

    @functools.cache
    def sum_of_pairs(z: int, y: int, x: int) -> Value:
        voxels = [read(z + dz, y + dy, x + dx) for dz, dy, dx in np.ndindex(taps.window)]
        return box_sum(graph, voxels, first_weight)

    return sum_of_pairs if taps.is_pairwise and weighted else result
