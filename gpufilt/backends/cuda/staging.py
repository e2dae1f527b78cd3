"""Copies between blocks in host memory and contiguous arrays on the GPU."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from gpufilt.backends.cuda.driver import Device
from gpufilt.stencils.regions import Block, Region, shape_of, tiles, whole, within

STAGING_BYTES = 8 * 2**20
_LEAST_PINNED_BYTES = 2**20  # a smaller copy would not win back the time that pinning takes


def staging_bytes(block_bytes: int) -> int:
    """The size of the buffer that such a block may pass through."""
    return block_bytes if block_bytes < _LEAST_PINNED_BYTES else STAGING_BYTES


class Lane:
    """What one call of `filter` has to itself. Nothing is made until it is needed.

    The GPU reads and writes only pinned memory at full speed. Other voxels pass through the lane's own pinned
    buffer, piece by piece. The calling thread does that copy, so several lanes keep the bus busy.
    """

    def __init__(self, device: Device) -> None:
        self._device = device

    @functools.cached_property
    def stream(self) -> int:
        return self._device.new_stream()

    @functools.cached_property
    def events(self) -> list[int]:
        """Around the upload, the kernels and the download."""
        return [self._device.new_event() for _ in range(4)]

    @functools.cached_property
    def _pinned(self) -> np.ndarray:
        return self._device.pinned(STAGING_BYTES)

    def upload(self, address: int, source: Block, region: Region) -> None:
        laps = list(tiles(region, source.image))
        if len(laps) == 1 and self._travels_as_it_is(voxels := source.view(region)):
            self._device.upload(address, voxels, self.stream)
            return
        for piece, staged, place in self._pieces(address, region, source.voxels.dtype):
            for lap in tiles(piece, source.image):
                staged[within(lap, piece)] = source.view(lap)
            self._device.upload(place, staged, self.stream)
            self._device.synchronize(self.stream)

    def download(self, out: Block, address: int) -> None:
        if self._travels_as_it_is(out.voxels):
            self._device.download(out.voxels, address, self.stream)
            return
        for piece, staged, place in self._pieces(address, out.region, out.voxels.dtype):
            self._device.download(staged, place, self.stream)
            self._device.synchronize(self.stream)
            out.part(piece).voxels[...] = staged

    def _travels_as_it_is(self, voxels: np.ndarray) -> bool:
        is_small = voxels.nbytes < _LEAST_PINNED_BYTES
        return voxels.flags.c_contiguous and (is_small or self._device.is_pinned(voxels))

    def _pieces(
        self, address: int, region: Region, dtype: np.dtype
    ) -> Iterator[tuple[Region, np.ndarray, int]]:
        """Parts that follow each other in the device's array: each with its buffer and its address."""
        shape, room = shape_of(region), STAGING_BYTES // dtype.itemsize
        size = staging_bytes(math.prod(shape) * dtype.itemsize)
        buffer = self._pinned if size == STAGING_BYTES else np.empty(size, np.uint8)
        step = tuple(max(1, room // math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        for part in tiles(whole(shape), step):
            piece = tuple(span[own.start : own.stop] for span, own in zip(region, part, strict=True))
            staged = np.ndarray(shape_of(part), dtype, buffer)
            yield piece, staged, address
            address += staged.nbytes
