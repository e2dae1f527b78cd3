"""The programs of weighted means and of `Local` stages, for a vector of neighbouring voxels."""

from collections.abc import Callable, Iterator

from gpufilt.backends.cpu.compiler.code import Routine, Value, Variable
from gpufilt.backends.cpu.compiler.numbers import plain_nan
from gpufilt.backends.cpu.compiler.task import FinalStep, RegisterBlock
from gpufilt.backends.cpu.pointwise.operations import ARITHMETIC
from gpufilt.backends.cpu.tiles.programs import Operations, lowered
from gpufilt.backends.cpu.tiles.sweep import Result, sweep
from gpufilt.core.graph import Instruction, Program, side_by_side
from gpufilt.core.means import MeanBlock
from gpufilt.core.stages import MEAN_CHAIN

_OPERATIONS: Operations = ARITHMETIC | {
    "at_least": Value.max,
    "clamp": lambda x, low, high: low.max(high.min(x)),  # two instructions, since `low` is below `high` here
    "if_nan": lambda x, then, otherwise: then.where(x.differs(x), otherwise),
}


def _finish(code: Routine, final: FinalStep, result: Result) -> tuple[Value, None]:
    return plain_nan(result.value), None


def weighted_means(code: Routine, shared: MeanBlock, block: RegisterBlock, final: FinalStep) -> None:
    """`first_table` has the z, y and x of each of `count` offsets, and `table` has their numbers."""
    work, count, step = final.value, code.field("count"), shared.step()
    zero = code.constant(0, work, block.lanes)

    def cells(offset: Value, corner: Value) -> Callable[[int, int, int], Value]:
        plane, row, column = (code.field("first_table").item(offset * 3 + axis) for axis in range(3))
        start = corner + row * code.pitch + column * work.itemsize
        planes = [code.planes.item(plane + z) + start for z in range(block.planes + shared.patch[0] - 1)]
        return lambda z, y, x: (planes[z] + code.pitch * y + x * work.itemsize).load(work, block.lanes)

    def body(y: Value, x: Value) -> Iterator[Result]:
        corner = y * code.pitch + x * work.itemsize
        # Read once, they wait in registers or on the stack, where no load straddles two cache lines.
        own_cell = cells(count >> 1, corner)
        own = {node.place: own_cell(*node.place) for node in step.nodes if node.op == "cell"}
        leaves: dict[str, Callable[..., Value]] = {
            "cell": lambda z, y, x: own[z, y, x],
            "ratio": lambda numerator, denominator: zero.like(numerator / denominator),
        }

        def read(leaf: Instruction) -> Value:
            return leaves[leaf.op](*leaf.place)

        def carry(slot: int, value: Value) -> None:
            chains[slot].value = value

        totals = [Variable(zero) for _ in range(2 * shared.outputs)]
        with code.loop(0, count, MEAN_CHAIN) as first:
            chains = [Variable(zero) for _ in totals]
            with code.loop(first, (first + MEAN_CHAIN).min(count)) as offset:
                numbers = code.table + offset * (2 * work.itemsize)
                leaves["partner"] = cells(offset, corner)
                leaves["weight"] = lambda place: zero.like((numbers + place * work.itemsize).load(work))
                leaves["state"] = lambda slot: chains[slot].value
                next(lowered(code, step, _OPERATIONS, read, carry), None)
            for total, chain in zip(totals, chains, strict=True):
                total.value += chain.value
            code.return_if_stopped()
        leaves["state"] = lambda slot: totals[slot].value
        for mean in lowered(code, shared.means(), _OPERATIONS, read):
            yield Result(mean)

    sweep(code, block, final, body, _finish)


def local(code: Routine, program: Program, block: RegisterBlock, final: FinalStep) -> None:
    work, shared = final.value, side_by_side(program, block.planes, block.rows)

    def body(y: Value, x: Value) -> Iterator[Result]:
        def read(leaf: Instruction) -> Value:
            if leaf.op == "ratio":
                return code.constant(leaf.place[0] / leaf.place[1], work, block.lanes)
            z, dy, dx = leaf.place
            return (code.planes.item(z) + (y + dy) * code.pitch + (x + dx) * work.itemsize).load(
                work, block.lanes
            )

        yield from map(Result, lowered(code, shared, _OPERATIONS, read))

    sweep(code, block, final, body, _finish)
