"""Filtering by a spectrum, which both families here do."""

import math

import numpy as np

from gpufilt.backends.cuda.fft import cufft
from gpufilt.backends.cuda.fft.specs import Multiply
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.fourier.lengths import spectrum_shape
from gpufilt.stencils.types import Triple


class Spectra:
    """For real arrays of one shape and type. Arrays are given by their addresses."""

    def __init__(self, loader: Loader, lengths: Triple, dtype: np.dtype) -> None:
        self._loader, self._lengths, self._dtype = loader, lengths, dtype
        self._size = math.prod(spectrum_shape(lengths))
        self.spectrum_bytes = 2 * self._size * dtype.itemsize
        self._multiply = loader.kernel(spec := Multiply(dtype.name))
        self._threads = spec.threads

    def forward(self, stream: int, arrays: int, spectra: int, count: int = 1) -> None:
        cufft.transform(self._loader.device, self._lengths, count, self._dtype, False).run(
            stream, arrays, spectra
        )

    def filter(
        self, stream: int, arrays: int, spectra: int, mask: int, out: int, count: int, correlate: bool
    ) -> None:
        """`mask` is a spectrum, and `spectra` is room for those of the arrays."""
        self.forward(stream, arrays, spectra, count)
        gain, grid = 1 / math.prod(self._lengths), (-(-self._size // self._threads) * count, 1, 1)
        arguments = spectra, mask, self._size, count, gain, -gain if correlate else gain
        self._loader.launch(self._multiply, grid, (self._threads, 1, 1), arguments, stream)
        cufft.transform(self._loader.device, self._lengths, count, self._dtype, True).run(
            stream, spectra, out
        )
