"""The kernel that lays out chunks for the compressor, as data."""

from dataclasses import dataclass
from typing import Any

from gpufilt.backends.cuda.specs import Pointer, Spec
from gpufilt.core.framing import MOST_AXES

PLACE_ITEMS = 1 + MOST_AXES
"""For each chunk, the kernel is told its first voxel's offset, and its sides within the block."""


@dataclass(frozen=True)
class LayOut(Spec):
    builder = "compression.kernel:build"

    voxel_bytes: int

    def argument_types(self) -> tuple[Any, ...]:
        block = Pointer(f"uint{8 * self.voxel_bytes}"), ("int64",) * MOST_AXES
        sides = ("int32",) * MOST_AXES
        return block, Pointer("int64"), sides, "int32", "int32", Pointer("uint8"), "int64"
