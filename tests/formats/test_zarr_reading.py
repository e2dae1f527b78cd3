"""Reading the voxels of Zarr arrays, however they are stored."""

import json
import shutil
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpufilt.core.regions import whole
from gpufilt.errors import InputError
from gpufilt.formats import ReadOptions, open_source
from gpufilt.formats.shared.stored import read_spans
from gpufilt.formats.zarr import NODE_FILES
from gpufilt.formats.zarr.storage import Folder
from tests.formats.helpers import assert_any_region_reads, noise, read, read_region

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
codecs = zarr.codecs
descriptions, library, nodes = (
    pytest.importorskip(f"gpufilt.formats.zarr.{name}") for name in ("descriptions", "library", "nodes")
)
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

SHARD = (4, 32, 32)
STORAGES = {
    "2, blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "2, big-endian, Fortran": {
        "zarr_format": 2,
        "dtype": ">u2",
        "order": "F",
        "compressors": numcodecs.Zlib(),
    },
    "2, bare": {"zarr_format": 2, "compressors": None, "fill_value": None},
    "2, lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    "2, filter": {"zarr_format": 2, "filters": numcodecs.Delta("u2"), "compressors": numcodecs.Blosc()},
    "2, lzma": {"zarr_format": 2, "compressors": numcodecs.LZMA(preset=0)},
    "zstd": {},
    "blosc": {"compressors": codecs.BloscCodec()},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big"), "compressors": None},
    "checksum": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "transposed": {"filters": codecs.TransposeCodec(order=(2, 0, 1)), "compressors": codecs.BloscCodec()},
    "shards": {"shards": SHARD, "compressors": codecs.BloscCodec()},
    "index first": {
        "shards": {"shape": SHARD, "index_location": "start"},
        "compressors": codecs.BloscCodec(),
    },
    "transposed in shards": {"shards": SHARD, "filters": codecs.TransposeCodec(order=(1, 2, 0))},
    "2, checksum first": {"zarr_format": 2, "compressors": numcodecs.CRC32C(location="start")},
    "compressed shards": {"serializer": codecs.ShardingCodec(chunk_shape=(1, 8, 8))},
    "transposed index": {
        "serializer": codecs.ShardingCodec(
            chunk_shape=(1, 8, 8),
            index_codecs=[
                codecs.TransposeCodec(order=(3, 2, 1, 0)),
                codecs.BytesCodec(),
                codecs.Crc32cCodec(),
            ],
        ),
        "compressors": None,
    },
    "nested shards": {
        "shards": SHARD,
        "serializer": codecs.ShardingCodec(chunk_shape=(1, 8, 8)),
        "compressors": None,
    },
}
IMAGE = noise((5, 40, 50))


def saved(path, image=IMAGE, **options):
    stored = zarr.create_array(
        path, shape=image.shape, chunks=(2, 16, 16), **{"dtype": image.dtype} | options
    )
    stored[:] = image
    return stored


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("bundles", [False, True])
def test_any_region_reads_and_a_cut_file_is_refused(tmp_path, monkeypatch, storage, bundles):
    monkeypatch.setattr("gpufilt.formats.zarr.bundles._LARGEST_ON_DISK", 1 << 18 if bundles else 0)
    stored = saved(path := tmp_path / "a.zarr", **STORAGES[storage])
    with open_source(path, ReadOptions(threads=2)) as source:
        is_bundled = bundles and storage in ("shards", "index first")
        assert source.chunk_shape == (SHARD if is_bundled else (2, 16, 16))
        assert_any_region_reads(source, IMAGE)
        assert not source.info.warnings
    file = path / stored.metadata.encode_chunk_key((0, 0, 0))
    for length in -3, -100, 10, 0:
        file.write_bytes(file.read_bytes()[:length])
        with pytest.raises(InputError, match=r"a\.zarr"):
            read(path)


@pytest.mark.parametrize(
    "compressors", [None, codecs.ZstdCodec(), codecs.BloscCodec()], ids=["none", "zstd", "blosc"]
)
def test_small_chunks_in_shards_are_read_in_bundles(tmp_path, compressors):
    saved(path := tmp_path / "a.zarr", shards=SHARD, compressors=compressors)
    with open_source(path, ReadOptions(threads=2)) as source:
        assert source.chunk_shape == SHARD
        assert_any_region_reads(source, IMAGE)
    file = path / "c/0/0/0"
    file.write_bytes(file.read_bytes()[300:])  # its index is whole, and points past the end
    with pytest.raises(InputError, match=r"a\.zarr.c.0.0.0 is"):
        read(path)


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
def test_a_crop_takes_only_its_own_chunk_of_a_bundle(tmp_path, monkeypatch, cache_bytes):
    saved(path := tmp_path / "a.zarr", shards=SHARD)
    monkeypatch.setattr("gpufilt.formats.zarr.storage.read_spans", spy := Mock(wraps=read_spans))
    with open_source(path) as source:
        source.use_spare(cache_bytes)
        crop = read_region(source, (range(3, 4), range(18, 30), range(2, 9)))
        assert_array_equal(crop, IMAGE[3:4, 18:30, 2:9])
        assert [len(call.args[1]) for call in spy.call_args_list] == [1]
        assert_any_region_reads(source, IMAGE)


@pytest.mark.parametrize("dtype", ["bool", "float16", "int8"])
def test_other_types(tmp_path, dtype):
    saved(tmp_path / "a.zarr", (IMAGE % 2).astype(dtype))
    assert_array_equal(read(tmp_path / "a.zarr")[0], IMAGE % 2 * (255 if dtype == "bool" else 1))


def test_a_chunk_that_a_shard_leaves_out_is_the_fill_value_and_warned_of(tmp_path):
    image = IMAGE.copy()
    image[:2, 16:32, :16] = 7
    saved(tmp_path / "a.zarr", image, shards=SHARD, fill_value=7)
    with open_source(tmp_path / "a.zarr") as source:
        assert ["not stored" in warning for warning in source.info.warnings] == [True]
        assert_array_equal(read_region(source, whole(image.shape)), image)


@pytest.mark.parametrize("storage", ["blosc", "shards"])
def test_files_that_go_missing_are_warned_of_or_refused(tmp_path, storage):
    saved(path := tmp_path / "a.zarr", fill_value=200, **STORAGES[storage])
    with open_source(path) as source:
        (path / "c/0/0/0").unlink()
        assert read_region(source, whole(IMAGE.shape))[0, 0, 0] == 200
        assert ["read as 200" in warning for warning in source.info.warnings] == [True]
        shutil.rmtree(path)
        with pytest.raises(InputError, match="vanished"):
            read_region(source, whole(IMAGE.shape))


def test_dimensions_in_another_order(tmp_path):
    saved(tmp_path / "a.zarr", np.transpose(IMAGE, (2, 0, 1)), dimension_names=["x", "z", "y"])
    with open_source(tmp_path / "a.zarr") as source:
        assert (source.info.axes, source.chunk_shape) == ("ZYX", (5, 16, 2))
        assert_any_region_reads(source, IMAGE)


@pytest.mark.parametrize("storage", ["compressed shards", "transposed index", "nested shards"])
def test_a_gap_in_an_unusual_shard_is_told_from_a_stored_zero(tmp_path, storage):
    for name, zeros, has_gap in ("a.zarr", np.s_[0, 0], False), ("b.zarr", np.s_[0, :8, :8], True):
        image = IMAGE.copy()
        image[zeros] = 0
        saved(tmp_path / name, image, **STORAGES[storage])
        voxels, info = read(tmp_path / name)
        assert_array_equal(voxels, image)
        assert ("not stored" in str(info.warnings)) == has_gap


def zipped(folder, name, compression=zipfile.ZIP_STORED, prefix=""):
    with zipfile.ZipFile(folder.with_name(name), "w", compression) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, prefix + file.relative_to(folder).as_posix())
        archive.writestr("__MACOSX/._zarr.json", "litter")
    return folder.with_name(name)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    ("name", "compression", "prefix"),
    [("a.ozx", zipfile.ZIP_STORED, ""), ("a.zarr.zip", zipfile.ZIP_DEFLATED, "a.zarr/")],
)
def test_a_zipped_zarr_reads_as_its_folder(tmp_path, storage, name, compression, prefix):
    saved(tmp_path / "a.zarr", **STORAGES[storage])
    with open_source(
        zipped(tmp_path / "a.zarr", name, compression, prefix), ReadOptions(threads=2)
    ) as source:
        assert_array_equal(read_region(source, whole(IMAGE.shape)), IMAGE)
        part = (range(1, 4), range(15, 37), range(30, 50))
        assert_array_equal(read_region(source, part), IMAGE[1:4, 15:37, 30:])
        assert (source.info.warnings, source.info.files) == ((), (tmp_path / name,))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_with_a_gap_is_warned_of_and_a_damaged_one_refused(tmp_path, compression):
    image = IMAGE.copy()
    image[:2, 16:32, :16] = 7
    saved(tmp_path / "a.zarr", image, shards=SHARD, fill_value=7)
    voxels, info = read(path := zipped(tmp_path / "a.zarr", "a.zip", compression))
    assert_array_equal(voxels, image)
    assert "not stored" in info.warnings[0]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shards": (4, 6), "fill_value": 7, "dimension_names": ["y", None]},
        {"chunk_key_encoding": {"name": "v2"}, "compressors": None},
        {"zarr_format": 2, "order": "F", "fill_value": None},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}, "fill_value": 3},
    ],
)
def test_plain_metadata_is_read_as_the_library_reads_it(tmp_path, dtype, options):
    zarr.create_array(tmp_path, shape=(5, 7), chunks=(2, 3), dtype=dtype, **options)
    folder = Folder.on_disk(tmp_path)
    plain, other = nodes.open_array(folder), library.open_node(folder, next(filter(folder.has, NODE_FILES)))
    assert plain.opened is None and plain.chunk_key((1, 12)) == other.chunk_key((1, 12))
    assert plain.fill_value == (other.fill_value or 0)
    assert json.dumps(plain.codecs) == json.dumps(other.codecs)
    assert list(plain.dimension_names or ()) == list(other.dimension_names or ())
    for name in "shape", "dtype", "chunks", "shards", "order", "has_dotted_keys":
        assert getattr(plain, name) == getattr(other, name), name


@pytest.mark.parametrize(
    "change",
    [
        {"fill_value": "0x7fc00000"},
        {"data_type": "complex64"},
        {"shape": [5, -7]},
        {"shape": [5]},
        {"an_extension": {"must_understand": True}},
        {"storage_transformers": [{"name": "offset"}]},
        {"codecs": [{"name": "bytes"}]},
        {"codecs": "bytes"},
        {"chunk_key_encoding": {"name": "default", "configuration": {"separator": "-"}}},
    ],
    ids=str,
)
def test_other_metadata_is_left_to_the_library(change):
    described = descriptions.describe_format_3((5, 7), (2, 3), None, np.dtype("f4"), None, "yx")
    assert descriptions.plain_node(described) and not descriptions.plain_node(described | change)


@pytest.mark.parametrize("damaged", [0, 1, 2])
def test_a_cut_chunk_is_refused_among_those_that_are_decoded_together(damaged):
    from gpufilt.formats.zarr.codecs import CodecChain

    chunks = np.random.default_rng(0).integers(256, size=(3, 8, 8), dtype="uint8")
    chain = CodecChain([{"name": "bytes"}, {"name": "zstd"}], chunks.dtype)
    contents = [numcodecs.Zstd().encode(chunk) for chunk in chunks]
    assert_array_equal(list(chain.decode_in_stacks(contents, (8, 8))), [chunks])
    for length in range(1, len(contents[damaged])):
        cut = [content[:length] if at == damaged else content for at, content in enumerate(contents)]
        with pytest.raises((RuntimeError, ValueError)):
            list(chain.decode_in_stacks(cut, (8, 8)))


@pytest.mark.parametrize("size", [64, 3000, 1 << 17, 1 << 24])  # zstd's header has a layout for each
def test_a_zstd_frame_says_how_much_it_holds(size):
    from gpufilt.formats.shared.zstd_frames import _zstd_size

    assert _zstd_size(numcodecs.Zstd().encode(bytes(size)))[0] == size


@pytest.mark.parametrize("name", ["gzip", "zlib", "zstd", "lz4"])
def test_a_chunk_that_is_cut_or_of_another_size_is_refused(name):
    from gpufilt.formats.zarr.codecs import CodecChain

    chunk = np.random.default_rng(0).integers(9, size=(8, 8), dtype="uint8")
    chain = CodecChain([{"name": "bytes"}, {"name": name}], chunk.dtype)
    encode = numcodecs.get_codec({"id": name}).encode
    content = encode(chunk)
    assert_array_equal(chain.decode(content, (8, 8)), chunk)
    short = encode(bytes(63))
    other_sizes = short, content[:4] + short[4:], encode(bytes(65)), encode(bytes(1 << 20))
    for damaged in *(content[:length] for length in range(1, len(content))), *other_sizes:
        with pytest.raises((RuntimeError, ValueError)):
            chain.decode(damaged, (8, 8))
