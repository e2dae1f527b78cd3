"""What runs on a Dask worker. It keeps its back end for good, and an input for as long as its job runs."""

import asyncio
import functools
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from distributed import Worker, get_worker

from gpufilt.backends.base import Backend, Outcome, Tuning
from gpufilt.engine.cluster.tasks import Done, Work, run_task
from gpufilt.engine.cluster.tiling import BlockNeeds, Tiling
from gpufilt.engine.memory import memory_allowance
from gpufilt.engine.schedule import settle_budget
from gpufilt.errors import BackendError, GpufiltError, InputError, OutputError
from gpufilt.formats import ReadOptions, Source, open_source
from gpufilt.lazy import task_backend
from gpufilt.stencils.plans import Plan
from gpufilt.stencils.regions import Region, Shape
from gpufilt.version import VERSION

SHARE_FILES = (
    "Every worker needs the input and the output's folder at the same paths, on a shared file system"
)


@dataclass(frozen=True)
class Order:
    """All that a worker needs to take part in a job, whenever it joins."""

    input: str  # absolute
    read: ReadOptions
    shape: Shape
    folder: Path  # the hidden one of the output, whose name no other job has
    backend: str
    tuning: Tuning
    version: str = VERSION


@dataclass(frozen=True)
class Budget:
    memory: int | None
    sharers: int  # how many workers divide it among them
    all_lanes: int  # the tasks that the whole cluster runs at once


@dataclass(frozen=True)
class Readiness:
    backend: str
    hardware: str
    prepared: Outcome
    tiling: Tiling


def exists() -> None:
    """Can be called only where gpufilt is installed."""


async def get_ready(order: Order, plan: Plan, budget: Budget, dask_worker: Worker) -> Readiness:
    """Runs at once, however busy the worker is, and off the thread that answers the scheduler."""
    return await asyncio.to_thread(_get_ready, order, plan, budget, dask_worker)


def _get_ready(order: Order, plan: Plan, budget: Budget, worker: Worker) -> Readiness:
    with _naming(worker):
        source, backend, threads = _open(order, worker)
        lanes = worker.state.nthreads * budget.sharers
        allowance = min(memory_allowance(), worker.memory_manager.memory_limit or memory_allowance())
        needs = BlockNeeds(source, plan, backend.host_scratch, threads, lanes, lanes)
        tiling = needs.tiling(settle_budget(needs, budget.memory, allowance), budget.all_lanes)
        return Readiness(backend.name, backend.description, backend.prepare(plan), tiling)


def filter_block(parcel: bytes, level: int, region: Region) -> Done:
    """`parcel` is a pickled order and its work."""
    worker = get_worker()
    with _naming(worker):
        with _unpacking:
            work, opened = _unpacked(parcel, worker)
        return run_task(work, *opened, level, region)


_unpacking = threading.Lock()


@functools.lru_cache(maxsize=2)
def _unpacked(parcel: bytes, worker: Worker) -> tuple[Work, tuple[Source, Backend, int]]:
    """Once for a job: a back end knows a plan by its identity, and opening an input can take seconds."""
    order, work = pickle.loads(parcel)
    return work, _open(order, worker)


def _open(order: Order, worker: Worker) -> tuple[Source, Backend, int]:
    """The input, the back end, and the threads with which one task reads and writes."""
    if order.version != VERSION:
        raise BackendError(
            f"it has gpufilt {VERSION}, not {order.version}", "Install the same version everywhere"
        )
    if not os.access(order.folder, os.W_OK | os.X_OK):
        verb = "write to" if os.path.lexists(order.folder) else "see"
        raise OutputError(f"it cannot {verb} the output's folder, {order.folder.parent}", SHARE_FILES)
    tuning = replace(order.tuning, threads=order.tuning.threads or worker.state.nthreads)
    threads = max(1, (tuning.threads or 1) // worker.state.nthreads)
    try:
        source = open_source(order.input, replace(order.read, threads=threads))
    except InputError as error:
        raise InputError(f"it cannot see the input: {error.cause}", SHARE_FILES) from None
    if source.info.shape != order.shape:
        raise InputError(f"it sees another image at {order.input}", SHARE_FILES)
    return source, task_backend(order.backend, tuning), threads


@contextmanager
def _naming(worker: Worker) -> Iterator[None]:
    try:
        yield
    except GpufiltError as error:
        raise type(error)(f"worker {worker.address}: {error.cause}", error.hint) from None
