"""What a user sees of a command or a call, as JSON data. Only gpufilt's public surface is used."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
import zarr

import gpufilt
from tests.compatibility import calls

RECORD = Path(__file__).with_name("record.json")
WRITTEN = Path(__file__).with_name("written")


def command(line, inputs, folder):
    """The exit status, the JSON lines and the changed files of a command, run on a copy of `inputs`."""
    shutil.copytree(inputs, folder)
    before = _contents(folder)
    process = run(line.split(), folder)
    after = _contents(folder)
    changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    return {
        "status": process.returncode,
        "lines": _json_lines(process) if "--json" in line else [],
        "files": [{"name": name, **_describe_file(folder / name)} for name in changed],
    }


def reading(path, folder):
    """How gpufilt reads a file: a median of one voxel copies it."""
    shutil.copytree(WRITTEN, folder)
    process = run(["median", path, "--size", "1", "-o", "copy.npy", "--json"], folder)
    assert process.returncode == 0, process.stderr
    return {"lines": _json_lines(process), **_describe_file(folder / "copy.npy")}


def call(expression):
    """The kind and the voxels of a call's result, or the public classes of its error."""
    functions = {name: getattr(gpufilt, name) for name in ("convolve", "median", "smooth26")}
    try:
        result = eval(expression, calls.names() | functions)
    except (gpufilt.GpufiltError, TypeError) as error:
        classes = (gpufilt.GpufiltError, ValueError, RuntimeError, TypeError)
        return {"raises": {kind.__name__: True for kind in classes if isinstance(error, kind)}}
    return {"kind": type(result).__name__, **_describe_voxels(np.asarray(result))}


def run(arguments, folder):
    environment = os.environ | {
        "PYTHONPATH": str(Path(gpufilt.__file__).parents[1]),
        "GPUFILT_BACKEND": "cpu",
    }
    process = subprocess.run(
        [sys.executable, "-m", "gpufilt", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "Traceback" not in process.stderr, process.stderr
    return process


def _json_lines(process):
    return [_without_wording(json.loads(line)) for line in process.stdout.splitlines()]


def _without_wording(line):
    """Messages and times may change, and warnings may be added. Their types may not change."""
    line["error"] = type(line["error"]).__name__
    if line["warnings"]:
        line["warns"] = True
    line["warnings"] = type(line["warnings"]).__name__
    if line.get("seconds"):
        line["seconds"] = {stage: isinstance(time, int | float) for stage, time in line["seconds"].items()}
    if line["voxel_size"]:  # as a list, so that a size that was unknown must stay so
        line["voxel_size"] = [list(pair) for pair in sorted(line["voxel_size"].items())]
    if line.get("output"):
        line["output"] = line["output"].replace(os.sep, "/")
    return line


def _contents(folder):
    """The bytes of each file by its name. A Zarr counts as one file."""
    contents = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        store = next((parent for parent in path.parents if parent.suffix == ".zarr"), path)
        contents.setdefault(store.relative_to(folder).as_posix(), []).append(path.read_bytes())
    return contents


def _describe_file(path):
    if not path.exists():
        return {"removed": True}
    if path.name == "preview.png":  # its look is not a promise
        return {}
    if path.suffix == ".tif":
        return _describe_tiff(path)
    if path.suffix == ".zarr":
        return _describe_zarr(path)
    return _describe_voxels(np.load(path) if path.suffix == ".npy" else imagecodecs.imread(path))


def _describe_tiff(path):
    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        description = {
            "flavour": "ome" if tiff.is_ome else "imagej" if tiff.is_imagej else "plain",
            "axes": series.axes,
            "compression": page.compression.name,
            "resolution": [*(f"{pixels:.6g}" for pixels in page.resolution), int(page.resolutionunit)],
        }
        header = tiff.imagej_metadata or {}
        if tiff.is_ome:
            header = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        kept = ("spacing", "finterval", "PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX", "TimeIncrement")
        calibration = {key: header[key] for key in kept if key in header}
        return description | calibration | _describe_voxels(series.asarray())


def _describe_zarr(path):
    group = zarr.open_group(path, mode="r")
    image = group.attrs["ome"]["multiscales"][0]
    level = image["datasets"][0]
    return {
        "axes": image["axes"],
        "scale": level["coordinateTransformations"][0]["scale"],
        **_describe_voxels(group[level["path"]][...]),
    }


def _describe_voxels(voxels):
    dtype = voxels.dtype.name
    if voxels.dtype.kind == "f":
        voxels = np.where(np.isnan(voxels), np.nan, voxels)  # NaN has many bit patterns
    stored = voxels.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"shape": list(voxels.shape), "dtype": dtype, "digest": hashlib.sha256(stored).hexdigest()[:16]}
