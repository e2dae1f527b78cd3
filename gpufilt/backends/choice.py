"""Which back end runs."""

import functools
import os
from collections.abc import Callable

from gpufilt.backends.base import Backend, Tuning
from gpufilt.errors import BackendError, choose

NAMES = ("auto", "cuda", "cpu")


def resolve_name(name: str) -> str:
    """`auto` defers to GPUFILT_BACKEND."""
    if choose(name, NAMES, "backend") != "auto":
        return name
    return choose(os.environ.get("GPUFILT_BACKEND") or "auto", NAMES, "GPUFILT_BACKEND")


def open_backend(name: str, tuning: Tuning, notify: Callable[[str], None] = lambda message: None) -> Backend:
    """`auto` takes a usable GPU, else the CPU; `notify` hears why a GPU that is present was passed over."""
    if choose(name, NAMES, "backend") != "cpu":
        from gpufilt.backends.cuda import driver

        try:
            driver.version()  # with no GPU, this spares the import below
            from gpufilt.backends.cuda.backend import CudaBackend

            return CudaBackend(tuning)
        except BackendError as error:
            if name == "cuda":
                raise
            if not isinstance(error, driver.NoGpuError):
                notify(f"using the CPU: {error}")
    from gpufilt.backends.cpu.backend import CpuBackend

    return CpuBackend(tuning)


def shared_backend(name: str, tuning: Tuning) -> Backend:
    """The one that this process keeps between calls, with its kernels, threads and buffers."""
    return _kept_backend(resolve_name(name), tuning)


_kept_backend = functools.lru_cache(maxsize=16)(open_backend)


def survey() -> list[tuple[str, bool, str]]:
    """Each back end's name, whether it is usable, and its hardware or the reason why not."""
    rows = []
    for name in NAMES[1:]:
        try:
            rows.append((name, True, open_backend(name, Tuning()).description))
        except BackendError as error:
            rows.append((name, False, str(error)))
    return rows
