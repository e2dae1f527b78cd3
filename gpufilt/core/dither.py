"""A fixed pattern of thresholds, in which every small box holds low and high ones in even shares."""

from dataclasses import dataclass

import numpy as np

from gpufilt.core.needs import OneVoxel
from gpufilt.core.regions import Shape
from gpufilt.core.types import Triple

LEVELS = 256

# A search found these to give the smoothest shades, in volumes, in their sections and along lines.
_STEP = 111
_STRIDES = 13, 19, 1


@dataclass(frozen=True)
class Dither(OneVoxel):
    """Stores a uint8 threshold for each voxel, whatever its input holds.

    It is the item of the `sequence` that `strides` lead to from the whole image's corner. So a back end only
    has to copy a strided view.
    """

    is_flat: bool  # all planes then have the same thresholds

    is_anchored = True

    @property
    def strides(self) -> Triple:
        along_z, along_y, along_x = _STRIDES
        return 0 if self.is_flat else along_z, along_y, along_x

    def start(self, corner: Triple) -> int:
        """Where the view of a volume with that corner starts in the sequence."""
        return int(np.dot(corner, self.strides)) % LEVELS

    def length(self, shape: Shape) -> int:
        """Of a sequence that holds the view of any volume with that shape."""
        return LEVELS + int(np.dot(shape, self.strides))


def sequence(length: int) -> np.ndarray:
    """It repeats after `LEVELS` items."""
    return np.resize((np.arange(LEVELS) * _STEP % LEVELS).astype(np.uint8), length)
