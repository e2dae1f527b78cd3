"""Many small strips are unpacked in one call, with the same voxels and the same refusals."""

from unittest.mock import Mock

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.errors import InputError
from gpufilt.formats import open_source
from gpufilt.formats.shared import stored
from gpufilt.formats.tiff import small_strips, unpacking
from tests.formats.helpers import noise, read, read_region

ENCODERS = {5: imagecodecs.lzw_encode, 8: imagecodecs.deflate_encode, 50000: imagecodecs.zstd_encode}
each_compression = pytest.mark.parametrize("compression", ENCODERS)


@each_compression
@pytest.mark.parametrize("size", [1, 700, 1 << 15])
def test_whole_strips_need_no_second_try(compression, size):
    rows = noise((9, size), "uint8")
    rows[3], rows[4] = 255, 0
    strips = [ENCODERS[compression](row.tobytes()) for row in rows]
    out = np.zeros_like(rows)
    assert small_strips.unpack_together(compression, strips, out)
    assert_array_equal(out, rows)


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd"])
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((3, 41, 37), "uint16", {"rowsperstrip": 3, "predictor": True, "byteorder": ">"}),
        ((41, 37, 3), "float32", {"rowsperstrip": 1, "predictor": True, "photometric": "rgb"}),
        ((1500, 401), "uint8", {"rowsperstrip": 20}),
        ((30, 7, 9), "int16", {}),
        ((2, 40, 150, 3), "uint16", {"tile": (32, 16), "predictor": True, "photometric": "rgb"}),
    ],
)
def test_files_of_small_strips_read_whole(tmp_path, monkeypatch, compression, shape, dtype, options):
    options = {"photometric": "minisblack", **options}
    tifffile.imwrite(
        path := tmp_path / "a.tif", image := noise(shape, dtype), compression=compression, **options
    )
    monkeypatch.setattr(small_strips, "_as_tiff", as_tiff := Mock(wraps=small_strips._as_tiff))
    assert_array_equal(read(path)[0], image)
    assert as_tiff.called == (compression != "zstd")


@each_compression
@pytest.mark.parametrize(
    "change",
    [
        lambda encode, strip: encode(strip[:-1]),
        lambda encode, strip: encode(strip + b"\7"),
        lambda encode, strip: encode(strip)[:-5],
        lambda encode, strip: encode(strip) + b"\0",
        lambda encode, strip: encode(strip)[:-1] + b"\x55",
    ],
    ids=["short", "long", "cut", "padded", "last byte"],
)
def test_an_odd_strip_ends_as_it_does_alone(tmp_path, monkeypatch, compression, change):
    image, encode = noise((20, 50), "uint8"), lambda strip: bytes(ENCODERS[compression](strip))
    strips = [encode(strip.tobytes()) for strip in image.reshape(10, -1)]
    strips[4] = change(encode, image[8:10].tobytes())
    layout = {"shape": image.shape, "dtype": image.dtype, "rowsperstrip": 2}
    tifffile.imwrite(path := tmp_path / "a.tif", iter(strips), compression=compression, **layout)

    def outcome():
        try:
            return read(path)[0].tobytes()
        except InputError as error:
            return str(error)

    together = outcome()
    monkeypatch.setattr(unpacking, "unpack_together", lambda *_: False)
    assert together == outcome()


@each_compression
def test_a_short_strip_is_not_made_up_for_by_a_long_one(tmp_path, compression):
    strips = [bytes(ENCODERS[compression](bytes(length))) for length in (64, 36, 92, 64, 64)]
    layout = {"shape": (5, 64), "dtype": "uint8", "rowsperstrip": 1}
    tifffile.imwrite(path := tmp_path / "a.tif", iter(strips), compression=compression, **layout)
    with pytest.raises(InputError, match="too few values"):
        read(path)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 8}, {"tile": (16, 16)}])
def test_a_crop_decodes_only_its_own_strips_or_tiles(tmp_path, monkeypatch, layout):
    tifffile.imwrite(path := tmp_path / "a.tif", image := noise((2, 90, 100)), compression="zlib", **layout)
    with open_source(path) as source:
        monkeypatch.setattr(stored, "read_spans", read_spans := Mock(wraps=stored.read_spans))
        crop = read_region(source, (range(1, 2), range(35, 45), range(40, 50)))
    assert_array_equal(crop, image[1:, 35:45, 40:50])
    assert [len(call.args[1]) for call in read_spans.call_args_list] == [2]
