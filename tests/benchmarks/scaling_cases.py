"""Every format, in and out: on all cores, on one, and beside TIFF.

`convert` runs no kernel, so the formats are all that is timed. The times leave out the start of the program
and of the format's library, which no core shortens. A format whose library is missing is left out, and so is
ND2, which nothing here can write. TMPDIR needs room for about 25 copies of the image.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import tifffile

from gpufilt.backends.allowance import cpu_allowance
from tests.benchmarks.command_cases import in_temporary_folder
from tests.benchmarks.file_cases import save_shot_noise, shot_noise
from tests.benchmarks.harness import Case, Result, Target

SHAPE = (max(64, 6 * min(cpu_allowance(), 16)), 1021, 1033)
LEAST_GAIN = max(1.3, min(cpu_allowance(), 16) / 4)  # from all cores, for a compressed format
SLOWEST = 2  # times the TIFF's time, for one that is not


class Stored(NamedTuple):
    name: str
    like: str = "TIFF"  # the one with the same kind of compression
    needs: str = "numpy"
    options: str = ""  # with which gpufilt writes it
    make: Callable[[str], None] | None = None  # if gpufilt does not
    is_one_stream: bool = False  # which only one thread can unpack


def tiff_with(**options):
    return lambda name: tifffile.imwrite(name, np.stack(list(shot_noise(SHAPE))), maxworkers=8, **options)


def save_h5py_gzip(name):
    """In the chunks of about 100 kB that h5py chooses. All hold the same, since h5py packs on one core."""
    import h5py

    with h5py.File(name, "w") as file:
        stack = file.create_dataset("data", SHAPE, "uint16", compression="gzip")
        content = imagecodecs.deflate_encode(np.resize(next(shot_noise(SHAPE)), stack.chunks))
        for chunk in stack.iter_chunks():
            stack.id.write_direct_chunk([side.start for side in chunk], content)


def save_lzf(name):
    import h5py

    with h5py.File(name, "w") as file:
        stack = file.create_dataset("data", SHAPE, "uint16", chunks=(1, *SHAPE[1:]), compression="lzf")
        stack[0] = next(shot_noise(SHAPE))
        skipped_filters, chunk = stack.id.read_direct_chunk((0, 0, 0))
        for z in range(1, SHAPE[0]):
            stack.id.write_direct_chunk((z, 0, 0), chunk, skipped_filters)


def save_jpegs(name):
    Path(name).mkdir()
    content = imagecodecs.jpeg8_encode((next(shot_noise(SHAPE)) // 2).astype("uint8"))
    for z in range(SHAPE[0]):
        Path(name, f"{z}.jpg").write_bytes(content)


def save_dicom(name, is_compressed=False):
    from pydicom import encaps, uid

    from tests.formats.dicom.support import MR, save

    made = save(f"{name}/0", plane := next(shot_noise(SHAPE)), **MR)
    for number in range(150):  # scanners write about so many attributes
        made.private_block(0x0043, "Maker", create=True).add_new(number, "DS", number)
    if is_compressed:
        made.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
        made.PixelData = encaps.encapsulate(
            [bytes(imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16))]
        )
        made["PixelData"].VR = "OB"
    for z in range(SHAPE[0]):
        made.ImagePositionPatient, made.SOPInstanceUID = [0, z, 0], f"1.{z}"
        made.save_as(f"{name}/{z}", enforce_file_format=True)


def save_czi(name, compression=None):
    from tests.formats.test_czi import zeiss

    tiles = ((plane, {"plane": {"Z": z}}) for z, plane in enumerate(shot_noise(SHAPE)))
    zeiss(name, tiles, compression_options=compression)


def save_lif(name):
    from tests.formats.test_microscopes import leica

    leica(Path(name), (stack := np.stack(list(shot_noise(SHAPE))), "ZYX", stack))


ZLIB, ZSTD = "--compression zlib", "--compression zstd"
FORMATS = {
    "TIFF": Stored("plain.tif"),
    "TIFF, zlib": Stored("zlib.tif", "TIFF, zlib", options=ZLIB),
    "TIFF, zstd": Stored("zstd.tif", "TIFF, zstd", options=ZSTD),
    "TIFF, LZW": Stored("lzw.tif", "TIFF, LZW", options="--compression lzw"),
    "TIFF, zlib, strips of 8 kB": Stored(
        "zlib8.tif", "TIFF, zlib", make=tiff_with(compression="zlib", rowsperstrip=4)
    ),
    "TIFF, LZW, strips of 8 kB": Stored(
        "lzw8.tif", "TIFF, LZW", make=tiff_with(compression="lzw", rowsperstrip=4, predictor=True)
    ),
    "TIFF, zlib, tiles": Stored(
        "tiled.tif", "TIFF, zlib", make=tiff_with(compression="zlib", tile=(256, 256))
    ),
    "OME-TIFF": Stored("a.ome.tif"),
    "TIFF slices": Stored("tiffs"),
    "TIFF slices, zlib": Stored("zlibs", "TIFF, zlib", options=ZLIB),
    "PNG slices": Stored("pngs", "TIFF, zlib", options="--format png"),
    "JPEG slices": Stored("jpegs", "TIFF, zlib", make=save_jpegs),
    "NumPy": Stored("a.npy"),
    "raw": Stored("a.raw"),
    "Zarr": Stored("none.zarr", needs="zarr", options="--levels 1 --compression none"),
    "Zarr, Blosc": Stored("blosc.zarr", "TIFF, zstd", "zarr", "--levels 1"),
    "Zarr, zlib": Stored("zlib.zarr", "TIFF, zlib", "zarr", f"--levels 1 {ZLIB}"),
    "Zarr, zstd": Stored("zstd.zarr", "TIFF, zstd", "zarr", f"--levels 1 {ZSTD}"),
    "Zarr, Blosc, chunks of 32x64x64": Stored(
        "small.zarr", "TIFF, zstd", "zarr", "--levels 1 --chunks 32x64x64 --shards none"
    ),
    "Zarr, zstd, shards of small chunks": Stored(
        "shards.zarr", "TIFF, zstd", "zarr", f"--levels 1 {ZSTD} --chunks 32 --shards 128x256x256"
    ),
    "HDF5": Stored("a.h5", needs="h5py"),
    "HDF5, gzip": Stored("gzip.h5", "TIFF, zlib", "h5py", ZLIB),
    "HDF5, gzip, h5py's chunks": Stored("small.h5", "TIFF, zlib", "h5py", make=save_h5py_gzip),
    "HDF5, LZF": Stored("lzf.h5", "TIFF, zlib", "h5py", make=save_lzf),
    "MRC": Stored("a.mrc", needs="mrcfile"),
    "NIfTI": Stored("a.nii", needs="nibabel"),
    "NIfTI, gzip": Stored("a.nii.gz", "TIFF, zlib", "nibabel", is_one_stream=True),
    "NRRD": Stored("a.nrrd", needs="nrrd"),
    "NRRD, gzip": Stored("gzip.nrrd", "TIFF, zlib", "nrrd", ZLIB, is_one_stream=True),
    "DICOM": Stored("dicom", needs="pydicom", make=save_dicom),
    "DICOM, JPEG": Stored("packed", "TIFF, zlib", "pydicom", make=lambda name: save_dicom(name, True)),
    "CZI": Stored("a.czi", needs="pylibCZIrw", make=save_czi),
    "CZI, zstd": Stored("zstd.czi", "TIFF, zstd", "pylibCZIrw", make=lambda name: save_czi(name, "zstd1:")),
    "LIF": Stored("a.lif", needs="liffile", make=save_lif),
}
JOBS = [
    (way, title)
    for way in ("out", "in")
    for title, stored in FORMATS.items()
    if find_spec(stored.needs) and not (way == "out" and stored.make)
]


def timed(job, core=None):
    """Seconds. What is written on all cores stays, to be read."""
    way, stored = job[0], FORMATS[job[1]]
    folder = Path("kept" if way == "out" and core is None else f"{way}_{stored.name}_")
    if way == "out":
        line = f"in.tif -o {folder / stored.name} {stored.options}"
    else:
        layout = f"--shape {'x'.join(map(str, SHAPE))} --input-dtype uint16" if job[1] == "raw" else ""
        line = f"kept/{stored.name} {layout} -o {folder}/back.npy"
    library = "imagecodecs" if stored.needs == "zarr" else stored.needs  # a local Zarr is read without zarr
    imports = f"import {library}, tifffile, gpufilt.backends.cpu.backend"
    program = f"from gpufilt import cli; cli.speed_up_imports(); {imports}; cli.main()"
    pinned = [] if core is None else ["taskset", "-c", str(core)]
    words = f"convert {line} --json --backend cpu".split()
    done = subprocess.run([*pinned, sys.executable, "-c", program, *words], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    if way == "in" and not stored.make:
        *_, last = shot_noise(SHAPE)
        assert np.array_equal(np.load(folder / "back.npy", mmap_mode="r")[-1], last), f"{job} differs"
    if folder.name != "kept":
        shutil.rmtree(folder)
    return json.loads(done.stdout)["seconds"]["total"]


@functools.cache
@in_temporary_folder
def timings():
    """By job, on all cores and on one. Those on one run side by side, on half of the cores."""
    save_shot_noise("in.tif", SHAPE)
    Path("kept").mkdir()
    cores = sorted(os.sched_getaffinity(0))[: max(1, cpu_allowance() // 2)]
    timed(("out", "TIFF"), cores[0])  # which warms the caches
    for stored in FORMATS.values():
        if stored.make and find_spec(stored.needs):
            stored.make(f"kept/{stored.name}")
    shared = list(map(timed, JOBS))
    own = threading.local()
    with ThreadPoolExecutor(len(cores), initializer=lambda: setattr(own, "core", cores.pop())) as pool:
        alone = pool.map(lambda job: timed(job, own.core), JOBS)
        return dict(zip(JOBS, zip(shared, alone, strict=True), strict=True))


def result(way, title):
    (shared, alone), (tiff, _) = timings()[way, title], timings()[way, FORMATS[title].like]
    return Result({"gpufilt": shared, "one core": alone, "TIFF": tiff})


def goals(way, stored):
    if stored.like == "TIFF":
        return (Target("TIFF", 1 / SLOWEST),)
    return () if way == "in" and stored.is_one_stream else (Target("one core", LEAST_GAIN),)


def cases():
    for way, title in JOBS:
        table = f"{'Reading' if way == 'in' else 'Writing'} {2 * np.prod(SHAPE) / 1e6:.0f} MB"
        yield Case(table, title, functools.partial(result, way, title), goals(way, FORMATS[title]))
