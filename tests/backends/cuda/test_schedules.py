import re

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda import schedules, specs, tuning
from gpufilt.backends.cuda.launches import _boxes
from gpufilt.backends.cuda.programs import march_step
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.work import _is_far
from gpufilt.errors import OptionError
from gpufilt.stencils.extents import Subject
from gpufilt.stencils.filters import Convolve, Median, Smooth26
from tests.backends.cuda.kinds import kernels_of
from tests.backends.cuda.simulator import AMPERE, HOPPER, TURING


def kernels(request, dtype="uint16", gpu=HOPPER, volume=True, **choices):
    return kernels_of(request.plan(Subject(np.dtype(dtype), volume)), Tuning(**choices), gpu)


@pytest.mark.parametrize("gpu", [HOPPER, AMPERE, TURING])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_largest_windows_get_kernels_that_fit(gpu, dtype):
    rng = np.random.default_rng(0)
    masks = (
        "box2049",
        "gauss:256",
        rng.random((3, 3, 2049)),
        rng.random((2049, 3, 3)),
        rng.random((1, 1448, 1448)),
    )
    for request in (
        *map(Convolve, masks),
        Median(50),
        Median(23, footprint="ball"),
        Median("1x362x362"),
        Median("2049x1x1"),
        Median("1x1x2049"),
    ):
        for spec in kernels(request, dtype, gpu):
            assert spec.threads <= 1024 and spec.shared_bytes <= gpu.shared_bytes


def test_weights_borders_and_thresholds_do_not_change_the_kernel():
    assert kernels(Convolve("gauss:2")) == kernels(Convolve("gauss:2.1", mode="constant", cval=3))
    assert kernels(Median(threshold=1)) == kernels(Median(threshold=9, outliers="dark", mode="wrap"))
    assert kernels(Smooth26()) == kernels(Smooth26(strength=0.2))


@pytest.mark.parametrize(
    ("side", "types"), [(31, "int32 int32"), (63, "int32 int64"), (183, "int32 int64 int64")]
)
def test_box_hands_on_32_bit_sums_while_they_fit(side, types):
    assert [spec.ends.work for spec in kernels(Convolve(f"box{side}"))] == types.split()


def test_separable_array_runs_as_lines():
    line = np.hanning(19)[1:-1]
    mask = np.einsum("z,y,x->zyx", line, line, line).astype(np.float32)
    assert [taps.window for taps in kernels(Convolve(mask))[0].taps] == [(1, 1, 17), (1, 17, 1), (17, 1, 1)]


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
@pytest.mark.parametrize("footprint", ["box", "ball"])
def test_large_medians_sort_whatever_their_type_and_footprint(dtype, footprint):
    assert isinstance(kernels(Median(9, footprint=footprint), dtype)[0], specs.Ordinal)


def test_weights_that_do_not_fit_a_launch_stay_in_memory():
    mask = Convolve(np.random.default_rng(0).random((11, 11, 11)))
    chosen = [type(kernels(mask, gpu=HOPPER._replace(argument_bytes=size))[0]) for size in (32764, 4096)]
    assert chosen == [specs.Patches, specs.Rows]


@pytest.mark.parametrize(("plane_stride", "far"), [(2**31 - 1, False), (2**31, True), (-(2**31), True)])
def test_distant_planes_get_64_bit_offsets(plane_stride, far):
    stage = Median().plan(Subject(np.dtype("uint8"), True)).stage
    near = DeviceView.contiguous(0, (3, 4, 5), np.dtype("uint8"))
    spread = DeviceView(0, near.shape, (plane_stride, 5, 1), near.dtype)
    assert _is_far(stage, spread, near) == _is_far(stage, near, spread) == far


@pytest.mark.parametrize("sigma", [1, 1.5, 2, 2.5])
def test_gaussian_is_one_kernel_on_a_small_gpu_too(sigma):
    (spec,) = kernels(Convolve(f"gauss:{sigma}"), "float32", TURING)
    assert spec.rows == (8 if sigma <= 2 else 4)


@pytest.mark.parametrize("sigma", [1, 1.5, 2])
def test_64_bit_gaussian_is_one_kernel_on_a_small_gpu(sigma):
    assert len(kernels(Convolve(f"gauss:{sigma}"), "float64", TURING)) == 1


def test_tile_that_fits_only_a_plane_at_a_time_runs():
    (spec,) = kernels(Convolve("gauss:4"), "float64", TURING, volume=False, tile=(1, 8, 1024))
    assert isinstance(spec, specs.March) and spec.width == 1024


def test_only_hopper_packs_two_keys_in_a_register():
    assert [kernels(Median(), gpu=gpu)[0].lanes for gpu in (TURING, HOPPER)] == [1, 2]


@pytest.mark.parametrize("filter_", [Convolve("box3"), Median(3), Median(9), Smooth26()])
def test_tile_that_cannot_fit_is_refused_with_the_largest_that_does(filter_):
    with pytest.raises(OptionError, match="does not fit") as refusal:
        kernels(filter_, tile=(5000,))
    largest = int(re.search(r"fits is --tile (\d+)", str(refusal.value))[1])
    assert isinstance(kernels(filter_, tile=(largest,))[0], specs.Tiled)
    with pytest.raises(OptionError):
        kernels(filter_, tile=(largest + 1,))


@pytest.mark.parametrize("mask", ["box63", "gauss:8"])
def test_refusing_a_tile_builds_no_program_that_plainly_outgrows_the_registers(mask, monkeypatch):
    built = []
    monkeypatch.setattr(schedules, "march_step", lambda spec: built.append(march_step(spec)) or built[-1])
    with pytest.raises(OptionError, match="does not fit"):
        kernels(Convolve(mask), "float32", tile=(2000,))
    assert max(len(program.carries) for program in built) <= tuning.MARCH_STATE


def test_launch_of_a_thin_volume_has_no_more_tiles_than_a_grid_holds():
    _, size = next(_boxes((60000, 60000, 1), (1, 1, 64), 1e12))
    assert 2**26 < np.prod(size) < 2**31


def test_tile_deeper_than_the_volume_does_not_shorten_launches():
    assert len(list(_boxes((10, 4000, 4000), (4096, 8, 32), 1.4e8))) == 2


@pytest.mark.parametrize("most", [1, 5000, 1e9])
def test_launches_cover_a_volume_once(most):
    covered = np.zeros((30, 41, 500), int)
    for start, size in _boxes(covered.shape, (2, 3, 2), most):
        covered[tuple(slice(first, first + length) for first, length in zip(start, size, strict=True))] += 1
        assert np.prod(size) <= max(most, 128 * 12)
    assert (covered == 1).all()
