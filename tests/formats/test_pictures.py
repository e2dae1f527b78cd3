"""JPEG, BMP, GIF, WebP and JPEG 2000, against what was written and against imagecodecs' decoders."""

import itertools
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from gpufilt.errors import InputError
from tests.formats import layouts
from tests.formats.helpers import copy, noise, read

RAMP = np.arange(256, dtype=np.uint8)[:, None].repeat(3, axis=1)
PALETTES = {"ramp": RAMP, "grey": RAMP[::-1], "colours": noise((256, 3), "uint8")}


def saved(path, content):
    path.write_bytes(content)
    return path


def full_range(shape, dtype, bits):
    low = -(1 << bits - 1) if np.dtype(dtype).kind == "i" else 0
    return np.random.default_rng(0).integers(low, low + (1 << bits), shape).astype(dtype)


@pytest.mark.parametrize("suffix", ["jp2", "j2k"])
@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize(
    ("dtype", "bits"), [("u1", 8), ("u1", 4), ("i1", 8), ("u2", 12), ("u2", 16), ("i2", 16), ("u4", 20)]
)
def test_jpeg_2000_keeps_its_values(tmp_path, suffix, samples, dtype, bits):
    pixels = full_range((9, 11, *samples), dtype, bits)
    content = imagecodecs.jpeg2k_encode(pixels, level=0, codecformat=suffix, bitspersample=bits)
    found, info = read(saved(tmp_path / f"a.{suffix}", content))
    assert_array_equal(found, pixels, strict=True)
    assert info.format == "jp2"


def test_a_jpeg_2000_has_alpha_only_if_it_says_so(tmp_path):
    pixels = noise((1, 9, 11, 4), "uint8")
    assert read(layouts.by_pillow(tmp_path / "a.jp2", pixels))[1].alpha == (3,)
    assert read(layouts.by_pillow(tmp_path / "a.j2k", pixels))[1].alpha == ()


def test_what_would_be_misread_is_refused_by_name(tmp_path):
    rgba = layouts.by_pillow(tmp_path / "a.jp2", noise((1, 9, 11, 4), "uint8")).read_bytes()
    depth_at = rgba.index(b"\xff\x4f\xff\x51") + 42
    for name, content, cause in [
        ("a.jp2", imagecodecs.jpeg2k_encode(noise((9, 11, 5), "uint8")), "with 5 channels"),
        ("a.jp2", rgba.replace(b"colr", b"pclr"), "with a palette"),
        ("a.jp2", rgba.replace(struct.pack(">3H", 2, 0, 3), struct.pack(">3H", 2, 0, 1)), "unusual order"),
        ("a.jp2", rgba[:depth_at] + b"\x0b" + rgba[depth_at + 1 :], "different types"),
        ("a.jpg", imagecodecs.jpeg8_encode(noise((9, 11)), bitspersample=12), "JPEG of 12 bits"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(saved(tmp_path / name, content))


@pytest.mark.parametrize("samples", [3, 4])
def test_webp_still_and_animated(tmp_path, samples):
    frames = noise((3, 9, 11, samples), "uint8")
    still = saved(tmp_path / "a.webp", imagecodecs.webp_encode(frames[0], lossless=True))
    assert_array_equal(read(still)[0], frames[0], strict=True)
    found, info = read(layouts.by_pillow(tmp_path / "b.webp", frames, lossless=True))
    assert_array_equal(found, frames, strict=True)
    assert (info.axes, info.alpha) == ("ZYXS", (3,) if samples == 4 else ())


@pytest.mark.parametrize("shape", [(20, 24), (3, 20, 24)])
def test_a_grey_gif_is_grey(tmp_path, shape):
    pixels = noise(shape, "uint8")
    assert_array_equal(
        read(saved(tmp_path / "a.gif", imagecodecs.gif_encode(pixels)))[0], pixels, strict=True
    )
    interlaced = layouts.by_pillow(tmp_path / "b.gif", pixels.reshape(-1, 20, 24), interlace=True)
    assert_array_equal(read(interlaced)[0], pixels, strict=True)


def gif(palette, *frames):
    """Of 2x3 pixels. A frame is its indices, left edge, palette, transparent index and disposal."""
    content = b"GIF89a" + struct.pack("<HHBBB", 3, 2, 0x87, 9, 0) + palette.tobytes()
    for indices, left, own, transparent, disposal in frames:
        content += b"!\xf9\4" + struct.pack("<B2xBx", disposal << 2 | bool(transparent), transparent or 0)
        content += b"," + struct.pack("<4HB", left, 0, *np.shape(indices)[::-1], 0 if own is None else 0x87)
        codes = [256, *np.ravel(indices).tolist(), 257]  # so few that none grows beyond 9 bits
        packed = sum(code << 9 * place for place, code in enumerate(codes)).to_bytes(9, "little")
        content += (b"" if own is None else own.tobytes()) + b"\x08\x09" + packed + b"\0"
    return content + b";"


def test_each_frame_of_a_gif_has_its_own_palette(tmp_path):
    indices = np.arange(1, 7).reshape(2, 3)
    for shared, first, second in itertools.product(PALETTES.values(), repeat=3):
        frames = [(indices, 0, own, None, 1) for own in (first, second, None)]
        found = read(saved(tmp_path / "a.gif", gif(shared, *frames)))[0].reshape(3, 2, 3, -1)
        assert (found == [first[indices], second[indices], shared[indices]]).all()


@pytest.mark.parametrize(("disposal", "left_behind"), [(1, 7), (2, 9), (3, 1)])
def test_a_gif_frame_is_kept_cleared_or_undone(tmp_path, disposal, left_behind):
    frames = (
        (np.ones((2, 3), int), 0, None, None, 1),
        ([[7]], 1, None, None, disposal),
        ([[8]], 2, None, None, 1),
    )
    found = read(saved(tmp_path / "a.gif", gif(RAMP, *frames)))[0]
    assert found[:, 0].tolist() == [[1, 1, 1], [1, 7, 1], [1, left_behind, 8]]


def test_a_gifs_transparency_is_alpha_unless_it_only_shows_the_frame_before(tmp_path):
    holed, full = [[5, 2, 2], [2, 2, 2]], np.ones((2, 3), int)
    found, info = read(saved(tmp_path / "a.gif", gif(RAMP, (holed, 0, None, 5, 1))))
    assert (found[0].tolist(), info.alpha) == ([[5, 0], [2, 255], [2, 255]], (1,))
    found, info = read(saved(tmp_path / "a.gif", gif(RAMP, (full, 0, None, None, 1), (holed, 0, None, 5, 1))))
    assert (found[1, 0].tolist(), info.alpha) == ([1, 2, 2], ())
    found, info = read(saved(tmp_path / "a.gif", gif(RAMP, (full, 0, None, None, 2), (holed, 0, None, 5, 1))))
    assert found[:, 0, :, 1].tolist() == [[255, 255, 255], [0, 255, 255]]


@pytest.mark.parametrize("bits", [1, 4, 8])
@pytest.mark.parametrize("palette", [RAMP[[0, 255]], *PALETTES.values()], ids=["black and white", *PALETTES])
def test_any_palette_of_a_bmp(tmp_path, bits, palette):
    palette = palette[: 1 << bits]
    indices = noise((5, 32), "uint8") % min(len(palette), 128)
    rows = np.packbits(np.unpackbits(indices[::-1, :, None], axis=2)[..., -bits:]).tobytes()
    entries = np.pad(palette[:, ::-1], [(0, 0), (0, 1)]).tobytes()
    start = 54 + len(entries)
    header = struct.pack("<I4xI3I2H16xI4x", start + len(rows), start, 40, 32, 5, 1, bits, len(palette))
    found = read(saved(tmp_path / "a.bmp", b"BM" + header + entries + rows))[0]
    assert (np.atleast_3d(found) == palette[indices]).all()


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}, {"keep_rgb": True}],
    ids=str,
)
def test_a_jpeg_has_the_values_that_pillow_gives(tmp_path, mode, options):
    Image.fromarray(noise((37, 43, 3), "uint8")).convert(mode).save(path := tmp_path / "a.jpg", **options)
    with Image.open(path) as picture:
        assert_array_equal(read(path)[0], picture)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "decode"), [("jpg", imagecodecs.jpeg8_decode), ("webp", imagecodecs.webp_decode)]
)
def test_a_turned_picture_is_filtered_as_stored_and_looks_the_same(tmp_path, suffix, decode, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = layouts.by_pillow(tmp_path / f"a.{suffix}", noise((1, 9, 11, 3), "uint8"), exif=exif.tobytes())
    assert_array_equal(read(path)[0], decode(path.read_bytes()))
    copy(path, tmp_path / "b.png")
    with Image.open(path) as picture:
        assert_array_equal(read(tmp_path / "b.png")[0], ImageOps.exif_transpose(picture))


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
@pytest.mark.parametrize("dpi", [72, 146, 300, 600])
def test_a_print_resolution_is_no_pixel_size_but_is_passed_on(tmp_path, suffix, dpi):
    path = layouts.by_pillow(tmp_path / f"a.{suffix}", noise((1, 9, 11), "uint8"), dpi=(dpi, dpi / 2))
    assert read(path)[1].voxel_size == {}
    for output in tmp_path / "b.png", tmp_path / "b.tif":
        copy(path, output)
        assert read(output)[1].voxel_size == {}
        with Image.open(output) as picture:
            assert picture.info["dpi"] == pytest.approx((dpi, dpi / 2), abs=0.02)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_finer_resolution_is_a_pixel_size(tmp_path, suffix):
    path = layouts.by_pillow(tmp_path / f"a.{suffix}", noise((1, 9, 11), "uint8"), dpi=(2540, 1270))
    assert read(path)[1].voxel_size == pytest.approx({"Y": 20, "X": 10})


def test_a_coarse_pixel_size_that_is_stated_stays(tmp_path):
    plane, size = noise((9, 11)), {"Y": 100, "X": 100}
    tifffile.imwrite(tmp_path / "a.tif", plane, imagej=True, resolution=(254, 254), metadata={"unit": "inch"})
    assert read(tmp_path / "a.tif")[1].voxel_size == pytest.approx(size)
    for name in "b.png", "b.tif", "b.ome.tif":
        copy(layouts.npy(tmp_path / "a.npy", plane), tmp_path / name, reading={"voxel_size": size})
        assert read(tmp_path / name)[1].voxel_size == pytest.approx(size)


def test_a_picture_under_another_formats_suffix_is_named(tmp_path):
    with pytest.raises(InputError, match=r"it is a GIF file. Rename it to end in \.gif"):
        read(saved(tmp_path / "a.png", imagecodecs.gif_encode(noise((9, 11), "uint8"))))
