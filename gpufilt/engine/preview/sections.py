"""The XY and XZ sections of one image, sampled from its blocks at the size that they are drawn at."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from gpufilt.backends.base import Backend
from gpufilt.core.regions import Block, Region
from gpufilt.engine.blocks import Consumer
from gpufilt.formats import ImageInfo

LONGEST_SIDE = 512  # pixels
MOST_CHANNELS = 12

_Grid = tuple[np.ndarray, ...]  # sorted positions along each axis of the image
_Sample = tuple[int, tuple[slice, ...], np.ndarray]  # a section, a place in its grid, and the voxels there


class Sections:
    """Each is `rows x columns x layers`. The layers are channels, or RGB's colours.

    They cross at `at`, or else in the middle of the `wanted` part, at its first time point. They are drawn
    no larger than those `beside` them, so that an object has one size in both.
    """

    def __init__(
        self, info: ImageInfo, wanted: Region, at: Mapping[str, int], beside: "Sections | None" = None
    ) -> None:
        self.info = info
        spans = {"Z": range(1), "C": range(1), "S": range(1)} | dict(zip(info.axes, wanted, strict=True))
        self.place = {
            axis: at.get(axis, span[len(span) // 2] if axis in "ZY" else span.start)
            for axis, span in spans.items()
        }
        colours = [sample for sample in spans["S"] if sample not in info.alpha]
        self.is_rgb = len(colours) == 3 and "S" not in at
        self.layers = colours if self.is_rgb else [at["C"]] if "C" in at else list(spans["C"][:MOST_CHANNELS])
        self.has_xz = len(spans["Z"]) > 1

        x_spacing = info.voxel_size.get("X") or info.voxel_size.get("Y") or 1.0
        aspect = {axis: info.voxel_size.get(axis, x_spacing) / x_spacing for axis in "ZYX"}
        shown = "ZYX" if self.has_xz else "YX"
        zoom = LONGEST_SIDE / max(len(spans[axis]) * aspect[axis] for axis in shown)
        if beside and beside.pixels_per_micrometre and "X" in info.voxel_size:
            zoom = min(zoom, round(beside.pixels_per_micrometre * x_spacing, 9))
        zoom = math.floor(zoom) or zoom  # whole pixels to a voxel, or noise would show a grid
        self.pixels_per_micrometre: float | None = zoom / x_spacing if "X" in info.voxel_size else None
        sampled = {axis: _sampled(spans[axis], zoom * aspect[axis]) for axis in shown}

        layer_axis = "S" if self.is_rgb else "C"
        self.pictures: list[np.ndarray] = []  # XY, and then XZ if there is one
        self._grids, self._views = [], []
        for rows in "YZ" if self.has_xz else "Y":
            self.pictures.append(np.zeros((len(sampled[rows]), len(sampled["X"]), len(self.layers))))
            positions = {rows: sampled[rows], "X": sampled["X"], layer_axis: self.layers}
            order = np.argsort([info.axes.find(each) for each in positions])
            grid = tuple(np.asarray(positions.get(each, [self.place[each]])) for each in info.axes)
            self._grids.append(grid)
            self._views.append(self.pictures[-1].transpose(*order).reshape(*map(len, grid)))

        # What must be filtered for them alone. Where they cross, the voxels are listed once.
        plane = {axis: range(place, place + 1) for axis, place in self.place.items()}
        plane |= {"X": spans["X"], layer_axis: range(self.layers[0], self.layers[-1] + 1)}
        z, depth = self.place["Z"], spans["Z"]
        parts = {"Y": spans["Y"]}, {"Z": range(depth.start, z)}, {"Z": range(z + 1, depth.stop)}
        self.regions = [
            tuple((plane | part)[axis] for axis in info.axes) for part in parts if all(part.values())
        ]

    def consumer(self, of_source: bool = False) -> Consumer:
        """Fills them from a pass's result, or from its source."""
        return Consumer(functools.partial(_samples, self._grids, of_source), self._fill)

    def _fill(self, samples: list[_Sample]) -> None:
        for number, place, voxels in samples:
            self._views[number][place] = voxels


def _samples(
    grids: list[_Grid], of_source: bool, before: Block, after: Block, backend: Backend
) -> list[_Sample]:
    voxels, samples = before.view(after.region) if of_source else after.voxels, []
    for number, grid in enumerate(grids):
        axes = list(zip(grid, after.region, strict=True))
        place = tuple(slice(*np.searchsorted(positions, (span.start, span.stop))) for positions, span in axes)
        index = np.ix_(
            *(positions[part] - span.start for (positions, span), part in zip(axes, place, strict=True))
        )
        if all(positions.size for positions in index):
            samples.append((number, place, voxels[index]))
    return samples


def _sampled(span: range, zoom: float) -> np.ndarray:
    """The voxel under each pixel's centre. Averaging would hide the noise that a preview is there to show."""
    pixels = max(1, round(len(span) * zoom))
    return span.start + (2 * np.arange(pixels) + 1) * len(span) // (2 * pixels)
