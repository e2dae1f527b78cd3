"""The zstd compressor of NVIDIA's nvCOMP, through ctypes. The library is loaded when it is first needed."""

import ctypes
import functools
from ctypes import byref, c_size_t, c_void_p
from typing import Any, NamedTuple

from gpufilt.errors import BackendError
from gpufilt.messages import Message

LEAST_CAPABILITY = (7, 0)


class _Options(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_char * 64),)


class Tables(NamedTuple):
    """Arrays with an item for each frame, or their addresses on the GPU."""

    sources: Any  # addresses
    source_lengths: Any
    targets: Any  # addresses
    target_lengths: Any  # which it fills in
    statuses: Any  # likewise, in 32 bits: 0 for success


@functools.cache
def library() -> ctypes.CDLL | None:
    """None if it is not installed."""
    try:
        from nvidia.libnvcomp import load_library
    except ImportError:
        return None
    return load_library()


def _call(name: str, *arguments: Any) -> None:
    check(getattr(library(), f"nvcompBatchedZstdCompress{name}")(*arguments))


def check(status: int) -> None:
    if status:
        raise BackendError(f"nvCOMP failed to compress (error {status})", Message("Use {--backend:cpu}"))


@functools.cache
def most_compressed_bytes(frame_bytes: int) -> int:
    _call("GetMaxOutputChunkSize", c_size_t(frame_bytes), _Options(), byref(size := c_size_t()))
    return size.value


@functools.cache
def work_bytes(frames: int, frame_bytes: int) -> int:
    sizes = c_size_t(frames), c_size_t(frame_bytes)
    _call("GetTempSize", *sizes, _Options(), byref(size := c_size_t()), c_size_t(frames * frame_bytes), None)
    return size.value


def compress(tables: Tables, frames: int, frame_bytes: int, work: int, work_size: int, stream: int) -> None:
    """Queues it."""
    sources, source_lengths, targets, target_lengths, statuses = map(c_void_p, tables)
    _call(
        "Async",
        *(sources, source_lengths, c_size_t(frame_bytes), c_size_t(frames)),
        *(c_void_p(work), c_size_t(work_size)),
        *(targets, target_lengths, _Options(), statuses, c_void_p(stream)),
    )
