"""A plan's launches are first written down as a script, which can then be played any number of times.

A gigabyte takes the GPU under a millisecond, and working out its launches takes Python much of that. So a
script counts addresses from bases that are given only when it is played, and suits any arrays of one layout.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpufilt.backends.cuda.driver import OutOfDeviceMemoryError
from gpufilt.backends.cuda.loading import LoadedKernel, Loader
from gpufilt.backends.cuda.specs import COUNTERS, round_up
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.core.plans import Plan, Signature
from gpufilt.core.regions import Block, Shape
from gpufilt.core.stages import Stage
from gpufilt.core.types import Triple

SCRATCH, OUT, SOURCE = 1, 2, 3  # values of `DeviceView.base`. Further sources follow the first

# Operations in one launch: tens of milliseconds here, and well within a desktop's watchdog on a small card.
LAUNCH_OPERATIONS = 4e11

_ALIGNMENT = 256  # as the driver's allocations have
_BYTE, _COUNT = np.dtype(np.uint8), np.dtype(np.uint64)


class LoadedStage(Protocol):
    """The loaded kernels of one `Signature`."""

    variant: str | None  # None: there is no choice
    tile: Triple | None

    def add_to(
        self, script: "Script", sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        """Write down what `Workspace.apply` asks for. The arrays are stacks of ZYX volumes."""


class _Launch(NamedTuple):
    kernel: LoadedKernel
    grid: Triple
    block: Triple
    arguments: list[Any]
    bases: list[tuple[int, int]]  # the arguments that are addresses, each with its base
    operations: float


class _Call(NamedTuple):
    function: Callable[..., None]
    arrays: tuple[DeviceView, ...]


class Script:
    """The `Workspace` of this back end. All its buffers lie in one allocation of `scratch_bytes`."""

    def __init__(
        self,
        loader: Loader,
        stages: dict[Signature, LoadedStage],
        counters: int = 0,
        check_cancelled: Callable[[], None] | None = None,
        iterated: Callable[[int], None] = lambda voxels: None,
    ) -> None:
        """With no `counters`, counts are dropped. With `check_cancelled`, it never queues much ahead."""
        self.launches: list[_Launch | _Call] = []
        self.iterated = iterated  # as `Backend.iterated`
        self.kept: set[Any] = set()  # owners of the device memory that the launches point to
        self.scratch_bytes = self._used_bytes = 0
        self._loader, self._stages, self._check_cancelled = loader, stages, check_cancelled
        self._unread_counts = DeviceView(loader.unread_counts.address, (), (), _COUNT)
        self.counts = self.new_array((counters, 2, COUNTERS), _COUNT)

    def allocate(self, size: int) -> DeviceView:
        start, self._used_bytes = self._used_bytes, self._used_bytes + round_up(size, _ALIGNMENT)
        self.scratch_bytes = max(self.scratch_bytes, self._used_bytes)
        return DeviceView(start, (size,), (1,), _BYTE, SCRATCH)

    def view(self, buffer: DeviceView, shape: Shape, dtype: np.dtype) -> DeviceView:
        return DeviceView.contiguous(buffer.address, shape, dtype, SCRATCH)

    def new_array(self, shape: Shape, dtype: np.dtype) -> DeviceView:
        return self.view(self.allocate(math.prod(shape) * dtype.itemsize), shape, dtype)

    def repeated(self, array: DeviceView, shape: Shape) -> DeviceView:
        axes = zip(array.strides, array.shape, shape, strict=True)
        return replace(array, shape=shape, strides=tuple(step if own == n else 0 for step, own, n in axes))

    def apply(
        self, stage: Stage, sources: list[DeviceView], out: DeviceView, origin: Triple, counter: int | None
    ) -> None:
        if self._check_cancelled:
            self._check_cancelled()
        loaded = self._stages[Signature(stage, tuple(each.dtype for each in sources), out.dtype)]
        counted = counter is not None and counter < self.counts.shape[0]
        counts = self.counts[counter,] if counted else self._unread_counts
        with self.temporaries():
            loaded.add_to(self, sources, out, origin, counts)

    @contextlib.contextmanager
    def temporaries(self) -> Iterator[None]:
        """What is allocated within is free again afterwards."""
        used_bytes = self._used_bytes
        yield
        self._used_bytes = used_bytes

    def launch(
        self, kernel: LoadedKernel, grid: Triple, block: Triple, arguments: Sequence[Any], operations: float
    ) -> None:
        """`grid` and `block` are X first. An argument that is a view stands for its address."""
        bases = [(place, each.base) for place, each in enumerate(arguments) if isinstance(each, DeviceView)]
        values = [each.address if isinstance(each, DeviceView) else each for each in arguments]
        self.launches.append(_Launch(kernel, grid, block, values, bases, operations))

    def call(self, function: Callable[..., None], *arrays: DeviceView) -> None:
        """For libraries, and work that depends on voxels: `function(stream, *arrays)` runs in its turn."""
        self.launches.append(_Call(function, arrays))

    def play(self, stream: int, scratch: int, out: int = 0, sources: Sequence[int] = ()) -> None:
        """Queue the launches, with the bases at those addresses."""
        addresses, queued = (0, scratch, out, *sources), 0.0
        for step in self.launches:
            if isinstance(step, _Call):
                placed = (replace(each, address=each.address + addresses[each.base]) for each in step.arrays)
                step.function(stream, *placed)
                continue
            kernel, grid, block, arguments, bases, operations = step
            values = arguments.copy()
            for place, base in bases:
                values[place] += addresses[base]
            self._loader.launch(kernel, grid, block, values, stream)
            if self._check_cancelled:
                if (queued := queued + operations) > LAUNCH_OPERATIONS:
                    self._loader.device.synchronize(stream)
                    queued = 0
                self._check_cancelled()


def in_parts(plan: Plan, out: Block, fill: Callable[[Block], None]) -> None:
    """Call `fill` on the block, or on its halves, and so on, until the GPU has the memory for it."""
    try:
        fill(out)
        return
    except OutOfDeviceMemoryError:
        # Halves much thinner than their halo would save nothing.
        region, halo = out.region, plan.demands[0].halo
        axes = [axis for axis, span in enumerate(region) if len(span) > max(1, halo[axis])]
        if not axes:
            raise
    # An outer axis keeps the copies long.
    longest = max(axes, key=lambda axis: len(region[axis]))
    axis = axes[0] if len(region[axes[0]]) > 4 * halo[axes[0]] else longest
    middle = len(region[axis]) // 2
    for half in region[axis][:middle], region[axis][middle:]:
        in_parts(plan, out.part((*region[:axis], half, *region[axis + 1 :])), fill)
