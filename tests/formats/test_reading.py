import io
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from gpufilt.errors import InputError, OptionError
from gpufilt.formats import ReadOptions, SeveralImagesError, open_source
from tests.formats import layouts
from tests.formats.helpers import noise, read, read_region, run_python

STACK = noise((5, 20, 24), "uint8")


@pytest.mark.parametrize("layout", layouts.STACK_LAYOUTS)
def test_any_run_of_planes_reads_from_any_thread(tmp_path, layout):
    with open_source(layouts.stack_in(layout, tmp_path, STACK)) as source:
        assert (source.info.axes, source.info.shape) == ("ZYX", STACK.shape)

        def check(span):
            planes = read_region(source, (range(*span), range(3, 19), range(5, 24)))
            assert_array_equal(planes, STACK[slice(*span), 3:19, 5:])

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(check, [(start, stop) for start in range(5) for stop in range(5, start, -1)]))


@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"compression": "zstd"}, {"compression": "zlib", "tile": (64, 128)}]
)
def test_large_reads_are_split_over_threads(tmp_path, options):
    voxels = noise((5, 700, 701))
    assert_array_equal(read(layouts.grey(tmp_path / "a.tif", voxels, **options), threads=3)[0], voxels)


@pytest.mark.parametrize("stored", ["i1", ">i2", ">u4", "<i8", ">u8", ">f2", "<f2", ">f4", ">f8"])
def test_every_type_arrives_in_native_order(tmp_path, stored):
    voxels = noise((2, 5, 6), stored)
    for path in layouts.npy(tmp_path / "a.npy", voxels), layouts.grey(tmp_path / "a.tif", voxels):
        found, info = read(path)
        assert info.dtype == ("float32" if stored[1:] == "f2" else stored[-2:])
        assert_array_equal(found, voxels)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "pieces", [{"rowsperstrip": 7}, {"tile": (16, 16)}, {"tile": (2, 16, 16), "volumetric": True}]
)
def test_predicted_strips_and_tiles(tmp_path, byteorder, dtype, pieces):
    voxels = noise((3, 20, 24, 3), dtype)
    options = {"compression": "zlib", "predictor": True, "byteorder": byteorder}
    tifffile.imwrite(tmp_path / "a.tif", voxels, photometric="rgb", **options, **pieces)
    assert_array_equal(read(tmp_path / "a.tif")[0], voxels)


def test_tiles_that_hold_only_what_lies_inside_the_image(tmp_path):
    image = noise((40, 90))
    parts = (image[y : y + 16, x : x + 16] for y in range(0, 40, 16) for x in range(0, 90, 16))
    layout = {"shape": image.shape, "dtype": image.dtype, "tile": (16, 16), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", (zlib.compress(part.tobytes()) for part in parts), **layout)
    assert_array_equal(read(tmp_path / "a.tif")[0], image)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_bytes_whose_lowest_bit_comes_first(tmp_path, compression):
    path = layouts.by_pillow(tmp_path / "a.tif", STACK[:1], compression=compression, tiffinfo={266: 2})
    assert_array_equal(read(path)[0], tifffile.imread(path))


def test_a_compressed_stk_is_refused_as_such(tmp_path):
    with pytest.raises(InputError, match="compressed STK"):
        read(layouts.patch_tag(layouts.stk(tmp_path / "a.stk", STACK), 259, value=5))


def test_axes_in_another_order_get_the_hint_to_transpose(tmp_path):
    path = layouts.grey(tmp_path / "a.tif", STACK, metadata={"axes": "YXZ"})
    for axes in None, "XYZ":
        with pytest.raises((InputError, OptionError), match="transposed"):
            read(path, axes=axes)


@pytest.mark.parametrize(("unit", "micrometres"), [("mm", 1e3), ("km", 1e9), ("Mm", 1e12), ("Pm", 1e21)])
def test_ome_units(tmp_path, unit, micrometres):
    path = layouts.ome(tmp_path / "a.ome.tif", STACK, PhysicalSizeZ=1, PhysicalSizeZUnit=unit)
    assert read(path)[1].voxel_size == {"Z": micrometres}


def test_only_a_default_resolution_is_discarded_in_centimetres(tmp_path):
    def size(density):
        path = layouts.grey(tmp_path / "a.tif", STACK, resolution=(density, density), resolutionunit=3)
        return read(path)[1].voxel_size.get("X")

    assert [size(density) for density in (28, 28.34, 28.35, 37.79, 37.8, 38)] == [None] * 6
    real = [264, 265, 350, 353]
    assert [size(1e4 / length) for length in real] == pytest.approx(real)


def test_one_bit_is_0_and_255(tmp_path):
    bits = STACK[0] > 60
    for path in (
        layouts.grey(tmp_path / "a.tif", bits),
        layouts.by_pillow(tmp_path / "fax.tif", [bits], compression="group4"),
        layouts.npy(tmp_path / "a.npy", bits),
        layouts.by_pillow(tmp_path / "a.png", [bits]),
        layouts.by_pillow(tmp_path / "a.bmp", [bits]),
    ):
        assert_array_equal(read(path)[0], bits.astype(np.uint8) * 255, strict=True)


def test_complex_values_are_refused(tmp_path):
    with pytest.raises(InputError, match="complex64"):
        read(layouts.npy(tmp_path / "a.npy", STACK.astype(np.complex64)))


def test_16_bit_rgb_png_keeps_its_bits(tmp_path):
    found, info = read(layouts.png(tmp_path / "a.png", np.full((4, 5, 3), (1000, 200, 65535), np.uint16)))
    assert info.axes == "YXS"
    assert (found == (1000, 200, 65535)).all()


def test_an_unlabelled_axis_is_z_unless_told(tmp_path):
    path = layouts.grey(tmp_path / "a.tif", STACK)
    assert "taken as Z" in read(path)[1].notes[0]
    info = read(path, axes="tyx")[1]
    assert (info.axes, info.notes) == ("TYX", ())
    with pytest.raises(InputError, match="has 3"):
        read(path, axes="TZYX")
    for axes in "XYZ", "ZZYX", "SZYX", "Z1YX":
        with pytest.raises(OptionError, match="ending in YX"):
            read(path, axes=axes)


def test_two_unlabelled_axes_need_naming(tmp_path):
    path = layouts.npy(tmp_path / "a.npy", noise((2, 3, 8, 9)))
    with pytest.raises(InputError, match="--axes TZYX"):
        read(path)
    assert read(path, axes="ZCYX")[1].axes == "ZCYX"


def test_axes_can_turn_colours_into_planes_and_back(tmp_path):
    voxels = noise((6, 7, 3), "uint8")
    tifffile.imwrite(tmp_path / "a.tif", voxels, photometric="rgb")
    with open_source(tmp_path / "a.tif", ReadOptions(axes="ZYX")) as source:
        planes = read_region(source, (range(2, 5), range(7), range(3)))
    assert_array_equal(planes, voxels[2:5])
    path = layouts.npy(tmp_path / "a.npy", voxels)
    assert "--axes YXS" in read(path)[1].warnings[0]
    assert read(path, axes="YXC")[1].plane_shape == (6, 7, 3)


def test_a_one_plane_file_is_2d(tmp_path):
    assert read(layouts.grey(tmp_path / "a.tif", STACK[:1]))[1].axes == "YX"


def test_equal_pages_are_one_stack_however_they_were_appended(tmp_path):
    path = layouts.grey(tmp_path / "a.tif", STACK[:2])
    layouts.grey(path, STACK[2], append=True, compression="zlib")
    layouts.grey(path, STACK[3:], append=True)
    assert_array_equal(read(path)[0], STACK)


def test_appended_channel_images_keep_their_channels_apart(tmp_path):
    voxels = noise((3, 2, 8, 9))
    found, info = read(layouts.appended(tmp_path / "a.tif", voxels, metadata={"axes": "CYX"}))
    assert info.axes == "ZCYX"
    assert_array_equal(found, voxels)


def test_thumbnails_and_pyramid_levels_are_ignored(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(STACK[0, :5, :5], subfiletype=1, metadata=None)
        for plane in STACK:
            tiff.write(plane, subifds=1, metadata=None)
            tiff.write(plane[::2, ::2], subfiletype=1, metadata=None)
    assert_array_equal(read(tmp_path / "a.tif")[0], STACK)


def test_bare_pages_continue_a_named_and_calibrated_one(tmp_path):
    path = layouts.grey(tmp_path / "a.tif", STACK[0], resolution=(2540, 2540), metadata={"name": "raw"})
    assert_array_equal(read(layouts.appended(path, STACK[1:]))[0], STACK)


@pytest.mark.parametrize("options", [{"ome": True}, {"shaped": True}, {"shaped": False}])
def test_several_images_are_listed_until_one_is_picked(tmp_path, options):
    other = noise((9, 24))
    with tifffile.TiffWriter(tmp_path / "a.tif", **options) as tiff:
        tiff.write(STACK, metadata={"axes": "ZYX"})
        tiff.write(other)
    with pytest.raises(
        SeveralImagesError, match=r"0: ZYX 5x20x24 uint8.*1: YX 9x24 uint16.*--series"
    ) as raised:
        read(tmp_path / "a.tif")
    assert [one.shape for one in raised.value.series] == [STACK.shape, other.shape]
    assert_array_equal(read(tmp_path / "a.tif", series=1)[0], other)
    with pytest.raises(InputError, match="no series 2"):
        read(tmp_path / "a.tif", series=2)


def test_an_odd_page_among_many_equal_ones_is_noticed(tmp_path):
    planes = list(noise((12, 8, 8)))
    planes[4] = planes[4].view(np.int16)
    with pytest.raises(SeveralImagesError):
        read(layouts.appended(tmp_path / "a.tif", planes, metadata=None))


@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize("suffix", ["tif", "png", "bmp", "gif"])
def test_a_palette_image_is_the_colours_it_shows(tmp_path, suffix, is_grey):
    palette = noise((256, 1), "uint8").repeat(3, axis=1) if is_grey else noise((256, 3), "uint8")
    picture = Image.fromarray(STACK[0])
    picture.putpalette(palette.tobytes())
    picture.save(tmp_path / f"a.{suffix}")
    expected = palette[STACK[0], 0] if is_grey else palette[STACK[0]]
    assert_array_equal(read(tmp_path / f"a.{suffix}")[0], expected, strict=True)


def test_alpha_is_named_and_other_extra_samples_are_not(tmp_path):
    pixels = noise((6, 7, 5), "uint8")
    tifffile.imwrite(
        tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unspecified", "unassalpha"]
    )
    assert read(tmp_path / "a.tif")[1].alpha == (4,)
    assert read(layouts.png(tmp_path / "a.png", pixels[..., :2]))[1].alpha == (1,)


def test_jpeg_is_read_as_its_decoder_gives_it(tmp_path):
    content = imagecodecs.jpeg_encode(noise((16, 24, 3), "uint8"))
    (tmp_path / "a.JPG").write_bytes(content)
    assert_array_equal(read(tmp_path / "a.JPG")[0], np.asarray(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize("metadata_in", ["each", "first", "companion"])
def test_any_member_opens_a_whole_ome_set(tmp_path, metadata_in):
    members = layouts.ome_set(tmp_path, STACK, metadata_in)
    opened = [read(name) for name in (*members, tmp_path)]
    for found, _ in opened:
        assert_array_equal(found, STACK)
    assert len({info.identity for _, info in opened}) == 1


@pytest.mark.posix
def test_an_ome_set_may_have_more_files_than_descriptors(tmp_path):
    members = layouts.ome_set(tmp_path, noise((60, 4, 5)), "first")
    script = (
        "import resource, sys; from tests.formats.helpers import read;"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24)); print(read(sys.argv[1])[0].shape)"
    )
    assert run_python(script, members[7]) == "(60, 4, 5)"


def test_a_renamed_ome_file_still_opens(tmp_path):
    (member,) = layouts.ome_set(tmp_path, STACK[:1])
    member.write_bytes(member.read_bytes().replace(b' UUID="urn:uuid:0"', b" " * 18))
    assert_array_equal(read(member.rename(tmp_path / "other.ome.tif"))[0], STACK[0])


def test_micro_manager_positions_are_an_axis(tmp_path):
    voxels = noise((2, 3, 2, 2, 8, 9))
    found, info = read(layouts.micro_manager(tmp_path, voxels)[1])
    assert (info.axes, len(info.files)) == ("RTZCYX", 2)
    assert info.voxel_size == {"Z": 1.5, "Y": 0.3, "X": 0.3}
    assert_array_equal(found, voxels)


def test_lsm_and_stk_have_their_axes_and_voxel_size(tmp_path):
    voxels = noise((4, 3, 8, 9))
    found, info = read(layouts.lsm(tmp_path / "a.lsm", voxels))
    assert (info.axes, info.voxel_size) == ("ZCYX", {"Z": 2, "Y": 0.1, "X": 0.1})
    assert_array_equal(found, voxels)
    assert read(layouts.stk(tmp_path / "z.stk", STACK))[1].voxel_size == {"Z": 0.5, "Y": 0.25, "X": 0.25}
    assert read(layouts.stk(tmp_path / "t.stk", STACK, z_step=(0, 1)))[1].axes == "TYX"


@pytest.mark.parametrize(
    ("unit", "micrometres"),
    [("um", 1), ("micron", 1), ("microns", 1), ("\\u00B5m", 1), ("nm", 1e-3), ("mm", 1e3)],
)
def test_imagej_units(tmp_path, unit, micrometres):
    info = read(layouts.imagej(tmp_path / "a.tif", STACK, resolution=(10, 5), spacing=0.5, unit=unit))[1]
    assert info.voxel_size == pytest.approx(
        {"Z": 0.5 * micrometres, "Y": micrometres / 5, "X": micrometres / 10}
    )


def test_what_is_no_calibration(tmp_path):
    for dpi in 72, 96:
        assert read(layouts.grey(tmp_path / "a.tif", STACK, resolution=(dpi, dpi)))[1].voxel_size == {}
        assert read(layouts.by_pillow(tmp_path / "a.png", STACK[:1], dpi=(dpi, dpi)))[1].voxel_size == {}
    for metadata in {"unit": "um"}, {"unit": "um", "spacing": 1e-13}:
        path = layouts.imagej(tmp_path / "a.tif", STACK, resolution=(2, 2), **metadata)
        assert read(path)[1].voxel_size == {"Y": 0.5, "X": 0.5}
    assert read(layouts.imagej(tmp_path / "a.tif", STACK, spacing=2, unit="pixel"))[1].voxel_size == {}


def test_tiff_and_npy_load_no_pillow(tmp_path):
    layouts.imagej(tmp_path / "a.tif", STACK)
    script = (
        "import sys; from tests.formats.helpers import copy, read;"
        "folder = sys.argv[1]; copy(folder + '/a.tif', folder + '/b.tif', compression='zlib');"
        "copy(folder + '/b.tif', folder + '/c.npy'); assert not {'PIL', 'imageio'} & set(sys.modules);"
        "copy(folder + '/c.npy', folder + '/d', format='png'); print(read(folder + '/d')[0].sum())"
    )
    assert run_python(script, tmp_path) == str(STACK.sum())
