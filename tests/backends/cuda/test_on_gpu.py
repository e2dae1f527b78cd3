"""Host arrays on a real GPU, against the oracle and the CPU's bytes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda import script
from gpufilt.backends.cuda.windows import launches, scheduling
from gpufilt.core.regions import Block
from gpufilt.errors import BackendError
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from gpufilt.filters.smooth26 import Smooth26
from tests import oracle
from tests.backends import scenarios
from tests.backends.cuda import graphs
from tests.backends.cuda.kinds import KINDS, PATCH_KINDS
from tests.backends.cuda.simulator import TURING
from tests.plans import plan_of

pytestmark = pytest.mark.gpu


def cuda(*arguments, **options):
    return open_backend("cuda", Tuning(*arguments, **options))


@pytest.mark.parametrize("seed", range(90))
def test_drawn_jobs(seed):
    tile = tuple(np.random.default_rng(seed).integers(1, 20, 3).tolist())
    scenarios.draw(seed, (24, 40, 150), (6, 7, 7)).check(cuda(), cuda("global"), cuda(tile=tile))


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_kernel(name):
    KINDS[name][1](np.random.default_rng(1), (9, 33, 131)).check(cuda(), cuda(tile=(8,)), cuda("global"))


@pytest.mark.parametrize("name", PATCH_KINDS)
def test_each_kind_of_patch(name):
    PATCH_KINDS[name](np.random.default_rng(1), (21, 37, 45)).check(cuda(), cuda("global"))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["uint8", "int8", "uint16", "int16"])
def test_rounding_at_the_ends_of_a_narrow_type(source, target):
    scenarios.rounding(source, target).check(cuda(), cuda("global"))


@pytest.mark.parametrize("name", graphs.FORMULAS)
def test_each_kind_of_pointwise_stage(name):
    for shape in (9, 33, 131), (4, 8, 64):
        graphs.formula_scenario(name, shape).check(cuda())


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_each_kind_of_alignment_in_long_rows(dtype):
    graphs.check_long_rows_at_any_alignment(dtype, cuda())


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "float32", "float64"])
def test_a_copy_is_exact(dtype):
    graphs.check_copy(dtype, cuda(), ["uint8", "int64", "float32", "float64"])


@pytest.mark.parametrize("seed", range(4))
def test_parts_of_a_chain_on_strided_blocks(seed):
    graphs.check_part_of_chain(seed, (3, 40, 300, 310), cuda())


@pytest.mark.parametrize("size", [2**21, 2**25])
def test_each_kind_of_pinned_block_is_told_from_others(size):
    backend = cuda()
    pinned = backend.host_buffer(size)
    with backend.device.active():
        assert backend.device.is_pinned(pinned[4099:]) and not backend.device.is_pinned(pinned.copy())


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_an_array_of_several_blocks_whose_pieces_are_shared_among_threads(mode):
    image = oracle.random_image(np.random.default_rng(5), (83, 1001, 1003), np.uint16)[::-1]
    results = (gpufilt.median(image, mode=mode, backend=backend) for backend in ("cuda", "cpu"))
    assert np.array_equal(*results)


def same_bytes(request, image, *backends):
    scenario = scenarios.Scenario(plan_of(request, image.dtype), image, None)
    return len({scenario.run(backend)[0].tobytes() for backend in backends}) == 1


@pytest.mark.parametrize("slots", [1, 5, 1000])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize(
    "mask",
    ["gauss:1", "gauss:2", "gauss:2.5", "gauss:10", "box15", (4, 4, 4), (31, 3, 3), (7, 7, 7), "median"],
)
def test_deep_tiles_however_they_are_cut(mask, dtype, slots, monkeypatch):
    rng, backend = np.random.default_rng(3), cuda()
    monkeypatch.setattr(backend.device, "resident_blocks", lambda *kernel: slots)
    image = rng.uniform(-30000, 30000, (701, 70, 131)).astype(dtype)
    request = (
        Median() if mask == "median" else Convolve(mask=mask if isinstance(mask, str) else rng.random(mask))
    )
    assert same_bytes(request, image, backend, cuda("global"))


@pytest.mark.parametrize("mask", ["box63", "box128x1x101", "box1x801x2049"])
def test_long_boxes_have_the_cpus_bits(mask):
    image = np.random.default_rng(3).standard_normal((70, 131, 1701), np.float32)
    assert same_bytes(Convolve(mask=mask), image, cuda(), open_backend("cpu", Tuning()))


@pytest.mark.parametrize("window", [None, (3, 3, 3), (7, 7, 7), (1, 30, 30), (135, 5, 5)])
def test_nan_made_of_infinities_has_the_bits_of_numpy(window):
    rng = np.random.default_rng(4)
    image = rng.choice(np.float32([1, np.inf, -np.inf]), (9, 33, 41), p=(0.99, 0.005, 0.005))
    request = Convolve(mask=rng.random(window) + 1, method="direct") if window else Smooth26()
    scenario = scenarios.Scenario(plan_of(request, image.dtype), image, None)
    out, _ = scenario.run(cuda())
    assert set(out[np.isnan(out)].view(np.uint32)) == {np.float32(np.nan).view(np.uint32)}


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
@pytest.mark.parametrize("footprint", ["box", "ball"])
def test_large_median_of_plateaus_and_slopes(dtype, footprint):
    z, y, x = np.ogrid[:30, :41, :53]
    image = np.clip((z - 9) ** 2 + 5 * y - 3 * x, 0, 200).astype(dtype)
    assert same_bytes(Median(size=9, footprint=footprint), image, cuda(), open_backend("cpu", Tuning()))


@pytest.mark.parametrize(
    "name", ["packed median", "flat median", "wide separable mask", "large box", "large footprint"]
)
def test_schedules_for_older_gpus(name, monkeypatch):
    # Only the choice of kernels is Turing's; they are compiled for the GPU that is here.
    schedule = scheduling.Scheduler.schedule
    monkeypatch.setattr(
        scheduling.Scheduler,
        "schedule",
        lambda scheduler, choices: schedule(replace(scheduler, gpu=TURING), choices),
    )
    KINDS[name][1](np.random.default_rng(2), (9, 33, 131)).check(cuda())


def test_long_work_is_cut_into_short_launches(monkeypatch):
    for module in script, launches:
        monkeypatch.setattr(module, "LAUNCH_OPERATIONS", 1e6)
    KINDS["large footprint"][1](np.random.default_rng(1), (9, 33, 131)).check(cuda(tile=(8,)), cuda("global"))


@pytest.mark.parametrize("dtype", ["uint16", "float64"])
@pytest.mark.parametrize(("size", "footprint"), [("1x362x362", "box"), (31, "ball"), ("3x2049x2", "box")])
def test_largest_medians_of_noise_plateaus_and_slopes(dtype, size, footprint):
    z, y, x = np.ogrid[:3, :141, :300]
    image = np.clip(30 * (z - 9) ** 2 + 50 * y - 30 * x, 0, None).astype(dtype)
    image[:, :40] = scenarios.speckled(np.random.default_rng(0), (3, 40, 300), dtype)
    request = Median(size=size, footprint=footprint, nan="omit")
    assert same_bytes(request, image, cuda(), open_backend("cpu", Tuning()))


def test_total_of_many_chains_is_kept_in_float64():
    rng = np.random.default_rng(0)
    scenario = scenarios.linear(scenarios.speckled(rng, (3, 4, 5), "uint16"), rng.random((30, 30, 30)))
    tiled, plain = (scenario.run(cuda(variant))[0] for variant in ("tiled", "global"))
    scenario.verify(tiled)
    assert tiled.tobytes() == plain.tobytes()


def test_threads_share_one_back_end():
    backend, rng = cuda(), np.random.default_rng(0)
    jobs = [
        scenarios.ranking(scenarios.speckled(rng, (9, 60, 70), "uint16"), np.ones((3, 3, 3)))
        for _ in range(12)
    ]
    with ThreadPoolExecutor(6) as pool:
        for job, (out, _) in zip(jobs, pool.map(lambda job: job.run(backend), jobs), strict=True):
            job.verify(out)


@pytest.mark.parametrize("shape", [(40, 500, 600), (1, 3000, 4000)])
def test_block_larger_than_the_memory_is_split(shape, monkeypatch):
    image = scenarios.speckled(np.random.default_rng(0), shape, "uint16")
    scenario = scenarios.Scenario(plan_of(Convolve(mask="gauss:2", mode="wrap"), image.dtype), image, None)
    crowded = cuda()
    whole, _ = scenario.run(crowded)
    allocate, sizes = crowded.device.allocate, []

    def allocate_little(size, stream):
        sizes.append(size)
        return allocate(size if size < image.nbytes // 3 else 2 * crowded.device.memory, stream)

    monkeypatch.setattr(crowded.device, "allocate", allocate_little)
    assert scenario.run(crowded)[0].tobytes() == whole.tobytes()
    assert len(sizes) > 8


def test_failed_launch_is_a_clear_error(monkeypatch):
    image = np.zeros((3, 3, 3), np.uint16)
    backend = cuda()
    launch = backend.device.launch
    monkeypatch.setattr(
        backend.device, "launch", lambda kernel, grid, _, *rest: launch(kernel, grid, (2048, 1, 1), *rest)
    )
    with pytest.raises(BackendError, match="CUDA failed in cuLaunchKernel"):
        backend.filter(plan_of(Median(), image.dtype), [Block.of_whole(image)], Block.of_whole(image.copy()))
