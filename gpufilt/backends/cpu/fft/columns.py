"""SciPy's FFT is slowest along the outermost axis of a spectrum, so that one is transformed here.

A strip of columns is transformed, multiplied and transformed back while it stays in the cache. The
frequencies are never put in order: the mask's are shuffled in the same way instead.
"""

from collections.abc import Callable, Iterable

import numpy as np

from gpufilt.backends.cpu.compiler import native
from gpufilt.backends.cpu.compiler.processor import host_processor
from gpufilt.backends.cpu.fft.passes import frequencies, pass_table
from gpufilt.backends.cpu.workers import Workers


class ColumnTransforms:
    """Holds a routine of `butterflies.py`, in each type that is transformed. Columns run along axis 0."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._vector_bytes = workers, host_processor().vector_bytes
        self._routines: dict[np.dtype, native.Loaded] = {}

    def load(self, types: Iterable[np.dtype], on_compile: Callable[[], None]) -> None:
        for work in types:
            self._routines[work] = native.load(
                native.CpuKernel("fft.butterflies:filter_columns", (work,)), on_compile
            )

    def laid_out(self, mask: np.ndarray) -> np.ndarray:
        """A spectrum that is transformed along all axes, in the form that `multiply` takes."""
        length, work = len(mask), mask.real.dtype
        lanes, columns = self._vector_bytes // work.itemsize, mask.size // length
        shuffled = np.zeros((length, -(-columns // lanes) * lanes), mask.dtype)
        shuffled[:, :columns] = mask.reshape(length, columns)[frequencies(length)]
        strips = shuffled.view(work).reshape(length, -1, 2 * lanes).swapaxes(0, 1)
        return np.multiply(strips, work.type(1 / length), order="C")

    def multiply(self, spectrum: np.ndarray, mask: np.ndarray, conjugate: bool = False) -> None:
        """`ifft(fft(spectrum) * mask)` along axis 0, in place. The rest of the array is contiguous."""
        length, lanes = len(spectrum), mask.shape[2] // 2
        columns, table = spectrum.reshape(length, -1), pass_table(length, mask.dtype)
        scratch, routine = self._workers.scratch(2 * self._vector_bytes * length), self._routines[mask.dtype]
        strips, rest = divmod(columns.shape[1], lanes)
        routine.call(scratch, table, columns, columns.strides[0], mask, int(conjugate), length, strips)
        if rest:
            last = np.zeros((length, lanes), spectrum.dtype)
            last[:, :rest] = columns[:, -rest:]
            routine.call(scratch, table, last, last.strides[0], mask[-1], int(conjugate), length, 1)
            columns[:, -rest:] = last[:, :rest]
