"""Kernels as plain data: all that one is compiled on, and the arguments that it takes.

A spec holds structure only. Shapes, weights, borders and thresholds are arguments, so they never cause a
compile. A spec's `repr` is its key in the cache, and no module that defines one imports Numba.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

COUNTERS = 64  # of each kind, which the host adds up: atomic adds to a single one would queue
VECTOR_BYTES = 16  # the widest load or store


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Pointer(NamedTuple):
    """The type of an argument that points to device memory."""

    dtype: str


class Inline(NamedTuple):
    """The type of numbers that travel with the launch, where arithmetic reads them at no cost."""

    dtype: str
    length: int

    @property
    def words(self) -> int:
        """Of 64 bits, which is how they are aligned and read."""
        return -(-self.length * np.dtype(self.dtype).itemsize // 8)


class Strided(NamedTuple):
    """An input or the output. Strides count voxels."""

    data: Any
    z_stride: Any
    y_stride: Any
    x_stride: Any


def strided(dtype: str) -> Strided:
    """The type of such an argument."""
    return Strided(Pointer(dtype), "int64", "int64", "int64")


@dataclass(frozen=True)
class Spec(ABC):
    builder: ClassVar[str]
    """The `module:function`, within this package, that makes a Numba kernel of the spec."""

    registers: int = field(default=255, kw_only=True)  # a thread's most; fewer let more blocks run at once

    @property
    def threads(self) -> int:
        return 256

    @property
    def shared_bytes(self) -> int:
        return 0

    @abstractmethod
    def argument_types(self) -> tuple[Any, ...]:
        """Each is a NumPy type's name, a `Pointer`, an `Inline`, or a tuple of those."""
