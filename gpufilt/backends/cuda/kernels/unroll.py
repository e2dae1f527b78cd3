"""Programs as straight-line device code, and the interpreter that runs them in the simulator."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from gpufilt.backends.cuda.compiler import primitive, types
from gpufilt.backends.cuda.kernels.primitives import emit_fma, ptx
from gpufilt.backends.cuda.kernels.vectors import emit_inline_word, emit_vector_load
from gpufilt.backends.cuda.kernels.voxels import infinity_key
from gpufilt.backends.cuda.windows.specs import WEIGHT_VECTOR
from gpufilt.backends.scalars import fused_multiply_add
from gpufilt.core.graph import Program


def unrolled(
    program: Program,
    work: str,
    plane_pitch: int,
    row_pitch: int,
    lanes: int = 1,
    vector: int = 1,
    stack: int = 1,
) -> Any:
    """A device function `run(shared, corner, weights, state, outputs)`.

    Cell (0, 0, 0) is `shared[corner]`. Cells are loaded `vector` at a time, to which the corner and pitches
    must be aligned. `state` and `outputs` are local arrays; since every index into them is a constant, they
    live in registers. `stack` is `Stepping.stack`. For a program with `partner` leaves, `corner` is a pair,
    and they are the cells from its second. For one with `end` leaves, they are the bits of its second.
    """
    is_paired = any(node.op in ("partner", "end") for node in program.nodes)

    def execute(machine: Any, shared: Any, corner: Any, weights: Any, state: Any, outputs: Any) -> None:
        values: list[Any] = []
        for op, operands, place in program.nodes:
            if op in ("cell", "partner"):
                z, y, x = place
                index = z * plane_pitch + (y // stack * row_pitch + x) * stack + y % stack
                start = machine.item(corner, int(op == "partner")) if is_paired else corner
                values.append(machine.cell(shared, start, index, vector))
            elif op == "input":  # of a pointwise stage, which has a plane of cells for each
                values.append(machine.cell(shared, corner, place[0] * plane_pitch, vector))
            elif op == "end":
                values.append(machine.bit(machine.item(corner, 1), *place))
            elif op == "state":
                values.append(machine.read(state, *place))
            elif op == "weight":
                values.append(machine.weight(weights, *place))
            else:
                values.append(getattr(machine, op)(*(values[each] for each in operands), *place))
        for array, results in (state, program.carries), (outputs, program.outputs):
            for index, value in enumerate(results):
                machine.write(array, index, values[value])

    @primitive(lambda *arguments: execute(_Interpreter(work, lanes), *arguments))
    def run(context: Any, shared: Any, corner: Any, weights: Any, state: Any, outputs: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            plain = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            execute(_Emitter(builder, context.get_value_type(shared.dtype), work, lanes), *plain)
            return context.get_dummy_value()

        corners = types.UniTuple(types.int32, 2) if is_paired else types.int32
        return types.void(shared, corners, weights, state, outputs), emit

    return run


class _Interpreter:
    """What each operation means."""

    fma = staticmethod(fused_multiply_add)
    add, multiply, divide, sqrt = np.add, np.multiply, np.divide, np.sqrt
    abs = np.abs

    def __init__(self, work: str, lanes: int) -> None:
        self.kind, self.lanes = np.dtype(work).type, lanes

    def read(self, array: Any, index: int) -> Any:
        return array[index]

    weight = item = read

    def cell(self, shared: Any, corner: int, index: int, vector: int) -> Any:
        assert corner >= 0 and corner % vector == 0, "misaligned"
        return shared[corner + index]

    def write(self, array: Any, index: int, value: Any) -> None:
        array[index] = value

    def zero(self) -> Any:
        return self.kind(0)

    def subtract(self, a: Any, b: Any) -> Any:
        if a.dtype.kind == "f":
            return a - b
        return self.kind(self.clamp(int(a) - int(b), np.iinfo(a).min, np.iinfo(a).max))

    def ratio(self, numerator: int, denominator: int) -> Any:
        return self.kind(numerator / denominator)

    def at_least(self, value: Any, low: Any) -> Any:
        return value if value > low else low

    def bit(self, word: int, place: int) -> bool:
        return bool(int(word) >> place & 1)

    def if_end(self, is_end: bool, then: Any, otherwise: Any, awaited: Any) -> Any:
        return then if is_end else otherwise

    def if_nan(self, value: Any, then: Any, otherwise: Any) -> Any:
        return then if value != value else otherwise

    def as_exponent(self, value: Any) -> Any:
        return (value.view(f"u{value.itemsize}") << np.finfo(self.kind).nmant).view(self.kind)

    def mantissa(self, value: Any) -> Any:
        return 2 * np.frexp(value)[0]

    def exponent(self, value: Any) -> Any:
        return self.kind(np.frexp(value)[1] - 1)

    def less(self, a: Any, b: Any) -> Any:
        return self.kind(a < b)

    def less_or_equal(self, a: Any, b: Any) -> Any:
        return self.kind(a <= b)

    def equal(self, a: Any, b: Any) -> Any:
        return self.kind(a == b)

    def where(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return then if condition != 0 else otherwise

    def minimum(self, a: Any, b: Any) -> Any:
        return a if a < b or a != a else b

    def maximum(self, a: Any, b: Any) -> Any:
        return a if a > b or a != a else b

    def clamp(self, value: Any, low: Any, high: Any) -> Any:
        return low if value < low else high if value > high else value

    def fma_unless_zero(self, weight: Any, term: Any, chain: Any) -> Any:
        return self.fma(weight, term, chain) if weight else chain

    def if_number(self, key: Any, then: Any, otherwise: Any) -> Any:
        return then if key <= infinity_key(8 * key.itemsize) else otherwise

    def min(self, a: Any, b: Any) -> Any:
        return self._by_lane(min, a, b)

    def max(self, a: Any, b: Any) -> Any:
        return self._by_lane(max, a, b)

    def _by_lane(self, pick: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        return pick(a, b) if self.lanes == 1 else pick(a >> 16, b >> 16) << 16 | pick(a & 0xFFFF, b & 0xFFFF)


class _Emitter:
    """The same operations as LLVM instructions."""

    def __init__(self, builder: Any, value_type: Any, work: str, lanes: int) -> None:
        self.builder, self.value_type, self.lanes = builder, value_type, lanes
        self.floats, self.value_bytes = np.dtype(work).kind == "f", np.dtype(work).itemsize
        self.signed = np.dtype(work).kind == "i"
        self._vectors: dict[tuple[str, int], Any] = {}
        self._minima: dict[tuple[Any, Any], Any] = {}

    def read(self, array: Any, index: int) -> Any:
        return self.builder.load(self._address(array, index))

    def item(self, pair: Any, index: int) -> Any:
        return self.builder.extract_value(pair, index)

    def cell(self, shared: Any, corner: Any, index: int, vector: int) -> Any:
        start = self.builder.gep(shared, [corner])
        return self._in_vector("cell", start, index, vector) if vector > 1 else self.read(start, index)

    def weight(self, weights: Any, index: int) -> Any:
        if isinstance(weights.type, ir.PointerType):
            return self._in_vector("weight", weights, index, WEIGHT_VECTOR)
        per_word = 8 // self.value_bytes
        word, lane = divmod(index, per_word)
        if ("weight", word) not in self._vectors:
            self._vectors["weight", word] = emit_inline_word(self.builder, weights, word, self.value_type)
        return self._vectors["weight", word][lane]

    def _in_vector(self, name: str, start: Any, index: int, count: int) -> Any:
        vector, lane = divmod(index, count)
        if (name, vector) not in self._vectors:
            first = self._address(start, vector * count)
            self._vectors[name, vector] = emit_vector_load(self.builder, first, count)
        return self._vectors[name, vector][lane]

    def write(self, array: Any, index: int, value: Any) -> None:
        self.builder.store(value, self._address(array, index))

    def _address(self, pointer: Any, index: int) -> Any:
        return self.builder.gep(pointer, [ir.IntType(32)(index)])

    def zero(self) -> Any:
        return self.value_type(0)

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b) if self.floats else self.builder.add(a, b)

    def subtract(self, a: Any, b: Any) -> Any:
        if self.floats:
            return self.builder.fsub(a, b)
        builder, word = self.builder, ir.IntType(32)
        if self.value_bytes == 2 and not self.signed:  # in 16 bits it takes twice the instructions
            wide = builder.sub(builder.zext(a, word), builder.zext(b, word))
            return builder.trunc(ptx(builder, "max.s32 $0, $1, 0;", "=r,r", word, wide), a.type)
        wrapped = builder.sub(a, b)
        if not self.signed:
            return builder.select(builder.icmp_unsigned("<", a, b), self.zero(), wrapped)
        # It has overflowed if its sign is not that of the true difference.
        negative, largest = builder.icmp_signed("<", a, b), 2 ** (a.type.width - 1) - 1
        overflowed = builder.xor(negative, builder.icmp_signed("<", wrapped, self.zero()))
        return builder.select(
            overflowed, builder.select(negative, a.type(~largest), a.type(largest)), wrapped
        )

    def _rounded(self, name: str, *operands: Any) -> Any:
        # An instruction that names its rounding is never fused with another, nor approximated.
        places = ", ".join(f"${place}" for place in range(len(operands) + 1))
        constraints = "=" + ",".join("fd"[self.value_bytes == 8] * (len(operands) + 1))
        instruction = f"{name}.rn.f{8 * self.value_bytes} {places};"
        return ptx(self.builder, instruction, constraints, self.value_type, *operands)

    multiply = functools.partialmethod(_rounded, "mul")
    divide = functools.partialmethod(_rounded, "div")
    sqrt = functools.partialmethod(_rounded, "sqrt")

    def ratio(self, numerator: int, denominator: int) -> Any:
        return self.value_type(numerator / denominator)

    def at_least(self, value: Any, low: Any) -> Any:
        constraints = "=f,f,f" if self.value_bytes == 4 else "=d,d,d"
        return ptx(
            self.builder, f"max.f{8 * self.value_bytes} $0, $1, $2;", constraints, low.type, value, low
        )

    def bit(self, word: Any, place: int) -> Any:
        return self.builder.icmp_unsigned("!=", self.builder.and_(word, word.type(1 << place)), word.type(0))

    def if_end(self, is_end: Any, then: Any, otherwise: Any, awaited: Any) -> Any:
        return self.builder.select(is_end, then, otherwise)

    def if_nan(self, value: Any, then: Any, otherwise: Any) -> Any:
        return self.builder.select(self.builder.fcmp_unordered("uno", value, value), then, otherwise)

    def as_exponent(self, value: Any) -> Any:
        bits = self._bits(value)
        shifted = self.builder.shl(bits, bits.type(np.finfo(f"f{self.value_bytes}").nmant))
        return self.builder.bitcast(shifted, value.type)

    def _bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, ir.IntType(8 * self.value_bytes))

    def abs(self, value: Any) -> Any:
        bits = self._bits(value)
        unsigned = self.builder.and_(bits, bits.type((1 << bits.type.width - 1) - 1))
        return self.builder.bitcast(unsigned, value.type)

    def mantissa(self, value: Any) -> Any:
        bits = self._bits(value)
        fraction = self.builder.and_(bits, bits.type((1 << np.finfo(f"f{self.value_bytes}").nmant) - 1))
        return self.builder.bitcast(self.builder.or_(fraction, self._bits(value.type(1))), value.type)

    def exponent(self, value: Any) -> Any:
        bits, floats, word = self._bits(value), np.finfo(f"f{self.value_bytes}"), ir.IntType(32)
        biased = self.builder.trunc(self.builder.lshr(bits, bits.type(floats.nmant)), word)
        return self.builder.sitofp(self.builder.sub(biased, word(floats.maxexp - 1)), value.type)

    def _compared(self, symbol: str, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(symbol, a, b), a.type(1), a.type(0))

    less = functools.partialmethod(_compared, "<")
    less_or_equal = functools.partialmethod(_compared, "<=")
    equal = functools.partialmethod(_compared, "==")

    def where(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("==", condition, self.zero()), otherwise, then)

    def _first_or_second(self, symbol: str, a: Any, b: Any) -> Any:
        # Joined in one condition, so that the assembler makes no `min` of it, which orders zeros by sign.
        is_nan = self.builder.fcmp_unordered("uno", a, a)
        return self.builder.select(self.builder.or_(self.builder.fcmp_ordered(symbol, a, b), is_nan), a, b)

    minimum = functools.partialmethod(_first_or_second, "<")
    maximum = functools.partialmethod(_first_or_second, ">")

    def clamp(self, value: Any, low: Any, high: Any) -> Any:
        capped = self.builder.select(self.builder.fcmp_ordered(">", value, high), high, value)
        return self.builder.select(self.builder.fcmp_ordered("<", value, low), low, capped)

    def fma(self, weight: Any, term: Any, chain: Any) -> Any:
        return emit_fma(self.builder, weight, term, chain)

    def fma_unless_zero(self, weight: Any, term: Any, chain: Any) -> Any:
        used = self.builder.fcmp_unordered("!=", weight, self.zero())
        return self.builder.select(used, self.fma(weight, term, chain), chain)

    def if_number(self, key: Any, then: Any, otherwise: Any) -> Any:
        number = self.builder.icmp_unsigned("<=", key, key.type(infinity_key(key.type.width)))
        return self.builder.select(number, then, otherwise)

    def min(self, a: Any, b: Any) -> Any:
        self._minima[a, b] = self._extreme("min", a, b)
        return self._minima[a, b]

    def max(self, a: Any, b: Any) -> Any:
        if self.value_bytes == 8 and (a, b) in self._minima:  # half the instructions of a second comparison
            return self.builder.xor(self.builder.xor(a, b), self._minima[a, b])
        return self._extreme("max", a, b)

    def _extreme(self, name: str, a: Any, b: Any) -> Any:
        # As assembly, because the optimiser takes seconds over a network that it can see into.
        kind = "u16x2" if self.lanes == 2 else f"u{a.type.width}"
        constraints = "=r,r,r" if a.type.width == 32 else "=l,l,l"
        return ptx(self.builder, f"{name}.{kind} $0, $1, $2;", constraints, a.type, a, b)
