"""What Python, the skeletons and the vector routines tell each other.

A skeleton takes the address of a `TASK` alone, and works through tiles until none is left. It hands whole
planes of a tile to routines, which all take `ARGUMENTS`. Addresses, strides and pitches are in bytes.
"""

from typing import NamedTuple

import numpy as np

ARGUMENTS = ("task", "table", "planes", "pitch", "targets", "target_pitch", "rows", "width")
"""`planes` and `targets` are lists of addresses, and a target of 0 is dropped. `table` has the weights."""

_FIELDS = (
    # Shared by the threads: the address of the next tile's number, and of a flag that ends the work.
    "counter stop",
    # For the source and the output: the stack, the volume in hand, and the four strides.
    "source_stack source source_volume source_z source_y source_x source_size",
    "out_stack out out_volume out_z out_y out_x out_size",
    # For each axis, the index that every position of the padded region reads.
    "index_z index_y index_x source_height source_width first_row first_column border_slope",
    "volumes region_depth region_height region_width halo_z halo_y halo_x",
    "tile_depth tile_height tile_width strip_height strips_deep strips_down strips_across",
    # Numbers, as the bits of the type that they are used in.
    "cval gain centre_weight threshold",
    # Routines and their tables. The passes prepare a plane that has been loaded; `finish` gives the output.
    "load add subtract add_times times first_pass first_table first_halo band twins",
    "second_pass second_table finish table lanes scatter sort",
    # The planes that a step sees and gives, the steps that only fill the state, and the ring of planes.
    "span stride warm_up slots slot_count slot_bytes load_pitch pitch staging_pitch",
    # A large median: its voxels, its centre's offset, and where coordinates lie in a sort's item.
    "count centre omit_nan y_shift z_shift",
    # This thread's scratch.
    "planes targets held ring loaded between state earlier staging dump",
    "items spare bins ranks places members ranked_z ranked_y ranked_x medians",
    # The tile in hand, and what this thread has counted.
    "z y x strip_end depth height width upcoming step numbers nans clipped flagged",
)
TASK = np.dtype([(name, np.int64) for names in _FIELDS for name in names.split()], align=True)

CACHE_LINE = 64

MAX_BLOCK_SIDE = 4
"""The most planes of a block, and its usual rows."""

MAX_BLOCK_ROWS = 8
"""For outputs that it drops, a routine may read that far past a plane."""


class FinalStep(NamedTuple):
    """How a routine turns what it computed into the `output` type.

    `rule` is `copy`; for sums `scale` or `blend` (with the centre voxel), in the type `value`;
    and for the keys of voxels of the type `value`, `median` or the kind of outlier that is replaced.
    """

    rule: str
    value: np.dtype
    output: np.dtype
    source_bytes: int = 0  # of one voxel, for prefetching


class RegisterBlock(NamedTuple):
    """The outputs that a routine computes at once. It may march along axis 0 or 1, carrying state."""

    planes: int
    rows: int
    lanes: int
    marches: int | None = None


class Runs(NamedTuple):
    """Whether a pass may have several runs of taps; and if it has several groups, the type of their total."""

    several: bool
    total: np.dtype | None


class Pattern(NamedTuple):
    """Which voxels of a window count, in a form that can name a kernel."""

    shape: tuple[int, ...]
    bits: bytes

    @classmethod
    def of(cls, array: np.ndarray) -> "Pattern":
        return cls(array.shape, np.packbits(array != 0).tobytes())

    def array(self) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=int(np.prod(self.shape)))
        return bits.reshape(self.shape).astype(bool)


def key_type(voxel: np.dtype) -> np.dtype:
    """Medians compare integer keys. Those of 64 bits are signed, which is all that AVX2 can compare."""
    return np.dtype("int64" if voxel.itemsize == 8 else f"u{voxel.itemsize}")


def last_number(voxel: np.dtype) -> int:
    """The highest key of a voxel that is no NaN. All NaNs, of either sign, come after it."""
    return int(np.iinfo(key_type(voxel)).max) - 2 * nan_payloads(voxel)


def nan_payloads(voxel: np.dtype) -> int:
    return 2 ** np.finfo(voxel).nmant - 1 if voxel.kind == "f" else 0


def warm_up_steps(side: int, stride: int) -> int:
    """The steps that a march over a window this long takes before its first output."""
    return -(-(side - 1) // stride)
