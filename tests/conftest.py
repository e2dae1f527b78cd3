import functools
import gc
import os
import re
import tempfile

import pytest

from gpufilt.backends.allowance import cpu_allowance
from gpufilt.backends.choice import survey


def pytest_xdist_auto_num_workers(config):
    """The whole suite takes a process for each core. Named files and folders run in this one."""
    is_whole = config.args_source != pytest.Config.ArgsSource.ARGS
    return min(cpu_allowance(), 4) if is_whole else 0


def pytest_configure(config):
    """The workers inherit this environment, as do all the processes that tests start."""
    if "GPUFILT_CACHE_DIR" not in os.environ:  # the tests' kernels stay out of the user's cache
        kernels = tempfile.TemporaryDirectory(prefix="gpufilt-kernels-")
        config.add_cleanup(kernels.cleanup)
        os.environ["GPUFILT_CACHE_DIR"] = kernels.name
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each would compile the package again
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle ones spin, on the other workers' cores
    gc.set_threshold(100_000)  # as the command does: the compilers make objects by the million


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
