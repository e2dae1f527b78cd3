"""An output in place of an earlier one."""

import os
import sys
from pathlib import Path

import pytest

from tests.cli.support import files_here, save_noise


@pytest.fixture(params=["out.tif", "slices", "out.zarr"])
def earlier(request, gpufilt):
    """The command that replaces an output, and that output's files and folders."""
    if request.param.endswith(".zarr"):
        pytest.importorskip("zarr")
    save_noise("in.tif")
    line = f"median in.tif -o {request.param} --overwrite"
    gpufilt(line)
    return line, [Path(request.param), *Path(request.param).rglob("*")]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_it_keeps_the_mode_and_the_group(gpufilt, earlier):
    line, paths = earlier
    group = 1 if os.getuid() == 0 else max([os.getgid(), *os.getgroups()])
    for path in paths:
        os.chown(path, -1, group)
        path.chmod(0o750 if path.is_dir() else 0o600)
    before = [(path.stat().st_mode, group) for path in paths]
    gpufilt(line)
    assert [(path.stat().st_mode, path.stat().st_gid) for path in paths] == before


@pytest.mark.skipif(sys.platform != "win32", reason="Only Windows keeps an open file from being replaced")
def test_one_that_is_open_in_a_viewer_is_refused_before_the_work(gpufilt, earlier):
    line, paths = earlier
    before = files_here()
    with next(filter(Path.is_file, paths)).open("rb"):
        result = gpufilt(line, "--json", status=1)
    assert "open in another program" in result.stderr
    assert not result.lines[0]["seconds"].get("filter")
    assert files_here() == before
    gpufilt(line)
