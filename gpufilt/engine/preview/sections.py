"""The middle XY and XZ sections for a preview, sampled from the stream at the size they are drawn at."""

import functools
import math

import numpy as np

from gpufilt.engine.blocks import Taker
from gpufilt.formats import ImageInfo
from gpufilt.stencils.regions import Block

LONGEST_SIDE = 512  # pixels

_Grid = tuple[np.ndarray, ...]  # sorted positions along each axis of the image
_Sample = tuple[int, tuple[slice, ...], np.ndarray]  # a section, a place in its grid, and the voxels there


class Sections:
    """Of the first time point and channel. Each is `2 x rows x columns x colours`: before, after."""

    def __init__(self, info: ImageInfo) -> None:
        self.info = info
        x_spacing = info.voxel_size.get("X") or info.voxel_size.get("Y") or 1.0
        spacing = {axis: info.voxel_size.get(axis, x_spacing) for axis in "ZYX"}
        zoom = LONGEST_SIDE / max(info.size(axis) * spacing[axis] / x_spacing for axis in "ZYX")
        zoom = math.floor(zoom) or zoom  # whole pixels to a voxel, or noise would show a grid
        self.pixels_per_micrometre = zoom / x_spacing if "X" in info.voxel_size else None
        self._z, self._y, self._x = (
            _sampled(info.size(axis), zoom * spacing[axis] / x_spacing) for axis in "ZYX"
        )
        self.middle_z, self.middle_y = info.size("Z") // 2, info.size("Y") // 2

        colours = [sample for sample in range(info.size("S")) if sample not in info.alpha]
        self._samples = colours if len(colours) == 3 else colours[:1]
        self.xy = np.zeros((2, len(self._y), len(self._x), len(self._samples)))
        self.xz = np.zeros((2, len(self._z), len(self._x), len(self._samples)))
        self._grids, self._views = zip(*self._probes(), strict=True)

    def sampler(self) -> Taker:
        return functools.partial(_samples, self._grids)

    def fill(self, samples: list[_Sample]) -> None:
        for number, place, voxels in samples:
            self._views[number][:, *place] = voxels

    def _probes(self) -> list[tuple[_Grid, np.ndarray]]:
        """Each section's grid, and a view of it along the image's axes."""
        sections = [
            ([self.middle_z], self._y, self.xy[:, None]),
            (self._z, [self.middle_y], self.xz[:, :, None]),
        ]
        order = [
            1 + place for place in sorted(range(4), key=lambda place: self.info.axes.find("ZYXS"[place]))
        ]
        probes = []
        for z, y, section in sections[: 1 + ("Z" in self.info.axes)]:
            positions = {"Z": z, "Y": y, "X": self._x, "S": self._samples}
            grid = tuple(np.asarray(positions.get(axis, [0])) for axis in self.info.axes)
            probes.append((grid, section.transpose(0, *order).reshape(2, *map(len, grid))))
        return probes


def _samples(grids: tuple[_Grid, ...], before: Block, after: Block) -> list[_Sample]:
    samples = []
    for number, grid in enumerate(grids):
        axes = list(zip(grid, after.region, strict=True))
        place = tuple(slice(*np.searchsorted(positions, (span.start, span.stop))) for positions, span in axes)
        index = np.ix_(
            *(positions[part] - span.start for (positions, span), part in zip(axes, place, strict=True))
        )
        if all(positions.size for positions in index):
            samples.append((number, place, np.stack([before.voxels[index], after.voxels[index]])))
    return samples


def _sampled(length: int, zoom: float) -> np.ndarray:
    """The voxel under each pixel's centre. Averaging would hide the noise that a preview is there to show."""
    pixels = max(1, round(length * zoom))
    return (2 * np.arange(pixels) + 1) * length // (2 * pixels)
