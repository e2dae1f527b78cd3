import re

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda.linear.march import SumMarch
from gpufilt.backends.cuda.linear.specs import Patches, Rows
from gpufilt.backends.cuda.rank.digits_spec import Digits
from gpufilt.backends.cuda.rank.schedule import RankScheduler
from gpufilt.backends.cuda.rank.specs import SortedTile
from gpufilt.backends.cuda.views import DeviceView
from gpufilt.backends.cuda.windows.launches import boxes, is_far
from gpufilt.backends.cuda.windows.scheduling import MARCH_STATE
from gpufilt.backends.cuda.windows.specs import Tiled
from gpufilt.core.regions import shape_of, whole, within
from gpufilt.errors import OptionError
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from gpufilt.filters.percentile import Percentile
from gpufilt.filters.smooth26 import Smooth26
from gpufilt.filters.tophat import Tophat
from tests.backends.cuda.kinds import kernels_of
from tests.backends.cuda.simulator import AMPERE, HOPPER, TURING
from tests.plans import plan_of


def kernels(request, dtype="uint16", gpu=HOPPER, volume=True, **choices):
    return kernels_of(plan_of(request, dtype, "ZYX" if volume else "YX"), Tuning(**choices), gpu)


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
        *(Convolve(mask=mask, method="direct") for mask in masks),
        Median(size=50),
        Median(size=23, footprint="ball"),
        Median(size="1x362x362"),
        Median(size="2049x1x1"),
        Median(size="1x1x2049"),
    ):
        for spec in kernels(request, dtype, gpu):
            assert spec.threads <= 1024 and spec.shared_bytes <= gpu.shared_bytes


def test_weights_borders_and_thresholds_do_not_change_the_kernel():
    assert kernels(Convolve(mask="gauss:2")) == kernels(Convolve(mask="gauss:2.1", mode="constant", cval=3))
    assert kernels(Median(threshold=1)) == kernels(Median(threshold=9, outliers="dark", mode="wrap"))
    assert kernels(Median(size=9)) == kernels(Percentile(percent=10, size=9))
    assert kernels(Smooth26()) == kernels(Smooth26(strength=0.2))


@pytest.mark.parametrize(
    ("side", "types"), [(31, "int32 int32"), (63, "int32 int64"), (183, "int32 int64 int64")]
)
def test_box_hands_on_32_bit_sums_while_they_fit(side, types):
    assert [spec.ends.work for spec in kernels(Convolve(mask=f"box{side}"))] == types.split()


def test_separable_array_runs_as_lines():
    line = np.hanning(19)[1:-1]
    mask = np.einsum("z,y,x->zyx", line, line, line).astype(np.float32)
    assert [taps.window for taps in kernels(Convolve(mask=mask))[0].taps] == [
        (1, 1, 17),
        (1, 17, 1),
        (17, 1, 1),
    ]


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
@pytest.mark.parametrize("footprint", ["box", "ball"])
def test_large_medians_sort_whatever_their_type_and_footprint(dtype, footprint):
    assert isinstance(kernels(Median(size=9, footprint=footprint), dtype)[0], SortedTile)


@pytest.mark.parametrize("gpu", [HOPPER, TURING])
def test_one_kernel_serves_the_largest_windows_and_all_their_percentiles(gpu):
    windows = [{"size": size} for size in (50, "1x151x151", "1x362x362", "2049x1x1")]
    steps = (
        Percentile(percent=10 + i, **each)
        for i, each in enumerate([*windows, {"size": 63, "footprint": "ball"}])
    )
    (spec,) = {kernels(step, "float32", gpu)[0] for step in steps}
    assert isinstance(spec, Digits)


@pytest.mark.parametrize("size", ["1x71x71", "1x101x101", 21])
def test_float_medians_sort_as_far_as_16_bit_ones(size):
    assert isinstance(kernels(Median(size=size), "float32")[0], SortedTile)


@pytest.mark.parametrize(
    ("step", "fuses"),
    [
        (Tophat(size=11, footprint="ball"), [False, True]),
        (Convolve(mask="dog:1,2"), [False, True]),
        (Median(result="subtract"), [True]),
        (Median(threshold=1, result="subtract"), [False, False]),  # each of the two has its own counts
        (Median(size=9, result="subtract"), [False, False]),
    ],
)
def test_a_march_does_the_arithmetic_that_follows_it(step, fuses):
    assert [bool(getattr(spec, "then", None)) for spec in kernels(step)] == fuses


def test_weights_that_do_not_fit_a_launch_stay_in_memory():
    mask = Convolve(mask=np.random.default_rng(0).random((11, 11, 11)), method="direct")
    chosen = [type(kernels(mask, gpu=HOPPER._replace(argument_bytes=size))[0]) for size in (32764, 4096)]
    assert chosen == [Patches, Rows]


@pytest.mark.parametrize(("plane_stride", "far"), [(2**31 - 1, False), (2**31, True), (-(2**31), True)])
def test_distant_planes_get_64_bit_offsets(plane_stride, far):
    steps = RankScheduler(plan_of(Median(), "uint8").nodes[0].stage, "uint8", "uint8", HOPPER).tiled()
    near = DeviceView.contiguous(0, (3, 4, 5), np.dtype("uint8"))
    spread = DeviceView(0, near.shape, (plane_stride, 5, 1), near.dtype)
    assert is_far(steps, spread, near) == is_far(steps, near, spread) == far


@pytest.mark.parametrize("sigma", [1, 1.5, 2, 2.5])
def test_gaussian_is_one_kernel_on_a_small_gpu_too(sigma):
    (spec,) = kernels(Convolve(mask=f"gauss:{sigma}"), "float32", TURING)
    assert spec.rows == (8 if sigma <= 2 else 4)


@pytest.mark.parametrize("sigma", [1, 1.5, 2])
def test_64_bit_gaussian_is_one_kernel_on_a_small_gpu(sigma):
    assert len(kernels(Convolve(mask=f"gauss:{sigma}"), "float64", TURING)) == 1


@pytest.mark.parametrize(
    ("dtype", "sigma", "expected"),
    [("float32", 50, [(32, 384), (16, 384)]), ("float64", 26, [(32, 64), (32, 32)])],
)
def test_a_long_line_gives_up_width_on_a_small_gpu_but_shared_chains_rows(dtype, sigma, expected):
    tiles = [kernels(Convolve(mask=f"gauss:{sigma}"), dtype, gpu)[0] for gpu in (HOPPER, TURING)]
    assert [(spec.height, spec.width) for spec in tiles] == expected


def test_tile_that_fits_only_a_plane_at_a_time_runs():
    (spec,) = kernels(Convolve(mask="gauss:4"), "float64", TURING, volume=False, tile=(1, 8, 1024))
    assert isinstance(spec, SumMarch) and spec.width == 1024


def test_only_hopper_packs_two_keys_in_a_register():
    assert [kernels(Median(), gpu=gpu)[0].lanes for gpu in (TURING, HOPPER)] == [1, 2]


@pytest.mark.parametrize("filter_", [Convolve(mask="box3"), Median(size=3), Median(size=9), Smooth26()])
def test_tile_that_cannot_fit_is_refused_with_the_largest_that_does(filter_):
    with pytest.raises(OptionError, match="does not fit") as refusal:
        kernels(filter_, tile=(5000,))
    largest = int(re.search(r"fits is --tile (\d+)", str(refusal.value))[1])
    assert isinstance(kernels(filter_, tile=(largest,))[0], Tiled)
    with pytest.raises(OptionError):
        kernels(filter_, tile=(largest + 1,))


@pytest.mark.parametrize("mask", ["box63", "gauss:8"])
def test_refusing_a_tile_builds_no_program_that_plainly_outgrows_the_registers(mask, monkeypatch):
    built, step = [], SumMarch.step
    monkeypatch.setattr(SumMarch, "step", lambda spec: built.append(step(spec)) or built[-1])
    with pytest.raises(OptionError, match="does not fit"):
        kernels(Convolve(mask=mask), "float32", tile=(2000,))
    assert max(len(program.carries) for program in built) <= MARCH_STATE


def test_launch_of_a_thin_volume_has_no_more_tiles_than_a_grid_holds():
    size = shape_of(next(boxes((1, 60000, 60000, 1), (1, 1, 1, 64), 1, 1e12, 128)))
    assert 2**24 < np.prod(size) < 2**31


def test_tile_deeper_than_the_volume_does_not_shorten_launches():
    assert len(list(boxes((1, 10, 4000, 4000), (1, 4096, 8, 32), 1, 1.4e8, 128))) == 2


@pytest.mark.parametrize("most", [1, 5000, 1e9])
def test_launches_cover_a_volume_once(most):
    covered = np.zeros((3, 10, 41, 500), int)
    for box in boxes(covered.shape, (1, 2, 3, 2), 2, most, 128):
        covered[within(box, whole(covered.shape))] += 1
        assert np.prod(shape_of(box)) <= max(most, 128 * 12)
    assert (covered == 1).all()
