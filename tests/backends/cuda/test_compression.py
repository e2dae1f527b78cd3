"""A Zarr's chunks, compressed in the simulator and on a GPU. Other libraries must read them."""

import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpufilt
from gpufilt.backends.base import Tuning
from gpufilt.backends.cuda import driver
from gpufilt.backends.cuda.compression import compressor, nvcomp
from gpufilt.backends.cuda.compression.specs import LayOut
from gpufilt.core import framing
from gpufilt.core.regions import whole
from tests.backends.cuda.simulator import HOPPER, TURING, Simulator, needs_numba_cuda

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")

pytestmark = needs_numba_cuda


def zstd_on_the_host(tables, frames, frame_bytes, work, work_size, stream):
    """Stands in for nvCOMP, with the alignment that it asks for."""
    device = driver.device(0)
    sources, lengths, targets, found = (device.bytes_at(at, 8 * frames).view(np.int64) for at in tables[:4])
    for n, (source, length, target) in enumerate(
        zip(*(a.tolist() for a in (sources, lengths, targets)), strict=True)
    ):
        assert source % 4 == target % 4 == 0 and length <= frame_bytes
        frame = np.frombuffer(numcodecs.Zstd().encode(device.bytes_at(source, length)), np.uint8)
        device.bytes_at(target, len(frame))[:], found[n] = frame, len(frame)


def write_simulated(backend, folder, image, axes, chunks, shards):
    """Returns how many chunks the format's own codec was given."""
    from gpufilt.formats.zarr import level
    from gpufilt.formats.zarr.layout import Layout
    from gpufilt.formats.zarr.storage import Folder

    dims = tuple(sorted(axes, key="SZYX".index))
    array = level.Level(
        Folder.on_disk(folder) / "0",
        axes,
        image.shape,
        Layout(chunks, shards),
        image.dtype,
        dims,
        dims,
        (),
        "blosc",
    )
    (folder / "0").mkdir()
    with (
        mock.patch.multiple(
            nvcomp,
            library=mock.DEFAULT,
            compress=zstd_on_the_host,
            most_compressed_bytes=lambda size: size + 64,
            work_bytes=lambda frames, size: 1,
        ),
        mock.patch.object(LayOut, "threads", 32),
        mock.patch.object(compressor, "_MOST_IN_BATCH", 3),
        mock.patch.object(framing, "FRAME_BYTES", 128),
        mock.patch.object(
            level.Level, "_encoded", autospec=True, side_effect=level.Level._encoded
        ) as own_codec,
    ):
        array.write(whole(image.shape), image, 1, backend.compress)
        for name, content in array.metadata().items():
            (folder / "0" / name).write_bytes(content)
    return own_codec.call_count


@pytest.mark.parametrize(
    ("dtype", "axes", "shape", "chunks", "shards"),
    [
        ("uint16", "ZYX", (3, 7, 9), (2, 7, 8), None),  # the last frame is short
        ("float64", "YX", (6, 13), (4, 6), (8, 12)),
        ("uint8", "YXS", (9, 11, 2), (9, 11, 1), None),
        ("int32", "YXS", (3, 5, 3), (3, 4, 2), None),
    ],
)
def test_chunks_from_the_simulator_read_back(tmp_path, dtype, axes, shape, chunks, shards):
    image = (np.arange(math.prod(shape)).reshape(shape) // 23 + 250).astype(dtype)
    left = Simulator(Tuning()).call(write_simulated, tmp_path, image, axes, chunks, shards)
    stored = np.moveaxis(image, -1, 0) if "S" in axes else image
    assert_array_equal(zarr.open_array(tmp_path / "0")[...], stored, strict=True)
    assert left == 0


@pytest.mark.parametrize(("memory", "most"), [(2**30, 256), (500, 2)], ids=["noise", "a full GPU"])
def test_what_the_gpu_cannot_pack_goes_to_the_formats_own_codec(tmp_path, memory, most):
    image = np.random.default_rng(0).integers(0, most, (8, 16), np.uint8)
    simulator = Simulator(Tuning(), memory=memory)
    assert simulator.call(write_simulated, tmp_path, image, "YX", (4, 16), None) == 2
    assert_array_equal(zarr.open_array(tmp_path / "0")[...], image)


@pytest.mark.parametrize(("gpu", "voxel_bytes"), [(TURING, 1), (HOPPER, 8)])
def test_the_kernel_compiles(gpu, voxel_bytes):
    from gpufilt.backends.cuda import compiler

    ptx = compiler.compile_ptx(LayOut(voxel_bytes), gpu.capability)
    assert " 0 stack" in compiler.assemble(ptx, gpu.capability)[1]


def test_the_library_has_what_is_called():
    names = "GetMaxOutputChunkSize", "GetTempSize", "Async"
    assert all(hasattr(nvcomp.library(), f"nvcompBatchedZstdCompress{name}") for name in names)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", {}),
        ("uint8", {"chunks": (7, 33, 65), "ngff": "0.4"}),
        ("float32", {"chunks": (16, 64, 64), "shards": (32, 128, 256)}),
        ("int64", {}),
    ],
)
def test_each_kind_of_chunk_from_a_gpu_reads_back(tmp_path, monkeypatch, dtype, options):
    import tensorstore

    from gpufilt.formats.zarr import store

    monkeypatch.setattr(store, "LEAST_FRAMED_BYTES", 0)
    rng = np.random.default_rng(0)
    image = rng.poisson(np.linspace(1, 100, 601), (70, 150, 601)).astype(dtype)
    image[:, :, :130] = 0
    image[:20, :, 400:] = rng.integers(0, 256, (20, 150, 201 * image.itemsize), np.uint8).view(dtype)
    np.save(tmp_path / "in.npy", image)
    with mock.patch.object(nvcomp, "compress", wraps=nvcomp.compress) as compress:
        for backend in "cuda", "cpu":
            output = tmp_path / f"{backend}.zarr"
            gpufilt.run_file(tmp_path / "in.npy", ["convert"], output, backend=backend, axes="ZYX", **options)
    assert compress.called

    for level in "01":
        path, kind = Path(tmp_path, "cuda.zarr", level), "zarr" if "ngff" in options else "zarr3"
        expected = zarr.open_array(tmp_path / "cpu.zarr" / level)[...]
        assert_array_equal(zarr.open_array(path)[...], expected, strict=True)
        other = tensorstore.open({"driver": kind, "kvstore": {"driver": "file", "path": str(path)}}).result()
        assert_array_equal(other.read().result(), expected, strict=True)
    assert zarr.open_array(tmp_path / "cuda.zarr/0")[...].tobytes() == image.tobytes()
