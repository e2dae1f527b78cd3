"""The checks that other tests rely on can fail."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy import inf, nan

from tests import oracle


def compare(result, dtype, expected, allowed):
    oracle.assert_close(np.array([result], dtype), np.array([expected], float), np.array([allowed]))


@pytest.mark.parametrize(
    "case",
    [
        (12345, "float32", inf, inf),
        (-inf, "float32", inf, inf),
        (nan, "float32", inf, inf),
        (inf, "float32", 1, inf),
        (1, "float32", nan, 1),
        (12345, "float32", 1, nan),
        (12345, "float32", 1, inf),
        (1.2, "float32", 1, 0.1),
        (12345, "uint16", inf, inf),
        (1, "uint16", nan, 5),
        (3, "uint16", 2.4, 0),
    ],
)
def test_a_wrong_voxel_is_found(case):
    with pytest.raises(AssertionError, match="1 voxels are wrong"):
        compare(*case)


def test_right_voxels_pass():
    oracle.assert_close(np.float32([inf, -inf, nan, 1.05]), np.array([inf, -inf, nan, 1]), 0.1)
    oracle.assert_close(np.uint8([255, 0, 0, 255, 2]), np.array([inf, -inf, nan, 300, 2.4]), 0)


def test_an_infinite_neighbour_does_not_widen_the_tolerance():
    allowed = oracle.tolerance(np.array([[inf, 2, nan]]), [[0, 1, 0]])
    np.testing.assert_allclose(allowed, [[2e-5] * 3])


@pytest.mark.parametrize(("markers", "status"), [("gpu", 1), ("not huge", 0)])
def test_gpu_tests_that_are_asked_for_fail_without_a_gpu(markers, status):
    tests = ["tests/backends/test_founding_cases.py", "-k", "large_mask and cuda"]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", markers, *tests],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == status, finished.stdout
    assert ("no usable GPU" if status else "skipped") in finished.stdout
