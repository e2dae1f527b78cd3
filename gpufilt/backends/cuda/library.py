"""What one GPU keeps between blocks: loaded kernels, their weights, and border tables."""

import functools
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda import driver, specs, toolchain
from gpufilt.backends.cuda.driver import Constant, Device
from gpufilt.backends.cuda.launches import TABLE_REACH, Kernel
from gpufilt.backends.cuda.scalars import pass_over_constant
from gpufilt.backends.cuda.schedules import Step, schedule
from gpufilt.backends.cuda.specs import Ranks, Sums
from gpufilt.errors import LimitError
from gpufilt.stencils import borders
from gpufilt.stencils.plans import COPY, Linear, Pass, Rank, Stage
from gpufilt.stencils.types import working_type


@dataclass(frozen=True)
class Recipe:
    """The kernels of a stage. Omitting NaN takes two rounds: the second divides by what the first stored."""

    rounds: list[list[Kernel]]
    sums_type: np.dtype  # what the rounds store
    conversion: Kernel | None = None  # from that to the output's type, if they differ


class Library:
    def __init__(self, device: Device, tuning: Tuning, on_compile: Callable[[], None]) -> None:
        self.device, self._tuning, self._on_compile = device, tuning, on_compile
        self._loading = threading.Lock()
        self._load_seconds = 0.0
        self.recipe = functools.lru_cache(maxsize=64)(self._recipe)
        self.border_table = functools.lru_cache(maxsize=256)(self._border_table)
        self.widener = functools.cache(self._widener)

    def take_load_seconds(self) -> float:
        """The time spent on compiling and loading since the last call."""
        with self._loading:
            seconds, self._load_seconds = self._load_seconds, 0.0
        return seconds

    def _border_table(self, length: int, mode: str) -> Constant:
        if length + 2 * TABLE_REACH >= 2**31:
            raise LimitError(f"an axis of {length:,} voxels is too long for the GPU", "Use --backend cpu")
        return self.device.constant(
            borders.fold(-TABLE_REACH, length + TABLE_REACH, length, mode).astype(np.int32)
        )

    def _recipe(self, stage: Stage, source: np.dtype, target: np.dtype, far: bool) -> Recipe:
        if isinstance(stage, Rank):
            ranks = Ranks(source.name, target.name, stage.omit_nan, stage.threshold is not None)
            return Recipe([self._kernels(stage, ranks, far)], target)
        finish = "relax" if stage.centre_weight is not None else "gain" if stage.gain != 1 else "none"
        sums = Sums(source.name, target.name, stage.sum_type.name, stage.compute.name, finish=finish)
        if not stage.omit_nan:
            return Recipe([self._kernels(stage, sums, far)], target)
        sums = replace(sums, target=stage.compute.name)
        rounds = replace(sums, reads="presence"), replace(sums, reads="filled", finish="divide")
        conversion = None
        if target != stage.compute:
            (conversion,) = self._kernels(COPY, Ranks(stage.compute.name, target.name), far)
        return Recipe([self._kernels(stage, each, far) for each in rounds], stage.compute, conversion)

    def _kernels(self, stage: Stage, ends: Sums | Ranks, far: bool) -> list[Kernel]:
        steps = schedule(stage, ends, self.device.capacity, self._tuning, far)
        kernels = [self._kernel(steps[0], stage.cval)]
        if isinstance(ends, Sums):
            # The source is padded once, so a later pass finds outside what the earlier ones made of cval.
            missing = stage.cval != stage.cval
            cval = {"value": stage.cval, "filled": 0 if missing else stage.cval, "presence": 1 - missing}[
                ends.reads
            ]
            for before, step in itertools.pairwise(steps):
                assert isinstance(before.part, Linear)
                if stage.mode == "constant" and not before.part.centred:
                    cval = functools.reduce(pass_over_constant, before.part.passes, cval)
                kernels.append(self._kernel(step, cval))
        return kernels

    def _widener(self, stored: np.dtype) -> Kernel:
        codes = np.arange(256**stored.itemsize, dtype=f"uint{8 * stored.itemsize}")
        table = np.where(codes, 255, 0) if stored.kind == "b" else codes.view(stored)
        wide = working_type(stored)
        part = Linear((Pass(table.astype(wide).reshape(1, 1, -1), (0, 0, 0)),), wide)
        return self._kernel(Step(specs.PlainLookup(Sums(codes.dtype.name, wide.name, wide.name)), part), 0)

    def _kernel(self, step: Step, cval: Any) -> Kernel:
        with self._loading:
            if step.spec not in self.device.functions:
                started = time.perf_counter()
                self.device.functions[step.spec] = self._load(step.spec)
                self._load_seconds += time.perf_counter() - started
        return Kernel(
            self.device, self.device.functions[step.spec], step, cval, self._tuning.tile is not None
        )

    def _load(self, spec: specs.Spec) -> int:
        return toolchain.load(spec, self.device, self._on_compile)


def open_library(tuning: Tuning, ordinal: int, on_compile: Callable[[], None] = lambda: None) -> Library:
    device = driver.device(ordinal)
    toolchain.check_installed(device)
    device.open()
    return Library(device, tuning, on_compile)
