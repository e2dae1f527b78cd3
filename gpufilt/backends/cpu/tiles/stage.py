"""Runs a method on blocks of any shape: fits tiles and tables to each, and hands every thread a task."""

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np

from gpufilt.backends.cpu.compiler.task import TASK
from gpufilt.backends.cpu.crossovers import THREAD_NANOSECONDS
from gpufilt.backends.cpu.family import CpuStage
from gpufilt.backends.cpu.tiles.methods import Fields, Method, bits_of
from gpufilt.backends.cpu.tiles.tiling import choose_tile, strip_length, whole_tile
from gpufilt.backends.cpu.workers import Signals, Tally, Workers, affordable_threads, parts
from gpufilt.core.borders import fold
from gpufilt.core.regions import Shape, grid_shape
from gpufilt.core.types import Triple

# Longer axes go in parts: that keeps their tables of indices small, and a tile's coordinates in 16 bits.
_LONGEST_AXIS = 1 << 15
_KEPT_TASKS = 8
_VOLUMES_PER_THREAD = 8
# From one voxel of a border to the next, the index that is read usually changes by this much.
_BORDER_SLOPES = {"nearest": 0, "constant": 0, "reflect": -1, "mirror": -1, "wrap": 1}
_POSITION = {name: position for position, name in enumerate(TASK.names or ())}
_ARRAY_FIELDS = np.array(
    [
        _POSITION[f"{array}_{each}"]
        for array in ("source", "out")
        for each in ("stack", "volume", "z", "y", "x")
    ]
)


class TiledStage(CpuStage):
    def __init__(self, method: Method, workers: Workers) -> None:
        self.method = method
        self.workers = workers
        self._fitted = functools.lru_cache(_KEPT_TASKS)(functools.partial(_FittedTask, method))

    def load(self, on_compile: Callable[[], None]) -> None:
        self.method.load(on_compile)

    def run(self, sources: list[np.ndarray], out: np.ndarray, origin: Triple) -> Tally:
        if max(out.shape[1:]) > _LONGEST_AXIS:
            return np.sum([self.run(sources, *part) for part in parts(out, origin, (_LONGEST_AXIS,) * 3)], 0)
        fitted = self._fitted(sources[0].shape[1:], out.shape, origin, self.workers.threads)
        shared = fitted.task.copy()
        source = sources[0]
        shared[_ARRAY_FIELDS] = source.ctypes.data, *source.strides, out.ctypes.data, *out.strides
        skeleton = self.method.entry
        assert skeleton, "the stage has not been loaded"

        def work(signals: Signals) -> Tally:
            # Holding the arrays and tables here keeps them alive even if the caller is interrupted twice.
            task, _ = shared.copy(), (sources, out)
            counter = ctypes.addressof(signals)
            _assign(task, {"counter": counter, "stop": counter + Signals.stop.offset})
            task[fitted.scratch_fields] += self.workers.scratch(fitted.scratch_bytes)
            skeleton.call(task)
            return task[_POSITION["clipped"] :]

        return self.workers.share(work, fitted.threads, fitted.nanoseconds)

    def scratch(self, shape: Triple) -> int:
        method = self.method
        limit = method.scratch_limit(shape[0])
        each = min(limit, method.layout(whole_tile(shape, method), shape[0]).size)
        indices = 16 * (sum(min(side, _LONGEST_AXIS) for side in shape) + sum(method.halo))
        tables = (_KEPT_TASKS + 1) * indices + 3 * method.table_bytes()
        return (affordable_threads(self.workers.threads, limit) + 1) * each + tables


class _FittedTask:
    """A method fitted to one region. It knows no arrays, so it serves every block that has those shapes."""

    def __init__(
        self, method: Method, source_shape: Triple, stack: Shape, origin: Triple, threads: int
    ) -> None:
        depth, volumes, region = source_shape[0], stack[0], (stack[1], stack[2], stack[3])
        self.nanoseconds = method.nanoseconds * math.prod(stack)
        # Threads are woken one by one, so n of them take n * THREAD_NANOSECONDS + nanoseconds / n.
        threads = max(1, min(threads, int(math.sqrt(self.nanoseconds / THREAD_NANOSECONDS))))
        threads = affordable_threads(threads, method.scratch_limit(depth))
        # Where there are enough volumes, each is left to one thread.
        threads_each = 1 if volumes >= _VOLUMES_PER_THREAD * threads else threads
        tile = choose_tile(region, method, depth, threads_each)
        counts = grid_shape(region, tile)
        layout = method.layout(tile, depth)
        self.threads = min(threads, volumes * math.prod(counts))
        strip = strip_length(region, tile, threads_each)
        self.scratch_bytes = layout.size
        offsets = layout.offsets()
        self.scratch_fields = np.array([_POSITION[name] for name in offsets])

        stage = method.stage
        starts = [start - anchor for start, anchor in zip(origin, stage.anchor, strict=True)]
        index_z, index_y, index_x = (
            fold(start, start + size + halo, length, stage.mode)
            for start, size, halo, length in zip(starts, region, method.halo, source_shape, strict=True)
        )
        self._fields: Fields = {
            "index_z": index_z,
            "index_y": index_y,
            "index_x": index_x,
            "twins": _twins(index_y),
            "border_slope": _BORDER_SLOPES[stage.mode],
            "source_height": source_shape[1],
            "source_width": source_shape[2],
            "source_size": method.voxel.itemsize,
            "first_column": starts[2],
            "out_size": method.final.output.itemsize,
            "first_row": starts[1],
            "strip_height": strip * tile[1],
            "strips_down": -(-counts[1] // strip),
            "volumes": volumes,
            "strips_deep": counts[0],
            "strips_across": counts[2],
            "stride": method.block.planes,
            "lanes": method.block.lanes,
            **dict(zip(("region_depth", "region_height", "region_width"), region, strict=True)),
            **dict(zip(("tile_depth", "tile_height", "tile_width"), tile, strict=True)),
            **dict(zip(("halo_z", "halo_y", "halo_x"), method.halo, strict=True)),
            **{name: routine.address for name, routine in method.routines.items()},
            **layout.pitches,
            **offsets,
            "cval": bits_of(stage.cval, method.voxel),
            **method.constants,
            **method.fields(layout, index_z, depth),
        }
        self.task = np.zeros(len(_POSITION), np.int64)
        _assign(self.task, self._fields)


def _twins(indices: np.ndarray) -> np.ndarray:
    """For each position, the last one before it that has the same index, or -1."""
    order = np.argsort(indices, kind="stable")
    twins = np.full_like(indices, -1)
    twins[order[1:]] = np.where(np.diff(indices[order]) == 0, order[:-1], -1)
    return twins


def _assign(task: np.ndarray, fields: Fields) -> None:
    """Set fields of a task that is held as a row of int64. Its arrays must outlive it."""
    for name, value in fields.items():
        task[_POSITION[name]] = value.ctypes.data if isinstance(value, np.ndarray) else value
