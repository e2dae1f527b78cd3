"""The CUDA driver, through ctypes. Every call is checked.

Running a cached kernel this way spares a command the second that importing Numba's CUDA target takes.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Hashable
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple

from gpufilt.errors import BackendError, OutOfMemoryError
from gpufilt.messages import Message

if TYPE_CHECKING:
    import numpy as np

LEGACY_STREAM = 1

# From cuda.h.
_OUT_OF_MEMORY, _NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 2, 3, 34, 100
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_BYTES_OPT_IN, _POOLS_SUPPORTED = 16, 75, 76, 97, 115
_FLOAT64_RATIO = 87
_FUNCTION_DYNAMIC_SHARED_BYTES = 8
_POINTER_MEMORY_TYPE, _POINTER_DEVICE_ORDINAL, _HOST_MEMORY = 2, 9, 1
_POOL_RELEASE_THRESHOLD, _POOL_RESERVED_BYTES, _POOL_USED_BYTES = 4, 5, 7
_STREAM_NON_BLOCKING = _EVENT_BLOCKING_SYNC = 1
_LAUNCH_BUFFER, _LAUNCH_BUFFER_SIZE = 1, 2

_LEAST_REGISTERED_BYTES = 16 << 20
_LEAST_CHECKED_BYTES = 16 << 20  # of an allocation: asking for the free memory would slow small calls


class NoGpuError(BackendError):
    """This machine has no CUDA GPU."""


class OutOfDeviceMemoryError(BackendError, OutOfMemoryError):
    """An allocation failed. The GPU is still usable."""


_SPAWN = "Start processes with multiprocessing.get_context('spawn')"
_started = _inherited = False  # whether the driver was started, and whether that was before a fork


def _after_fork() -> None:
    global _inherited
    _inherited = _started


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


class Capacity(NamedTuple):
    """What kernels are chosen by."""

    capability: tuple[int, int]
    shared_bytes: int  # for one thread block
    multiprocessors: int
    argument_bytes: int = 4096  # of one launch
    float64_slowness: int = 1  # beside a card for computing, which runs it at half the rate of float32


@functools.cache
def _library() -> ctypes.CDLL:
    global _started
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise NoGpuError("no NVIDIA driver is installed") from None
    _started = True
    status = library.cuInit(0)
    if status in (_NO_DEVICE, _STUB_LIBRARY):
        _started = False
        raise NoGpuError("the NVIDIA driver sees no GPU")
    _check(library, "cuInit", status)
    return library


def _check(library: ctypes.CDLL, name: str, status: int) -> None:
    if status == _OUT_OF_MEMORY:
        raise OutOfDeviceMemoryError(
            "the GPU is out of memory", Message("Free some of it, or use {--backend:cpu}")
        )
    if status:
        text = c_char_p(b"unknown error")
        library.cuGetErrorString(status, byref(text))
        cause = f"CUDA failed in {name}: {(text.value or b'').decode()} (error {status})"
        hint = Message("Check the GPU with nvidia-smi, or use {--backend:cpu}")
        if status == _NOT_INITIALIZED:  # as after a fork, where another library had started CUDA
            template = "CUDA does not survive a fork. {spawn}. If there was no fork: {otherwise}"
            hint = Message(template, spawn=_SPAWN, otherwise=hint)
        raise BackendError(cause, hint)


def _call(name: str, *arguments: Any) -> None:
    # Every lock of this back end is taken after a call, so a child never waits for one that a thread held.
    if _inherited:
        raise BackendError("this process was forked from one that had used the GPU, so it cannot", _SPAWN)
    library = _library()
    if status := getattr(library, name)(*arguments):
        _check(library, name, status)


def _get(kind: Any, name: str, *arguments: Any) -> Any:
    """Call a function that gives its result through its first argument."""
    result = kind()
    _call(name, byref(result), *arguments)
    return result.value


def version() -> int:
    """The newest major version of CUDA that the driver runs."""
    return _get(c_int, "cuDriverGetVersion") // 1000


def device_of(address: int) -> int:
    return _get(c_int, "cuPointerGetAttribute", _POINTER_DEVICE_ORDINAL, c_uint64(address))


class Constant:
    """A small array in device memory, for as long as this object lives."""

    def __init__(self, address: int) -> None:
        self.address = address


class _Current:
    """Makes a context this thread's for a while, leaving the program's choice of GPU as it was."""

    def __init__(self, context: c_void_p) -> None:
        self._context = context

    def __enter__(self) -> None:
        _call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *error: object) -> None:
        _call("cuCtxPopCurrent_v2", None)


class Device:
    """One GPU, in the primary context that CuPy, PyTorch and Numba use too. Call it within `active()`."""

    def __init__(self, number: int) -> None:
        self._handle = _get(c_int, "cuDeviceGet", number)
        self._number = number
        name = ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), self._handle)
        self.name = name.value.decode()
        self.memory = _get(c_size_t, "cuDeviceTotalMem_v2", self._handle)
        major, minor, shared_bytes, multiprocessors, self._has_pools = (
            _get(c_int, "cuDeviceGetAttribute", attribute, self._handle)
            for attribute in (_MAJOR, _MINOR, _SHARED_BYTES_OPT_IN, _MULTIPROCESSORS, _POOLS_SUPPORTED)
        )
        long_arguments = major >= 7 and _get(c_int, "cuDriverGetVersion") >= 12010
        float64_slowness = max(1, _get(c_int, "cuDeviceGetAttribute", _FLOAT64_RATIO, self._handle) // 2)
        self.capacity = Capacity(
            (major, minor), shared_bytes, multiprocessors, 32764 if long_arguments else 4096, float64_slowness
        )
        self.functions: dict[Hashable, int] = {}  # loaded kernels, which stay for the life of the process
        self._opening = threading.Lock()
        self._constants_stream = 0

    def open(self) -> None:
        """Make the context, unless that is done."""
        self._context = c_void_p(_get(c_void_p, "cuDevicePrimaryCtxRetain", self._handle))
        with self._opening, self.active():
            if not self._constants_stream:
                self._pool = self._new_pool() if self._has_pools else None
                self._constants_stream = self.new_stream()

    def _new_pool(self) -> c_void_p:
        # CUmemPoolProps: device-resident memory, no export, on this device; the rest is reserved.
        properties = (c_int * 22)(1, 0, 1, self._number)
        pool = c_void_p(_get(c_void_p, "cuMemPoolCreate", properties))
        # Enough is kept for the next call, and the rest goes back to the program's other libraries.
        _call("cuMemPoolSetAttribute", pool, _POOL_RELEASE_THRESHOLD, byref(c_uint64(self.memory // 16)))
        return pool

    def active(self) -> _Current:
        return _Current(self._context)

    def allocate(self, size: int, stream: int) -> int:
        # Windows grants more than is free, and then swaps the GPU's memory, which is far slower than halving.
        if size >= _LEAST_CHECKED_BYTES and not self._has_room(size):
            _check(_library(), "cuMemAlloc", _OUT_OF_MEMORY)
        if self._pool is None:  # as under Windows' TCC driver, and on some virtual GPUs
            return _get(c_uint64, "cuMemAlloc_v2", c_size_t(size))
        return _get(c_uint64, "cuMemAllocFromPoolAsync", c_size_t(size), self._pool, c_void_p(stream))

    def _has_room(self, size: int) -> bool:
        """Whether that much is free, counting what the pool keeps for later calls."""
        reserved, used = c_uint64(), c_uint64()
        if self._pool is not None:
            _call("cuMemPoolGetAttribute", self._pool, _POOL_RESERVED_BYTES, byref(reserved))
            _call("cuMemPoolGetAttribute", self._pool, _POOL_USED_BYTES, byref(used))
        lacking = size - (reserved.value - used.value)
        return lacking <= 0 or lacking <= self.free_memory()

    def free_memory(self) -> int:
        return _get(c_size_t, "cuMemGetInfo_v2", byref(c_size_t()))

    def free(self, address: int, stream: int) -> None:
        """After the work that is now queued on the stream."""
        if self._pool is None:
            self.synchronize(stream)
            _call("cuMemFree_v2", c_uint64(address))
        else:
            _call("cuMemFreeAsync", c_uint64(address), c_void_p(stream))

    def constant(self, values: np.ndarray) -> Constant:
        constant = Constant(_get(c_uint64, "cuMemAlloc_v2", c_size_t(values.nbytes)))
        self._release_with(constant, "cuMemFree_v2", constant.address)
        self.upload(constant.address, values.copy(), self._constants_stream)
        self.synchronize(self._constants_stream)
        return constant

    def pinned(self, size: int) -> np.ndarray:
        import numpy as np  # not at the top: a command opens the GPU while NumPy is still loading

        if size >= _LEAST_REGISTERED_BYTES and sys.platform == "linux":
            with contextlib.suppress(BackendError, OSError):  # not every system can
                return np.frombuffer(self._registered(size), np.uint8)
        address = _get(c_void_p, "cuMemHostAlloc", c_size_t(size), 0)
        memory = (ctypes.c_uint8 * size).from_address(address)
        self._release_with(memory, "cuMemFreeHost", address)
        return np.frombuffer(memory, np.uint8)

    def _registered(self, size: int) -> ctypes.Array[ctypes.c_uint8]:
        """Huge pages are pinned, and freed at exit, several times as fast as the driver's own."""
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        for advice in mmap.MADV_HUGEPAGE, mmap.MADV_DONTFORK:  # a fork could part us from the GPU's pages
            mapping.madvise(advice)
        memory = (ctypes.c_uint8 * size).from_buffer(mapping)
        ctypes.memset(memory, 0, size)  # side by side in several threads, which the driver's call is not
        _call("cuMemHostRegister_v2", memory, c_size_t(size), 0)
        self._release_with(memory, "cuMemHostUnregister", ctypes.addressof(memory), mapping)
        return memory

    def is_pinned(self, array: np.ndarray) -> bool:
        # Of the calls that tell, only this one gives no error for other memory. Sanitizers report errors.
        kind = c_int()
        asked, answers = byref(c_int(_POINTER_MEMORY_TYPE)), byref(ctypes.pointer(kind))
        _call("cuPointerGetAttributes", 1, asked, answers, c_uint64(array.ctypes.data))
        return kind.value == _HOST_MEMORY

    def _release_with(self, owner: object, name: str, address: int, kept: object = None) -> None:
        def release(kept: object) -> None:  # which lives until this returns
            # A failure here was, or will be, reported by the work that caused it.
            with contextlib.suppress(BackendError), self.active():
                _call("cuCtxSynchronize")
                _call(name, c_uint64(address))

        weakref.finalize(owner, release, kept).atexit = False

    def upload(self, address: int, array: np.ndarray, stream: int) -> None:
        host, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        _call("cuMemcpyHtoDAsync_v2", c_uint64(address), host, size, c_void_p(stream))

    def download(self, array: np.ndarray, address: int, stream: int) -> None:
        host, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        _call("cuMemcpyDtoHAsync_v2", host, c_uint64(address), size, c_void_p(stream))

    def clear(self, address: int, size: int, stream: int) -> None:
        _call("cuMemsetD8Async", c_uint64(address), 0, c_size_t(size), c_void_p(stream))

    def load(self, cubin: bytes, shared_bytes: int) -> int:
        """The one kernel in `cubin`, which is stored behind its name and a NUL."""
        name, _, image = cubin.partition(b"\0")
        module = _get(c_void_p, "cuModuleLoadData", image)
        function = _get(c_void_p, "cuModuleGetFunction", c_void_p(module), name)
        _call("cuFuncSetAttribute", c_void_p(function), _FUNCTION_DYNAMIC_SHARED_BYTES, shared_bytes)
        return function

    def resident_blocks(self, function: int, threads: int, shared_bytes: int) -> int:
        """How many thread blocks of a kernel the whole GPU runs at once."""
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return (
            _get(c_int, name, c_void_p(function), threads, c_size_t(shared_bytes))
            * self.capacity.multiprocessors
        )

    def launch(
        self, function: int, grid: Any, block: Any, shared_bytes: int, arguments: bytes, stream: int
    ) -> None:
        """`grid` and `block` are X first, and `arguments` are laid out as a C structure."""
        size = c_size_t(len(arguments))
        buffer = ctypes.cast(c_char_p(arguments), c_void_p)
        extra = (c_void_p * 5)(_LAUNCH_BUFFER, buffer, _LAUNCH_BUFFER_SIZE, ctypes.addressof(size), None)
        _call(
            "cuLaunchKernel", c_void_p(function), *grid, *block, shared_bytes, c_void_p(stream), None, extra
        )

    def new_stream(self) -> int:
        return _get(c_void_p, "cuStreamCreate", _STREAM_NON_BLOCKING)

    def synchronize(self, stream: int) -> None:
        _call("cuStreamSynchronize", c_void_p(stream))

    def sleep_until_done(self, stream: int) -> None:
        """As `synchronize`, which keeps a core busy. For waits of milliseconds."""
        event = _get(c_void_p, "cuEventCreate", _EVENT_BLOCKING_SYNC)
        try:
            self.record(event, stream)
            _call("cuEventSynchronize", c_void_p(event))
        finally:
            _call("cuEventDestroy_v2", c_void_p(event))

    def new_event(self) -> int:
        return _get(c_void_p, "cuEventCreate", 0)

    def record(self, event: int, stream: int) -> None:
        _call("cuEventRecord", c_void_p(event), c_void_p(stream))

    def seconds_between(self, start: int, stop: int) -> float:
        return _get(c_float, "cuEventElapsedTime", c_void_p(start), c_void_p(stop)) / 1000

    def order(self, first: int, second: int) -> None:
        """Make later work on the `second` stream wait for what is now queued on the `first`."""
        event = self.new_event()
        self.record(event, first)
        _call("cuStreamWaitEvent", c_void_p(second), c_void_p(event), 0)
        _call("cuEventDestroy_v2", c_void_p(event))


@functools.cache
def device(number: int) -> Device:
    """The process's one handle on a GPU, so that all back ends share its memory pool and kernels."""
    return Device(number)
