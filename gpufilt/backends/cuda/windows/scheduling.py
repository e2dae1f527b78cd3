"""Which kernels run a stage with a window. Pure: it needs no GPU, only a description of one."""

import bisect
import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda.driver import Capacity
from gpufilt.backends.cuda.specs import Pointer, round_up
from gpufilt.backends.cuda.windows.fitting import Fit, lowered, narrowed
from gpufilt.backends.cuda.windows.specs import Ends, Tiled, WindowSpec
from gpufilt.backends.cuda.windows.stepping import March, MarchShape, Taps
from gpufilt.backends.layouts import YZX, ZYX, along
from gpufilt.core.types import Triple
from gpufilt.errors import OptionError
from gpufilt.messages import Message

MAX_THREADS = 1024
_OTHER_ARGUMENT_BYTES = 256  # room for a `KernelInput` and a `KernelOutput`

# The marching kernel unrolls its whole window, so code size and registers bound it.
MARCH_LINE = 128  # taps along any one axis
MARCH_STATE = 220  # 32-bit registers that a thread carries from step to step
MARCH_SHARE_STATE = 150  # the same, where it could take fewer outputs instead


@dataclass(frozen=True)
class Step:
    """One kernel, and the part of a stage that it computes."""

    spec: WindowSpec
    part: Any
    axes: Triple = ZYX  # the image's axis that each of the kernel's Z, Y and X runs along
    tile_depth: int = 1

    @property
    def tile(self) -> Triple | None:
        """Along the image's axes."""
        if not isinstance(self.spec, Tiled):
            return None
        sides = self.tile_depth, self.spec.height, self.spec.width
        z, y, x = (sides[self.axes.index(axis)] for axis in ZYX)
        return z, y, x


@dataclass(frozen=True)
class Scheduler(ABC):
    """Each family has its own kind."""

    stage: Any
    source: str  # the types of voxels
    target: str
    gpu: Capacity
    far: bool = False  # offsets within a plane do not fit 32 bits
    tile: Triple | None = None  # the user's
    fit: Fit = field(default_factory=Fit)

    longest_march: ClassVar[int] = MARCH_LINE  # side of a window

    @abstractmethod
    def plain(self) -> list[Step]:
        """Kernels that read straight from global memory, and take any window."""

    @abstractmethod
    def tiled(self) -> list[Step] | None:
        """None if no tile fits."""

    def schedule(self, choices: Tuning) -> list[Step]:
        """The kernels to run, in order."""
        if choices.variant == "global":
            return self.plain()
        if (asked := choices.tile) is None:
            return self.tiled() or self.plain()

        def attempt(longest: int) -> list[Step] | None:
            sides = capped(longest) * (1 if len(asked) > 1 else 3 if self.stage.window[0] > 1 else 2)
            z, y, x = (1, *sides)[-3:]
            return replace(self, tile=(z, y, x)).tiled()

        def capped(longest: int) -> tuple[int, ...]:
            return tuple(min(side, longest) for side in asked)

        if steps := attempt(max(asked)):
            return steps
        sides = range(1, min(max(asked), 4 * MAX_THREADS) + 1)
        remedy = Message("No tile fits this window; leave out {--tile}")
        if longest := bisect.bisect(sides, False, key=lambda side: not attempt(side)):
            remedy = Message(
                "The largest that fits is {--tile:{tile}}", tile="x".join(map(str, capped(longest)))
            )
        raise OptionError(
            Message("{--tile:{tile}} does not fit this GPU", tile="x".join(map(str, asked))), remedy
        )

    @property
    def stepping(self) -> dict[str, Any]:
        """The keywords of a `Stepping` spec that the GPU and the arrays settle."""
        return {"prefetches": self.gpu.capability >= (8, 0), "offset_type": "int64" if self.far else "int32"}

    def fits(self, spec: WindowSpec) -> bool:
        operand, room = spec.operand, self.gpu.argument_bytes - _OTHER_ARGUMENT_BYTES
        return (
            spec.threads <= MAX_THREADS
            and spec.shared_bytes <= self.gpu.shared_bytes
            and (isinstance(operand, Pointer) or 8 * operand.words <= room)
        )

    @staticmethod
    def usual_march_axes(part: Any) -> Triple:
        return YZX if part.window[0] == 1 else ZYX

    def march_axes(self, part: Any) -> Triple:
        """A family whose arithmetic has an order must keep to the usual ones wherever that would change."""
        return YZX if self.fit.planes else self.usual_march_axes(part)

    def shapes_from(self, tuned: MarchShape, part: Any) -> list[MarchShape]:
        """The shape that suits the volume, and then those with less for each thread to do."""
        return list(with_smaller_shares(self.fitted(tuned, part)))

    def fitted(self, tuned: MarchShape, part: Any) -> MarchShape:
        planes, width = self.fit
        if planes and part.window[0] > 1 and self.march_axes(part) == YZX:
            tuned = lowered(tuned, planes)
            return tuned._replace(width=min(tuned.width, max(width, tuned.columns * 32))) if width else tuned
        return narrowed(tuned, width) if width else tuned

    def march(
        self,
        kind: Callable[..., March],
        part: Any,
        ends: Ends,
        taps: tuple[Taps, ...],
        shapes: list[MarchShape],
        lanes: int = 1,
    ) -> Step | None:
        """`shapes` has the best one, and then any stand-ins for it. All is along `march_axes`."""
        axes = self.march_axes(part)
        if max(part.window) > self.longest_march:
            return None
        window, anchor = along(part.window, axes), along(part.anchor, axes)
        for shape in self._shapes_of_tile(along(self.tile, axes), shapes[0]) if self.tile else shapes:
            depth, height, width, rows, columns, planes, run, stacked = shape
            share = rows, columns, run, stacked
            spec = kind(
                ends, window, height, width, planes, taps, anchor, *share, lanes=lanes, **self.stepping
            )
            if self.fits(spec) and spec.suits() and _state_fits(spec):
                return Step(spec, part, axes, depth)
        return None

    @staticmethod
    def _shapes_of_tile(tile: Triple, tuned: MarchShape) -> Iterator[MarchShape]:
        depth, height, width = tile
        # The largest share that leaves a warp of threads, or else the smallest that fits a thread block.
        shares = list(itertools.product((1, 2, 4), repeat=2))
        modest = [
            (rows, columns)
            for rows, columns in shares
            if rows <= tuned.rows and columns <= tuned.columns and height * width >= 32 * rows * columns
        ]
        choices = itertools.product((min(tuned.planes, 2), 1), modest[-1:] + sorted(shares, key=math.prod))
        for planes, (rows, columns) in dict.fromkeys(choices):
            if rows <= height and columns <= width:
                padded = round_up(height, rows), round_up(width, columns)
                yield MarchShape(min(depth, 2**30), *padded, rows, columns, planes)


def with_smaller_shares(shape: MarchShape) -> Iterator[MarchShape]:
    """The shape, and then the same threads with less to do, should the registers not suffice."""
    yield shape
    while shape.columns > 1:
        yield (shape := shape._replace(columns=shape.columns // 2, width=shape.width // 2))
    while shape.rows > 1:
        rows = shape.rows // 2
        yield (shape := shape._replace(rows=rows, height=shape.height // shape.rows * rows))


@functools.lru_cache(maxsize=256)
def _state_fits(spec: March) -> bool:
    registers = MARCH_STATE if spec.rows * spec.columns == 1 else MARCH_SHARE_STATE
    most = registers // (spec.cell_bytes // 4)
    # Counting is quicker than building the program, which can take seconds where it is far too large.
    return spec.least_state() <= most and len(spec.step().carries) <= most
