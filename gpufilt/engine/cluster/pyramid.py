"""Makes a level of a pyramid from the one before."""

import math
from functools import partial

import numpy as np

from gpufilt.errors import OutputError
from gpufilt.formats.files.parallel import run_tasks
from gpufilt.formats.zarr.array import Level, Reader
from gpufilt.stencils.regions import Region, Shape, shape_of, tiles, within


def reduce_region(finer: Level, level: Level, region: Region, threads: int) -> None:
    """Write the chunks of `level` in a region, holding about one chunk of either level for each thread."""
    reader = Reader(finer, str(finer.path))
    step = tuple(max(1, side // factor) for side, factor in zip(finer.chunks, level.factors, strict=True))

    def make(chunk: Region) -> None:
        result = np.empty(shape_of(chunk), level.dtype)
        for part in tiles(chunk, step):
            under = tuple(
                range(span.start * factor, min(span.stop * factor, length))
                for span, factor, length in zip(part, level.factors, finer.shape, strict=True)
            )
            voxels = np.empty(shape_of(under), level.dtype)
            reader.read(under, voxels)
            result[within(part, chunk)] = block_means(voxels, level.factors)
        level.write(chunk, result)

    tasks = (partial(make, chunk) for chunk in tiles(region, level.chunks))
    run_tasks(tasks, threads, math.prod(shape_of(region) + level.factors) * level.dtype.itemsize)
    if reader.files.warnings:  # every chunk of an output is stored
        raise OutputError(
            f"chunks that were written to {finer.path} are not there",
            "Check that nothing deletes them, and that every worker sees the others' files at once",
        )


def block_means(voxels: np.ndarray, factors: Shape) -> np.ndarray:
    """The mean of each box of `factors`, or of what is left of it at the far edges, in the voxels' type.

    Sums run in a fixed order, so the result does not depend on how an image was cut.
    """
    sums, counts = voxels, np.ones((1,) * voxels.ndim)
    with np.errstate(all="ignore"):
        for axis, factor in enumerate(factors):
            if factor > 1:
                lines = np.moveaxis(sums, axis, 0)
                total = lines[::factor].astype(np.float64)
                for offset in range(1, factor):
                    addend = lines[offset::factor]
                    total[: len(addend)] += addend
                present = np.minimum(factor, len(lines) - factor * np.arange(len(total)))
                counts = counts * present.reshape(-1, *[1] * (voxels.ndim - 1 - axis))
                sums = np.moveaxis(total, 0, axis)
        means = sums / counts
    if voxels.dtype.kind in "iu":
        # As a float, the greatest 64-bit integer is past its type's range.
        np.minimum(means.round(out=means), np.nextafter(np.iinfo(voxels.dtype).max + 1.0, 0), out=means)
    return means.astype(voxels.dtype)
