"""A small part of a large file costs little: no whole chunk is read, and no page parsed."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.errors import InputError
from gpufilt.formats import open_source
from gpufilt.formats.tiff.directory import Directory
from tests.formats.helpers import assert_any_region_reads, noise, read, read_region

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")

RAW_STORES = {
    "plain": {},
    "sharded": {"shards": (8, 256, 128)},
    "big-endian": {"zarr_format": 2, "dtype": ">u2"},
}


@pytest.mark.parametrize("options", RAW_STORES.values(), ids=RAW_STORES)
def test_rows_of_an_uncompressed_chunk_are_read_alone(tmp_path, monkeypatch, options):
    image, options = noise((9, 200, 150)), {"dtype": "u2"} | options
    stored = zarr.create_array(tmp_path, shape=image.shape, chunks=(4, 128, 128), compressors=None, **options)
    image[:4, :128, :128] = 0  # so that this chunk is not stored
    stored[:] = image
    with open_source(tmp_path) as source:
        assert_any_region_reads(source, image)
        monkeypatch.delattr(
            "gpufilt.formats.shared.voxels.ChunkedVoxels._at_most_a_chunk"
        )  # a whole chunk's way
        assert_array_equal(
            read_region(source, (range(4, 9), range(126, 130), range(3, 150))), image[4:, 126:130, 3:]
        )


@pytest.mark.parametrize("change", [-2, 2])
def test_an_uncompressed_chunk_of_another_size_is_refused_for_any_row(tmp_path, change):
    zarr.create_array(tmp_path, data=noise((4, 128, 128)), chunks=(4, 128, 128), compressors=None)
    Path(tmp_path, "c/0/0/0").write_bytes(bytes(4 * 128 * 128 * 2 + change))
    with open_source(tmp_path) as source, pytest.raises(InputError, match="damaged"):
        read_region(source, (range(1), range(1), range(128)))


@pytest.mark.parametrize("size", [82, 86, 1 << 24])
@pytest.mark.parametrize("name", ["blosc", "zstd", "lz4", "gzip", "zlib"])
def test_a_chunk_of_another_size_is_refused_in_little_memory(tmp_path, name, size):
    codec = numcodecs.get_codec({"id": name})
    zarr.create_array(tmp_path, data=noise((6, 7)), zarr_format=2, compressors=codec)
    Path(tmp_path, "0.0").write_bytes(codec.encode(np.zeros(size, "u1")))
    tracemalloc.start()
    with pytest.raises(InputError, match=r"0\.0 is damaged.*does not unpack to the 84 bytes"):
        read(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 23


@pytest.mark.parametrize(
    "layout", [{}, {"rowsperstrip": 16}, {"rowsperstrip": 3}, {"tile": (16, 16)}], ids=str
)
@pytest.mark.parametrize("kind", [{}, {"byteorder": ">"}, {"byteorder": ">", "bigtiff": True}], ids=str)
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_regular_pages_are_not_parsed_one_by_one(tmp_path, monkeypatch, layout, kind, compression):
    image = noise((50, 2, 32, 32))
    tifffile.imwrite(
        tmp_path / "a.tif", image, compression=compression, metadata={"axes": "ZCYX"}, **layout, **kind
    )
    monkeypatch.delattr(Directory, "frame")
    with open_source(tmp_path / "a.tif") as source:
        assert_any_region_reads(source, image)
