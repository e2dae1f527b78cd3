"""From stored values to the modality's, in a type that holds them all."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from gpufilt.formats.dicom.frames import IDENTITY, Frame
from gpufilt.formats.dicom.pixels import Pixels
from gpufilt.formats.shared.parallel import run_tasks

_INT16 = np.iinfo(np.int16)
_REMEMBERED_FILES = 8  # deflated ones, whose inflaters take some megabytes each


class Values:
    """The rescaled values of an image's frames, for any number of threads."""

    def __init__(self, frames: Sequence[Frame], threads: int) -> None:
        self._content = lru_cache(_REMEMBERED_FILES)(Pixels.content)
        self.dtype = _wide_dtype(frames)
        if _is_whole_ct(frames) and self._fit_int16(frames, threads):
            self.dtype = np.dtype(np.int16)

    def of(self, frame: Frame) -> np.ndarray:
        stored = self._stored(frame)
        if frame.rescale == IDENTITY and np.can_cast(stored.dtype, self.dtype):
            return stored
        slope, intercept = frame.rescale
        if self.dtype != np.int16:
            return (stored.astype(np.float64) * slope + intercept).astype(self.dtype)
        if not _fits_int16(frame, stored.min(), stored.max()):
            raise frame.pixels.file.damaged("its values have more bits than its header declares")
        # The sum fits, so it is right even if its terms wrap around.
        return np.add(stored, np.int64(intercept), dtype=np.int16, casting="unsafe")

    def _stored(self, frame: Frame) -> np.ndarray:
        return frame.pixels.decode(frame.index, self._content(frame.pixels))

    def _fit_int16(self, frames: Sequence[Frame], threads: int) -> bool:
        """Where the number of bits leaves it open, the values are read until one does not fit."""
        misfits: list[Frame] = []

        def check(frame: Frame) -> None:
            stored = self._stored(frame)
            if not _fits_int16(frame, stored.min(), stored.max()):
                misfits.append(frame)

        doubtful = _may_exceed_int16(frames)
        work = len(doubtful) * math.prod(frames[0].pixels.shape) * frames[0].pixels.dtype.itemsize
        run_tasks((partial(check, frame) for frame in doubtful if not misfits), threads, work)
        return not misfits


def describe_dtype(frames: Sequence[Frame]) -> str:
    """As far as the headers tell."""
    if not _is_whole_ct(frames):
        return str(_wide_dtype(frames))
    return f"int16 or {_wide_dtype(frames)}" if _may_exceed_int16(frames) else "int16"


def _wide_dtype(frames: Sequence[Frame]) -> np.dtype:
    """One that holds whatever the frames could store."""
    stored = np.result_type(*{frame.pixels.dtype for frame in frames})
    return (
        stored if all(frame.rescale == IDENTITY for frame in frames) else np.result_type(stored, np.float32)
    )


def _is_whole_ct(frames: Sequence[Frame]) -> bool:
    """Whether the values are whole Hounsfield units."""
    return all(
        frame.is_ct
        and frame.pixels.shape[2] == 1
        and frame.pixels.dtype.kind != "f"
        and frame.rescale[0] == 1
        and frame.rescale[1].is_integer()
        for frame in frames
    )


def _may_exceed_int16(frames: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in frames if not _fits_int16(frame, *frame.pixels.possible_range)]


def _fits_int16(frame: Frame, least: int, largest: int) -> bool:
    intercept = frame.rescale[1]
    return int(least) + intercept >= _INT16.min and int(largest) + intercept <= _INT16.max
