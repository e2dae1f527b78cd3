"""Transforms rows of real voxels in place, by the *right-angle* convolution of Crandall and Fagin.

A row's right half is taken as the imaginary part of its left half. After a *twist*, which turns those
numbers by up to a right angle, a complex transform of half the length serves. A product of such spectra is a
convolution as usual, except that what wraps round the row's end changes its sign.
"""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from gpufilt.backends.cpu.compiler import native
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.fft.passes import frequencies, pass_table
from gpufilt.backends.cpu.workers import Workers
from gpufilt.backends.fourier.lengths import quick_length


def row_length(least: int) -> int:
    """The next quick one whose halves are whole vectors of float32."""
    return quick_length(least, multiple=host_processor().vector_bytes // 2)


def row_spectra(rows: np.ndarray, length: int) -> np.ndarray:
    """What `RowTransforms` would make of those rows, padded to that length, in float64."""
    left, right = np.split(np.pad(rows, [(0, 0), (0, 0), (0, length - rows.shape[2])]), 2, axis=2)
    twisted = (left + 1j * right) * _twist(length // 2, np.dtype(np.float64))
    return np.fft.fft(twisted)[..., frequencies(length // 2)] / (length // 2)


class RowTransforms:
    """Holds two routines of `butterflies.py`, in each type that is transformed."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._vector_bytes = workers, host_processor().vector_bytes
        self._routines: dict[tuple[np.dtype, bool], native.Loaded] = {}

    def load(self, types: Iterable[np.dtype], on_compile: Callable[[], None]) -> None:
        for structure in ((work, is_inverse) for work in types for is_inverse in (False, True)):
            kernel = native.CpuKernel("fft.butterflies:transform_rows", structure)
            self._routines[structure] = native.load(kernel, on_compile)

    def transform(self, rows: np.ndarray, is_inverse: bool = False) -> None:
        """Turn a volume's rows into complex numbers, or back. The inverse is not divided by the length."""
        depth, height, length = rows.shape
        starts = np.arange(depth)[:, None] * rows.strides[0] + np.arange(height) * rows.strides[1]
        scratch, half = self._workers.scratch(self._vector_bytes * length), length // 2
        table, twist = pass_table(half, rows.dtype), _twist(half, rows.dtype)
        routine = self._routines[rows.dtype, is_inverse]
        routine.call(scratch, table, starts + rows.ctypes.data, 0, twist, 0, starts.size, half)


@functools.lru_cache(maxsize=16)
def _twist(half: int, work: np.dtype) -> np.ndarray:
    return np.exp(0.5j * np.pi * np.arange(half) / half).astype(np.result_type(work, np.complex64))
