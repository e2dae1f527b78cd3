"""Single instructions that Numba's Python cannot spell, each with its twin for the simulator."""

from typing import Any

import numpy as np
from llvmlite import ir

from gpufilt.backends.cuda.compiler import numba_type, primitive, types
from gpufilt.backends.scalars import fused_multiply_add


def ptx(builder: Any, instruction: str, constraints: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.asm(signature, instruction, constraints, operands, side_effect=False)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    if isinstance(c.type, ir.IntType):
        return builder.add(builder.mul(a, b), c)
    signature = ir.FunctionType(c.type, [c.type] * 3)
    return builder.call(builder.module.declare_intrinsic("llvm.fma", [c.type], signature), [a, b, c])


@primitive(lambda value: value if value == value else np.float32(np.nan))
def numpy_nan(context: Any, value: Any) -> Any:
    """A float32 result, with the bits of `np.nan` for NaN.

    The GPU's own is 0x7FFFFFFF, and as an integer every number is below both: one instruction, not two.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(32))
        return builder.bitcast(
            ptx(builder, "min.s32 $0, $1, 0x7FC00000;", "=r,r", bits.type, bits), values[0].type
        )

    return types.float32(types.float32), emit


@primitive(fused_multiply_add)
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` rounded once, in the type of `c`."""
    return c(c, c, c), lambda context, builder, signature, values: emit_fma(builder, *values)


@primitive(lambda value, like: value.view(type(like)))
def reinterpret(context: Any, value: Any, like: Any) -> Any:
    """The bits of `value`, in the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], values[1].type)

    return like(value, like), emit


@primitive(np.rint)
def round_half_even(context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        constraints = "=f,f" if value.bitwidth == 32 else "=d,d"
        instruction = f"cvt.rni.f{value.bitwidth}.f{value.bitwidth} $0, $1;"
        return ptx(builder, instruction, constraints, values[0].type, *values)

    return value(value), emit


def _round_saturating(value: Any, like: Any) -> Any:
    limits = np.iinfo(like)
    return type(like)(np.clip(np.rint(np.nan_to_num(float(value))), limits.min, limits.max))


@primitive(_round_saturating)
def round_saturating(context: Any, value: Any, like: Any) -> Any:
    """Half to even, into the 8- or 16-bit type of `like`. NaN gives 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number, constraints = values[0], "=h,f"
        if value.bitwidth == 64:  # the instruction turns only a float32's NaN into 0
            is_number = builder.fcmp_ordered("ord", number, number)
            number, constraints = builder.select(is_number, number, number.type(0)), "=h,d"
        instruction = f"cvt.rni.{'s' if like.signed else 'u'}{like.bitwidth}.f{value.bitwidth} $0, $1;"
        return builder.trunc(ptx(builder, instruction, constraints, ir.IntType(16), number), values[1].type)

    return like(value, like), emit


@primitive(lambda pointer, count: pointer.advanced(count))
def advance(context: Any, pointer: Any, count: Any) -> Any:
    """The pointer to global memory that many items on.

    As assembly, because the optimiser would merge successive steps and redo them all at each use.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, size = ir.IntType(64), pointer.dtype.bitwidth // 8
        instruction, constraints = (
            ("mad.wide.s32", "=l,l,r") if count.bitwidth == 32 else ("mad.lo.s64", "=l,l,l")
        )
        start = builder.ptrtoint(values[0], word)
        address = ptx(builder, f"{instruction} $0, $2, {size}, $1;", constraints, word, start, values[1])
        in_global_space = ir.PointerType(context.get_data_type(pointer.dtype), addrspace=1)
        return builder.addrspacecast(builder.inttoptr(address, in_global_space), values[0].type)

    return pointer(pointer, count), emit


@primitive(lambda pointer: None)
def prefetch(context: Any, pointer: Any) -> Any:
    """Start to fetch what it points to into the L2 cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(values[0], ir.IntType(64))
        kind = ir.FunctionType(ir.VoidType(), [address.type])
        builder.asm(kind, "prefetch.global.L2 [$0];", "l", [address], side_effect=True)
        return context.get_dummy_value()

    return types.void(pointer), emit


def register_for(voxel: np.dtype) -> type:
    """The type that such a voxel is loaded as."""
    return voxel.type if voxel.itemsize >= 4 else np.int32


def plane_loader(register: type, prefetches: bool, shared_offsets: bool) -> Any:
    """A device function `load(plane, offset)`, which is `register(advance(plane, offset)[0])`.

    `prefetches` is that of `Stepping`. `shared_offsets` says that several planes are loaded at each
    offset, where the assembler makes three instructions of a `mad.wide`. It makes one of `mul.wide` and
    `add`, but that competes with the filter's multiply-adds, so it is no gain otherwise.
    """
    result, hint = numba_type(np.dtype(register).name), ".L2::256B" if prefetches else ""

    @primitive(lambda plane, offset: register(plane.advanced(offset)[0]))
    def load(context: Any, plane: Any, offset: Any) -> Any:
        voxel = np.dtype(str(plane.dtype))
        width, operand = ("wide.s32", "r") if offset.bitwidth == 32 else ("lo.s64", "l")
        address = (
            f"mul.{width} at, $2, {voxel.itemsize}; add.s64 at, at, $1;"
            if shared_offsets
            else f"mad.{width} at, $2, {voxel.itemsize}, $1;"
        )
        kind = f"{'s' if voxel.kind == 'i' else 'u'}{8 * voxel.itemsize}"
        code = f"{{ .reg .s64 at; {address} ld.global{hint}.{kind} $0, [at]; }}"

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            constraints = f"={'r' if result.bitwidth == 32 else 'l'},l,{operand}"
            start = builder.ptrtoint(values[0], ir.IntType(64))
            bits = ptx(builder, code, constraints, ir.IntType(result.bitwidth), start, values[1])
            return builder.bitcast(bits, context.get_value_type(result))

        return result(plane, offset), emit

    return load


@primitive(lambda count, stride: np.int64(count) * stride)
def wide_product(context: Any, count: Any, stride: Any) -> Any:
    """In 64 bits, and for a 32-bit stride in one instruction, where the optimiser would make five."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if stride.bitwidth == 64:
            return builder.mul(*values)
        return ptx(builder, "mul.wide.s32 $0, $1, $2;", "=l,r,r", ir.IntType(64), *values)

    return types.int64(stride, stride), emit


@primitive(lambda value: value)
def settled(context: Any, value: Any) -> Any:
    """The same value, which the optimiser must now keep in a register instead of computing it again."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(value.bitwidth))
        kind, constraints = (
            ir.FunctionType(bits.type, [bits.type]),
            "=r,r" if value.bitwidth == 32 else "=l,l",
        )
        moved = builder.asm(kind, f"mov.b{value.bitwidth} $0, $1;", constraints, [bits], side_effect=True)
        return builder.bitcast(moved, values[0].type)

    return value(value), emit


@primitive(lambda wanted: wanted)
def in_any_lane(context: Any, wanted: Any) -> Any:
    """Whether any thread of the warp wants some work that is harmless to the others.

    The assembler then knows that the warp stays together, and may go on using the uniform registers.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(32)
        code = "{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.any.pred p, p, -1; selp.u32 $0, 1, 0, p; }"
        voted = builder.asm(
            ir.FunctionType(word, [word]), code, "=r,r", [builder.zext(values[0], word)], True
        )
        return builder.icmp_unsigned("!=", voted, word(0))

    return types.boolean(types.boolean), emit


@primitive(lambda word: np.int32(int(np.uint32(word)).bit_count()))
def count_bits(context: Any, word: Any) -> Any:
    return types.int32(types.uint32), lambda context, builder, signature, values: builder.ctpop(values[0])


@primitive(lambda index, size: divmod(int(index), size))
def split(context: Any, index: Any, size: Any) -> Any:
    """`divmod` of small numbers that are not negative, at a fraction of its cost."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(
            builder, signature.return_type, [builder.udiv(*values), builder.urem(*values)]
        )

    return types.UniTuple(types.int32, 2)(types.int32, types.int32), emit


@primitive(lambda pointer, index, amount: pointer.add_atomically(index, amount))
def atomic_add(context: Any, pointer: Any, index: Any, amount: Any) -> Any:
    """`cuda.atomic.add` takes arrays only."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return pointer.dtype(pointer, types.int64, pointer.dtype), emit
