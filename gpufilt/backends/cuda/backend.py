"""Filters blocks of host memory on a GPU: one upload, all the plan's kernels, one download."""

import contextlib
import functools
import itertools
import math
import os
import queue
import threading
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from gpufilt.backends.base import IN_BLOCKS, Backend, Outcome, Tuning
from gpufilt.backends.cuda.compression.compressor import BATCHES_AT_ONCE, Compressor
from gpufilt.backends.cuda.driver import Device, OutOfDeviceMemoryError
from gpufilt.backends.cuda.families import LoadedStages
from gpufilt.backends.cuda.histogram.launches import count_on_device
from gpufilt.backends.cuda.loading import open_loader
from gpufilt.backends.cuda.script import Script, in_parts
from gpufilt.backends.cuda.staging import Staging
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.evaluation import evaluate
from gpufilt.core.framing import Frames, Framing
from gpufilt.core.histograms import Histogram
from gpufilt.core.plans import Plan
from gpufilt.core.regions import Block, Region, Shape, shape_of, tiles, trailing_box
from gpufilt.core.stages import Deconvolution, Fourier

# Pinning more takes longer than the faster copies win back.
_MOST_PINNED_BYTES = 2**30

_MOST_COUNTED_BYTES = 2**27  # that are on the GPU at a time, for a histogram
_LEAST_SLEEPING_BYTES = 2**22  # a smaller block is back sooner than a sleeping thread wakes


class Lane:
    """What one call of `filter` has to itself. Nothing is made until it is needed."""

    def __init__(self, device: Device) -> None:
        self._device = device

    @functools.cached_property
    def stream(self) -> int:
        return self._device.new_stream()

    @functools.cached_property
    def events(self) -> list[int]:
        """Around the upload, the kernels and the download."""
        return [self._device.new_event() for _ in range(4)]


class CudaBackend(Backend):
    name = "cuda"

    # At the least, one block is on its way up, one in the kernels and one on its way down. More threads
    # help where small blocks are not pinned, up to six on an H100 with 16 cores.
    concurrency = min(max(3, (os.cpu_count() or 1) // 2), 6)
    compressing_concurrency = BATCHES_AT_ONCE

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        self._loader = open_loader(tuning, 0, lambda: self.on_compile())
        self._loader.serves_host = True
        self._stages = LoadedStages(self._loader)
        self.device = device = self._loader.device
        self._staging = Staging(device, tuning.threads)
        self._compressor = Compressor(self._loader, self._staging)
        major, minor = device.capacity.capability
        self.description = (
            f"{device.name}, {device.memory / 2**30:.0f} GiB, compute capability {major}.{minor}"
        )
        self._lanes: queue.LifoQueue[Lane] = queue.LifoQueue()  # a lone thread keeps to one
        self._gathering = threading.Lock()
        for _ in range(self.concurrency):
            self._lanes.put(Lane(device))

    def host_buffer(self, size: int) -> np.ndarray:
        if 0 < size <= _MOST_PINNED_BYTES:
            with self.device.active(), contextlib.suppress(OutOfDeviceMemoryError):
                return self.device.pinned(size)
        return super().host_buffer(size)

    def host_scratch(self, plan: Plan, wanted: Shape, image: Shape) -> int:
        voxel_bytes = max(plan.input_dtype.itemsize, plan.output_dtype.itemsize)
        return self._staging.scratch(math.prod(plan.demands[0].largest(wanted, image)) * voxel_bytes)

    def prepare(self, plan: Plan) -> Outcome:
        with self.device.active():
            stages = [loaded for loaded in self._stages.of(plan).values() if loaded.variant]
        outcome = Outcome(seconds={"compile": self._loader.take_load_seconds()}, variant=self.tuning.variant)
        if stages:
            outcome.variant, outcome.tile = stages[0].variant, stages[0].tile
        if any(loaded.variant != self.tuning.variant for loaded in stages):
            outcome.warnings = ("no tile of this window fits in shared memory, so the global kernels ran",)
        for node in plan.signatures.values():
            if isinstance(node.stage, Fourier | Deconvolution):
                outcome.methods[node.step] = "fft"
        return outcome

    def filter(self, plan: Plan, sources: Sequence[Block], out: Block) -> Outcome:
        outcome = self.prepare(plan)
        with self.device.active():
            with contextlib.suppress(OutOfDeviceMemoryError), self._take_lanes(1) as lane:
                self._filter_at_once(plan, sources, out, lane, outcome)
                return outcome
            with self._take_lanes(self.concurrency) as lane:  # the other calls have then freed their memory
                in_parts(plan, out, lambda part: self._filter_at_once(plan, sources, part, lane, outcome))
        return outcome

    def count(self, histogram: Histogram, voxels: np.ndarray) -> np.ndarray:
        counts, source = (
            np.zeros(histogram.shape(voxels.dtype), np.int64),
            Block.of_whole(np.atleast_1d(voxels)),
        )
        if not voxels.size:
            return counts
        device, piece_shape = self.device, trailing_box(source.image, _MOST_COUNTED_BYTES // voxels.itemsize)
        with device.active(), self._take_lanes(1) as lane:
            address = device.allocate(math.prod(piece_shape) * voxels.itemsize, lane.stream)
            try:
                for piece in tiles(source.region, piece_shape):
                    self.check_cancelled()
                    self._staging.upload(address, source, piece, lane.stream)
                    uploaded = DeviceView.contiguous(address, shape_of(piece), voxels.dtype)
                    counts += count_on_device(self._loader, histogram, uploaded, lane.stream)
            finally:
                device.free(address, lane.stream)
                device.synchronize(lane.stream)  # no copy may outlive the caller's array
        return counts

    def prepare_to_compress(self, dtype: np.dtype) -> None:
        if self._compressor.is_usable:
            self._compressor.load(dtype)

    def compress(
        self, voxels: np.ndarray, chunks: Sequence[Region], framing: Framing
    ) -> Generator[Frames | None]:
        if not self._compressor.is_usable:
            return super().compress(voxels, chunks, framing)
        return self._compressor.compress(voxels, chunks, framing)

    def compressing_scratch(self, block_bytes: int) -> int:
        return self._compressor.scratch(block_bytes)

    @contextlib.contextmanager
    def _take_lanes(self, count: int) -> Iterator[Lane]:
        with contextlib.ExitStack() as stack:
            with self._gathering:
                for _ in range(count):
                    lane = self._lanes.get()
                    stack.callback(self._lanes.put, lane)
            yield lane

    def _filter_at_once(
        self, plan: Plan, sources: Sequence[Block], out: Block, lane: Lane, outcome: Outcome
    ) -> None:
        """Fill `out`, and add to the outcome."""
        device, stream, events = self.device, lane.stream, lane.events
        regions = plan.regions(out.region, sources[0].image)
        script = Script(
            self._loader, self._stages.of(plan), len(plan.counted), self.check_cancelled, self.iterated
        )
        uploaded = {}
        for place, image in plan.sources.items():
            voxels = script.new_array(shape_of(regions[image]), plan.dtype_of(image))
            uploaded[place] = Block(voxels, regions[image], sources[place].image)
        result = script.new_array(shape_of(out.region), plan.output_dtype)
        on_device = [uploaded.get(place, source) for place, source in enumerate(sources)]
        evaluate(self._stages.fused(plan), on_device, out._replace(voxels=result), script)
        counts = np.zeros(script.counts.shape, script.counts.dtype)

        scratch = device.allocate(script.scratch_bytes, stream)
        try:
            device.clear(scratch + script.counts.address, counts.nbytes, stream)
            device.record(events[0], stream)
            for place, block in uploaded.items():
                self._staging.upload(scratch + block.voxels.address, sources[place], block.region, stream)
            device.record(events[1], stream)
            script.play(stream, scratch)
            device.record(events[2], stream)
            self._staging.download(out, scratch + result.address, stream)
            device.record(events[3], stream)
            if out.voxels.nbytes >= _LEAST_SLEEPING_BYTES:
                device.sleep_until_done(stream)  # which leaves the core to the codecs
            device.download(counts, scratch + script.counts.address, stream)
        finally:
            device.free(scratch, stream)
            device.synchronize(stream)  # no copy may outlive the caller's arrays
        if plan.splits_volumes(shape_of(out.region), sources[0].image):
            outcome.notes = (IN_BLOCKS,)
        outcome.counts += plan.counts(counts.sum(axis=2))
        for phase, pair in zip(("upload", "kernel", "download"), itertools.pairwise(events), strict=True):
            outcome.seconds[phase] = outcome.seconds.get(phase, 0) + device.seconds_between(*pair)
