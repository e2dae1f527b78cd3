"""The CUDA back end with Numba's simulator for a GPU. All but the driver and the lowering is the real code.

The simulator is switched on for a whole process, so it runs in one of its own.
"""

import contextlib
import ctypes
import functools
import importlib.util
import multiprocessing
import os
import struct
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest

from gpufilt.backends.cuda import launches, specs
from gpufilt.backends.cuda import tuning as defaults
from gpufilt.backends.cuda.backend import CudaBackend
from gpufilt.backends.cuda.driver import Capacity, Constant, OutOfDeviceMemoryError
from gpufilt.backends.cuda.library import Library

HOPPER = Capacity((9, 0), 227 * 1024, 132, 32764)
AMPERE = Capacity((8, 6), 99 * 1024, 84, 32764)
TURING = Capacity((7, 5), 64 * 1024, 40)  # under a driver for CUDA 12.0, which takes fewer arguments

needs_numba_cuda = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs a cuda extra")


class Pointer:
    """Unlike the simulator's own arrays, it refuses a negative index and any address never allocated."""

    _atomic = threading.Lock()

    def __init__(self, device, address, dtype):
        self.device, self.address, self.dtype = device, address, np.dtype(dtype)

    def advanced(self, count):
        return Pointer(self.device, self.address + int(count) * self.dtype.itemsize, self.dtype)

    def _cell(self, index):
        return self.device.bytes_at(
            self.address + int(index) * self.dtype.itemsize, self.dtype.itemsize
        ).view(self.dtype)

    def __getitem__(self, index):
        return self._cell(index)[0]

    def __setitem__(self, index, value):
        self._cell(index)[0] = value

    def add_atomically(self, index, amount):
        with self._atomic:
            self[index] += self.dtype.type(amount)


class SimulatedDevice:
    name = "simulator"

    def __init__(self, capacity, memory):
        self.capacity, self.memory = capacity, memory
        self.blocks, self.allocated, self.functions = {}, {}, {}
        self.active = contextlib.nullcontext

    def bytes_at(self, address, size):
        # Each allocation has a range of addresses to itself, so that an overrun cannot land in the next.
        block, start = self.blocks[address >> 40], address % 2**40
        assert start + size <= len(block), "access out of bounds"
        return block[start : start + size]

    def _new_block(self, content):
        number = max(self.blocks, default=0) + 2
        self.blocks[number] = content
        return number << 40

    def allocate(self, size, stream):
        if sum(self.allocated.values()) + size > self.memory:
            raise OutOfDeviceMemoryError("the GPU is out of memory")
        address = self._new_block(np.full(size, 0xFB, np.uint8))
        self.allocated[address] = size
        return address

    def free(self, address, stream):
        del self.allocated[address], self.blocks[address >> 40]

    def constant(self, values):
        return Constant(self._new_block(np.frombuffer(bytearray(values.tobytes()), np.uint8)))

    def upload(self, address, array, stream):
        ctypes.memmove(self.bytes_at(address, array.nbytes).ctypes.data, array.ctypes.data, array.nbytes)

    def download(self, array, address, stream):
        ctypes.memmove(array.ctypes.data, self.bytes_at(address, array.nbytes).ctypes.data, array.nbytes)

    def clear(self, address, size, stream):
        self.bytes_at(address, size)[:] = 0

    def launch(self, function, grid, block, shared_bytes, arguments, stream):
        kernel, spec = function
        assert shared_bytes <= self.capacity.shared_bytes and np.prod(block) <= 1024
        offset = 0

        def take(kind):
            nonlocal offset
            if isinstance(kind, specs.Inline):
                return tuple(np.frombuffer(arguments, kind.dtype, kind.length, offset + -offset % 8))
            if isinstance(kind, specs.Source | specs.Target):
                return type(kind)(*map(take, kind))
            code = "P" if isinstance(kind, specs.Pointer) else np.dtype(kind).char
            size = struct.calcsize(code)
            offset += -offset % size + size
            (value,) = struct.unpack_from(code, arguments, offset - size)
            return Pointer(self, value, kind.dtype) if code == "P" else np.dtype(kind).type(value)

        kernel[tuple(grid), block, 0, shared_bytes](*map(take, spec.argument_types()))

    def resident_blocks(self, function, threads, shared_bytes):
        return self.capacity.multiprocessors

    def seconds_between(self, start, stop):
        return 0.0

    def _nothing_to_do(self, *arguments):
        return 0

    new_stream = new_event = record = synchronize = _nothing_to_do


class SimulatedLibrary(Library):
    def _load(self, spec):
        from gpufilt.backends.cuda import kernels, runtime

        return runtime.cuda.jit(kernels.build(spec)), spec


class SimulatedBackend(CudaBackend):
    def __init__(self, tuning, capacity, memory):
        self._simulated = SimulatedDevice(capacity, memory)
        super().__init__(tuning)

    def _open(self):
        return SimulatedLibrary(self._simulated, self.tuning, self.on_compile)


def _start():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    sys.setswitchinterval(2e-4)  # the simulator's barrier polls, and would hold the GIL for 5 ms each time
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, for the overflows that a GPU wraps


def _filter(tuning, capacity, memory, tuned, plan, block, out, origin):
    backend = SimulatedBackend(tuning, capacity, memory)
    with contextlib.ExitStack() as patches:
        for name, answer in tuned.items():
            owner = launches if name == "quickest_layers" else defaults
            patches.enter_context(mock.patch.object(owner, name, return_value=answer))
        outcome = backend.filter(plan, block, out, origin)
    assert not backend.device.allocated, "device memory leaked"
    return out, outcome


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)


class Simulator:
    """Stands in for a back end. `tuned` answers for the functions that choose tiles, which are too large."""

    def __init__(self, tuning, capacity=HOPPER, memory=2**30, **tuned):
        self._settings = tuning, capacity, memory, tuned

    def filter(self, plan, block, out, origin=(0, 0, 0)):
        out[...], outcome = _process().submit(_filter, *self._settings, plan, block, out, origin).result()
        return outcome
