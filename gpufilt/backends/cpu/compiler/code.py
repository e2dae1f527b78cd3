"""A thin layer over LLVM's builder: values that know their NumPy type, operators, loops and memory."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from gpufilt.backends.cpu.compiler.processor import Processor
from gpufilt.backends.cpu.compiler.task import ARGUMENTS, TASK

BOOL = np.dtype(bool)
INDEX = np.dtype("int64")
MAX_COUNTED_LANES = 64  # lanes are counted by `Value.bits`, which packs them into one 64-bit number
_LANE = ir.IntType(32)


def llvm_type(dtype: np.dtype, lanes: int = 1) -> ir.Type:
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _arithmetic(integer: str, floating: str = "") -> Any:
    def apply(self: "Value", other: "Operand") -> "Value":
        emit = getattr(self.builder, floating if self.dtype.kind == "f" else integer)
        return self.holding(emit(self.ir, self.like(other).ir))

    return apply


def _comparison(symbol: str) -> Any:
    def compare(self: "Value", other: "Operand") -> "Value":
        by_kind = {"f": "fcmp_unordered" if symbol == "!=" else "fcmp_ordered", "i": "icmp_signed"}
        emit = getattr(self.builder, by_kind.get(self.dtype.kind, "icmp_unsigned"))
        return self.holding(emit(symbol, self.ir, self.like(other).ir), BOOL)

    return compare


@dataclass(eq=False)
class Value:
    """A number, or a vector of `lanes` of them. Integers wrap, and floats are never reassociated."""

    builder: ir.IRBuilder
    ir: Any
    dtype: np.dtype
    lanes: int = 1

    __add__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __floordiv__ = _arithmetic("udiv")  # of numbers that are not negative
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __neg__(self) -> "Value":
        return self.holding((self.builder.fneg if self.dtype.kind == "f" else self.builder.neg)(self.ir))

    def __rshift__(self, count: "Operand") -> "Value":
        emit = self.builder.ashr if self.dtype.kind == "i" else self.builder.lshr
        return self.holding(emit(self.ir, self.like(count).ir))

    def __divmod__(self, divisor: "Operand") -> tuple["Value", "Value"]:
        quotient = self // divisor
        return quotient, self - quotient * divisor

    def holding(self, value: Any, dtype: DTypeLike | None = None) -> "Value":
        return Value(self.builder, value, self.dtype if dtype is None else np.dtype(dtype), self.lanes)

    def like(self, other: "Operand") -> "Value":
        """A Python number as a constant of this type, or a single value in every lane."""
        if isinstance(other, Value):
            return other.spread(self.lanes)
        number = ir.Constant(llvm_type(self.dtype), float(other) if self.dtype.kind == "f" else int(other))
        return self.holding(number if self.lanes == 1 else ir.Constant(self.ir.type, [number] * self.lanes))

    def listing(self, numbers: Iterable[float]) -> "Value":
        """A constant of this type, with those numbers in its lanes."""
        numbers = list(map(float if self.dtype.kind == "f" else int, numbers))
        return self.holding(ir.Constant(self.ir.type, numbers if self.lanes > 1 else numbers[0]))

    def spread(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = self.builder.insert_element(empty, self.ir, _LANE(0))
        return Value(self.builder, first, self.dtype, lanes).shuffled([0] * lanes)

    def shuffled(self, picks: Iterable[int], second: "Operand" = 0) -> "Value":
        """Those lanes, of this vector followed by the second."""
        picks = list(picks)
        mask = ir.Constant(ir.VectorType(_LANE, len(picks)), picks)
        shuffled = self.builder.shuffle_vector(self.ir, self.like(second).ir, mask)
        return Value(self.builder, shuffled, self.dtype, len(picks))

    def folded(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes combined into one number, half by half."""
        if self.lanes == 2:
            return combine(self.lane(0), self.lane(1))
        half = self.lanes // 2
        return combine(self.shuffled(range(half)), self.shuffled(range(half, self.lanes))).folded(combine)

    def lane(self, index: int) -> "Value":
        return Value(self.builder, self.builder.extract_element(self.ir, _LANE(index)), self.dtype)

    def view(self, dtype: DTypeLike) -> "Value":
        return self.holding(self.builder.bitcast(self.ir, llvm_type(np.dtype(dtype), self.lanes)), dtype)

    def astype(self, dtype: DTypeLike) -> "Value":
        """As C converts. A float must be within the range of the integer that it becomes."""
        old, new = self.dtype, np.dtype(dtype)
        if old.kind == new.kind == "f":
            name = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif "f" in (old.kind, new.kind):
            if min(old.itemsize, new.itemsize) < 4:
                return self.astype("int32").astype(new)
            name = {"fi": "fptosi", "fu": "fptoui", "if": "sitofp", "uf": "uitofp"}[old.kind + new.kind]
        else:
            name = "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        return self.holding(getattr(self.builder, name)(self.ir, llvm_type(new, self.lanes)), new)

    def intrinsic(self, name: str, *others: "Operand") -> "Value":
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        symbol = f"llvm.{name}.{element if self.lanes == 1 else f'v{self.lanes}{element}'}"
        operands = [self.ir, *(self.like(other).ir for other in others)]
        module = self.builder.module
        function = module.globals.get(symbol) or ir.Function(
            module, ir.FunctionType(self.ir.type, [self.ir.type] * len(operands)), symbol
        )
        return self.holding(self.builder.call(function, operands))

    def min(self, other: "Operand") -> "Value":
        """Of floats, `other` where either is NaN; and so for `max`."""
        if self.dtype.kind == "f":
            return self.where(self < other, other)
        return self.intrinsic("smin" if self.dtype.kind == "i" else "umin", other)

    def max(self, other: "Operand") -> "Value":
        if self.dtype.kind == "f":
            return self.where(self > other, other)
        return self.intrinsic("smax" if self.dtype.kind == "i" else "umax", other)

    def fma(self, factor: "Value", addend: "Operand") -> "Value":
        return self.intrinsic("fma", factor, addend)

    def where(self, condition: "Value", otherwise: "Operand") -> "Value":
        return self.holding(self.builder.select(condition.ir, self.ir, self.like(otherwise).ir))

    def unless(self, condition: "Value", instead: "Operand") -> "Value":
        return self.like(instead).where(condition, self)

    def bits(self) -> "Value":
        """A vector of truths as one number, with a bit for each lane."""
        packed = self.builder.bitcast(self.ir, ir.IntType(self.lanes))
        return Value(self.builder, self.builder.zext(packed, llvm_type(INDEX)), INDEX)

    def load(self, dtype: DTypeLike = INDEX, lanes: int = 1) -> "Value":
        """What lies at this address."""
        dtype = np.dtype(dtype)
        pointer = self.builder.inttoptr(self.ir, llvm_type(dtype, lanes).as_pointer())
        return Value(self.builder, self.builder.load(pointer, align=1), dtype, lanes)

    def gather(self, step: "Value", dtype: np.dtype, lanes: int) -> "Value":
        """What lies at this address and at each `step` after it."""
        if lanes == 1:
            return self.load(dtype)
        vector = ir.Constant(llvm_type(dtype, lanes), ir.Undefined)
        for lane in range(lanes):
            vector = self.builder.insert_element(vector, (self + step * lane).load(dtype).ir, _LANE(lane))
        return Value(self.builder, vector, dtype, lanes)

    def item(self, index: "Operand") -> "Value":
        """An entry of the list of addresses or indices that lies at this address."""
        return (self + index * INDEX.itemsize).load()

    def set_item(self, index: "Operand", value: "Operand") -> None:
        (self + index * INDEX.itemsize).store(self.like(value))

    def fetch_and_add(self, amount: int) -> "Value":
        """Raises the index at this address, which other threads may do too. Gives what it was."""
        pointer = self.builder.inttoptr(self.ir, self.ir.type.as_pointer())
        return self.holding(self.builder.atomic_rmw("add", pointer, self.like(amount).ir, "monotonic"))

    def prefetch(self) -> None:
        """Start to fetch the cache line at this address, which need not be a valid one."""
        pointer = self.builder.inttoptr(self.ir, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _LANE, _LANE, _LANE])
        function = self.builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        self.builder.call(function, [pointer, _LANE(0), _LANE(2), _LANE(1)])  # to read, into L2, as data

    def store(self, value: "Value") -> None:
        self.builder.store(value.ir, self.builder.inttoptr(self.ir, value.ir.type.as_pointer()), align=1)


Operand = Value | int | float


def joined(vectors: Sequence[Value]) -> Value:
    """One vector with the lanes of them all. Their number is a power of 2."""
    if len(vectors) == 1:
        return vectors[0]
    left, right = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return left.shuffled(range(2 * left.lanes), right)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors. Each round exchanges the corners of ever smaller squares."""
    rows, lanes = list(rows), range(len(rows))
    side = len(rows) // 2
    while side:
        left = [lane + len(rows) - side if lane & side else lane for lane in lanes]
        right = [pick + side for pick in left]
        for top in (row for row in lanes if not row & side):
            upper, lower = rows[top], rows[top + side]
            rows[top], rows[top + side] = upper.shuffled(left, lower), upper.shuffled(right, lower)
        side //= 2
    return rows


class Variable:
    """A value that a loop changes."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        builder = initial.builder
        with builder.goto_entry_block():
            self._slot = builder.alloca(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._initial.holding(self._initial.builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        value.builder.store(value.ir, self._slot)


class Routine:
    """A function of `task.ARGUMENTS` that is being written."""

    def __init__(self, processor: Processor, symbol: str) -> None:
        self.processor, self.vector_bytes = processor, processor.vector_bytes
        module = ir.Module()
        module.triple = processor.triple
        signature = ir.FunctionType(ir.VoidType(), [llvm_type(INDEX)] * len(ARGUMENTS))
        function = ir.Function(module, signature, symbol)
        function.attributes.add("nounwind")
        function.attributes.alignstack = self.vector_bytes  # else a spilled vector straddles two cache lines
        self.builder = ir.IRBuilder(function.append_basic_block())
        arguments = (Value(self.builder, argument, INDEX) for argument in function.args)
        self.task, self.table, self.planes, self.pitch, *rest = arguments
        self.targets, self.target_pitch, self.rows, self.width = rest
        self.next_block()

    def next_block(self) -> None:
        block = self.builder.append_basic_block()
        self.builder.branch(block)
        self.builder.position_at_end(block)

    def forget_memory(self) -> None:
        """No later load is merged with an earlier one."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    def constant(self, number: float, dtype: DTypeLike = INDEX, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        return Value(self.builder, ir.Constant(llvm_type(dtype, lanes), None), dtype, lanes).like(number)

    def address_of(self, field: str) -> Value:
        return self.task + TASK.fields[field][1]  # type: ignore[index]

    def field(self, name: str, dtype: DTypeLike = INDEX, lanes: int = 1) -> Value:
        """A field of the task, read once on entry, in every lane."""
        with self.builder.goto_entry_block():
            return self.address_of(name).load(dtype).spread(lanes)

    @contextlib.contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        counter = Variable(self.task.like(start))
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch((counter.value < stop).ir, body, after)
        self.builder.position_at_end(body)
        yield counter.value
        counter.value += step
        self.builder.cbranch((counter.value < stop).ir, body, after)
        self.builder.position_at_end(after)

    @contextlib.contextmanager
    def repeat(self, again: Callable[[], Value]) -> Iterator[None]:
        """Run the body once, and then for as long as `again` holds."""
        self.next_block()
        body = self.builder.block
        yield
        after = self.builder.append_basic_block()
        self.builder.cbranch(again().ir, body, after)
        self.builder.position_at_end(after)

    @contextlib.contextmanager
    def while_(self, holds: Callable[[], Value], likely: bool | None = None) -> Iterator[None]:
        with self.when(holds(), likely), self.repeat(holds):
            yield

    def return_if(self, condition: Value) -> None:
        with self.when(condition, likely=False):
            self.builder.ret_void()

    def return_if_stopped(self) -> None:
        self.forget_memory()
        self.return_if(self.field("stop").load() > 0)

    def call(self, routine: Value, *arguments: Operand) -> None:
        """Run the routine at an address on the same task. Arguments that are left out are 0."""
        values = [self.task, *map(self.task.like, arguments)]
        values += [self.constant(0)] * (len(ARGUMENTS) - len(values))
        function = self.builder.inttoptr(routine.ir, self.builder.function.ftype.as_pointer())
        self.builder.call(function, [each.ir for each in values])

    def if_else(self, condition: Value) -> contextlib.AbstractContextManager:
        return self.builder.if_else(condition.ir)

    def when(self, condition: Value, likely: bool | None = None) -> contextlib.AbstractContextManager:
        return self.builder.if_then(condition.ir, likely)

    def export_state_vectors(self, count: int) -> None:
        name = f"{self.builder.function.name}_state"
        ir.GlobalVariable(self.builder.module, llvm_type(INDEX), name).initializer = self.constant(count).ir

    def finished(self) -> llvm.ModuleRef:
        self.builder.ret_void()
        self.builder.module.data_layout = str(self.processor.machine().target_data)
        # The code is already as it should be, and LLVM's whole pipeline would take seconds over a network.
        return self.processor.optimised(llvm.parse_assembly(str(self.builder.module)), "sroa")
