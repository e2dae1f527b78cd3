"""Machine code: compiled once, kept on disk, and loaded with no compiler imported."""

import ctypes
import hashlib
import importlib
from collections.abc import Callable
from typing import NamedTuple

import llvmlite.binding as llvm

from gpufilt.backends import cache
from gpufilt.backends.cpu.target import Target, host_target


class Kernel(NamedTuple):
    """A function to compile: its builder, as `module:name` in this package, and all that it depends on.

    The builder takes the target, the function's symbol and the `structure`, and gives an LLVM module.
    """

    builder: str
    structure: tuple = ()

    def module(self, target: Target, symbol: str) -> llvm.ModuleRef:
        module, name = self.builder.split(":")
        build = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return build(target, symbol, *self.structure)


class Loaded(NamedTuple):
    address: int
    state_vectors: int  # how many a marching kernel carries from step to step


_loaded: dict[tuple[Target, Kernel], Loaded] = {}
_engines: dict[Target, llvm.ExecutionEngine] = {}


def load(kernel: Kernel, on_compile: Callable[[], None]) -> Loaded:
    target = host_target()
    if (target, kernel) not in _loaded:
        with cache.compiler_lock:
            if (target, kernel) not in _loaded:
                _loaded[target, kernel] = _link(kernel, target, on_compile)
    return _loaded[target, kernel]


def _link(kernel: Kernel, target: Target, on_compile: Callable[[], None]) -> Loaded:
    key = repr((cache.toolchain_digest("cpu", "numba", "llvmlite"), target, kernel))
    symbol = "gpufilt_" + hashlib.sha256(key.encode()).hexdigest()[:24]

    def compile_object() -> bytes:
        on_compile()
        return target.machine().emit_object(kernel.module(target, symbol))

    code = cache.cached(key, compile_object)
    if target not in _engines:
        _engines[target] = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
    engine = _engines[target]
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    state = engine.get_global_value_address(f"{symbol}_state")
    return Loaded(
        engine.get_function_address(symbol), ctypes.c_int64.from_address(state).value if state else 0
    )
