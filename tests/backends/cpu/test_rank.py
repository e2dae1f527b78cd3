from functools import partial

import numpy as np
import pytest

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu.backend import CpuBackend
from gpufilt.backends.cpu.rank.methods import rank_method
from gpufilt.core.types import VOXEL_TYPES
from gpufilt.filters.median import Median
from gpufilt.filters.percentile import Percentile
from tests import oracle
from tests.backends.cpu import exact
from tests.backends.cpu.trials import check_exactly, filter_part
from tests.plans import plan_of


def scattered(*shape, filled):
    return np.random.default_rng(shape).random(shape) < filled


CASES = {
    "network": [
        *((dtype, {"size": "3x3", "threshold": 40}) for dtype in VOXEL_TYPES),
        ("uint16", {"size": 3}),
        ("uint16", {"size": 5}),
        ("float32", {"size": 3}),
        ("float32", {"size": 3, "nan": "omit", "threshold": 50, "outliers": "dark"}),
        ("float64", {"size": "4x3", "nan": "omit"}),
        ("uint8", {"size": "7x7"}),
        ("int8", {"size": "2x4x3", "threshold": 200, "outliers": "bright"}),
        ("int16", {"size": "6x5", "threshold": 0, "outliers": "dark", "margin": "keep"}),
        ("uint8", {"size": "4x1x1"}),
        ("uint16", {"size": 5, "footprint": "ball"}),
        ("float32", {"footprint": scattered(3, 6, 4, filled=0.15), "threshold": 10}),
    ],
    "keep_sorted": [
        ("int32", {"size": "240x1x1"}),
        ("uint8", {"size": "101x1x1", "threshold": 20}),
        ("float32", {"size": "61x1x1", "percent": 10}),
        ("float64", {"size": "40x1x1", "percent": 80, "nan": "omit"}),
    ],
    "count_levels": [
        ("uint8", {"size": "21x22"}),
        ("int8", {"size": "7x6x8", "threshold": 30}),
        ("uint8", {"size": "1x300", "percent": 2}),
        ("uint8", {"size": "300x2", "percent": 97}),
        ("uint8", {"size": "150x230"}),
    ],
    "slide": [
        ("uint16", {"size": "21x22"}),
        ("int16", {"size": "8x7x9", "threshold": 9000}),
        ("int8", {"size": "19x21", "footprint": "ball"}),
        ("float32", {"size": "20x20"}),
        ("uint16", {"size": "1x300"}),
        ("int64", {"size": "1200x1x1", "percent": 30}),
        ("float32", {"size": 9, "footprint": "ball", "nan": "omit", "threshold": 30}),
        ("float64", {"size": "40x3x2", "nan": "omit"}),
        ("uint64", {"footprint": scattered(2, 13, 40, filled=0.3)}),
    ],
}


@pytest.mark.parametrize(
    ("routine", "dtype", "options"), [(name, *case) for name, cases in CASES.items() for case in cases]
)
def test_every_method_gives_the_plans_bytes(routine, dtype, options):
    make = partial(Percentile if "percent" in options else Median, **options)
    stage, (voxel,), output = next(iter(plan_of(make(), dtype).signatures))
    assert any(each.builder.endswith(routine) for each in rank_method(stage, voxel, output).kernels.values())
    check_exactly(make, dtype, voxels=min(8000, 400_000 // stage.count))


@pytest.mark.parametrize("dtype", VOXEL_TYPES)
def test_medians_are_converted(dtype):
    position = VOXEL_TYPES.index(dtype)
    for step in 1, 3, 7:
        output = VOXEL_TYPES[(position + step) % len(VOXEL_TYPES)]
        check_exactly(partial(Median, size=1, dtype=output), dtype, trials=3, voxels=1000)


@pytest.mark.parametrize(
    ("shape", "size"), [((9, 150, 333), (3, 3, 3)), ((1, 140, 150), (1, 21, 22)), ((400, 9, 70), (50, 1, 1))]
)
def test_an_image_of_many_tiles_matches_the_oracle(shape, size):
    image = oracle.random_image(np.random.default_rng(1), shape, "uint16")
    np.testing.assert_array_equal(
        gpufilt.median(image, size, backend="cpu", threads=3), oracle.median(image, size)
    )


@pytest.mark.parametrize("cval", [7.0, np.nan])
def test_omitting_nan_where_only_the_border_may_hold_any(cval):
    image = np.random.default_rng(0).random((1, 12, 40), np.float32)
    plan = plan_of(Median(size="7x7", nan="omit", mode="constant", cval=cval), "float32")
    out = np.empty_like(image)
    filter_part(CpuBackend(Tuning(threads=1)), plan, image, out)
    np.testing.assert_array_equal(out, exact.run(plan, image)[0])
    assert not np.isnan(out).any()
