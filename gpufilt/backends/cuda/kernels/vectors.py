"""Wide loads and stores in shared memory, and loads of a launch's weights, with twins for the simulator."""

from typing import Any

import numpy as np
from llvmlite import ir

from gpufilt.backends.cuda.compiler import primitive, types
from gpufilt.backends.cuda.kernels.primitives import ptx
from gpufilt.backends.cuda.specs import VECTOR_BYTES

_INT32 = ir.IntType(32)


def emit_vector_load(builder: Any, first: Any, count: int) -> list[Any]:
    vectors = ir.VectorType(first.type.pointee, count).as_pointer()
    vector = builder.load(builder.bitcast(first, vectors), align=VECTOR_BYTES)
    return [builder.extract_element(vector, _INT32(lane)) for lane in range(count)]


def emit_vector_of(builder: Any, first: Any, count: int) -> Any:
    """That many items of a local array. They are read one by one, so that it can stay in registers."""
    vector = ir.VectorType(first.type.pointee, count)(ir.Undefined)
    for lane in map(_INT32, range(count)):
        vector = builder.insert_element(vector, builder.load(builder.gep(first, [lane])), lane)
    return vector


def emit_inline_word(builder: Any, weights: Any, word: int, kind: Any) -> list[Any]:
    """The numbers in one 64-bit word of `weights`: the kernel's last argument, or `skipping` of it."""
    if isinstance(weights.type, ir.ArrayType):
        bits = builder.extract_value(weights, word)
    else:
        # As assembly, because the optimiser would copy an indexed argument into local memory. The first
        # argument here is the return value, which Numba removes from a kernel.
        name = f"{builder.function.name}_param_{len(builder.function.args) - 2}"
        load = (
            f"{{ .reg .u32 at; mov.u32 at, {name}; add.u32 at, at, $1; ld.param.b64 $0, [at+{8 * word}]; }}"
        )
        bits = ptx(builder, load, "=l,r", ir.IntType(64), weights)
    if kind in (ir.DoubleType(), bits.type):
        return [builder.bitcast(bits, kind)]
    pair = builder.bitcast(bits, ir.VectorType(kind, 2))
    return [builder.extract_element(pair, _INT32(lane)) for lane in range(2)]


@primitive(lambda weights, size: weights[size // weights[0].itemsize :])
def skipping(context: Any, weights: Any, size: Any) -> Any:
    """The weights that travel with the launch, less their first `size` bytes."""
    return types.int32(weights, types.int32), lambda context, builder, signature, values: values[1]


def _aligned(array: np.ndarray, index: int) -> np.ndarray:
    count = VECTOR_BYTES // array.itemsize
    assert index % count == 0 and 0 <= index <= len(array) - count, "misaligned or out of bounds"
    return array[index : index + count]


def _item(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@primitive(lambda shared, start, index: tuple(_aligned(shared, start + index)))
def load_vector(context: Any, shared: Any, start: Any, index: Any) -> Any:
    count = 8 * VECTOR_BYTES // shared.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = emit_vector_load(
            builder, builder.gep(_item(context, builder, shared, *values[:2]), [values[2]]), count
        )
        return context.make_tuple(builder, signature.return_type, items)

    return types.UniTuple(shared.dtype, count)(shared, types.int32, types.int32), emit


def _store_vector(shared: np.ndarray, start: int, index: int, items: np.ndarray, first: int) -> None:
    _aligned(shared, start + index)[:] = _aligned(items, first)


@primitive(_store_vector)
def store_vector(context: Any, shared: Any, start: Any, index: Any, items: Any, first: Any) -> Any:
    """Store a vector of a local array's items, from `first` on, at `shared[start + index]`."""
    count = 8 * VECTOR_BYTES // shared.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = emit_vector_of(builder, _item(context, builder, items, *values[3:]), count)
        cell = builder.gep(_item(context, builder, shared, *values[:2]), [values[2]])
        target = builder.bitcast(cell, vector.type.as_pointer())
        builder.store(vector, target, align=VECTOR_BYTES)
        return context.get_dummy_value()

    return types.void(shared, types.int32, types.int32, items, types.int32), emit


@primitive(lambda start, offset: int(start) + int(offset))
def cell_at(context: Any, start: Any, offset: Any) -> Any:
    """An index into shared memory, in the form that lets the optimiser scale `start` only once."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.add(*(builder.sext(value, ir.IntType(64)) for value in values))

    return types.uint64(types.int32, types.int32), emit


@primitive(lambda shared: shared)
def held(context: Any, shared: Any) -> Any:
    """A shared array whose address stays in a register. On Hopper, finding it again is slow."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, word = context.make_array(shared)(context, builder, values[0]), ir.IntType(64)
        in_shared_space = ir.PointerType(array.data.type.pointee, addrspace=3)
        address = builder.ptrtoint(builder.addrspacecast(array.data, in_shared_space), _INT32)
        # A shuffle, because the assembler sees through a plain move.
        shuffle = ir.FunctionType(_INT32, [_INT32])
        address = builder.asm(shuffle, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "=r,r", [address], True)
        pointer = builder.inttoptr(builder.zext(address, word), in_shared_space)
        array.data = builder.addrspacecast(pointer, array.data.type)
        return array._getvalue()

    return shared(shared), emit
