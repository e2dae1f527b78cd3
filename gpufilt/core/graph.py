"""Straight-line arithmetic as data, for back ends to unroll.

A graph holds each distinct operation once, so work that neighbouring outputs have in common is shared
merely by being asked for twice.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

Value = int
"""The position of a node in its graph or program."""


class Instruction(NamedTuple):
    """An operation on earlier values. Leaves have a `place` instead:

    `cell` (z, y, x) is a source voxel, `weight` (i,) a run-time number, `state` (i,) a value carried over
    from the step before, and `zero` has none.
    """

    op: str
    operands: tuple[Value, ...] = ()
    place: tuple[int, ...] = ()


@dataclass(frozen=True)
class Program:
    """Nodes in an order that they can be run in. `carries[i]` is the next step's `state` i."""

    nodes: tuple[Instruction, ...]
    outputs: tuple[Value, ...]
    carries: tuple[Value, ...] = ()


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Instruction] = []
        self._known: dict[Instruction, Value] = {}

    def add(self, node: Instruction) -> Value:
        value = self._known.setdefault(node, len(self.nodes))
        if value == len(self.nodes):
            self.nodes.append(node)
        return value

    def leaf(self, op: str, *place: int) -> Value:
        return self.add(Instruction(op, place=place))

    def apply(self, op: str, *operands: Value) -> Value:
        return self.add(Instruction(op, operands))

    def program(self, outputs: list[Value], carries: list[Value] | None = None) -> Program:
        """What those values need, and nothing else."""
        carries = carries or []
        needed = {*outputs, *carries}
        for value in reversed(range(len(self.nodes))):
            if value in needed:
                needed.update(self.nodes[value].operands)
        moved = {value: position for position, value in enumerate(sorted(needed))}
        nodes = (self.nodes[value] for value in moved)
        return Program(
            tuple(node._replace(operands=tuple(moved[each] for each in node.operands)) for node in nodes),
            tuple(moved[value] for value in outputs),
            tuple(moved[value] for value in carries),
        )


def side_by_side(program: Program, planes: int, rows: int) -> Program:
    """The same for windows that start in so many planes and rows. Its outputs go plane by plane."""
    graph, outputs = Graph(), []
    for plane, row in product(range(planes), range(rows)):
        values: list[Value] = []
        for node in program.nodes:
            if node.op == "cell":
                z, y, x = node.place
                values.append(graph.leaf("cell", z + plane, y + row, x))
            else:
                values.append(
                    graph.add(node._replace(operands=tuple(values[each] for each in node.operands)))
                )
        outputs += [values[each] for each in program.outputs]
    return graph.program(outputs)


def marching(program: Program, planes: int, stride: int) -> Program:
    """Turn a program over cells in `planes` planes into one step of a march along Z.

    Each step sees only `stride` new planes, as cells with z in `range(stride)`, and gives the outputs of
    the program whose last planes those are. Every value is computed at the step when its last plane is
    new, and is carried from there. The first `ceil(planes / stride) - 1` steps only fill the state.
    """
    step = Graph()
    carries: list[Value] = []
    slots: dict[Value, Value] = {}

    def delayed(value: Value, steps: int) -> Value:
        for _ in range(steps):
            if value not in slots:
                slots[value] = step.leaf("state", len(carries))
                carries.append(value)
            value = slots[value]
        return value

    # For each node: its value in the step that computes it, and how many steps ago that was.
    values: list[Value] = []
    ages: list[int | None] = []

    def at_age(value: Value, age: int) -> Value:
        born = ages[value]
        return values[value] if born is None else delayed(values[value], born - age)

    for node in program.nodes:
        age: int | None
        if node.op == "cell":
            z, y, x = node.place
            age = (planes - 1 - z) // stride
            values.append(step.leaf("cell", z - (planes - stride * (age + 1)), y, x))
        else:
            age = min((born for each in node.operands if (born := ages[each]) is not None), default=None)
            operands = tuple(at_age(each, age or 0) for each in node.operands)
            values.append(step.add(node._replace(operands=operands)))
        ages.append(age)
    outputs = [at_age(value, 0) for value in program.outputs]
    return step.program(outputs, carries)
