"""Leica's and Nikon's files. No library writes ND2, so those tests alter a file of the corpus."""

import os
import re
import struct
import zlib
from pathlib import Path

import liffile
import nd2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpufilt.errors import InputError
from gpufilt.formats import ReadOptions, open_source
from gpufilt.formats.shared import strided
from tests.formats.helpers import assert_any_region_reads, noise, read


def assert_every_cut_is_refused(path, **options):
    content = path.read_bytes()
    for eighths in range(1, 8):
        cut = path.with_stem(f"cut{eighths}")
        cut.write_bytes(content[: len(content) * eighths // 8])
        with pytest.raises(InputError, match=cut.name):
            open_source(cut, ReadOptions(**options))


def leica(path, *images):
    """Each image is its stored array, the letters of its axes, and a view of what is no padding."""
    elements, blocks = "", b""
    for index, (stored, axes, view) in enumerate(images):
        name = f"B{index}"
        strides, lengths = (dict(zip(axes, each, strict=True)) for each in (view.strides, view.shape))
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{3 - s if "S" in axes else 0}" '
            'Unit="" Min="0" Max="1" '
            f'Resolution="{8 * view.itemsize}" NameOfMeasuredQuantity="" LUTName="Green" IsLUTInverted="0" '
            f'BytesInc="{c * strides.get("C", 0) + s * view.itemsize}" BitInc="0"/>'
            for c, s in np.ndindex(lengths.get("C", 1), lengths.get("S", 1))
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{"XYZT".index(axis) + 1}" NumberOfElements="{lengths[axis]}" '
            f'Unit="m" Origin="0" Length="{(1 - lengths[axis]) * 2e-6}" BitInc="0" '
            f'BytesInc="{strides[axis]}"/>'
            for axis in "XYZ"
            if axis in axes
        )
        elements += (
            f'<Element Name="{index}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{stored.nbytes}" MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(name), 0x2A, stored.nbytes, 0x2A, len(name))
        blocks += name.encode("utf-16-le") + stored.tobytes()
    xml = f'<Header Version="2"><Element Name="all"><Children>{elements}</Children></Element></Header>'
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)
    return path


def test_lif_images_are_read_in_any_arrangement(tmp_path, monkeypatch):
    monkeypatch.setattr(strided, "_PIECE_BYTES", 200)
    stack, colours = noise((3, 2, 40, 50)), noise((2, 9, 12, 3), "uint8")
    cases = [
        ((stack, "ZCYX", stack), "ZCYX", stack),
        ((stack[0], "CZX", stack[0]), "CZYX", stack[0][:, :, None]),
        ((stack[:, 0].copy(), "YZX", stack[:, 0].copy()), "ZYX", stack[:, 0].transpose(1, 0, 2)),
        ((colours, "ZYXS", colours[:, :, :11]), "ZYXS", colours[:, :, :11, ::-1]),
        ((stack[0], "ZYX", stack[0, ..., :49]), "ZYX", stack[0, ..., :49]),
    ]
    path = leica(tmp_path / "a.lif", *(stored for stored, _, _ in cases))
    assert_array_equal(liffile.imread(path, 0), stack)
    for series, (_, axes, expected) in enumerate(cases):
        with open_source(path, ReadOptions(series=series)) as source:
            assert_any_region_reads(source, expected)
        assert (source.info.axes, source.info.voxel_size["Z"]) == (axes, pytest.approx(2))
    assert_every_cut_is_refused(path, series=4)
    with pytest.raises(InputError, match="declares more pixels"):
        open_source(leica(tmp_path / "b.lif", (stack[:2], "ZCYX", stack), cases[0][0]), ReadOptions(series=0))


@pytest.fixture
def nikon(tmp_path):
    """Makes a copy of a stack of 11 frames of 128 by 128, with other values for some of its attributes."""
    original = Path(os.environ.get("GPUFILT_CORPUS", ""), "volumes/nd2/example-zstack.nd2")
    if not original.is_file():
        pytest.skip("GPUFILT_CORPUS names no folder of real files")

    def altered(**attributes):
        content = bytearray(original.read_bytes())
        for name, value in attributes.items():
            key = f"{name}\0".encode("utf-16-le")
            start = content.rindex("SLxImageAttributes".encode("utf-16-le"))
            struct.pack_into("<I", content, content.index(key, start) + len(key), value)
        (tmp_path / "a.nd2").write_bytes(content)
        return tmp_path / "a.nd2"

    return altered


@pytest.mark.parametrize(("components", "width", "axes"), [(1, 127, "ZYX"), (2, 64, "ZCYX"), (3, 42, "ZYXS")])
def test_corpus_nd2_with_padded_rows_channels_and_colours(nikon, components, width, axes):
    rows = nd2.imread(nikon())
    pixels = rows[..., : width * components].reshape(11, 128, width, components)
    expected = pixels[..., ::-1] if "S" in axes else np.moveaxis(pixels, -1, 1).squeeze()
    with open_source(nikon(uiComp=components, uiWidth=width)) as source:
        assert_any_region_reads(source, expected)
    assert source.info.axes == axes


def test_corpus_nd2_with_compressed_frames(nikon):
    with nd2.ND2File(nikon()) as file:
        image, offsets = file.asarray(), file._rdr._frame_offsets
    path = nikon(eCompression=0)
    with path.open("r+b") as file:
        for index, plane in enumerate(image):
            file.seek(offsets[index])
            file.write(zlib.compress(plane.tobytes()))
    with open_source(path, ReadOptions(threads=2)) as source:
        assert_any_region_reads(source, image)


def test_corpus_nd2_is_never_filled_with_zeros(nikon):
    assert_every_cut_is_refused(nikon())
    for attributes, problem in ({"uiHeight": 129}, "claims"), ({"eCompression": 1}, "lossy"):
        with pytest.raises(InputError, match=problem):
            open_source(nikon(**attributes))
    path = nikon()
    path.write_bytes(path.read_bytes().replace(b"ImageDataSeq|4!", b"ImageDataOld|4!"))
    with pytest.raises(InputError, match="only 10 of the 11 frames"):
        open_source(path)


def test_corpus_nd2_frames_outside_the_loops_are_not_dropped_unasked(nikon):
    path = nikon()
    content, key = bytearray(path.read_bytes()), "uiCount\0".encode("utf-16-le")
    for found in re.finditer(re.escape(key + struct.pack("<I", 11)), bytes(content)):
        struct.pack_into("<I", content, found.start() + len(key), 9)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"2 frames.*--allow-gaps"):
        open_source(path)
    voxels, info = read(path, allow_gaps=True)
    assert (len(voxels), len(info.warnings)) == (9, 1)
