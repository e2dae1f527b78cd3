import functools
import os
import re

import pytest

from gpufilt.backends.choice import survey


@functools.cache
def why_no_gpu():
    return next(
        reason for name, usable, reason in [*survey(), ("cuda", False, "")] if name == "cuda" and not usable
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")
    if item.get_closest_marker("gpu") and why_no_gpu():
        # Whoever asks for the GPU tests with -m must not take a row of skips for a pass.
        if re.search(r"(?<!not )\bgpu\b", item.config.getoption("markexpr")):
            pytest.fail(f"no usable GPU: {why_no_gpu()}", pytrace=False)
        pytest.skip(why_no_gpu())


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's cache, unless a folder was chosen."""
    os.environ.setdefault("GPUFILT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
