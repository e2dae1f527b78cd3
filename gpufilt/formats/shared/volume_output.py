"""What the writers of a header and one array share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpufilt.core.regions import Region, Shape, shape_of, tiles, trailing_box, within
from gpufilt.formats.shared.atomic import BulkFile
from gpufilt.formats.shared.gzipped import STEP_BYTES, write_gzipped
from gpufilt.formats.shared.image import ImageInfo
from gpufilt.formats.shared.placement import Placement
from gpufilt.formats.shared.sink import ENCODER_MEMORY, RawOutput, WriteRegion, display_losses, write_runs
from gpufilt.messages import Message


@dataclass(frozen=True, kw_only=True)
class VolumeOutput(RawOutput):
    header: bytes
    order: str  # the image's axes, as the file has them
    stored: np.dtype
    packs_header: bool = False  # if it is compressed

    def write_header(self, file: BinaryIO) -> int:
        return file.write(self.header)

    @property
    def voxel_bytes(self) -> int:
        return self.stored.itemsize

    def memory(self, chunk_shape: Shape) -> int:
        if self.options.is_compressed:
            return STEP_BYTES + self.options.threads * ENCODER_MEMORY * 3 // 4
        return STEP_BYTES

    @contextmanager
    def encode(self, file: BinaryIO) -> Iterator[WriteRegion]:
        if not self.options.is_compressed:
            with super().encode(file) as write:
                yield write
            return
        # Blocks come in any order, and a stream has only one.
        plain = Path(file.name).with_suffix(".plain.partial")
        try:
            with BulkFile(plain) as filling, super().encode(filling) as write:
                yield write
            with plain.open("rb") as filled:
                filled.seek(0 if self.packs_header else self.write_header(file))
                write_gzipped(filled, file, self.options.threads)
        finally:
            plain.unlink(missing_ok=True)

    def write_voxels(self, file: BinaryIO, offset: int, region: Region, voxels: np.ndarray) -> None:
        if (self.order, self.stored) == (self.info.axes, voxels.dtype):
            super().write_voxels(file, offset, region, voxels)
            return
        order = [self.info.axes.index(axis) for axis in self.order]
        shape = tuple(map(self.info.size, self.order))
        region, voxels = tuple(region[axis] for axis in order), voxels.transpose(order)
        step = trailing_box(shape_of(region), STEP_BYTES // self.stored.itemsize)
        for part in tiles(region, step, from_corner=True):
            values = np.ascontiguousarray(voxels[within(part, region)], self.stored)
            write_runs(file, offset, shape, part, values)


def losses(info: ImageInfo, holder: str, read_axes: str) -> list[str]:
    """`read_axes` are those that the file will be read with."""
    found = display_losses(info, holder)
    if read_axes != info.axes:
        found.insert(0, f"{holder} cannot hold the axes {info.axes}: it reads back as {read_axes}")
    return found


def placement_of(info: ImageInfo) -> Placement:
    """That of the input after any change of shape, or else one made of the voxel size and the origin."""
    metadata = info.metadata
    if metadata.placement:
        return metadata.placement.following(metadata.spacing, metadata.axis_maps)
    steps, origin = {}, {}
    for axis in "XYZ":
        steps[axis], origin[axis] = metadata.step_and_start(axis)
    return Placement.along_axes(steps, origin, metadata.spacing)


def invented_sizes(info: ImageInfo, holder: str, placement: Placement) -> list[str]:
    """The warning of a format whose voxel size is known along all axes or along none."""
    unknown = [axis for axis in "ZYX" if axis in info.axes and axis not in info.voxel_size]
    if not (unknown and placement.unit):
        return []
    step = np.linalg.norm(placement.affine[:, "XYZ".index(unknown[0])])
    return [
        Message(
            "{holder} cannot leave the size along {axes} unknown: "
            "it says {size}, unless {--voxel-size} gives another",
            holder=holder,
            axes=" and ".join(unknown),
            size=f"{step:g} {placement.unit}",
        )
    ]
