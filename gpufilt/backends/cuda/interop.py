"""Filters arrays that are on a GPU already, through the CUDA Array Interface."""

import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda import driver
from gpufilt.backends.cuda.launches import Launch
from gpufilt.backends.cuda.library import open_library
from gpufilt.backends.cuda.specs import COUNTERS
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.work import Queue
from gpufilt.errors import InputError
from gpufilt.stencils.plans import Plan


@dataclass(slots=True)
class DeviceArray:
    view: DeviceView
    stream: int | None  # None: its owner has nothing pending, and expects none of us either
    writable: bool

    @classmethod
    def of(cls, array: Any) -> "DeviceArray | None":
        """None for an array that is not on a GPU."""
        library = _library_of(array.__class__)
        interface = getattr(array.detach() if library == "torch" else array, "__cuda_array_interface__", None)
        if interface is None:
            return None
        (address, read_only), shape, strides = (
            interface["data"],
            tuple(interface["shape"]),
            interface.get("strides"),
        )
        dtype, strides = _in_voxels(interface["typestr"], shape, strides and tuple(strides))
        if interface.get("mask") or address % dtype.itemsize:
            raise InputError("a CUDA array must be unmasked and aligned", "Pass a plain copy of it")
        stream = interface.get("stream")
        if library == "torch":  # it exports no stream, but does its work on the current one
            stream = (
                sys.modules["torch"].cuda.current_stream(array.device).cuda_stream or driver.LEGACY_STREAM
            )
        elif stream is None and library == "numba":  # None is what it calls the default stream
            stream = driver.LEGACY_STREAM
        return cls(DeviceView(address, shape, strides, dtype), stream, not read_only)

    @property
    def ordinal(self) -> int:
        return driver.device_of(self.view.address) if self.view.address else 0


@functools.lru_cache(maxsize=64)
def _in_voxels(
    typestr: str, shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> tuple[np.dtype, tuple[int, ...]]:
    dtype = np.dtype(typestr)
    if not dtype.isnative or any(stride % dtype.itemsize for stride in strides or ()):
        raise InputError("a CUDA array must be aligned and little-endian", "Pass a plain copy of it")
    if strides:
        return dtype, tuple(stride // dtype.itemsize for stride in strides)
    return dtype, DeviceView.contiguous(0, shape, dtype).strides


@functools.cache
def _library_of(kind: type) -> str | None:
    owners = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next((name for name in ("cupy", "torch", "numba") if name in owners), None)


def empty_like(array: Any, source: DeviceArray, dtype: np.dtype) -> Any:
    """A new array of the same library, on the same GPU. Other libraries' arrays give Numba's."""
    library, shape = _library_of(array.__class__), source.view.shape
    if library == "torch":
        return array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
    if library == "cupy":
        with array.device:
            return sys.modules["cupy"].empty(shape, dtype)
    from gpufilt.backends.cuda.runtime import cuda

    with cuda.gpus[source.ordinal]:
        return cuda.device_array(shape, dtype, stream=array.stream if library == "numba" else 0)


class ResidentFilter:
    """Runs plans on one GPU's own arrays.

    A gigabyte takes the GPU under a millisecond, and working out its launches takes Python much of that.
    So they are kept for later arrays of the same layout, wherever in memory those lie.
    """

    def __init__(self, tuning: Tuning, ordinal: int) -> None:
        self.library = open_library(tuning, ordinal)
        self._device = self.library.device
        self._known: dict[tuple[Any, ...], tuple[int, int, list[Launch]]] = {}
        with self._device.active():
            self._unread_counts = self._device.constant(np.zeros((2, COUNTERS), np.uint64))

    def filter(
        self, plan: Plan, source: DeviceArray, out: DeviceArray, pairs: Iterable[tuple[Any, Any]]
    ) -> None:
        """Queue the work on the source's stream, in order with what `out`'s stream does before and after."""
        device = self._device
        stream = source.stream or out.stream or driver.LEGACY_STREAM
        other = out.stream if out.stream != stream else None
        with device.active():
            if other:
                device.order(other, stream)
            for volume, target in pairs:
                self._filter_volume(plan, volume, target, stream)
            if other:
                device.order(stream, other)
            if source.stream is None or out.stream is None:
                device.synchronize(stream)

    def _filter_volume(self, plan: Plan, source: DeviceView, out: DeviceView, stream: int) -> None:
        layout = plan, source.shape, source.strides, out.strides
        if known := self._known.get(layout):
            source_address, out_address, launches = known
            for launch in launches:
                arguments = launch.moved(source.address - source_address, out.address - out_address)
                self._device.launch(*launch[:4], arguments, stream)
            return
        with Queue(self.library, stream, self._unread_counts.address, lambda busy: None) as work:
            work.run_in_parts(plan, source if source.dtype == plan.input_dtype else work.widen(source), out)
        if len(self._known) >= 64:
            self._known.clear()
        if work.repeatable:
            self._known[layout] = source.address, out.address, work.repeatable
