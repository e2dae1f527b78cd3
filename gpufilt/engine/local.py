"""Runs blocks on this process's threads. Each reads, filters and writes one, so the three overlap."""

import copy
import itertools
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpufilt.backends import choice
from gpufilt.backends.base import Backend, Outcome
from gpufilt.core.regions import Region, tile_count
from gpufilt.engine.blocks import ALIGNMENT, Done, carving, expect_block, run_block
from gpufilt.engine.memory import BLOCK_BYTES, Memory, default_budget, memory_allowance, return_freed_memory
from gpufilt.engine.planner import BLOCKS_PER_THREAD, Planner
from gpufilt.engine.report import Listener
from gpufilt.engine.runner import Ended, Prepared, Runner, RunnerUnavailableError, drain
from gpufilt.engine.settings import Settings
from gpufilt.engine.tiling import Route, Tiling
from gpufilt.engine.work import Work
from gpufilt.errors import BackendError
from gpufilt.formats.shared.parallel import threads_each
from gpufilt.messages import Message

_MANY_THREADS = 12
_MOST_REMEMBERED = 8  # prepared passes, each of which keeps its pipeline alive
_MOST_IN_FLIGHT = 16  # beyond which blocks only queue for the GIL
_MOST_SMALL_JOBS = 6  # likewise


class _OnCaller(Executor):
    def submit(self, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(task(*arguments, **keywords))
        return future


def _with_longer_blocks(planner: Planner, memory: Memory) -> Tiling:
    """Many blocks queue for the GIL, longer ones less so. They are taken if they cost nothing else."""
    tiling = planner.tiling(memory)
    if tiling.in_flight < _MANY_THREADS:
        return tiling
    longer = replace(planner, block_bytes=2 * BLOCK_BYTES).tiling(memory)
    are_enough = tile_count(planner.work.wanted, longer.block) >= BLOCKS_PER_THREAD * tiling.in_flight
    is_as_good = (longer.in_flight, longer.column) == (tiling.in_flight, tiling.column)
    return longer if are_enough and is_as_good else tiling


class LocalRunner(Runner):
    def __init__(self, open_backend: Callable[[], Backend], threads: int, memory: int | None) -> None:
        self._threads, self._memory = threads, Memory(memory, memory_allowance())
        self._pool: Executor = ThreadPoolExecutor(_MOST_IN_FLIGHT, "gpufilt_block")  # it also opens and loads
        self._opening = self._pool.submit(open_backend)  # while the first input is opened
        self._buffers: list[np.ndarray] = []  # kept for the next pass, since pinning takes time
        self._prepared: dict[Hashable, Prepared] = {}
        self.small_jobs = 1 if memory else min(threads, _MOST_SMALL_JOBS)

    @classmethod
    def with_settings(cls, settings: Settings, notify: Callable[[str], None]) -> "LocalRunner":
        """`notify` hears why a GPU was passed over."""
        tuning = replace(settings.tuning, threads=settings.read.threads)
        opening = partial(choice.open_backend, settings.backend, tuning, notify)
        return cls(opening, settings.read.threads, settings.memory)

    @property
    def _backend(self) -> Backend:
        return self._opening.result()

    @cached_property
    def _filtering(self) -> threading.Semaphore:
        return threading.Semaphore(self._backend.concurrency)

    def for_small_jobs(self, at_once: int) -> "LocalRunner":
        twin = copy.copy(self)
        twin._pool, twin._buffers, twin._prepared = _OnCaller(), [], self._prepared.copy()
        twin._threads, twin._filtering = threads_each(self._threads, at_once), self._filtering
        return twin

    def cancel(self) -> None:
        if self._opening.done() and not self._opening.exception():
            self._backend.cancel()

    def start(self) -> int:
        try:
            self._opening.result()
        except RunnerUnavailableError:
            raise
        except BackendError as error:
            cause = Message("the back end is unusable: {cause}", cause=error.cause)
            raise RunnerUnavailableError(cause, error.hint or Message("Use {--backend:cpu}")) from error
        return self._threads

    @property
    def kept_memory(self) -> float:
        return self._memory.budget(0, default_budget(min(self._threads, _MOST_IN_FLIGHT))) // 2

    def prepare(self, work: Work, held_bytes: int, listener: Listener) -> Prepared:
        """For a small input, planning takes as long as filtering. So like inputs share theirs."""
        if known := self._prepared.get(key := (work.signature, held_bytes)):
            return known
        if len(self._prepared) == _MOST_REMEMBERED:
            self._prepared.clear()
        prepared = self._prepare_anew(work, held_bytes, listener)
        untimed = [replace(outcome, seconds={}) for outcome in prepared.outcomes]
        self._prepared[key] = prepared._replace(outcomes=untimed)
        return prepared

    def _prepare_anew(self, work: Work, held_bytes: int, listener: Listener) -> Prepared:
        backend = self._backend
        outcomes: list[Outcome] = []
        tiling = self._tiling(work, self._memory._replace(held=held_bytes))
        backend.on_compile = listener.compiling

        def loaded(found: list[Outcome] | None) -> None:
            listener.waiting()
            outcomes.extend(found or ())

        # On a thread, because a signal is not heard while a kernel compiles.
        try:
            drain(iter([self._pool.submit(work.load_kernels, backend)]), lambda: 1, loaded)
        except BaseException as failure:
            if not isinstance(failure, Exception):
                backend.cancel()
            raise
        return Prepared(tiling, outcomes, backend.name, backend.description)

    def _tiling(self, work: Work, memory: Memory) -> Tiling:
        backend = self._backend
        is_plain = work.sink_chunks == {work.source_chunk: 0}  # rows are read and written as they are
        if is_plain and self._threads >= _MANY_THREADS:
            # So many threads copy a small block in less time than the interpreter spends on it.
            return Planner(work, backend, 3, block_bytes=4 * BLOCK_BYTES).tiling(memory)
        # One block is being read, one written, and one or two filtered.
        in_flight = 2 + min(2, backend.concurrency)
        # Codecs do better with more blocks than with more threads on each.
        # A block that waits for the GPU's compressor needs no core, so a few more are started.
        waiting = backend.compressing_concurrency if work.compresses else 0
        most = min(_MOST_IN_FLIGHT, self._threads + waiting) // (2 if is_plain or work.ordered else 1)
        tiling = _with_longer_blocks(Planner(work, backend, in_flight, most), memory)
        if work.decodes and waiting:
            # Blocks that decode keep the cores busy, so one more than there are threads is enough.
            # The limit comes after planning: a lower `most` would shrink the default memory budget too.
            return tiling._replace(in_flight=min(tiling.in_flight, max(in_flight, self._threads + 1)))
        return tiling

    def run(
        self,
        work: Work,
        tiling: Tiling,
        finished: Collection[Region],
        ended: Ended,
        iterated: Callable[[int], None],
    ) -> None:
        backend = self._backend
        backend.on_iteration = iterated
        threads = min(self._threads, max(source.threads for source in work.pass_.sources))
        threads = threads_each(threads, tiling.in_flight)
        pass_ = replace(work.pass_, sources=work.shared_sources(threads, tiling.cache_bytes))
        filtering = self._filtering
        size = work.buffer_bytes(tiling.block) + ALIGNMENT * len(pass_.sources)
        largest = size if self._memory.asked else size + BLOCK_BYTES
        self._buffers = [each for each in self._buffers if size <= each.size <= largest][: tiling.in_flight]
        if self._memory.asked:
            return_freed_memory()

        def run(region: Region, before: Future[Done] | None) -> Done:
            try:
                buffer = self._buffers.pop()
            except IndexError:
                buffer = backend.host_buffer(size)
            try:
                await_turn = before.result if before else lambda: None
                return run_block(pass_, backend, region, carving(buffer), filtering, await_turn)
            finally:
                self._buffers.append(buffer)

        def started() -> Iterator[Future[Done]]:
            route, last = Route(pass_.region, tiling.block, tiling.column, finished), None
            # A round of blocks ahead, so that a server's answers are there in time.
            coming = iter(route if any(source.is_remote for source in pass_.sources) else ())
            for region in itertools.islice(coming, tiling.in_flight):
                expect_block(pass_, region)
            for region in route:
                last = self._pool.submit(run, region, last if work.ordered else None)
                if later := next(coming, None):
                    expect_block(pass_, later)
                yield last

        self._drain(started(), tiling.in_flight, ended)

    def run_tasks(self, tasks: Iterable[Callable[[], Done]], in_flight: int, ended: Ended) -> None:
        self._drain(map(self._pool.submit, tasks), in_flight, ended)

    def _drain(self, futures: Iterator[Future[Done]], in_flight: int, ended: Ended) -> None:
        under_way: set[Future[Done]] = set()

        def watched(future: Future[Done]) -> Future[Done]:
            under_way.add(future)
            future.add_done_callback(under_way.discard)
            return future

        try:
            drain(map(watched, futures), lambda: in_flight, ended)
        except Exception:
            wait(under_way.copy())  # the next input needs their memory
            raise
        except BaseException:
            self._backend.cancel()
            raise

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(wait=False)
