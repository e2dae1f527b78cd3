"""What every filter has: the options of a step, and a way to become nodes of a plan."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from gpufilt.filters.options import Declared, choice, number, option, real, switch
from gpufilt.filters.weights import WeightsFile

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpufilt.filters.lowering import Lowering

_MODES = ("reflect", "mirror", "nearest", "wrap", "constant")
_BORDER, _VALUES = "Axes and border", "Values"


class Lowered(NamedTuple):
    """What a filter has made of its input."""

    image: int  # its result, unrounded
    keeps_scale: bool  # values mean what the input's did, as under a mean or a median, and keep its type
    details: tuple[str, ...] = ()  # for the report, after the window's size


class Filter(Declared):
    """One step. Making it checks all that does not depend on the image, and `lower` settles the rest.

    A subclass's docstring is that of its Python function, and the first line is its command's summary.
    """

    notes: ClassVar[str] = ""  # what its help says after the options
    examples: ClassVar[tuple[str, ...]] = ()  # of what follows the command's name

    planewise: bool = switch("Filter each plane on its own.", flags=("--2d",), group=_BORDER)
    mode: str = option("reflect", "BORDER", f"One of {', '.join(_MODES)}.", choices=_MODES, group=_BORDER)
    cval: float = option(0, "NUMBER", "The border under --mode constant.", read=number, group=_BORDER)
    margin: str | None = choice(
        None, "zero|keep", "Zero or copy the voxels whose window leaves the image.", group=_BORDER
    )
    nan: str = choice("propagate", "propagate|omit", "Let a NaN spread, or filter the rest.", group=_VALUES)
    dtype: DTypeLike | None = option(
        None, "TYPE", "The result's type, as in uint8 or float32. Rounds and saturates.", group=_VALUES
    )

    def __post_init__(self) -> None:
        from gpufilt.stencils.types import output_type

        super().__post_init__()
        real(self.cval, "--cval")
        if self.dtype is not None:
            output_type(self.dtype)
        self.check()

    def check(self) -> None:
        """Refuse options that suit no image."""

    def lower(self, plan: Lowering) -> Lowered:
        """Add the nodes that make the result from `plan.source`."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def files(self) -> list[Path]:
        """Those that its options name."""
        values = (getattr(self, each.keyword) for each in self.options)
        return [value.path for value in values if isinstance(value, WeightsFile)]
