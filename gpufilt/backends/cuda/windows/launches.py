"""The loaded kernels of a stage with a window, and the launches that cover a stack of volumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpufilt.backends.cuda.loading import TABLE_REACH, LoadedKernel, Loader
from gpufilt.backends.cuda.script import LAUNCH_OPERATIONS, Script
from gpufilt.backends.cuda.specs import Inline
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.fitting import Fit
from gpufilt.backends.cuda.windows.scheduling import Scheduler, Step
from gpufilt.backends.cuda.windows.specs import stack_numbers
from gpufilt.backends.cuda.windows.stepping import March, Then
from gpufilt.backends.layouts import ZYX
from gpufilt.core.plans import Signature
from gpufilt.core.regions import Region, Shape, reached, shape_of, tile_count, tiles, whole, within
from gpufilt.core.stages import Copy, Local, Zero
from gpufilt.core.types import Triple

_GRID_LIMITS = (65535, 65535, 2**31 - 1)
LEAST_FITTED_VOXELS = 2**24  # of an output that is worth compiling a tile for its shape
_LEAST_LONE_VOXELS = 2**24  # of a volume that fills the GPU without the rest of its stack
_MOST_COLOURS = 4  # that are never parted into different launches
_MOST_TILES = 2**25  # of a launch: with all their layers and colours, they still fit along a grid's X


class LoadedWindow:
    def __init__(
        self, kind: type[Scheduler], signature: Signature, loader: Loader, then: Then | None = None
    ) -> None:
        stage, (source,), target = signature
        self._loader, self._tuning, self._then = loader, loader.tuning, then
        is_plain = isinstance(stage, Copy | Zero | Local)  # a margin is too thin for a tile
        if isinstance(stage, Copy | Zero):
            stage = stage.as_window()
        self._scheduler = kind(stage, source.name, target.name, loader.device.capacity)
        if is_plain:
            self._tuning = replace(self._tuning, variant="global")
        self._usual = self._scheduler.schedule(self._tuning)
        self._loaded = {(False, Fit()): self._load(self._usual)}
        self.tile = self._usual[0].tile
        self.variant = None if is_plain else "tiled" if self.tile else "global"

    def _load(self, schedule: list[Step]) -> list["LoadedStep"]:
        *steps, last = schedule
        if self._then:
            last = replace(last, spec=replace(last.spec, then=self._then))  # type: ignore[call-arg]
        return [LoadedStep(step, self._loader) for step in (*steps, last)]

    def _steps_for(self, source: DeviceView, out: DeviceView, *others: DeviceView) -> list["LoadedStep"]:
        """Kernels for unusual layouts are loaded when those turn up."""
        far, fit = is_far(self._usual, *(each[0,] for each in (source, out, *others))), Fit()
        is_large = math.prod(out.shape) >= LEAST_FITTED_VOXELS and not self._loader.serves_host
        if is_large and _marches(self._usual) and not self._tuning.tile:
            fit = Fit.of(out.shape[1:])
        if fit.planes:  # the march may then run along Y
            far = far or max(each.reach(1, 2, 3) for each in (source, out, *others)) >= 2**31
        if (far, fit) not in self._loaded:
            schedule = replace(self._scheduler, far=far, fit=fit).tiled() if fit != Fit() else None
            if not schedule or not _marches(schedule):
                schedule = replace(self._scheduler, far=far).schedule(self._tuning)
            self._loaded[far, fit] = self._load(schedule)
        return self._loaded[far, fit]

    def add_to(
        self, script: Script, sources: list[DeviceView], out: DeviceView, origin: Triple, counts: DeviceView
    ) -> None:
        source, *others = sources
        steps = self._steps_for(source, out, *others)
        count, shape = out.shape[0], source.shape[1:]
        for done, step in enumerate(steps[:-1], 1):
            # Store just the part that later steps read, and address it as if it were the whole volume.
            region = _read_by([each.step for each in steps[done:]], origin, out.shape[1:], shape)
            between = script.new_array((count, *shape_of(region)), np.dtype(step.step.spec.ends.target))
            step.add_to(script, source, between, [span.start for span in region], counts)
            source = between[slice(0, count), *within(whole(shape), region)]
        steps[-1].add_to(script, source, out, list(origin), counts, others)


def _marches(steps: list[Step]) -> bool:
    return all(isinstance(step.spec, March) for step in steps)


def _read_by(steps: list[Step], origin: Triple, size: Shape, shape: Shape) -> Region:
    region = []
    for axis, (start, side, length) in enumerate(zip(origin, size, shape, strict=True)):
        reach = max(step.part.window[axis] for step in steps) // 2
        span = reached(range(start, start + side), reach, length, steps[0].part.mode == "wrap")
        region.append(span if span.start >= 0 and span.stop <= length else range(length))
    return tuple(region)


def is_far(steps: list[Step], source: DeviceView, *others: DeviceView) -> bool:
    """Whether the stride along a march, or a thread's offsets across it, may not fit 32 bits."""
    arrays = source, *others
    if max(math.prod(source.shape), *(each.reach(0, 1, 2) for each in arrays)) < 2**31:
        return False
    if [step.axes for step in steps] != [ZYX]:
        return True  # a flat window, or a flat part of one, marches along Y
    return any(max(each.reach(1, 2), abs(each.strides[0])) >= 2**31 for each in arrays)


class LoadedStep:
    def __init__(self, step: Step, loader: Loader) -> None:
        spec, device = step.spec, loader.device
        self.step, self._loader = step, loader
        self._kernels = {loader.serves_host: loader.kernel(replace(spec, takes_stacks=loader.serves_host))}
        self._multiprocessors = device.capacity.multiprocessors
        slowness = device.capacity.float64_slowness if spec.ends.work == "float64" else 1
        self._operations = slowness * spec.operations(step.part)
        operand = spec.operand_values(step.part, step.axes)
        self._constant = None if isinstance(spec.operand, Inline) else device.constant(operand)
        self._operand = self._constant.address if self._constant else operand.tobytes()
        self._numbers = spec.ends.numbers(step.part)

    def _kernel(self, takes_stacks: bool) -> LoadedKernel:
        if takes_stacks not in self._kernels:
            self._kernels[takes_stacks] = self._loader.kernel(
                replace(self.step.spec, takes_stacks=takes_stacks)
            )
        return self._kernels[takes_stacks]

    def add_to(
        self,
        script: Script,
        source: DeviceView,
        out: DeviceView,
        origin: list[int],
        counts: DeviceView,
        others: Sequence[DeviceView] = (),
    ) -> None:
        spec, part, axes = self.step.spec, self.step.part, self.step.axes
        borders = [self._loader.border_table(length, part.mode) for length in source.shape[1:]]
        script.kept.update(borders)
        tables = [
            borders[axis].address + 4 * (TABLE_REACH + origin[axis] - part.anchor[axis]) for axis in axes
        ]
        order = 0, *(1 + axis for axis in axes)
        source, out, *others = (each.transpose(*order) for each in (source, out, *others))
        tile, block = spec.geometry(out.shape[1:], self.step.tile_depth)
        stack_strides = [each.strides[0] for each in (source, out, *others)]
        # Colours share their cache lines, so their thread blocks take turns, and run at the same time.
        are_interleaved = any(
            abs(each.strides[0]) < max(map(abs, each.strides[1:])) for each in (source, out)
        )
        together = min(out.shape[0], _MOST_COLOURS) if are_interleaved else 1
        most_voxels, least_tiles = LAUNCH_OPERATIONS / self._operations, self._multiprocessors
        volume_voxels = math.prod(out.shape[1:])
        is_stack = out.shape[0] > 1 and (are_interleaved or volume_voxels < _LEAST_LONE_VOXELS)
        takes_stacks = is_stack or self._loader.serves_host
        kernel, most_volumes = self._kernel(takes_stacks), out.shape[0] if takes_stacks else 1
        for volumes, *box in boxes(out.shape, (together, *tile), most_volumes, most_voxels, least_tiles):
            target = out[within((volumes, *box), whole(out.shape))]
            slots = None if self._loader.tuning.tile else max(1, kernel.resident_blocks // len(volumes))
            (across, down, deep), layers = spec.grid(target.shape[1:], tile, slots)
            indices = [table + 4 * span.start for table, span in zip(tables, box, strict=True)]
            reads = source[volumes.start,], *indices, *source.strides[1:], part.cval
            writes = target, counts, *target.strides[1:], *target.shape[1:], *layers, *self._numbers
            corner = volumes.start, *(span.start // side for span, side in zip(box, spec.grain, strict=True))
            further = [value for each in others for value in (each[corner], *each.strides[1:])]
            stack = *stack_numbers(len(volumes), across, are_interleaved), *stack_strides
            arguments = *reads, *writes, *further, *stack, self._operand
            operations = math.prod(target.shape) * self._operations
            script.launch(kernel, (across * len(volumes), down, deep), block, arguments, operations)


def boxes(
    shape: Shape, tile: Shape, most_volumes: int, most_voxels: float, least_tiles: int
) -> Iterator[Region]:
    """Whole tiles that cover a stack of that shape, in boxes that one launch may take."""
    limits = most_volumes, *_GRID_LIMITS
    size = [min(length, side * limit) for length, side, limit in zip(shape, tile, limits, strict=True)]
    most_voxels = max(most_voxels, least_tiles * math.prod(map(min, tile, shape)))  # fewer take no less time
    for axis in range(len(shape)):
        if (excess := max(math.prod(size) / most_voxels, tile_count(tuple(size), tile) / _MOST_TILES)) > 1:
            size[axis] = min(size[axis], max(1, int(size[axis] / excess) // tile[axis]) * tile[axis])
    return tiles(whole(shape), tuple(size))
