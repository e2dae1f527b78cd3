"""Amounts of memory: as users type them, and as much as this process may have."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from gpufilt.backends.allowance import cgroup_settings, cpu_allowance
from gpufilt.errors import LimitError, OptionError
from gpufilt.messages import Message

MIB = 1 << 20
GIB = 1 << 30
BLOCK_BYTES = 16 * MIB
"""Enough to hide the cost of a block. More only delays the first write, and takes longer to pin."""
_BUDGET_PER_THREAD = 16 * MIB
_BYTES_PER = {"": 1, "k": 1 << 10, "m": MIB, "g": GIB, "t": 1 << 40}
_LEAST_DEFAULT_BUDGET = GIB
_DEFAULT_BYTES_PER_BLOCK = 256 * MIB
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # glibc's options
_MOST_KEPT_BYTES = 32 * MIB  # in each pool of freed memory


class Memory(NamedTuple):
    """What a pass may take."""

    asked: int | None  # by --memory
    allowance: int  # all that the process may have
    held: int = 0  # of those, by results that are kept between passes

    def budget(self, least: int, default: int = _LEAST_DEFAULT_BUDGET) -> int:
        """The bytes for its blocks. Raises LimitError if it cannot have the `least` that it needs."""
        needs = f"this job needs at least {format_size(least)} of memory"
        if least > self.allowance:
            raise LimitError(
                f"{needs}, and this process may have {format_size(self.allowance)}",
                "Use a shallower window or fewer iterations, or a machine with more memory",
            )
        if self.asked is None:
            return max(least, min(default, self.allowance // 2 - self.held))
        if self.asked < least:
            raise LimitError(
                Message("{needs}, and {--memory} is {asked}", needs=needs, asked=format_size(self.asked)),
                Message("Use {--memory:{least}} or more", least=format_size(least)),
            )
        return max(least, min(self.asked, self.allowance * 3 // 4) - self.held)


def default_budget(blocks_in_flight: int) -> int:
    return max(_LEAST_DEFAULT_BUDGET, _DEFAULT_BYTES_PER_BLOCK * blocks_in_flight)


def thread_count(asked: int | None = None, memory: int | None = None) -> int:
    """Each thread has scratch of its own, and a budget that suits a laptop must suit 128 cores too."""
    affordable = max(1, memory // _BUDGET_PER_THREAD) if memory else cpu_allowance()
    return asked or min(cpu_allowance(), affordable)


def parse_size(typed: str | int) -> int:
    """Bytes, from text such as `256M`, `1.5G` or `512MiB`. Every unit is a power of 1024."""
    match = re.fullmatch(
        r"([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+) *([kmgt]?)(?:i?b)?", str(typed).strip().lower()
    )
    size = int(float(match[1]) * _BYTES_PER[match[2]]) if match else 0
    if size < 1:
        raise OptionError(f"'{typed}' is not an amount of memory", "Write it as in 256M or 4G")
    return size


def format_size(size: int) -> str:
    """Rounded up, so that `--memory` with this text gives at least `size`."""
    for unit in "TGMK":
        if size >= (scale := _BYTES_PER[unit.lower()]):
            return f"{math.ceil(10 * size / scale) / 10:.10g}{unit}"
    return f"{size}B"


def keep_freed_memory() -> None:
    """Have glibc keep some of what the threads free, in one pool for each core.

    It would give each decoded chunk's pages back, and getting them anew takes a third as long as decoding.
    With its usual number of pools, each of the many threads that download would have to fill its own.
    """
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_MMAP_THRESHOLD, _MOST_KEPT_BYTES)
        set_option(_M_TRIM_THRESHOLD, _MOST_KEPT_BYTES)
        set_option(_M_ARENA_MAX, cpu_allowance())


def return_freed_memory() -> None:
    """glibc holds on to what each thread has freed, where the next pass may not find it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def memory_allowance() -> int:
    """The least of the machine's memory and the limits that a container, Slurm or `ulimit -v` has set."""
    if sys.platform == "win32":
        status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
            raise ctypes.WinError()
        return min(status.physical, status.commit_limit)
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])


class _MemoryStatus(ctypes.Structure):
    """Windows' MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64),
        ("free_physical", ctypes.c_uint64),
        ("commit_limit", ctypes.c_uint64),  # the system's or this process's, whichever is less
        ("others", ctypes.c_uint64 * 4),
    )


def _cgroup_limits() -> Iterator[int]:
    for (limit,) in cgroup_settings("memory", version_1=["memory.limit_in_bytes"], version_2=["memory.max"]):
        yield limit
