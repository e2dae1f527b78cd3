"""The kernels' real bodies, on tiny inputs, against the oracle and the CPU's bytes."""

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda.linear import specs, tuning
from gpufilt.backends.cuda.windows.layers import Layers
from gpufilt.backends.cuda.windows.stepping import MarchShape
from gpufilt.core.regions import Block
from tests.backends import scenarios
from tests.backends.cuda import graphs
from tests.backends.cuda.kinds import KINDS, PATCH_KINDS, kernels_of
from tests.backends.cuda.simulator import HOPPER, TURING, Simulator, needs_numba_cuda

pytestmark = needs_numba_cuda


@pytest.mark.parametrize("seed", range(24))
def test_drawn_jobs(seed):
    tile = tuple(np.random.default_rng(seed).integers(1, 5, 3).tolist())
    scenarios.draw(seed, (4, 4, 6), (3, 3, 4)).check(
        Simulator(Tuning("global")), Simulator(Tuning(tile=tile), HOPPER if seed % 4 else TURING)
    )


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_kernel(name):
    kind, make = KINDS[name]
    scenario, choices = make(np.random.default_rng(1), (2, 3, 4)), Tuning(tile=(2, 2, 3))
    assert kind in map(type, kernels_of(scenario.plan, choices, HOPPER))
    scenario.check(Simulator(choices))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["uint8", "int8", "uint16", "int16"])
def test_rounding_at_the_ends_of_a_narrow_type(source, target):
    scenarios.rounding(source, target).check(Simulator(Tuning(tile=(1, 2, 3))))


@pytest.mark.parametrize("nan", ["propagate", "omit"])
def test_weighted_mean_of_several_chains(nan):
    image = np.array([[[3, 1, np.nan if nan == "omit" else 4]]], np.float32)
    scenario = scenarios.denoising(image, patch=(1, 1, 3), search=(1, 23, 23), noise=1, nan=nan)
    scenario.check(Simulator(Tuning("global")), Simulator(Tuning(tile=(1, 1, 2))))


def test_default_tile():
    scenarios.ranking(
        scenarios.speckled(np.random.default_rng(2), (3, 9, 5), "uint8"), np.ones((3, 3, 3))
    ).check(Simulator(Tuning()))


@pytest.mark.parametrize(("voxel", "planes"), [("int16", 1), ("float32", 2)])
def test_pass_along_x_that_the_block_shares(voxel, planes):
    shape = MarchShape(4, height=2, width=4, rows=2, planes=planes, run=4)
    rng = np.random.default_rng(5)
    mask = np.einsum("z,y,x->zyx", *(rng.random(side) for side in (4, 8, 7)))
    scenario = scenarios.linear(scenarios.speckled(rng, (7, 3, 5), voxel), mask, mode="constant", cval=3)
    scenario.check(Simulator(Tuning(), march_shape=shape))


def test_pass_along_x_that_the_block_shares_in_a_plane():
    shape = MarchShape(4, height=1, width=8, rows=1, columns=2, planes=2, run=4)
    rng = np.random.default_rng(5)
    mask = np.outer(rng.random(4), rng.random(7))[None]
    scenario = scenarios.linear(scenarios.speckled(rng, (2, 7, 11), "float32"), mask, mode="wrap")
    scenario.check(Simulator(Tuning(), march_shape=shape))


@pytest.mark.parametrize(("voxel", "rows"), [("float32", 4), ("float64", 4), ("uint8", 2)])
def test_stacked_rows_and_shares_too_short_for_them(voxel, rows):
    shape = MarchShape(4, height=2 * rows, width=2, rows=rows, stacked=True)
    rng = np.random.default_rng(8)
    scenario = scenarios.linear(
        scenarios.speckled(rng, (3, 9, 3), voxel), rng.random((3, 4, 2)), mode="constant"
    )
    scenario.check(Simulator(Tuning(), march_shape=shape))


@pytest.mark.parametrize("layers", [Layers(8, taper=2), Layers(6, uncut=3), Layers(4, taper=1, uncut=1)])
@pytest.mark.parametrize("median", [False, True])
def test_tiles_that_are_uncut_and_layers_that_taper(layers, median):
    shape = MarchShape(64, height=1, width=2, rows=1, planes=2)
    rng = np.random.default_rng(9)
    image = scenarios.speckled(rng, (17, 2, 3), "uint8")
    if median:  # its count of replaced voxels shows a tile that ran twice
        scenario = scenarios.ranking(image, np.ones((3, 3, 1)), threshold=9)
    else:
        scenario = scenarios.linear(image, rng.random((2, 2, 2)))
    scenario.check(Simulator(Tuning(), march_shape=shape, quickest_layers=layers))


@pytest.mark.parametrize("name", PATCH_KINDS)
def test_patches(name):
    scenario = PATCH_KINDS[name](np.random.default_rng(6), (5, 3, 5))
    assert isinstance(kernels_of(scenario.plan, Tuning(), HOPPER)[0], specs.Patches)
    band = min(5, scenario.plan.nodes[0].stage.window[1])
    shape = tuning.PatchShape(4, height=2, width=4, planes=2, rows=2, band=band)
    scenario.check(Simulator(Tuning(), patch_shape=shape))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "float64"])
def test_large_footprint_on_few_distinct_values(dtype):
    rng = np.random.default_rng(7)
    image = rng.choice(np.array([0, 1, 2**16 - 1 if dtype == "uint16" else 2**32 - 1], dtype), (3, 4, 5))
    scenarios.ranking(image, rng.random((5, 7, 7)) < 0.7).check(Simulator(Tuning(tile=(3, 4, 5))))


@pytest.mark.parametrize("window", [(3, 128, 256), (3, 129, 256), (2, 257, 256)])
@pytest.mark.parametrize(("voxel", "extreme"), [("uint16", 65535), ("int16", -32768)])
def test_box_of_extreme_voxels_where_sums_stop_fitting_32_bits(window, voxel, extreme):
    image, box = np.full((2, 2, 3), extreme, voxel), np.full(window, 1 / np.prod(window))
    scenario = scenarios.linear(image, box, mode="constant", cval=extreme)
    scenario.check(Simulator(Tuning("global")), Simulator(Tuning(tile=(2, 2, 3))))


def test_strided_block_and_part_of_it():
    image = scenarios.speckled(np.random.default_rng(3), (5, 4, 6, 2), "uint16")[::-1, ..., 1]
    scenario = scenarios.smoothing(image, iterations=2, mode="wrap")
    whole, _ = scenario.run(open_backend("cpu", Tuning()))
    part = np.zeros((2, 3, 4, 2), np.uint16)
    out = Block(part[..., 0], (range(3, 5), range(1, 4), range(1, 5)), image.shape)
    Simulator(Tuning(tile=(3,))).filter(scenario.plan, [Block.of_whole(image)], out)
    np.testing.assert_array_equal(part[..., 0], whole[3:, 1:, 1:5])
    assert not part[..., 1].any()


@pytest.mark.parametrize(("shape", "mode"), [((20, 3, 4), "wrap"), ((1, 14, 15), "mirror")])
def test_block_larger_than_the_free_memory_is_split(shape, mode):
    image = scenarios.speckled(np.random.default_rng(4), shape, "uint16")
    scenario = scenarios.ranking(image, np.ones((min(3, len(image)), 3, 3)), mode=mode, threshold=500)
    scenario.check(Simulator(Tuning(tile=(8, 3, 4)), memory=1024 + image.nbytes + 256))


def test_no_memory_at_all_is_an_error():
    scenario = scenarios.ranking(np.zeros((9, 9, 9), np.uint8), np.ones((3, 3, 3)))
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        scenario.run(Simulator(Tuning(), memory=1))


@pytest.mark.parametrize("name", graphs.FORMULAS)
def test_pointwise_stage(name):
    graphs.formula_scenario(name, (2, 3, 19)).check(Simulator(Tuning("global")))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_long_rows_at_any_alignment(dtype):
    graphs.check_long_rows_at_any_alignment(dtype, Simulator(Tuning("global")))


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "float32", "float64"])
def test_a_copy_is_exact(dtype):
    graphs.check_copy(dtype, Simulator(Tuning()), ["uint8", "int64", "float32", "float64"])


@pytest.mark.parametrize("seed", range(4))
def test_parts_of_a_chain_on_strided_blocks(seed):
    graphs.check_part_of_chain(seed, (2, 3, 4, 9), Simulator(Tuning(tile=(3,))))


@pytest.mark.parametrize(("stored", "memory"), [("float32", 2**20), ("float32", 600), ("float16", 800)])
def test_resident_arrays_at_new_addresses_and_in_little_memory(stored, memory):
    images = np.random.default_rng(0).standard_normal((2, 1, 2, 3, 20)).astype(stored)
    plan = graphs.chain("float32", "wrap")
    results = Simulator(Tuning(tile=(2, 3, 4)), memory=memory).filter_resident(plan, *images)
    for image, result in zip(images, results, strict=True):
        assert result.tobytes() == graphs.on_cpu(plan, image.astype(np.float32)).tobytes()


def test_resident_bool_array_keeps_its_margin():
    image = np.random.default_rng(0).random((1, 5, 6)) < 0.5
    scenario = scenarios.ranking(image * np.uint8(255), np.ones((1, 3, 3)), margin="keep")
    scenario.verify(*Simulator(Tuning("global")).filter_resident(scenario.plan, image))
