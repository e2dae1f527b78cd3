"""Pairwise sums, by which a long box costs the logarithm of its length.

Each sum of 2, 4, 8 or more neighbours is made once, and serves every window that needs it. Unlike a sliding
sum, this reads only the voxels in the window, and rounds alike wherever a block begins.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gpufilt.core.graph import Graph, Program, Value


def pairwise_sum(terms: Sequence[Any], add: Callable[[Any, Any], Any] = operator.add) -> Any:
    """The sum of as many terms as make the largest power of two, plus the sum of the rest."""
    if len(terms) == 1:
        return terms[0]
    split = 2 ** ((len(terms) - 1).bit_length() - 1)
    return add(pairwise_sum(terms[:split], add), pairwise_sum(terms[split:], add))


def box_sum(graph: Graph, cells: list[Value], weight: int | None, rest: Sequence[Value] = ()) -> Value:
    """The pairwise sum of the cells, each times the weight of that number if any, and then of the `rest`."""
    if weight is not None:
        cells = [graph.apply("fma", graph.leaf("weight", weight), each, graph.leaf("zero")) for each in cells]
    return pairwise_sum([*cells, *rest], functools.partial(graph.apply, "add"))


def sums_along_x(starts: Iterable[int], count: int, step: int, *, weighs: bool, has_rest: bool) -> Program:
    """From each start, the pairwise sum of `count` cells that lie a `step` apart.

    If each cell holds the sum of `step` terms, and `step` is a power of two, that is the pairwise sum of all
    those terms. With `has_rest`, fewer than `step` more follow, and each output's `state` is their sum.
    If it `weighs`, the cells are voxels, which the one weight turns into terms.
    """
    graph, outputs = Graph(), []
    for number, start in enumerate(starts):
        cells = [graph.leaf("cell", 0, 0, start + step * each) for each in range(count)]
        rest = [graph.leaf("state", number)] if has_rest else []
        outputs.append(box_sum(graph, cells, 0 if weighs else None, rest))
    return graph.program(outputs)
