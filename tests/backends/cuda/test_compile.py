"""The kernels compile to machine code with no GPU, under whichever NumPy is installed."""

import re

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda.specs import Stepping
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
                "wide mask with zeros",
                "large box",
                "large footprint",
                "scattered footprint",
            )
        ),
        ("bands and spare rows", "tiled"),
        *((name, "global") for name in ("dense", "smooth26", "float median")),
    ],
)
@pytest.mark.parametrize("gpu", [TURING, HOPPER], ids=["sm_75", "sm_90"])
def test_kernel_compiles_and_keeps_its_arrays_in_registers(name, variant, gpu):
    from gpufilt.backends.cuda import kernels, runtime

    spec = first_kernel(name, variant, gpu)
    ptx = runtime.compile_ptx(kernels.build(spec), spec, gpu.capability)
    cubin, report = runtime.assemble(ptx, gpu.capability)
    assert cubin.startswith(b"\x7fELF")
    assert re.search(r"\b0 stack", report), report
    assert (".shared" in ptx) == (variant == "tiled")
    assert ("L2::256B" in ptx) == (isinstance(spec, Stepping) and gpu is HOPPER)
    assert ("u16x2" in ptx) == (name == "packed median" and gpu is HOPPER)
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")
