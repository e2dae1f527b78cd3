"""The ways in which planes lie in files, and the source that reads them on threads."""

import bisect
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from gpufilt.errors import InputError
from gpufilt.formats.files.parallel import SMALLEST_SHARED_JOB, Task, run_tasks
from gpufilt.formats.files.stored import StoredFile
from gpufilt.formats.image import ImageInfo
from gpufilt.formats.source import Source

_DIRECT_BYTES = 4 << 20  # one task's share of a read that goes straight into the caller's buffer
_STAGED_BYTES = 1 << 19  # and of one that is converted on the way, small enough to stay in the cache


class Planes(Protocol):
    """`count` stored planes of `size` values each."""

    count: int
    size: int
    task_memory: int  # the most bytes that one running task holds

    def tasks(self, start: int, out: np.ndarray) -> Iterator[Task]:
        """Independent jobs that together fill `out`, of shape (n, size), with the planes from `start` on."""


class StoredImage(NamedTuple):
    """What a format's reader finds: `info` has the axes as stored, before the user's options apply."""

    info: ImageInfo
    planes: Planes


def delivered_dtype(stored: np.dtype, name: object) -> np.dtype:
    """The type in which stored values are handed on."""
    if stored.kind not in "buif" or stored.itemsize > 8:
        raise InputError(f"{name} holds {stored} values", "Convert it to integers or floats of up to 64 bits")
    if stored.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(f"={stored.kind}{max(stored.itemsize, 4) if stored.kind == 'f' else stored.itemsize}")


def deliver(stored: np.ndarray, out: np.ndarray) -> None:
    """Copy stored values into a buffer of their delivered type."""
    if stored.dtype.kind == "b":
        np.multiply(stored, np.uint8(255), out=out)
    else:
        np.copyto(out, stored)


class RawPlanes:
    """Uncompressed planes in unbroken runs: `firsts[i]` is the plane found at `offsets[i]`."""

    task_memory = _STAGED_BYTES

    def __init__(
        self,
        file: StoredFile,
        dtype: np.dtype,
        count: int,
        size: int,
        offsets: Sequence[int],
        firsts: Sequence[int] = (0,),
    ) -> None:
        self.count, self.size = count, size
        self._file, self._dtype, self._offsets = file, dtype, offsets
        self._bounds = [first * size for first in (*firsts, count)]  # in values, not planes
        lengths = (stop - start for start, stop in itertools.pairwise(self._bounds))
        end = max(offset + length * dtype.itemsize for offset, length in zip(offsets, lengths, strict=True))
        file.require(end, "the pixels that its header declares")

    def tasks(self, start: int, out: np.ndarray) -> Iterator[Task]:
        values = out.reshape(-1)
        step = (_DIRECT_BYTES if out.dtype == self._dtype else _STAGED_BYTES) // self._dtype.itemsize
        for at in range(0, values.size, step):
            yield partial(self._read, start * self.size + at, values[at : at + step])

    def _read(self, first_value: int, out: np.ndarray) -> None:
        stored = out if out.dtype == self._dtype else np.empty(out.size, self._dtype)
        rest, itemsize = stored.view(np.uint8), stored.itemsize
        run = bisect.bisect_right(self._bounds, first_value) - 1
        skip = first_value - self._bounds[run]
        with self._file.open() as handle:
            while rest.size:
                length = (self._bounds[run + 1] - self._bounds[run] - skip) * itemsize
                self._file.fill(handle, self._offsets[run] + skip * itemsize, rest[:length])
                rest, run, skip = rest[length:], run + 1, 0
        if stored is not out:
            deliver(stored, out)


class WholePlanes:
    """Planes of a format that decodes only as a whole. Several planes are kept, so that it happens once."""

    def __init__(self, decode: Callable[[], np.ndarray], count: int, size: int, task_memory: int) -> None:
        self.count, self.size, self.task_memory = count, size, task_memory
        self._decode = decode
        self._kept: np.ndarray | None = None
        self._turn = threading.Lock()

    def tasks(self, start: int, out: np.ndarray) -> Iterator[Task]:
        yield partial(self._read, start, out)

    def _read(self, start: int, out: np.ndarray) -> None:
        with self._turn:
            planes = self._decode().reshape(self.count, self.size) if self._kept is None else self._kept
            if len(out) < self.count:
                self._kept = planes
        deliver(planes[start : start + len(out)], out)


class JoinedPlanes:
    """Several sets of equal planes, one after the other."""

    def __init__(self, parts: Sequence[Planes]) -> None:
        self._parts = parts
        self._firsts = [0, *itertools.accumulate(part.count for part in parts)]
        self.count, self.size = self._firsts[-1], parts[0].size
        self.task_memory = max(part.task_memory for part in parts)

    def tasks(self, start: int, out: np.ndarray) -> Iterator[Task]:
        index = bisect.bisect_right(self._firsts, start) - 1
        skip = start - self._firsts[index]
        while len(out):
            length = self._parts[index].count - skip
            yield from self._parts[index].tasks(skip, out[:length])
            out, index, skip = out[length:], index + 1, 0


def join_planes(parts: Sequence[Planes]) -> Planes:
    return parts[0] if len(parts) == 1 else JoinedPlanes(parts)


class FileSource(Source):
    """The source of every format that is a list of planes in files."""

    def __init__(self, info: ImageInfo, planes: Planes, threads: int) -> None:
        self.info = info
        self._planes = planes
        self._plane_size = math.prod(info.plane_shape)
        # Decoding large planes side by side must not multiply the memory by the number of cores.
        self._threads = max(1, min(threads, (128 << 20) // planes.task_memory))
        if info.plane_bytes < SMALLEST_SHARED_JOB:
            self._threads = 1
        self.extra_memory = self._threads * planes.task_memory
        if self._plane_size % planes.size:
            self.extra_memory += planes.size * info.dtype.itemsize

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        first, last, size = start * self._plane_size, stop * self._plane_size, self._planes.size
        fits = out.size == last - first and out.dtype == self.info.dtype and out.flags.c_contiguous
        if not (fits and 0 <= start <= stop <= self.info.plane_count):
            raise ValueError(f"planes {start} to {stop} do not go into a {out.shape} {out.dtype} buffer")
        if first % size == 0 and last % size == 0:
            self._read_stored(first // size, out.reshape(-1, size))
            return
        # --axes has drawn the planes' borders elsewhere than the file does.
        values, stored = out.reshape(-1), np.empty((1, size), out.dtype)
        for index in range(first // size, -(-last // size)):
            self._read_stored(index, stored)
            low, high = max(first, index * size), min(last, (index + 1) * size)
            values[low - first : high - first] = stored[0, low - index * size : high - index * size]

    def _read_stored(self, start: int, out: np.ndarray) -> None:
        run_tasks(self._planes.tasks(start, out), self._threads, out.nbytes)
