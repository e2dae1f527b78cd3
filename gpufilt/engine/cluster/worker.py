"""What runs on a Dask worker. It keeps its back end for good, and an input for as long as a pass runs."""

import asyncio
import functools
import os
import pickle
import threading
from dataclasses import dataclass, replace

from distributed import Worker, get_worker

from gpufilt.backends.base import Backend, Tuning
from gpufilt.backends.choice import shared_backend
from gpufilt.core.regions import Region
from gpufilt.engine.blocks import Done, run_block
from gpufilt.engine.memory import Memory, memory_allowance
from gpufilt.engine.planner import Cluster, Planner
from gpufilt.engine.runner import Prepared
from gpufilt.engine.sources import SHARE_FILES
from gpufilt.engine.work import Work
from gpufilt.errors import BackendError, OutputError, located
from gpufilt.version import VERSION


@dataclass(frozen=True)
class Order:
    """How a worker takes part in a job, whenever it joins."""

    backend: str
    tuning: Tuning
    threads: int  # that share the reading of one block
    version: str = VERSION


def exists() -> None:
    """Can be called only where gpufilt is installed."""


async def get_ready(
    order: Order, parcel: bytes, memory: int | None, cluster: Cluster, dask_worker: Worker
) -> Prepared:
    """`parcel` is a pickled `Work`, whose inputs are opened as it is unpacked.

    This runs at once, however busy the worker is, and off the thread that answers the scheduler.
    """
    return await asyncio.to_thread(_get_ready, order, parcel, memory, cluster, dask_worker)


def _get_ready(order: Order, parcel: bytes, memory: int | None, cluster: Cluster, worker: Worker) -> Prepared:
    with located(f"worker {worker.address}"):
        forget()
        work, backend = _opened(order, parcel, 0, worker)
        planner = Planner(work, backend, worker.state.nthreads * cluster.sharers, cluster=cluster)
        allowance = min(memory_allowance(), worker.memory_manager.memory_limit or 2**63)
        tiling = planner.tiling(Memory(memory, allowance))
        return Prepared(tiling, work.load_kernels(backend), backend.name, backend.description)


def filter_block(order: Order, parcel: bytes, cache_bytes: int, region: Region) -> Done:
    worker = get_worker()
    with located(f"worker {worker.address}"):
        with _unpacking:
            work, backend = _unpacked(order, parcel, cache_bytes, worker)
        return run_block(work.pass_, backend, region)


_unpacking = threading.Lock()


@functools.lru_cache(maxsize=2)
def _unpacked(order: Order, parcel: bytes, cache_bytes: int, worker: Worker) -> tuple[Work, Backend]:
    """Once for a pass: a back end knows a stage by its identity, and opening an input can take seconds."""
    work, backend = _opened(order, parcel, cache_bytes, worker)
    if (folder := work.pass_.folder) and not os.access(folder, os.W_OK | os.X_OK):
        verb = "write to" if os.path.lexists(folder) else "see"
        raise OutputError(f"it cannot {verb} the output's folder, {folder.parent}", SHARE_FILES)
    return work, backend


def forget() -> None:
    """Free what earlier passes have decoded."""
    _unpacked.cache_clear()


def _opened(order: Order, parcel: bytes, cache_bytes: int, worker: Worker) -> tuple[Work, Backend]:
    if order.version != VERSION:
        raise BackendError(
            f"it has gpufilt {VERSION}, not {order.version}", "Install the same version everywhere"
        )
    work: Work = pickle.loads(parcel)
    pass_ = replace(work.pass_, sources=work.shared_sources(order.threads, cache_bytes))
    tuning = replace(order.tuning, threads=order.tuning.threads or worker.state.nthreads)
    return replace(work, pass_=pass_), shared_backend(order.backend, tuning)
