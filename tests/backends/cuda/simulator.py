"""The CUDA back end with Numba's simulator for a GPU. All but the driver and the lowering is the real code.

The simulator is switched on for a whole process, so it runs in one of its own.
"""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import itertools
import multiprocessing
import os
import struct
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest

from gpufilt.backends.cuda import driver, specs, staging, toolchain
from gpufilt.backends.cuda.backend import CudaBackend
from gpufilt.backends.cuda.driver import Capacity, Constant, OutOfDeviceMemoryError
from gpufilt.backends.cuda.extremum import schedule as extremum_schedule
from gpufilt.backends.cuda.fft import cufft
from gpufilt.backends.cuda.interop import DeviceArray
from gpufilt.backends.cuda.linear import combined, twice
from gpufilt.backends.cuda.linear import tuning as linear_tuning
from gpufilt.backends.cuda.rank import schedule as rank_schedule
from gpufilt.backends.cuda.resident import ResidentFilter
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows import stepping
from gpufilt.backends.fourier.lengths import spectrum_shape
from gpufilt.core.regions import Block

HOPPER = Capacity((9, 0), 227 * 1024, 132, 32764)
AMPERE = Capacity((8, 6), 99 * 1024, 84, 32764)
TURING = Capacity((7, 5), 64 * 1024, 40)  # under a driver for CUDA 12.0, which takes fewer arguments

needs_numba_cuda = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs a cuda extra")


class Pointer:
    """Unlike the simulator's own arrays, it refuses a negative index and any address never allocated."""

    def __init__(self, device, address, dtype):
        self.device, self.address, self.dtype = device, address, np.dtype(dtype)

    def advanced(self, count):
        return Pointer(self.device, self.address + int(count) * self.dtype.itemsize, self.dtype)

    def _cell(self, index):
        return self.device.bytes_at(
            self.address + int(index) * self.dtype.itemsize, self.dtype.itemsize
        ).view(self.dtype)

    def run(self, count):
        size = count * self.dtype.itemsize
        assert self.address % min(size, 16) == 0, "misaligned"
        return self.device.bytes_at(self.address, size).view(self.dtype)

    def __getitem__(self, index):
        return self._cell(index)[0]

    def __setitem__(self, index, value):
        self._cell(index)[0] = value

    def add_atomically(self, index, amount):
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

    def pinned(self, size):
        return np.empty(size, np.uint8)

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
            if isinstance(kind, tuple) and not isinstance(kind, specs.Pointer):
                return getattr(kind, "_make", tuple)(map(take, kind))
            code = "P" if isinstance(kind, specs.Pointer) else np.dtype(kind).char
            size = struct.calcsize(code)
            offset += -offset % size + size
            (value,) = struct.unpack_from(code, arguments, offset - size)
            return Pointer(self, value, kind.dtype) if code == "P" else np.dtype(kind).type(value)

        kernel(grid, block, shared_bytes, [*map(take, spec.argument_types())])

    def resident_blocks(self, function, threads, shared_bytes):
        return self.capacity.multiprocessors

    def seconds_between(self, start, stop):
        return 0.0

    def _nothing_to_do(self, *arguments):
        return 0

    open = is_pinned = new_stream = new_event = record = synchronize = sleep_until_done = _nothing_to_do


class NumpyTransform:
    """Stands in for cuFFT's."""

    def __init__(self, device, lengths, count, kind):
        self.device, self.lengths, self.count = device, lengths, count
        self.types = [np.dtype({"R": "f4", "D": "f8", "C": "c8", "Z": "c16"}[letter]) for letter in kind[::2]]

    def run(self, stream, *addresses, inverse):
        is_real = self.types[0] != self.types[1]

        def array(address, dtype):
            shape = (
                self.count,
                *(spectrum_shape(self.lengths) if is_real and dtype.kind == "c" else self.lengths),
            )
            return self.device.bytes_at(address, np.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

        source, out = map(array, addresses, self.types)
        transform = getattr(np.fft, "i" * inverse + "r" * is_real + "fftn")
        out[...] = transform(source, self.lengths, (1, 2, 3), "forward" if inverse else "backward")
        if is_real and inverse:
            source[...] = np.nan


def _load(spec, device, on_compile):
    from gpufilt.backends.cuda import compiler

    return functools.partial(compiler.cuda.launch, compiler.device_code(spec.builder)(spec)), spec


def _start():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    gc.set_threshold(100_000)
    from gpufilt.backends.cuda import compiler
    from tests.backends.cuda import threads

    compiler.cuda, compiler.device_function = threads.cuda, lambda function: function
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, for the overflows that a GPU wraps


@contextlib.contextmanager
def _simulating(capacity, memory, tuned):
    device = SimulatedDevice(capacity, memory)
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(driver, "device", return_value=device))
        patches.enter_context(
            mock.patch.multiple(
                toolchain, load=_load, check_installed=mock.DEFAULT, compile_side_by_side=mock.DEFAULT
            )
        )
        patches.enter_context(mock.patch.multiple(cufft, transform=NumpyTransform, library=mock.DEFAULT))
        patches.enter_context(mock.patch.multiple(staging, PIECE_BYTES=128, _LEAST_PINNED_BYTES=64))
        for owner, name in itertools.product(
            (stepping, linear_tuning, combined, twice, extremum_schedule, rank_schedule), tuned
        ):
            if hasattr(owner, name):
                patches.enter_context(mock.patch.object(owner, name, return_value=tuned[name]))
        yield device
    assert not device.allocated, "device memory leaked"


def _filter(tuning, settings, plan, sources, out):
    with _simulating(*settings):
        return out.voxels, CudaBackend(tuning).filter(plan, sources, out)


def _filter_resident(tuning, settings, plan, images):
    with _simulating(*settings) as device:
        resident, results = ResidentFilter(tuning, 0), []
        for offset, image in enumerate(images):
            result = np.zeros(image.shape, plan.output_dtype)
            arrays = []
            for voxels in image, result:  # each time at another alignment
                address = (
                    device.constant(np.pad(voxels.ravel(), (offset, 0))).address + offset * voxels.itemsize
                )
                arrays.append(
                    DeviceArray(DeviceView.contiguous(address, image.shape, voxels.dtype), None, True)
                )
            resident.filter(plan, [Block.of_whole(arrays[0].view)], Block.of_whole(arrays[1].view), 0)
            device.download(result, arrays[1].view.address, 0)
            results.append(result)
        return results


def _call(tuning, settings, function, arguments):
    with _simulating(*settings):
        return function(CudaBackend(tuning), *arguments)


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)


class Simulator:
    """Stands in for a back end. `tuned` answers for the functions that choose tiles, which are too large."""

    def __init__(self, tuning, capacity=HOPPER, memory=2**30, **tuned):
        self._settings = tuning, (capacity, memory, tuned)

    def filter(self, plan, sources, out):
        out.voxels[...], outcome = _process().submit(_filter, *self._settings, plan, sources, out).result()
        return outcome

    def call(self, function, *arguments):
        """Run `function(backend, *arguments)` in the simulator's process."""
        return _process().submit(_call, *self._settings, function, arguments).result()

    def filter_resident(self, plan, *images):
        """The results for images that are on the GPU, which one `ResidentFilter` takes in turn."""
        return _process().submit(_filter_resident, *self._settings, plan, images).result()
