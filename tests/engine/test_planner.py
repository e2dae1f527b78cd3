import math
from dataclasses import replace

import numpy as np
import pytest

from gpufilt.engine import local
from gpufilt.engine.memory import GIB, MIB, Memory, format_size, parse_size
from gpufilt.engine.planner import Cluster, Planner
from gpufilt.engine.report import Listener
from gpufilt.engine.work import Work
from gpufilt.errors import LimitError, OptionError
from gpufilt.filters.median import Median
from gpufilt.filters.smooth26 import Smooth26
from tests.backends.reference import ScramblingBackend
from tests.engine.fakes import FakeFile, pass_over

PLENTY = 1000 * GIB
CHUNKS = (64, 128, 128)


def planner_of(
    step, shape, axes="ZYX", chunk_shape=None, source_chunk=None, ordered=False, cluster_threads=0
):
    source = FakeFile(np.broadcast_to(np.uint16(0), shape), axes, source_chunk)
    work = Work(pass_over(source, step), {chunk_shape or source.info.rows(1): 0}, ordered)
    return Planner(
        work, ScramblingBackend(2), 3, cluster=Cluster(1, cluster_threads) if cluster_threads else None
    )


@pytest.mark.parametrize(
    ("typed", "size"),
    [("256M", 256 * MIB), ("1g", GIB), ("1.5 GiB", 1536 * MIB), ("64MB", 64 * MIB), ("4096", 4096)],
)
def test_sizes_as_typed(typed, size):
    assert parse_size(typed) == size


@pytest.mark.parametrize("typed", ["", "lots", "-1G", "0", "1X", "nan", "1,5G", "9" * 400])
def test_other_text_is_no_size(typed):
    with pytest.raises(OptionError, match="256M"):
        parse_size(typed)


def test_a_named_size_is_enough_and_not_much_more():
    for size in np.geomspace(1, 2**50, 2000).astype(int).tolist():
        assert size <= parse_size(format_size(size)) <= 1.1 * size


def test_a_large_volume_goes_in_small_slabs_of_whole_pin_flight_whatever_its_depth():
    for depth in 1000, 10**7:
        tiling = planner_of(Median(), (depth, 1024, 1024)).tiling(Memory(None, PLENTY))
        assert (8 <= tiling.block[0] <= 10, tiling.block[1:], tiling.in_flight) == (True, (1024, 1024), 3)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_plane_need_not_fit_in_memory(ordered):
    planner = planner_of(Median(size=5), (40000, 40000), "YX", source_chunk=(512, 512), ordered=ordered)
    tiling = planner.tiling(Memory(256 * MIB, PLENTY))
    assert tiling.block[0] >= 100 and tiling.block[1] == 40000
    assert 2 * 512 * 80000 <= tiling.cache_bytes <= 256 * MIB - planner.memory(tiling)


def test_a_budget_below_the_least_is_refused_with_the_figure():
    planner = planner_of(Median(size=5), (100, 500, 512, 1024), "ZCYX")
    with pytest.raises(LimitError, match="--memory 52K or more"):
        planner.tiling(Memory(51 << 10, PLENTY))
    tiling = planner.tiling(Memory(52 << 10, PLENTY))
    assert (tiling.block, tiling.in_flight) == ((1, 1, 1, 1024), 1)
    assert "faster" in tiling.notes[0]


def test_by_default_hundreds_of_iterations_do_not_crawl_plane_by_plane():
    tiling = planner_of(Smooth26(iterations=300), (2000, 1024, 1024)).tiling(Memory(None, PLENTY))
    assert min(tiling.block) >= 200 and not tiling.notes


def test_a_job_that_the_machine_cannot_hold_is_refused():
    with pytest.raises(LimitError, match="at least 8G"):
        planner_of(Median(), (1000, 32768, 32768), chunk_shape=(1, 32768, 32768)).tiling(
            Memory(100 * GIB, 4 * GIB)
        )


def test_the_back_ends_scratch_counts_against_the_budget():
    planner = planner_of(Smooth26(iterations=9), (900, 512, 512))
    for budget in np.geomspace(2 * MIB, GIB, 12):
        tiling = planner.tiling(Memory(int(budget), PLENTY))
        scratch = 2 * 4 * math.prod(tiling.block)
        assert (
            tiling.in_flight * planner.work.buffer_bytes(tiling.block) + min(tiling.in_flight, 2) * scratch
            <= budget
        )


def test_one_machine_keeps_the_layers_of_chunks_that_blocks_share():
    tiling = planner_of(Median(), (4096, 1024, 1024), chunk_shape=CHUNKS, source_chunk=CHUNKS).tiling(
        Memory(None, PLENTY)
    )
    assert tiling.cache_bytes >= (tiling.block[0] + 2 * 64) * 2 * MIB


@pytest.mark.parametrize("budget", [96 * MIB, GIB])
def test_ten_terabytes_are_cut_into_whole_chunks_within_the_budget(budget):
    planner = planner_of(Median(size=5), (12500, 20000, 20000), "ZYX", CHUNKS, CHUNKS, cluster_threads=200)
    tiling = planner.tiling(Memory(budget, PLENTY))
    assert not any(np.remainder(tiling.block, CHUNKS))
    assert budget / 2 < planner.memory(tiling) + tiling.cache_bytes <= budget


@pytest.mark.parametrize("cluster_threads", [0, 300])
def test_layers_too_large_to_keep_go_in_columns_that_decode_few_chunks_twice(cluster_threads):
    planner = planner_of(
        Median(), (12500, 20000, 20000), "ZYX", CHUNKS, CHUNKS, cluster_threads=cluster_threads
    )
    tiling = planner.tiling(Memory(None, PLENTY))
    depth, *section = tiling.column
    assert depth == 12500 and not any(np.remainder(section, tiling.block[1:]))
    touched = math.prod(side + 2 * 128 for side in section)
    assert touched < 1.5 * math.prod(section) and 3 * 64 * 2 * touched <= tiling.cache_bytes * 1.02


def test_more_blocks_in_flight_never_crowd_out_the_kept_chunks():
    few = planner_of(Median(), (4096, 1024, 1024), chunk_shape=CHUNKS, source_chunk=CHUNKS)
    many = replace(few, most_in_flight=8)
    tight, roomy = many.tiling(Memory(630 * MIB, PLENTY)), many.tiling(Memory(GIB, PLENTY))
    assert 3 < tight.in_flight < roomy.in_flight == 8
    assert tight.cache_bytes == few.tiling(Memory(None, PLENTY)).cache_bytes


@pytest.mark.parametrize(
    ("threads", "depth", "memory", "in_flight", "mebibytes"),
    [(16, 4096, None, 16, 32), (8, 4096, None, 8, 16), (16, 256, None, 16, 16), (16, 4096, 1.5, 16, 16)],
)
def test_many_blocks_in_flight_get_longer_blocks_if_none_goes_idle(
    monkeypatch, threads, depth, memory, in_flight, mebibytes
):
    monkeypatch.setattr(local, "memory_allowance", lambda: PLENTY)
    planner = planner_of(Median(), (depth, 1024, 1024), chunk_shape=CHUNKS, source_chunk=CHUNKS)
    runner = local.LocalRunner(lambda: planner.backend, threads, memory and int(memory * GIB))
    with runner:
        tiling = runner.prepare(replace(planner.work, sink_chunks={CHUNKS: 6 * MIB}), 0, Listener()).tiling
    assert (tiling.in_flight, 2 * math.prod(tiling.block)) == (in_flight, mebibytes * MIB)


@pytest.mark.parametrize("sink_chunk", [CHUNKS, (256, 256, 256)], ids=["chunks", "shards"])
def test_blocks_that_decode_and_wait_for_the_gpu_keep_every_core_busy(monkeypatch, sink_chunk):
    monkeypatch.setattr(local, "memory_allowance", lambda: PLENTY)
    planner = planner_of(Median(), (4096, 1024, 1024), source_chunk=CHUNKS)
    planner.backend.compressing_concurrency = 3
    work = replace(planner.work, sink_chunks={sink_chunk: 3 * math.prod(sink_chunk)}, compresses=True)
    with local.LocalRunner(lambda: planner.backend, 4, None) as runner:
        assert runner.prepare(work, 0, Listener()).tiling.in_flight == 5


def test_the_default_budget_grows_with_the_blocks_in_flight_but_keeps_to_half_the_limit():
    planner = planner_of(Median(), (2000, 2048, 2048), chunk_shape=CHUNKS, source_chunk=CHUNKS)
    planner = replace(planner, most_in_flight=16)
    roomy, limited = planner.tiling(Memory(None, PLENTY)), planner.tiling(Memory(None, 2 * GIB))
    assert (roomy.in_flight, roomy.column) == (16, (2000, 2048, 2048))  # so each chunk is decoded once
    assert planner.memory(roomy) + roomy.cache_bytes <= 4 * GIB
    assert planner.memory(limited) + limited.cache_bytes <= GIB
