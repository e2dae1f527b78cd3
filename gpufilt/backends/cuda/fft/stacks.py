"""The FFT takes one volume at a time, and waits for each. So a stack of small ones is summed directly."""

import functools
import math

from gpufilt.backends.cuda.fft.convolution import LoadedFourier
from gpufilt.backends.cuda.linear.schedule import LinearScheduler
from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.script import Script
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.launches import LoadedWindow
from gpufilt.core.plans import Signature
from gpufilt.core.types import Triple

_TERMS_IN_A_WAIT = 4e9  # that an H100 sums directly in the least time that a volume's FFT takes
_LEAST_VOLUMES = 16  # that are worth another kernel


class LoadedFourierStack:
    def __init__(self, signature: Signature, loader: Loader) -> None:
        self._by_fft = LoadedFourier(signature, loader)
        self.variant, self.tile = self._by_fft.variant, self._by_fft.tile
        self._weights = signature.stage.effort
        self._direct = functools.cache(lambda: LoadedWindow(LinearScheduler, signature, loader))

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        volumes, *shape = out.shape
        if volumes >= _LEAST_VOLUMES and math.prod(shape) * self._weights < _TERMS_IN_A_WAIT:
            self._direct().add_to(script, sources, out, origin, counts)
            return
        for volume in range(volumes):
            with script.temporaries():
                self._by_fft.add_to(script, [each[volume,] for each in sources], out[volume,], origin, counts)
