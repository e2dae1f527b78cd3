"""Extents as users type them (`3`, `1x5x5`, `0.5um`), and the voxels that they become."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gpufilt.errors import InputError, OptionError
from gpufilt.stencils.limits import check_window
from gpufilt.stencils.plans import ANY_AXIS
from gpufilt.stencils.types import Triple
from gpufilt.stencils.units import SMALLEST_SPACING, Quantity

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_EXTENT = re.compile(rf"({_NUMBER}(?: *x *{_NUMBER}){{0,2}}) *([^\W\d]*)")

ExtentLike = int | str | tuple[int, ...] | list[int]


@dataclass
class WindowAxes:
    """The one to three axes that a window spans. Windows have three sides, of which theirs are the last."""

    along: str
    spacing: Mapping[str, float]  # micrometres, where it is known
    flat_because: str = ""  # why Z is not among them, and the way out
    warnings: list[str] = field(default_factory=list)

    @property
    def spans(self) -> tuple[bool, ...]:
        return tuple(letter != ANY_AXIS for letter in self.along.rjust(3, ANY_AXIS))

    @property
    def letters(self) -> str:
        """Of a window's three sides. One in 2D may have a side along Z too, if that is 1."""
        return "ZYX" if self.along == "YX" else self.along.rjust(3, ANY_AXIS)

    def position_of(self, axis: str) -> int:
        return self.letters.index(axis)

    def check(self, window: tuple[int, ...], what: str) -> None:
        if window[0] > 1 and self.along == "YX":
            raise InputError(
                f"{what} is {window[0]} planes deep, but this image is filtered in 2D",
                f"Use a window that is one plane deep{self.flat_because}",
            )


@dataclass(frozen=True)
class Extent:
    """One value for every axis, or one each for the last two or three."""

    values: tuple[float, ...]
    physical: bool  # micrometres, not voxels

    @classmethod
    def parse(cls, typed: ExtentLike, what: str) -> "Extent":
        text = "x".join(map(str, np.atleast_1d(np.asarray(typed, object))))
        match = _EXTENT.fullmatch(text.strip().lower().replace("×", "x"))
        scale = match and (Quantity(1, match[2]).micrometres if match[2] else 1.0)
        if not match or not scale:
            raise OptionError(
                f"{what} '{text}' is not an extent",
                "Write N, YxX or ZxYxX in voxels, or a length such as 0.5um or 200nm",
            )
        return cls(tuple(float(number) * scale for number in match[1].split("x")), bool(match[2]))

    @classmethod
    def parse_window(cls, typed: ExtentLike, what: str) -> "Extent":
        extent = cls.parse(typed, what)
        if extent.physical:
            if max(extent.values) == 0:
                raise OptionError(f"{what} '{typed}' has no length")
            return extent
        check_window(extent.values)
        if not all(value >= 1 and value.is_integer() for value in extent.values):
            raise OptionError(
                f"{what} '{typed}' is not a whole number of voxels, 1 or more",
                "Give a length its unit, as in 0.5um",
            )
        return extent

    def in_voxels(self, axes: WindowAxes) -> tuple[float, ...]:
        """Three sides in voxels, unrounded; 0 along an axis that the extent does not span."""
        values = (0.0, 0.0, *(self.values * len(axes.along) if len(self.values) == 1 else self.values))[-3:]
        if not self.physical:
            return values
        return tuple(map(_length_in_voxels, values, map(axes.spacing.get, axes.letters), axes.letters))

    def window(self, axes: WindowAxes, what: str) -> Triple:
        """The window's voxel counts. A length goes to the nearest odd count, ties upward."""
        counts = self.in_voxels(axes)
        check_window(counts if not self.physical else tuple(count - 1 for count in counts))
        depth, height, width = window = tuple(
            2 * math.floor(count / 2) + 1 if self.physical else max(1, int(count)) for count in counts
        )
        check_window(window)
        axes.check(window, what)
        self.check_effect(window, axes)
        return depth, height, width

    def check_effect(self, window: tuple[int, ...], axes: WindowAxes) -> None:
        if self.physical and max(window) == 1:
            axes.warnings.append("At this voxel size the window is one voxel, so nothing is filtered")


def _length_in_voxels(length: float, spacing: float | None, axis: str) -> float:
    if length == 0:
        return 0.0
    if spacing is None or not SMALLEST_SPACING <= spacing < math.inf:
        raise InputError(
            f"a length was given, but the voxel size along {axis} is unknown",
            "Say it with --voxel-size, as in 0.5x0.1x0.1um, or give the extent in voxels",
        )
    # Six digits, so that 0.6 / 0.1 is 6 and not 5.999...
    return float(f"{length / spacing:.6g}")


def parse_voxel_size(typed: str | tuple[float, ...]) -> dict[str, float]:
    """Micrometres by axis, from text with a unit or from numbers in micrometres."""
    text = typed if isinstance(typed, str) else "x".join(map(str, np.atleast_1d(typed))) + "um"
    problem = OptionError(f"'{text}' is not a voxel size", "Write ZxYxX with a unit, as in 0.5x0.1x0.1um")
    try:
        extent = Extent.parse(text, "voxel size")
    except OptionError:
        raise problem from None
    if not extent.physical or not all(SMALLEST_SPACING <= value < math.inf for value in extent.values):
        raise problem
    values = [float(f"{value:.12g}") for value in extent.values] * (3 if len(extent.values) == 1 else 1)
    return dict(zip("ZYX"[-len(values) :], values, strict=True))


def parse_tile(typed: ExtentLike) -> tuple[int, ...]:
    """The one, two or three voxel counts of a thread block's tile."""
    problem = OptionError(f"'{typed}' is not a tile", "Write N, YxX or ZxYxX in voxels, as in 8 or 32x8x64")
    try:
        extent = Extent.parse(typed, "tile")
    except OptionError:
        raise problem from None
    if extent.physical or not all(value >= 1 and value.is_integer() for value in extent.values):
        raise problem
    return tuple(map(int, extent.values))
