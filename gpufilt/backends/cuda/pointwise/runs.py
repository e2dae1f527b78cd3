"""Moves a thread's run of neighbouring voxels in the widest accesses, with twins for the simulator.

As assembly, because the compiler would move narrow voxels only four at a time.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from gpufilt.backends.cuda.compiler import primitive, types
from gpufilt.backends.cuda.kernels.vectors import emit_vector_of
from gpufilt.backends.cuda.specs import VECTOR_BYTES

_WORD, _ADDRESS = ir.IntType(32), ir.IntType(64)


def movers(run: int, dtype: str) -> tuple[Any, Any, Any]:
    """Device functions: `is_aligned(pointer)`, which must hold for the others, `load` and `store`."""
    run_bytes = run * np.dtype(dtype).itemsize
    width = min(run_bytes, VECTOR_BYTES)  # of one access
    words = width // 4
    kind = f"global{f'.v{words}' if words > 1 else ''}.b32"
    registers = ", ".join(f"${word}" for word in range(words))

    @primitive(lambda pointer: pointer.address % width == 0)
    def is_aligned(context: Any, pointer: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            low_bits = builder.and_(builder.ptrtoint(values[0], _WORD), _WORD(width - 1))
            return builder.icmp_unsigned("==", low_bits, _WORD(0))

        return types.boolean(pointer), emit

    @primitive(lambda pointer: tuple(pointer.run(run)))
    def load(context: Any, pointer: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = ir.VectorType(_WORD, run_bytes // 4)(ir.Undefined)
            access = ir.FunctionType(
                ir.LiteralStructType([_WORD] * words) if words > 1 else _WORD, [_ADDRESS]
            )
            for start in range(0, run_bytes, width):
                code = f"ld.{kind} {{{registers}}}, [${words}+{start}];"
                loaded = builder.asm(
                    access, code, "=r," * words + "l", [builder.ptrtoint(values[0], _ADDRESS)], True
                )
                for word in range(words):
                    bits = builder.extract_value(loaded, word) if words > 1 else loaded
                    vector = builder.insert_element(vector, bits, _WORD(start // 4 + word))
            vector = builder.bitcast(vector, ir.VectorType(values[0].type.pointee, run))
            voxels = [builder.extract_element(vector, _WORD(i)) for i in range(run)]
            return context.make_tuple(builder, signature.return_type, voxels)

        return types.UniTuple(pointer.dtype, run)(pointer), emit

    @primitive(lambda pointer, voxels: np.copyto(pointer.run(run), voxels))
    def store(context: Any, pointer: Any, voxels: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = emit_vector_of(
                builder, context.make_array(voxels)(context, builder, values[1]).data, run
            )
            vector = builder.bitcast(vector, ir.VectorType(_WORD, run_bytes // 4))
            access = ir.FunctionType(ir.VoidType(), [_WORD] * words + [_ADDRESS])
            for start in range(0, run_bytes, width):
                code = f"st.{kind} [${words}+{start}], {{{registers}}};"
                bits = [builder.extract_element(vector, _WORD(start // 4 + word)) for word in range(words)]
                builder.asm(
                    access, code, "r," * words + "l", [*bits, builder.ptrtoint(values[0], _ADDRESS)], True
                )
            return context.get_dummy_value()

        return types.void(pointer, voxels), emit

    return is_aligned, load, store
