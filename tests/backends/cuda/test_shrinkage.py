"""The kernel of `denoise`, against the CPU's bytes. `kinds.py` has more."""

import re

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda.shrinkage.launches import Shrinking
from gpufilt.core.dither import Dither
from gpufilt.core.plans import Node, Plan
from gpufilt.core.regions import Block, shape_of
from gpufilt.filters.denoise import Denoise
from tests.backends.cuda.in_place import filter_in_place, in_random_layout
from tests.backends.cuda.simulator import TURING, Simulator, needs_numba_cuda
from tests.backends.scenarios import shrinking, speckled
from tests.plans import plan_of

pytestmark = needs_numba_cuda


def check_part(backend, plan, image, region):
    rng, expected = np.random.default_rng(0), np.zeros(shape_of(region), plan.output_dtype)
    out, source = in_random_layout(rng, expected), Block.of_whole(in_random_layout(rng, image))
    open_backend("cpu", Tuning()).filter(plan, [source], Block(expected, region, image.shape))
    filter_in_place(backend, plan, [source], Block(out, region, image.shape))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("spans", "mode"), [("ZX", "wrap"), ("Y", "mirror")])
def test_a_part_of_a_strided_image_in_the_simulator(spans, mode):
    image = np.random.default_rng(1).normal(0, 3, (9, 11, 26)).astype("float32")
    plan = shrinking(image, spans, shifts=[(7, 0, 5) if spans == "ZX" else (0, 3, 0)], mode=mode).plan
    Simulator(Tuning()).call(check_part, plan, image, (range(6, 8), range(9, 11), range(9, 15)))


@pytest.mark.parametrize("axes", ["ZYX", "_YX"])
def test_a_part_of_the_dither_in_the_simulator(axes):
    byte = np.dtype("uint8")
    plan = Plan("TZYX", byte, (Node(Dither(is_flat=axes == "_YX"), (0,), byte, axes, is_counted=False),))
    region = range(2), range(1, 4), range(20, 23), range(3, 40)
    Simulator(Tuning()).call(check_part, plan, np.zeros((2, 4, 23, 40), byte), region)


@pytest.mark.parametrize(("spans", "work"), [((True,) * 3, "float32"), ((False, True, True), "float64")])
def test_it_stays_in_registers_and_all_threads_meet_at_its_barriers(spans, work):
    from gpufilt.backends.cuda import compiler

    spec = Shrinking(spans, work)
    ptx = compiler.compile_ptx(spec, TURING.capability)
    assert ptx.count("bar.sync") == 4 and spec.shared_bytes <= 48 * 1024
    assert re.search(r"\b0 stack", compiler.assemble(ptx, TURING.capability)[1])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", {"noise": "shot:9000:10"}),
        ("float32", {"noise": 70, "mode": "wrap", "nan": "omit"}),
        ("int32", {"noise": 1e9, "planewise": True, "mode": "constant", "cval": 5}),
        ("uint8", {"noise": "shot:40:0", "along": "T", "mode": "mirror"}),
        ("int16", {"noise": 2e4, "along": "TYX"}),
        ("uint16", {"noise": "shot:1:0"}),
        ("int32", {"noise": 0.7, "planewise": True, "mode": "wrap"}),
    ],
)
def test_each_kind_of_denoising(dtype, options):
    image = speckled(rng := np.random.default_rng(2), shape := (3, 21, 75, 131), dtype)
    if options["noise"] in (0.7, "shot:1:0"):  # so few counts are dithered
        image = rng.poisson(np.linspace(0.05, 3, shape[-1]), shape).astype(dtype)
    plan, backend = plan_of(Denoise(**options), dtype, "TZYX"), open_backend("cuda", Tuning())
    check_part(backend, plan, image, tuple(map(range, image.shape)))
    check_part(backend, plan, image, (range(1, 3), range(5, 21), range(0, 9), range(43, 101)))
