"""The kernels around the transforms, as data."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpufilt.backends.cuda.specs import VECTOR_BYTES, Pointer, Spec, round_up, strided
from gpufilt.backends.cuda.windows.specs import KernelInput

WARP, ROWS = 32, 8  # a thread block has so many rows of threads, most often a warp each
REGISTERS = 64
RUN, TAPS = 8, 4  # a thread of `SumPlanes` makes so many planes at once, from so many of the mask's
FINDINGS = 4  # the maxima that each thread block reports


class Mosaic(NamedTuple):
    """Blocks of one shape, and their places in a box of the image.

    Each two are the real and imaginary parts of one array, since cuFFT is quickest on complex numbers. The
    mask is real, so they do not mix.
    """

    rows: Any  # of all arrays
    planes: Any  # of each array, which hold those rows
    length_z: Any
    length_y: Any
    length_x: Any
    down: Any  # blocks along Y
    across: Any
    step_z: Any  # from one block to the next
    step_y: Any
    step_x: Any
    depth: Any  # of the box
    height: Any
    width: Any


_MOSAIC, _FOUND = Mosaic(*["int32"] * len(Mosaic._fields)), Pointer("float64")


def _input(dtype: str) -> KernelInput:
    index = Pointer("int32")
    return KernelInput(Pointer(dtype), index, index, index, "int64", "int64", "int64", dtype)


@dataclass(frozen=True)
class _Streaming(Spec):
    registers: int = field(default=REGISTERS, kw_only=True)


@dataclass(frozen=True)
class Gather(_Streaming):
    builder = "fft.kernels:build_gather"

    source: str
    work: str
    reads: str = "value"  # as in `Linear`
    selects: bool = False  # by a `Reading`

    def argument_types(self) -> tuple[Any, ...]:
        return _input(self.source), Pointer(self.work), (self.work,) * 3, _MOSAIC, _FOUND


@dataclass(frozen=True)
class Multiply(_Streaming):
    builder = "fft.kernels:build_multiply"

    work: str

    def argument_types(self) -> tuple[Any, ...]:
        return Pointer(self.work), Pointer(self.work), "int64", "int32", self.work, self.work


@dataclass(frozen=True)
class SumPlanes(Spec):
    builder = "fft.planes:build_sum_planes"

    work: str
    lanes: int  # threads side by side in a plane
    registers: int = field(default=128, kw_only=True)

    @classmethod
    def suiting(cls, work: str, taps: int) -> "SumPlanes":
        wide = cls(work, 16)
        return wide if wide.bytes_needed(taps) <= wide.shared_bytes else cls(work, 8)

    @property
    def threads(self) -> int:
        return self.lanes * ROWS

    @property
    def shared_bytes(self) -> int:
        return 48 << 10  # the most that every GPU allows. A launch asks only for what it needs

    def bytes_needed(self, taps: int) -> int:
        return (ROWS * RUN + 2 * round_up(taps, TAPS)) * self.lanes * VECTOR_BYTES

    def argument_types(self) -> tuple[Any, ...]:
        return Pointer(self.work), Pointer(self.work), "int32", "int32", "int32", "int32", self.work


@dataclass(frozen=True)
class Scatter(_Streaming):
    builder = "fft.kernels:build_scatter"

    work: str
    target: str
    adds: bool = False

    def argument_types(self) -> tuple[Any, ...]:
        return Pointer(self.work), strided(self.target), (self.work,) * 4, _MOSAIC, _FOUND


@dataclass(frozen=True)
class Inspect(_Streaming):
    builder = "fft.kernels:build_inspect"

    source: str
    work: str

    def argument_types(self) -> tuple[Any, ...]:
        levels = (self.work,) * 2
        return _input(self.source), strided(self.work), Pointer("int32"), "int32", levels, _MOSAIC, _FOUND
