"""The kernels compile to machine code with no GPU, under whichever NumPy is installed."""

import re

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda.fft import specs as fft
from gpufilt.backends.cuda.windows.stepping import Stepping
from tests.backends.cuda.graphs import FORMULAS, formula_scenario
from tests.backends.cuda.kinds import KINDS, PATCH_KINDS, kernels_of
from tests.backends.cuda.simulator import HOPPER, TURING, needs_numba_cuda

pytestmark = needs_numba_cuda


def first_kernel(name, variant, gpu):
    make = PATCH_KINDS.get(name) or KINDS[name][1]
    scenario = make(np.random.default_rng(0), (2, 2, 2))
    return kernels_of(scenario.plan, Tuning(variant), gpu)[0]


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *(
            (name, "tiled")
            for name in (
                "dense",
                "wide separable mask",
                "packed median",
                "packed erosion by a box",
                "fused ratio to a median",
                "wide mask with zeros",
                "long float box",
                "wide Gaussian",
                "long line along Y",
                "large box",
                "large footprint",
                "scattered footprint",
                "non-local means",
            )
        ),
        ("bands and spare rows", "tiled"),
        ("a chain for each plane", "tiled"),
        *((name, "global") for name in ("dense", "smooth26", "float median", "float dilation by chords")),
    ],
)
@pytest.mark.parametrize("gpu", [TURING, HOPPER], ids=["sm_75", "sm_90"])
def test_kernel_compiles_and_keeps_its_arrays_in_registers(name, variant, gpu):
    from gpufilt.backends.cuda import compiler

    spec = first_kernel(name, variant, gpu)
    ptx = compiler.compile_ptx(spec, gpu.capability)
    cubin, report = compiler.assemble(ptx, gpu.capability)
    assert cubin.startswith(b"\x7fELF")
    # An array would take stack that no spill accounts for. CUDA 12 spills two registers of a wide Gaussian.
    stack, spilled = map(int, re.search(r"(\d+) bytes stack frame, (\d+) bytes spill", report).groups())
    allowed_spill = 8 if name == "wide Gaussian" and gpu is HOPPER else 0
    assert stack <= spilled <= allowed_spill, report
    assert (".shared" in ptx) == (variant == "tiled")
    assert ("L2::256B" in ptx) == (isinstance(spec, Stepping) and gpu is HOPPER)
    assert ("u16x2" in ptx) == (name.startswith(("packed", "fused")) and gpu is HOPPER)
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")


@pytest.mark.parametrize(
    "spec",
    [
        fft.Gather("float32", "float32"),
        fft.Gather("float32", "float64", selects=True),
        fft.Scatter("float32", "float32"),
        fft.Inspect("uint16", "float32"),
    ],
    ids=repr,
)
def test_all_threads_around_the_fft_meet_at_one_barrier(spec):
    """The simulator lets threads meet at copies of a barrier, where a GPU hangs."""
    from gpufilt.backends.cuda import compiler

    assert compiler.compile_ptx(spec, HOPPER.capability).count("bar.sync") == 1


@pytest.mark.parametrize("work", ["float32", "float64"])
def test_sums_of_planes_have_two_barriers_and_stay_in_registers(work):
    from gpufilt.backends.cuda import compiler

    ptx = compiler.compile_ptx(fft.SumPlanes.suiting(work, 31), HOPPER.capability)
    assert ptx.count("bar.sync") == 2
    assert re.search(r"\b0 stack", compiler.assemble(ptx, HOPPER.capability)[1])


@pytest.mark.parametrize("name", FORMULAS)
def test_pointwise_kernel_moves_vectors_and_fuses_nothing(name):
    from gpufilt.backends.cuda import compiler

    spec = kernels_of(formula_scenario(name, (1, 1, 2)).plan, Tuning(), HOPPER)[-1]
    ptx = compiler.compile_ptx(spec, HOPPER.capability)
    assert re.search(r"\b0 stack", compiler.assemble(ptx, HOPPER.capability)[1])
    assert re.search(r"ld\.global\.v[24]\.b32", ptx) and re.search(r"st\.global\.v[24]\.b32", ptx)
    assert "fma" not in ptx
