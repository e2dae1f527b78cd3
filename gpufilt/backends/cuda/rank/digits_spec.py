"""The kernel of `digits.py` as data, and how it lays out shared memory."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cuda.specs import Pointer
from gpufilt.backends.cuda.windows.specs import Tiled, odd_multiple
from gpufilt.backends.layouts import ZYX, along
from gpufilt.core.chords import chords
from gpufilt.core.stages import Rank
from gpufilt.core.types import Triple

DIGIT_BITS = 8
DIGITS = 2**DIGIT_BITS
WARP = 32
BATCH = 16  # turns of a long loop that are unrolled

_COST_OF_VOXEL = {ZYX: 50, (0, 2, 1): 200, (1, 2, 0): 200}  # across rows, each is a load of its own
_COST_OF_ROUND = 8400


class Layout(NamedTuple):
    """The word of shared memory at which each array begins, after the outputs' prefixes."""

    groups: int
    table: int
    columns: int
    end: int


@dataclass(frozen=True)
class Digits(Tiled):
    """The footprint is an argument, so one kernel serves all, and `window` is always one voxel."""

    builder = "rank.digits:build"
    operand = Pointer("int32")

    line: int  # outputs along X that are made at once: whole batches, and fewer than `DIGITS`
    offset_type: str  # of voxels within a plane

    @property
    def threads(self) -> int:
        return WARP * -(-min(self.width, self.line) // 4)  # a warp for four outputs

    @property
    def hash_bits(self) -> int:
        """The table of groups is sparse, so that a key that is in none is soon known not to be."""
        return (self.line - 1).bit_length() + 4

    @property
    def pitch(self) -> int:
        """The words from one digit's counts to the next's. The last of them is spare."""
        return self.line + 1

    @property
    def columns_pitch(self) -> int:
        """In bytes."""
        return odd_multiple(self.line + 1, 4)

    @property
    def layout(self) -> Layout:
        groups, cell_words = (
            2**self.hash_bits + self.line,
            self.cell_bytes // 4,
        )  # entries that collide move up
        rows = DIGITS + self.ends.floats  # NaN has its own
        sizes = self.line * cell_words, groups * cell_words, rows * self.pitch
        return Layout(*itertools.accumulate((*sizes, self.line * self.columns_pitch // 4)))

    @property
    def shared_bytes(self) -> int:
        return 4 * self.layout.end

    def operand_values(self, part: Rank, axes: Triple) -> np.ndarray:
        """The counts of chords, of warps that share one, and of voxels; the anchor; the chords; the ranks."""
        runs = np.column_stack(chords(part.footprint.transpose(axes), 2))
        header = len(runs), max(1, self.threads // WARP // len(runs)), part.count, *along(part.anchor, axes)
        return np.concatenate([header, runs.ravel(), part.ranks(part.count)]).astype(np.int32)

    def operations(self, part: Rank) -> float:
        """In the units of `SortedTile`."""
        rounds, idle = self.ends.key_bits // DIGIT_BITS, max(1, self.line / self.width)
        return rounds * idle * self._round(part, self.best_axes(part))

    def best_axes(self, part: Rank) -> Triple:
        """Lines run along the last of them."""
        return min(_COST_OF_VOXEL, key=lambda axes: self._round(part, axes))

    def _round(self, part: Rank, axes: Triple) -> float:
        loaded = len(chords(part.footprint, axes[2])[0]) + part.count / self.line
        return _COST_OF_ROUND + _COST_OF_VOXEL[axes] * loaded
