"""Machine code for a kernel, from the disk cache or else from the compiler."""

import functools
import importlib.util
import os
import pickle
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpufilt.backends import cache
from gpufilt.backends.allowance import cpu_allowance
from gpufilt.backends.children import start_child
from gpufilt.backends.cuda import driver
from gpufilt.backends.cuda.specs import Spec
from gpufilt.errors import BackendError
from gpufilt.messages import Message

# CUDA 12's packages have other names, so installing them leaves these in place, and in use.
_CUDA_13_PACKAGES = (
    "nvidia-nvvm",
    "nvidia-nvjitlink",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-runtime",
    "nvidia-cufft",
)
_PACKAGE = re.compile(
    r"(cuda.bindings|nvidia.(?:nvvm|nvjitlink|cuda|cufft)[^-]*|cuda-nvvm\D*|libnvjitlink)-(\d[\d.]*\d)"
)

_MOST_PROCESSES = 6  # that compile at once. Each takes some 300 MB
_LEAST_SHARED_LATER = 4  # kernels, once this process has imported the compiler and a child has yet to


@functools.cache
def _cuda_packages() -> dict[str, str]:
    """The versions of NVIDIA's packages, from the names of pip's and conda's records of them."""
    folders = [*map(Path, sys.path), Path(sys.prefix, "conda-meta")]
    records = (record.name for folder in folders for record in sorted(folder.glob("[cln]*-*")))
    found = [match.groups() for match in map(_PACKAGE.match, records) if match]
    return {name.replace("_", "-"): version for name, version in reversed(found)}  # the first is imported


def check_installed(device: driver.Device) -> None:
    """Refuse a GPU that the installed packages cannot compile for, without importing them."""
    capability = device.capacity.capability
    if capability < (6, 0) or driver.version() < 12:
        raise BackendError(
            f"the {device.name} or its driver is too old", "It needs Pascal and CUDA 12, or later"
        )
    newest = 12 if capability < (7, 5) else min(13, driver.version())
    too_new = [name for name, version in _cuda_packages().items() if newest < 13 and _is_of_13(name, version)]
    steps = []
    if leftovers := [name for name in _CUDA_13_PACKAGES if name in too_new]:
        steps.append(f"pip uninstall {' '.join(leftovers)}")
    missing = importlib.util.find_spec("numba_cuda") is None
    if missing or "cuda-bindings" in too_new:
        steps.append(f'pip install ".[cuda{newest}]" in gpufilt\'s source folder')
    if steps:
        cause = f"the {device.name} or its driver cannot run code from CUDA 13"
        if missing:
            cause = f"there is a GPU ({device.name}), but numba-cuda is not installed"
        raise BackendError(cause, f"Run {', then '.join(steps)}")


def _is_of_13(package: str, version: str) -> bool:
    return version.startswith("12." if package == "nvidia-cufft" else "13.")  # cuFFT counts one behind CUDA


def load(spec: Spec, device: driver.Device, on_compile: Callable[[], None]) -> int:
    """The kernel, ready to launch. Cached code that the driver refuses is compiled again."""
    capability = device.capacity.capability
    key, compiled = _key(spec, capability), False

    def build() -> bytes:
        nonlocal compiled
        compiled = True
        on_compile()
        return _compile(spec, capability)

    try:
        return device.load(cache.cached(key, build), spec.shared_bytes)
    except BackendError:
        if compiled:
            raise
        return device.load(cache.cached(key, build, renew=True), spec.shared_bytes)


def compile_side_by_side(specs: list[Spec], device: driver.Device, on_compile: Callable[[], None]) -> None:
    """Put the missing kernels into the cache, if they are enough to share among several processes.

    Numba compiles one at a time in each. Whatever a child fails at is left to `load`, which says why.
    """
    capability = device.capacity.capability
    least = _LEAST_SHARED_LATER if f"{__package__}.compiler" in sys.modules else 2
    if len(specs) < least:
        return
    keyed = [(_key(spec, capability), spec) for spec in specs]
    missing = [(key, spec) for key, spec in keyed if not cache.holds(key)]
    processes = min(len(missing), cpu_allowance(), _MOST_PROCESSES)
    if len(missing) < least or processes < 2:
        return
    on_compile()
    own, *shares = (missing[first::processes] for first in range(processes))
    with ThreadPoolExecutor(len(shares)) as pool:
        for share in shares:
            pool.submit(_store_in_a_child, share, capability)
        _store(own, capability)


def _store(keyed: list[tuple[str, Spec]], capability: tuple[int, int]) -> None:
    for key, spec in keyed:
        cache.cached(key, functools.partial(_compile, spec, capability))


def _store_in_a_child(keyed: list[tuple[str, Spec]], capability: tuple[int, int]) -> None:
    start_child(__name__).communicate(pickle.dumps((keyed, capability)))


def _key(spec: Spec, capability: tuple[int, int]) -> str:
    settings = sorted(item for item in os.environ.items() if _steers_compiler(item[0]))
    digest = cache.toolchain_digest("cuda", "numba", "numba_cuda")
    return f"{digest} {sorted(_cuda_packages().items())} {settings} {capability} {spec!r}"


def _steers_compiler(variable: str) -> bool:
    return variable in ("CUDA_HOME", "CUDA_PATH") or (
        variable.startswith("NUMBA_") and variable not in ("NUMBA_NUM_THREADS", "NUMBA_CACHE_DIR")
    )


def _compile(spec: Spec, capability: tuple[int, int]) -> bytes:
    """The kernel's name, a NUL, and its cubin."""
    try:
        from gpufilt.backends.cuda import compiler

        ptx = compiler.compile_ptx(spec, capability)
        cubin, _ = compiler.assemble(ptx, capability)
    except Exception as error:
        cause = f"a CUDA kernel could not be compiled: {type(error).__name__}: {str(error).strip()[:300]}"
        remedy = "Install gpufilt's cuda12 or cuda13 extra in a new environment"
        if settings := [name for name in os.environ if name.startswith("NUMBA_") and _steers_compiler(name)]:
            remedy = f"Unset {', '.join(settings)}"
        raise BackendError(cause, Message("{remedy}, or use {--backend:cpu}", remedy=remedy)) from error
    (name,) = re.findall(r"\.entry (\S+)\(", ptx)
    return name.encode() + b"\0" + cubin


if __name__ == "__main__":
    _store(*pickle.load(sys.stdin.buffer))
