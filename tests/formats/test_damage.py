import os
import struct
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpufilt.errors import InputError
from gpufilt.formats import open_source
from tests.formats import layouts
from tests.formats.helpers import noise, read

STACK = noise((5, 20, 24), "uint8")
OTHER_LAYOUTS = {
    "png": lambda folder: layouts.png(folder / "a.png", STACK[0]),
    "jpeg": lambda folder: layouts.by_pillow(folder / "a.jpg", STACK[:1]),
    "bmp": lambda folder: layouts.by_pillow(folder / "a.bmp", STACK[:1]),
    "gif": lambda folder: layouts.by_pillow(folder / "a.gif", STACK),
    "webp": lambda folder: layouts.by_pillow(folder / "a.webp", STACK),
    "jp2": lambda folder: layouts.by_pillow(folder / "a.jp2", STACK[:1]),
    "j2k": lambda folder: layouts.by_pillow(folder / "a.j2k", STACK[:1]),
    "lsm": lambda folder: layouts.lsm(folder / "a.lsm", noise((2, 3, 8, 9))),
    "ome hyperstack": lambda folder: layouts.ome(folder / "a.ome.tif", noise((2, 3, 8, 9)), "CZYX"),
    "ome member": lambda folder: layouts.ome_set(folder, STACK, "first")[2],
    "micro-manager": lambda folder: layouts.micro_manager(folder, noise((2, 2, 1, 2, 8, 9)))[0],
}


def written(layout, folder):
    return (
        OTHER_LAYOUTS[layout](folder) if layout in OTHER_LAYOUTS else layouts.stack_in(layout, folder, STACK)
    )


@pytest.mark.parametrize("layout", [*layouts.STACK_LAYOUTS, *OTHER_LAYOUTS])
def test_a_file_cut_anywhere_is_read_whole_or_refused(tmp_path, layout):
    path = written(layout, tmp_path)
    whole, whole_info = read(path)
    size = path.stat().st_size
    rng = np.random.default_rng(zlib.crc32(layout.encode()))
    cuts = {
        *rng.integers(size, size=50).tolist(),
        *rng.integers(size - 300, size, 15).tolist(),
        size - 1,
        9,
        4,
        0,
    }
    refused = 0
    for cut in sorted(cuts, reverse=True):
        os.truncate(path, cut)
        try:
            found, info = read(path)
        except InputError as error:
            assert path.name in str(error)
            refused += 1
        else:
            assert (info.axes, info.voxel_size) == (whole_info.axes, whole_info.voxel_size), cut
            assert_array_equal(found, whole, f"cut at {cut}", strict=True)
    assert refused > len(cuts) / 2


def test_an_imagej_stack_cut_at_60_percent_is_refused(tmp_path):
    path = layouts.imagej(tmp_path / "a.tif", noise((10, 64, 64)))
    os.truncate(path, int(0.6 * path.stat().st_size))
    with pytest.raises(InputError, match=r"a\.tif is cut short"):
        open_source(path)


@pytest.mark.parametrize("metadata_in", ["each", "first", "companion"])
def test_an_ome_file_whose_sibling_is_gone_is_refused(tmp_path, metadata_in):
    members = layouts.ome_set(tmp_path, STACK, metadata_in)
    members[3].unlink()
    with pytest.raises(InputError, match=r"z3\.ome\.tif is missing"):
        open_source(members[1])


def test_a_micro_manager_position_that_is_gone_is_refused(tmp_path):
    members = layouts.micro_manager(tmp_path, noise((3, 2, 1, 2, 8, 9)))
    members[1].unlink()
    with pytest.raises(InputError, match="lacks"):
        open_source(members[0])


@pytest.mark.parametrize("declared", [6, 10**12])
@pytest.mark.parametrize("pages", [1, 5])
@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.54f\nimages=N\nslices=N\n",
        "ImageJ=1.54f\nimages=N\n",
        '{"shape": [N, 20, 24]}',
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image>'
        '<Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="24" SizeY="20" SizeZ="N" SizeC="1" SizeT="1">'
        '<TiffData PlaneCount="N"/></Pixels></Image></OME>',
    ],
    ids=["imagej", "imagej images", "shaped", "ome"],
)
def test_planes_that_are_declared_but_absent_are_refused(tmp_path, description, pages, declared):
    text = description.replace("N", str(declared))
    path = layouts.grey(tmp_path / "a.tif", STACK[:pages], description=text, metadata=None)
    with pytest.raises(InputError, match=f"declares {declared:,}, but holds {pages}"):
        open_source(path)


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "zstd", "jpeg"])
def test_a_tiff_header_that_claims_terabytes_is_refused(tmp_path, compression):
    path = layouts.grey(tmp_path / "a.tif", STACK[0], compression=compression, metadata=None)
    for code in 256, 257, 278:
        layouts.patch_tag(path, code, value=2_000_000)
    with pytest.raises(InputError, match="claims 4,000,000,000,000 bytes"):
        open_source(path)


def test_other_headers_that_claim_terabytes_are_refused(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<u2", "fortran_order": False, "shape": (10**4,) * 3}
        )
    for path, layout, offset in (written("png", tmp_path), ">II", 16), (written("bmp", tmp_path), "<II", 18):
        content = bytearray(path.read_bytes())
        struct.pack_into(layout, content, offset, 2_000_000, 2_000_000)
        if path.suffix == ".png":
            struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
        path.write_bytes(content)
    for name in "a.npy", "a.png", "a.bmp":
        with pytest.raises(InputError, match="000,000,000"):
            open_source(tmp_path / name)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_page_that_was_never_written_is_not_zeros(tmp_path, compression):
    path = layouts.grey(tmp_path / "a.tif", STACK, compression=compression)
    with pytest.raises(InputError, match="page 4 lacks"):
        open_source(layouts.patch_tag(path, 273, value=0, page=3))


@pytest.mark.parametrize(
    ("layout", "mark", "offset", "cause"),
    [
        ("animated png", b"fdAT", 20, "fdAT chunk does not match its checksum"),
        ("animated png", b"acTL", 1, "chunk does not match its checksum"),
        ("jp2", b"ihdr", 5, "different sizes"),
        ("j2k", b"\xff\x51", 7, "tiles"),
        ("webp", b"VP8X", 14, "larger than a frame can be"),
    ],
)
def test_a_picture_with_one_wrong_bit_in_a_header_is_refused(tmp_path, layout, mark, offset, cause):
    content = bytearray((path := written(layout, tmp_path)).read_bytes())
    content[content.index(mark) + offset] ^= 4
    path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_source(path)


def test_a_garbled_strip_is_refused(tmp_path):
    path = layouts.grey(tmp_path / "a.tif", STACK, compression="zlib")
    with pytest.raises(InputError, match=r"a\.tif is damaged"):
        read(layouts.patch_tag(path, 273, value=20, page=3))


@pytest.mark.parametrize("options", [{"rowsperstrip": 7}, {"tile": (16, 16)}])
@pytest.mark.parametrize("compression", ["lzw", "packbits", None])
def test_a_short_strip_or_tile_is_not_filled_up(tmp_path, compression, options):
    path = layouts.grey(tmp_path / "a.tif", STACK[0], compression=compression, **options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages[0]
        first, *others = page.databytecounts
        page.tags[325 if page.is_tiled else 279].overwrite((first // 2, *others))
    with pytest.raises(InputError, match=r"a\.tif is damaged"):
        read(path)


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "packbits", "lzma"])
def test_strips_that_unpack_to_too_few_rows_are_refused(tmp_path, compression):
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.ones((12, 9), "u1"), compression=compression, rowsperstrip=4
    )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["RowsPerStrip"].overwrite(5)  # the last strip makes up for the others
    with pytest.raises(InputError, match="too few values"):
        read(path)


def test_pages_that_form_a_loop_are_refused(tmp_path):
    path = layouts.grey(tmp_path / "a.tif", STACK, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        last_link, second = tiff.pages.next_page_offset, tiff.pages[1].offset
    with path.open("r+b") as file:
        file.seek(last_link)
        file.write(struct.pack("<I", second))
    with pytest.raises(InputError, match="loop"):
        open_source(path)


def test_an_unknown_compression_is_refused_on_opening(tmp_path):
    with pytest.raises(InputError, match="12345"):
        open_source(layouts.patch_tag(layouts.grey(tmp_path / "a.tif", STACK[0]), 259, value=12345))


@pytest.mark.posix
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.tif")
    with pytest.raises(InputError, match=r"pipe\.tif is not a regular file"):
        open_source(tmp_path / "pipe.tif")


def test_what_is_no_image_is_refused_by_name(tmp_path):
    (tmp_path / "empty.tif").touch()
    (tmp_path / "page.png").write_text("<html>Not found</html>")
    (tmp_path / "notes.txt").write_text("notes")
    layouts.png(tmp_path / "picture.tif", STACK[0])
    layouts.npy(tmp_path / "row.npy", STACK[0, 0])
    layouts.npy(tmp_path / "none.npy", STACK[:0])
    for name, cause in {
        "empty.tif": "is empty",
        "page.png": "is not a PNG",
        "notes.txt": "is not an image",
        "picture.tif": "has the wrong suffix: it is a PNG",
        "row.npy": "has the shape",
        "none.npy": "holds no pixels",
        "absent.tif": "does not exist",
    }.items():
        with pytest.raises(InputError, match=f"{name} {cause}"):
            open_source(tmp_path / name)


@pytest.mark.parametrize("layout", ["imagej", "deflate", "npy", "animated png"])
def test_a_file_that_shrinks_while_it_is_read_is_refused(tmp_path, layout):
    path = layouts.stack_in(layout, tmp_path, STACK)
    with open_source(path) as source:
        os.truncate(path, path.stat().st_size // 2)
        with pytest.raises(InputError, match="shrank while it was read"):
            source.read(tuple(map(range, STACK.shape)), np.empty_like(STACK))
