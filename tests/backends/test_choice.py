import importlib.util
from types import SimpleNamespace

import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend, resolve_name
from gpufilt.backends.cuda import driver
from gpufilt.errors import BackendError, OptionError


def test_environment_settles_auto_only(monkeypatch):
    monkeypatch.setenv("GPUFILT_BACKEND", "cpu")
    assert (resolve_name("auto"), resolve_name("cuda")) == ("cpu", "cuda")
    monkeypatch.setenv("GPUFILT_BACKEND", "gpu")
    with pytest.raises(OptionError, match="GPUFILT_BACKEND"):
        resolve_name("auto")


def test_with_no_gpu_auto_is_silent_and_cuda_fails(monkeypatch):
    def no_driver():
        raise driver.NoGpuError("no NVIDIA driver is installed")

    monkeypatch.setattr(driver, "_library", no_driver)
    messages = []
    assert open_backend("auto", Tuning(), messages.append).name == "cpu" and not messages
    with pytest.raises(BackendError, match="no NVIDIA driver"):
        open_backend("cuda", Tuning())


@pytest.mark.parametrize(
    ("capability", "version", "extra"),
    [((9, 0), 13, "cuda13"), ((9, 0), 12, "cuda12"), ((7, 0), 13, "cuda12")],
)
def test_gpu_without_the_extra_says_which_to_install(monkeypatch, capability, version, extra):
    gpu = SimpleNamespace(name="GPU", capacity=driver.Capacity(capability, 65536, 1))
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(driver, "version", lambda: version)
    monkeypatch.setattr(driver, "device", lambda number: gpu)
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "numba_cuda" else find_spec(name)
    )
    messages = []
    assert open_backend("auto", Tuning(), messages.append).name == "cpu"
    (message,) = messages
    assert f'pip install ".[{extra}]"' in message
