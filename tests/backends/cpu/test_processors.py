"""Other processors: those that this one can stand in for are run, and the rest are compiled for."""

import platform
import re
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest

import gpufilt
from gpufilt.backends.cpu.compiler import native
from gpufilt.backends.cpu.compiler.processor import Processor, host_processor
from gpufilt.backends.cpu.fft import columns, rows
from gpufilt.backends.cpu.linear import methods as linear
from gpufilt.backends.cpu.rank import methods as rank
from gpufilt.core.regridding import Binning, Resampling
from gpufilt.core.stages import Rank
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from tests import oracle
from tests.backends.cpu.trials import awkward_image, check_exactly, check_regridding
from tests.plans import plan_of

X86 = "x86_64-unknown-linux-gnu"
AVX2 = "+avx,+avx2,+fma,+popcnt"
FILTERS = {
    "dense": (partial(Convolve, mask=np.arange(27.0).reshape(3, 3, 3) ** 2, dtype="int16"), "float32"),
    "gauss": (partial(Convolve, mask="gauss:1x1x3"), "float32"),
    "box": (partial(Convolve, mask="box7"), "uint16"),
    "network": (partial(Median, size=3, threshold=9), "uint8"),
    "ranks": (partial(Median, size="17x17"), "uint16"),
}

only_on_x86 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor"
)


@pytest.fixture
def overridden(monkeypatch):
    """Stands another processor in."""
    host = host_processor()

    def override(**changes):
        other = host._replace(**changes)
        for module in columns, linear, native, rank, rows:
            monkeypatch.setattr(module, "host_processor", lambda: other)
        return other

    return override


def check_all_filters():
    for make_request, dtype in FILTERS.values():
        check_exactly(make_request, dtype, trials=5, voxels=2000)
    check_exactly(partial(Median, size="21x21"), "uint8", trials=3, voxels=2000)
    check_exactly(partial(Convolve, mask="box1x130x131"), "float32", trials=3, voxels=500)
    rng = np.random.default_rng(0)
    for dtype, by in ("uint8", "max"), ("float32", "mean"):
        for box in (2, 2, 2), (1, 1, 300):
            check_regridding(rng, Binning(box, by), awkward_image(rng, (2, 3, 700), dtype), dtype)
    halving = Resampling(1, np.arange(0, 6, 2), np.full((3, 2), 0.5, np.float32))
    check_regridding(rng, halving, awkward_image(rng, (2, 6, 90), "uint16"), "uint8")
    check_exactly(partial(Convolve, mask="box3", nan="omit", dtype="int8"), "float32", trials=5, voxels=2000)

    # The FFT's bytes are not fixed.
    image, mask = np.random.default_rng(0).random((2, 35, 41), np.float32)
    by_fft = gpufilt.convolve(image, mask, mode="wrap", method="fft", backend="cpu")
    np.testing.assert_allclose(by_fft, oracle.convolve(image, mask, "wrap"), rtol=1e-5)


@only_on_x86
@pytest.mark.parametrize(("features", "vector_bytes"), [("", 16), (AVX2, 32)], ids=["SSE2", "AVX2"])
def test_older_processors_give_the_same_bytes(overridden, features, vector_bytes):
    if features and "+avx2" not in host_processor().features:
        pytest.skip("needs AVX2")
    assert overridden(cpu="x86-64", features=features).vector_bytes == vector_bytes
    check_all_filters()


def test_the_widest_vectors_give_the_same_bytes(overridden, monkeypatch, caplog):
    """LLVM splits them where the processor has none so wide."""
    monkeypatch.setattr(Processor, "vector_bytes", 64)
    # The comma makes it a processor of its own in the cache.
    overridden(features=host_processor().features + ",")
    check_all_filters()

    # Bytes fill the most lanes, and each lane that is clipped must be counted.
    signed = np.arange(-128, 128, dtype="int8").repeat(3).reshape(2, 384)
    np.testing.assert_array_equal(gpufilt.convert(signed, dtype="uint8", backend="cpu"), signed.clip(0))
    assert "384 of the voxels did not fit" in caplog.text


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("processor", "instructions"),
    [
        (
            Processor("aarch64-unknown-linux-gnu", "generic", "+neon"),
            {
                "float": r"fmla\s+v\d+\.4s",
                "box": r"add\s+v\d+\.4s",
                "network": r"umin\s+v\d+\.16b",
                "ranks": r"cmgt\s+v",
            },
        ),
        (
            Processor(X86, "haswell", AVX2),
            {
                "float": r"vfmadd.*ymm",
                "box": r"vpaddd.*ymm",
                "network": r"vpminub.*ymm",
                "ranks": r"vpcmpgtw.*ymm",
            },
        ),
        (
            Processor(X86, "skylake-avx512", "+avx512bw"),
            {
                "float": r"vfmadd.*zmm",
                "box": r"vpaddd.*zmm",
                "network": r"vpminub.*zmm",
                "ranks": r"vpcmp\w*w.*zmm",
            },
        ),
    ],
    ids=["AArch64", "AVX2", "AVX-512"],
)
def test_inner_loops_use_whole_vectors(monkeypatch, processor, instructions, name):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for module in linear, rank:
        monkeypatch.setattr(module, "host_processor", lambda: processor)
    make_request, dtype = FILTERS[name]
    ((stage, (voxel,), output),) = plan_of(make_request(), dtype).signatures
    choose = rank.rank_method if isinstance(stage, Rank) else linear.linear_method
    kernels = choose(stage, voxel, output).kernels
    module = kernels["first_pass" if name == "ranks" else "finish"].module(processor, "routine")
    assert re.search(instructions.get(name, instructions["float"]), processor.machine().emit_assembly(module))
