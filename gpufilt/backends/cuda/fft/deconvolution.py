"""Deconvolution as a script: the launches and transforms of one iteration, played again and again."""

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpufilt.backends.cuda.fft import cufft
from gpufilt.backends.cuda.fft.spectra import Spectra
from gpufilt.backends.cuda.linear.schedule import LinearScheduler
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.pointwise.launches import LoadedPointwise
from gpufilt.backends.cuda.script import LoadedStage, Script
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.launches import LoadedWindow
from gpufilt.backends.fourier.deconvolution import RichardsonLucy, Space, check_finite
from gpufilt.core.plans import Signature
from gpufilt.core.regions import Shape, cut
from gpufilt.core.stages import Pointwise, Stage
from gpufilt.core.types import Triple

_BATCH_VOXELS = 2**25  # of the small volumes that are transformed together, with their borders


class LoadedDeconvolution:
    variant: str | None = None
    tile: Triple | None = None

    def __init__(self, signature: Signature, loader: Loader) -> None:
        cufft.library()
        self.algorithm, self.loader = RichardsonLucy(signature), loader
        self.psf = loader.device.constant(self.algorithm.stage.psf)
        plain = copy.copy(loader)  # borders are too thin for a tile
        plain.tuning = replace(loader.tuning, variant="global")
        self.stages: dict[Signature, LoadedStage] = {
            each: LoadedPointwise(each, loader)
            if isinstance(each.stage, Pointwise)
            else LoadedWindow(LinearScheduler, each, plain)
            for each in self.algorithm.signatures
        }

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        (stack,), (first, y, x), (count, depth, *_) = sources, origin, out.shape
        if self.algorithm.stage.window[0] == 1:
            stack, origin = stack[0:count, first : first + depth], (0, y, x)
        volume: Any = stack.shape[1:]
        padded = math.prod(map(max, self.algorithm.lengths(volume), volume))
        for volumes in cut(range(count), max(1, _BATCH_VOXELS // padded)):
            images, results = (each[volumes.start : volumes.stop,] for each in (stack, out))
            with script.temporaries():
                space = _ScriptSpace(self, script, images.shape, math.prod(results.shape), counts)
                self.algorithm.run(space, images, results, origin)


class _ScriptSpace(Space):
    def __init__(
        self, loaded: LoadedDeconvolution, script: Script, shape: Any, wanted_voxels: int, counts: DeviceView
    ) -> None:
        self._loaded, self._script, self._wanted_voxels, self._counts = loaded, script, wanted_voxels, counts
        self._device, self._dtype = loaded.loader.device, loaded.algorithm.stage.psf.dtype
        lengths = loaded.algorithm.lengths(shape[1:])
        self._spectra = spectra = Spectra(loaded.loader, lengths, self._dtype, is_real=True)
        self._count = shape[0] * (shape[1] if lengths[0] == 1 else 1)
        self._room, self._psf = (script.allocate(n * spectra.spectrum_bytes) for n in (self._count, 1))

    def zeros(self, shape: Shape) -> DeviceView:
        array, device = self._script.new_array(shape, self._dtype), self._device
        size = math.prod(shape) * self._dtype.itemsize
        self._script.call(lambda stream, array: device.clear(array.address, size, stream), array)
        return array

    def repeated(self, array: DeviceView, shape: Shape) -> DeviceView:
        return self._script.repeated(array, shape)

    def psf(self) -> DeviceView:
        return DeviceView.contiguous(
            self._loaded.psf.address, (1, *self._loaded.algorithm.stage.window), self._dtype
        )

    def apply(self, stage: Stage, sources: list[Any], out: Any, origin: Triple = (0, 0, 0)) -> None:
        loaded = self._loaded.stages[Signature(stage, tuple(each.dtype for each in sources), out.dtype)]
        loaded.add_to(self._script, sources, out, origin, self._counts)

    def keep_psf(self, padded: DeviceView) -> None:
        self._call(self._spectra.forward, padded, self._psf)

    def filter(self, padded: DeviceView, out: DeviceView, correlate: bool) -> None:
        run = functools.partial(self._spectra.filter, count=self._count, correlate=correlate)
        self._call(run, padded, self._room, self._psf, out)

    def repeat(self, count: int, iterate: Callable[[], None], watched: DeviceView) -> None:
        script, device, voxels = self._script, self._device, self._wanted_voxels
        iterated = script.iterated

        def look(stream: int, array: DeviceView) -> None:
            device.download(values := np.empty(array.shape, array.dtype), array.address, stream)
            device.synchronize(stream)
            check_finite(values)
            iterated(voxels)

        first = len(script.launches)
        iterate()
        script.call(look, watched)
        script.launches += script.launches[first:] * (count - 1)

    def _call(self, function: Callable[..., None], *arrays: DeviceView) -> None:
        self._script.call(
            lambda stream, *placed: function(stream, *(each.address for each in placed)), *arrays
        )
