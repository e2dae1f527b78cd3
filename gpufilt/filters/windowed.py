"""The options of filters that work on the voxels under a footprint."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpufilt.errors import OptionError, choose
from gpufilt.filters.base import Filter
from gpufilt.filters.options import option
from gpufilt.filters.weights import WeightsFile, read_footprint

if TYPE_CHECKING:
    from numpy import ndarray
    from numpy.typing import ArrayLike

    from gpufilt.stencils.extents import Extent, ExtentLike, WindowAxes


class Windowed(Filter):
    size: ExtentLike | None = option(
        3, "EXTENT", "The window's width: N, YxX, ZxYxX, or as in 0.5um.", positional=True
    )
    footprint: str | ArrayLike = option(
        "box",
        "box|ball|FILE",
        "The window's shape, or weights that are not 0 inside it.",
        read=read_footprint,
    )

    def check(self) -> None:
        from gpufilt.stencils import footprints

        sides = self._extent().window(self.any_axes(), "the window")
        if not isinstance(self.footprint, str):
            was_typed = isinstance(self.size, str) and isinstance(self.footprint, WeightsFile)
            if was_typed or str(self.size) not in ("3", "None"):
                raise OptionError(
                    "a footprint that is given voxel by voxel has its own size", "Leave out --size"
                )
            footprints.from_array(self.footprint)
        elif choose(self.footprint, footprints.SHAPES, "--footprint") == "ball":
            footprints.check_ball(sides)

    def window(self, axes: WindowAxes) -> ndarray:
        """Boolean, and true inside."""
        from gpufilt.stencils import footprints

        if not isinstance(self.footprint, str):
            footprint = footprints.from_array(self.footprint)
            return footprint.transpose(axes.order_for(footprint.shape)).copy()
        sides = self._extent().window(axes, "the window")
        return footprints.ball(sides) if self.footprint == "ball" else footprints.box(sides)

    def _extent(self) -> Extent:
        from gpufilt.stencils.extents import Extent

        return Extent.parse_window(3 if self.size is None else self.size, "size")


def describe(footprint: ndarray) -> tuple[str, ...]:
    return () if footprint.all() else (f"{footprint.sum():,} of them inside",)
