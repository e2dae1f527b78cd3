"""The only importer of the CUDA packages. It is loaded when a kernel has to be compiled, not to run one."""

import contextlib
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from gpufilt.backends.cuda.specs import Inline, Pointer, Spec


@contextlib.contextmanager
def _numba_cuda_loading() -> Iterator[None]:
    """numba-cuda 0.30 reads `np.row_stack` as it loads its registries, and NumPy 2.5 has dropped it."""
    missing = not hasattr(np, "row_stack")
    if missing:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        if missing:
            del vars(np)["row_stack"]


with _numba_cuda_loading():
    from numba import cuda
    from numba.cuda import types

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)

# Inlined as Python, because compiling a device function on its own asks for a GPU.
device_function = cuda.jit(device=True, inline="always")


def primitive(simulated: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Like `@intrinsic`, with the Python function that stands in for it in the simulator."""
    if SIMULATED:
        return lambda lowering: simulated
    from numba.cuda.extending import intrinsic

    return intrinsic


class InlineType(types.Type):
    """An array among a kernel's arguments. A tuple would be passed item by item, and could not be indexed."""

    def __init__(self, described: Inline) -> None:
        super().__init__(f"Inline({described.words})")
        self.words = described.words


if not SIMULATED:
    from numba.cuda.extending import models, register_model

    register_model(InlineType)(
        lambda manager, kind: models.PrimitiveModel(manager, kind, ir.ArrayType(ir.IntType(64), kind.words))
    )


def numba_type(described: Any) -> Any:
    if isinstance(described, str):
        return getattr(types, described)
    if isinstance(described, Pointer):
        return types.CPointer(numba_type(described.dtype))
    if isinstance(described, Inline):
        return InlineType(described)
    return types.BaseTuple.from_types([numba_type(field) for field in described], type(described))


def device_code(name: str) -> Any:
    """A module or a `module:function` of this package. Specs name these, since they must not import Numba."""
    return pkgutil.resolve_name(f"{__package__}.{name}")


def compile_ptx(spec: Spec, capability: tuple[int, int]) -> str:
    kernel = device_code(spec.builder)(spec)
    signature = types.void(*map(numba_type, spec.argument_types()))
    resident_threads = min(1024, 65536 // spec.registers)
    bounds = spec.threads, max(1, min(16, resident_threads // (-(-spec.threads // 32) * 32)))
    with _numba_cuda_loading():
        ptx, _ = cuda.compile_ptx(
            kernel, signature, cc=capability, launch_bounds=bounds, debug=False, opt=True
        )
    return ptx


def assemble(ptx: str, capability: tuple[int, int]) -> tuple[bytes, str]:
    """Machine code, which a driver older than the compiler still loads, and the assembler's report."""
    from cuda.bindings import nvjitlink

    options = [f"-arch=sm_{capability[0]}{capability[1]}", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        text = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "gpufilt")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin), report.decode()
