"""Any region of any source: the right voxels, for no more reading and decoding than it needs."""

import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.core.regions import shape_of, tiles, whole, within
from gpufilt.errors import InputError
from gpufilt.formats import ImageInfo, ReadOptions, open_source
from gpufilt.formats.inputs import Source
from gpufilt.formats.shared import voxels
from gpufilt.formats.shared.arranging import TransposedVoxels, joined_voxels, reshaped_voxels
from gpufilt.formats.shared.parallel import run_tasks
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import ChunkCache, ChunkedVoxels, RawVoxels, tile_at
from tests.formats.helpers import assert_any_region_reads, noise, read_region


def chunked(array, chunk, decoded):
    def decode(index):
        decoded.append(index)
        return array[within(tile_at(index, chunk, array.shape), whole(array.shape))]

    return ChunkedVoxels(array.shape, chunk, decode, task_memory=1)


def source_of(stored, threads=1):
    info = ImageInfo("image", "npy", "ABCTZYX"[-len(stored.shape) :], stored.shape, np.dtype("uint16"), ())
    return Source(info, stored, ReadOptions(threads=threads))


@pytest.mark.parametrize("seed", range(60))
def test_views_of_stored_voxels_agree_with_numpy(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    for name in "_GAP_BYTES", "_STAGED_BYTES", "DIRECT_BYTES":
        monkeypatch.setattr(voxels, name, int(rng.choice([2, 10, 50, 10_000])))

    def shape_of_360():
        shape = np.ones(rng.integers(2, 6), int)
        for factor in 2, 2, 2, 3, 3, 5:
            shape[rng.integers(len(shape))] *= factor
        return tuple(shape.tolist())

    array = rng.permutation(720).astype(rng.choice(["<u2", ">u2"])).reshape(2, *shape_of_360())
    (tmp_path / "raw").write_bytes(array[0].tobytes()[200:] + b"gap" + array[0].tobytes()[:200])
    raw = RawVoxels(StoredFile(tmp_path / "raw"), array.dtype, array[:1].shape, [523, 0], [0, 100])
    stored = joined_voxels([raw, chunked(array[1:], rng.integers(1, 5, array.ndim).tolist(), [])])
    shape = tuple(rng.permutation([2, *shape_of_360()]).tolist())
    order = rng.permutation(len(shape)).tolist()
    source = source_of(TransposedVoxels(reshaped_voxels(stored, shape), order))
    source.use_spare(int(rng.choice([0, 3000, 1 << 20])))
    assert_any_region_reads(source, array.reshape(shape).transpose(order), seed)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"tile": (16, 32)},
        {"tile": (2, 16, 16), "volumetric": True, "compression": "zlib"},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
    ],
)
@pytest.mark.parametrize(("axes", "shape"), [("TZYXS", (2, 3, 40, 50, 3)), ("TCZYX", (2, 3, 5, 40, 50))])
def test_any_region_of_a_tiff(tmp_path, options, axes, shape):
    image, photometric = noise(shape), "rgb" if axes.endswith("S") else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", image, photometric=photometric, metadata={"axes": axes}, **options)
    with open_source(tmp_path / "a.tif", ReadOptions(threads=2)) as source:
        assert_any_region_reads(source, image)


@pytest.mark.parametrize("layout", ["one strip", "strips", "tiles", "C", "F"])
def test_a_box_of_a_large_plane_takes_little_memory(tmp_path, layout):
    image, path = np.tile(noise((100, 100), "uint8"), (50, 40)), tmp_path / "a.tif"
    if layout in "CF":
        np.save(path := tmp_path / "a.npy", np.asarray(image, order=layout))
    else:
        options = {"strips": {"compression": "zstd", "rowsperstrip": 5}, "tiles": {"tile": (256, 256)}}
        tifffile.imwrite(path, image, **options.get(layout, {}))
    with open_source(path) as source:
        out = np.empty((1500, 300), np.uint8)
        tracemalloc.start()
        source.read((range(1000, 2500), range(700, 1000)), out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak <= source.extra_memory + 100_000 < image.nbytes / 5
        assert (source.use_spare(1 << 30) == 0) == (layout in ("one strip", "C"))
    assert_array_equal(out, image[1000:2500, 700:1000])


@pytest.mark.parametrize("kind", ["bilevel", "palette", "12 bits"])
def test_one_uncompressed_strip_that_needs_unpacking_is_read_in_parts(tmp_path, kind):
    stored = noise((2, 1500, 1003), "uint8")
    greys = np.arange(256, dtype=np.uint16)[::-1] * 257
    stored, expected, options = {
        "bilevel": (stored > 60, (stored > 60) * 255, {"photometric": "minisblack"}),
        "palette": (stored, 255 - stored, {"colormap": np.stack([greys] * 3)}),
        "12 bits": (stored * np.uint16(30), stored * np.uint16(30), {"bitspersample": 12}),
    }[kind]
    tifffile.imwrite(tmp_path / "a.tif", stored, rowsperstrip=1500, **options)
    with open_source(tmp_path / "a.tif") as source:
        assert source.chunk_shape[1] < 1200
        assert_any_region_reads(source, expected)


def test_overlapping_regions_decode_each_chunk_once():
    image, decoded = noise((24, 64, 64)), []
    source = source_of(chunked(image, (4, 16, 16), decoded), threads=2)
    assert source.chunk_shape == (4, 16, 16)
    assert source.use_spare(1 << 30) == image.nbytes
    slabs = [(range(z, z + 3), range(64), range(64)) for z in range(22)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda slab: read_region(source, slab), slabs))
    assert len(decoded) == len(set(decoded)) == 6 * 4 * 4


def test_a_cache_that_is_too_small_still_saves_what_it_holds():
    image, decoded = noise((4, 64, 64)), []
    source = source_of(chunked(image, (4, 16, 16), decoded))
    assert source.use_spare(10 * 2048 + 5) == 10 * 2048
    for plane in tiles(whole(image.shape), (1, 64, 64)):
        assert read_region(source, plane).shape == shape_of(plane)
    assert len(decoded) == 16 + 3 * 6


def test_a_failure_reaches_the_thread_that_waits_and_is_not_kept():
    cache, started, may_end = ChunkCache(1 << 20), threading.Event(), threading.Event()

    def fail():
        started.set()
        may_end.wait()
        raise InputError("damaged")

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(cache.get, "a", fail)
        started.wait()
        second = pool.submit(cache.get, "a", fail)
        order = list(cache.idle_first("ab"))
        may_end.set()
    assert order == ["b", "a"]
    assert isinstance(first.exception(), InputError) and isinstance(second.exception(), InputError)
    assert cache.get("a", lambda: np.ones(1)) == 1


def test_many_calls_in_a_row_reuse_the_same_few_threads():
    """Memory would grow with each thread that has decoded."""
    seen = set()

    def task():
        seen.add(threading.get_ident())
        time.sleep(1e-5)

    for _ in range(300):
        run_tasks([task] * 6, 4, 1 << 30)
    assert 1 < len(seen) <= 4


def test_a_chunk_with_too_few_values_is_refused():
    source = source_of(ChunkedVoxels((4, 4), (4, 4), lambda index: np.ones((1, 4), np.uint16), task_memory=1))
    with pytest.raises(InputError, match="image is damaged"):
        read_region(source, whole((4, 4)))


def test_readers_share_handles_and_the_last_notices_a_change(tmp_path):
    (path := tmp_path / "a").write_bytes(b"1234")
    file = StoredFile(path)
    with pytest.raises(InputError, match="changed while it was read"), file.borrow() as own:
        with file.borrow() as first:
            assert first is not own
        with file.borrow() as second:
            assert second is first
            path.write_bytes(b"12345")
    assert own.closed and first.closed
