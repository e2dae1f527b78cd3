"""A dither's thresholds are copied by the pointwise kernel."""

import functools
from typing import Any

from gpufilt.backends.cuda.loading import Loader
from gpufilt.backends.cuda.pointwise.launches import LoadedPointwise
from gpufilt.backends.cuda.script import Script
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.core.dither import Dither, sequence
from gpufilt.core.formulas import identity, pointwise_stage
from gpufilt.core.plans import Signature
from gpufilt.core.types import FLOAT32, Triple


class LoadedDither:
    variant: str | None = None
    tile: Triple | None = None

    def __init__(self, signature: Signature, loader: Loader) -> None:
        stage: Any = signature.stage
        self._stage: Dither = stage
        copying = Signature(pointwise_stage(identity, 1, FLOAT32), (signature.output,), signature.output)
        self._copy = LoadedPointwise(copying, loader)
        self._sequence = functools.cache(lambda bits: loader.device.constant(sequence(1 << bits)))

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Any, counts: DeviceView
    ) -> None:
        stage = self._stage
        table = self._sequence(stage.length(out.shape[1:]).bit_length())  # blocks of many shapes share it
        script.kept.add(table)
        start = table.address + stage.start(origin.in_image)
        thresholds = DeviceView(start, out.shape, (0, *stage.strides), out.dtype)
        self._copy.add_to(script, [thresholds], out, (0, 0, 0), counts)
