"""Test images, and the command as a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile

from tests import oracle

PROJECT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "gpufilt"]
PATIENCE = 120  # seconds, after which a process counts as hung
OVERHEAD_BYTES = 400_000_000  # what a process on the CPU may hold beyond --memory


def save_noise(name, shape=(6, 20, 24), dtype="uint16", axes=None, seed=0, voxel_size=None):
    """Write a .npy or an ImageJ TIFF, and return its voxels."""
    image = oracle.random_image(np.random.default_rng(seed), shape, dtype)
    if name.endswith(".npy"):
        np.save(name, image)
        return image
    metadata, resolution = {"axes": axes or "TZYX"[-len(shape) :]}, None
    if voxel_size:
        z, y, x = voxel_size
        metadata, resolution = metadata | {"spacing": z, "unit": "um"}, (1 / x, 1 / y)
    tifffile.imwrite(name, image, imagej=True, metadata=metadata, resolution=resolution)
    return image


def files_here():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def launch(line, command=COMMAND, env=None, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(PROJECT)} | (env or {})
    return subprocess.Popen([*command, *line.split()], env=environment, **(streams | options))


def finish(process, status=0, patience=PATIENCE):
    """Stdout and stderr of a process that must end with that status and no traceback."""
    try:
        stdout, stderr = process.communicate(timeout=patience)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    assert "Traceback" not in (stderr or "")
    return stdout, stderr


def in_shell(setup):
    """The command, as a shell starts it after `setup`."""
    return ["sh", "-c", f'{setup} && exec "$@"', "sh", *COMMAND]


def peak_memory(line, command=COMMAND):
    """The most resident bytes of a successful run. A small parent, because a child inherits its peak."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    stdout, _ = finish(launch(line, [sys.executable, "-c", parent, *command]), patience=10 * PATIENCE)
    return int(stdout) * (1 if sys.platform == "darwin" else 1024)
