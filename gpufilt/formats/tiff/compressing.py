"""Feeding tifffile with strips that are compressed on several threads."""

import itertools
import queue
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpufilt.formats.files.parallel import SMALLEST_SHARED_JOB, run_tasks
from gpufilt.formats.image import ImageInfo
from gpufilt.formats.sink import Encoding, WritePlanes

_STRIP_BYTES = 1 << 18
_STRIPS_PER_THREAD = 4  # in one batch; up to three batches are under way


@contextmanager
def compressed_strips(
    write_pages: Callable[..., object], info: ImageInfo, encoding: Encoding
) -> Iterator[WritePlanes]:
    """`write_pages` is TiffWriter.write. It pulls its strips while a sink is pushed, so it gets a thread."""
    height = info.size("Y")
    rows = min(height, max(1, _STRIP_BYTES * height // info.plane_bytes))
    strip_bytes = rows * info.plane_bytes // height
    threads = encoding.threads if strip_bytes >= SMALLEST_SHARED_JOB else 1
    batch_size = max(threads, threads * _STRIPS_PER_THREAD * _STRIP_BYTES // strip_bytes)
    compress = _compressor(encoding.compression)
    batches: queue.Queue[list[bytes] | None] = queue.Queue(maxsize=1)

    def consume() -> None:
        arriving = iter(batches.get, None)
        try:
            write_pages(
                itertools.chain.from_iterable(arriving), compression=encoding.compression, rowsperstrip=rows
            )
        except Exception as failure:
            failures.append(failure)
        for _ in arriving:  # so that nobody waits on a full queue
            pass

    def write(planes: np.ndarray) -> None:
        strips = (plane[top : top + rows] for plane in planes for top in range(0, height, rows))
        while not failures and (batch := list(itertools.islice(strips, batch_size))):
            batches.put(_compress_all(batch, compress, threads))
        if failures:
            raise failures[0]

    failures: list[Exception] = []
    consumer = threading.Thread(target=consume, name="gpufilt-tiff", daemon=True)
    consumer.start()
    try:
        yield write
    finally:
        batches.put(None)
        consumer.join()
    if failures:
        raise failures[0]


def _compress_all(strips: list[np.ndarray], compress: Callable[[Any], Any], threads: int) -> list[bytes]:
    packed = [b""] * len(strips)

    def compress_one(index: int) -> None:
        packed[index] = bytes(compress(strips[index].reshape(-1).view(np.uint8)))

    run_tasks(
        (partial(compress_one, index) for index in range(len(strips))),
        threads,
        len(strips) * strips[0].nbytes,
    )
    return packed


def _compressor(compression: str) -> Callable[[Any], Any]:
    """At the fastest level: on noisy images the slower ones gain little."""
    if compression == "zlib" and not find_spec("imagecodecs"):
        return partial(zlib.compress, level=1)
    import imagecodecs

    if compression == "lzw":
        return imagecodecs.lzw_encode
    return partial(imagecodecs.zstd_encode if compression == "zstd" else imagecodecs.deflate_encode, level=1)
