"""MRC files, made and checked by mrcfile."""

import struct
from pathlib import Path

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpufilt.errors import InputError
from tests.formats.helpers import noise, read

VOLUME = noise((5, 6, 7), "float32")


def save(name, data=VOLUME, extended=b"", patches=(), **fields):
    """`patches` are offsets with the bytes to put there."""
    with mrcfile.new(name, data) as mrc:
        mrc.voxel_size = 1.5, 2, 3
        mrc.set_extended_header(np.frombuffer(extended, "V1"))
        for field, value in fields.items():
            mrc.header[field] = value
    with Path(name).open("r+b") as file:
        for offset, content in patches:
            file.seek(offset)
            file.write(content)
    return name


def valid(name):
    assert mrcfile.validate(name)
    with mrcfile.open(name) as mrc:
        return mrc.data, mrc.header, mrc.voxel_size.item(), mrc.extended_header.tobytes()


def test_permuted_axes_are_put_in_order_with_their_starts(gpufilt):
    save("a.map", mapc=3, mapr=1, maps=2, nxstart=30, nystart=10, nzstart=20, ispg=4)
    gpufilt("convert a.map -o b.map --crop z=2:,x=1:")
    data, header, size, _ = valid("b.map")
    assert_array_equal(data, VOLUME.transpose(2, 0, 1)[2:, :, 1:])
    assert (header.nxstart, header.nystart, header.nzstart, header.ispg) == (11, 20, 32, 4)
    assert (header.mx, header.my, header.mz, *size) == (7, 6, 5, 1.5, 2, 3)


def test_a_boxed_map_keeps_the_cell_that_it_was_cut_from(gpufilt):
    save("a.map", mx=70, my=60, mz=50, cella=(70, 60, 50), nxstart=5)
    gpufilt("convert a.map -o b.map --crop x=2:")
    header = valid("b.map")[1]
    assert (header.nx, header.nxstart, header.mx, header.cella.item()) == (5, 7, 70, (70, 60, 50))


@pytest.mark.parametrize("fields", [{}, {"origin": (10, 20, 30)}, {"nxstart": -2}])
@pytest.mark.parametrize("way", ["a.mrc", "between.ome.tif"])
def test_a_crop_stays_in_its_place(gpufilt, fields, way):
    save("a.mrc", **fields)
    gpufilt("convert a.mrc -o between.ome.tif")
    gpufilt(f"convert {way} -o b.mrc --crop z=1:4,y=2:,x=3:")
    places = []
    for _, header, size, _ in map(valid, ["a.mrc", "b.mrc"]):
        places.append(header.origin.item() + np.multiply(size, [header[f"n{a}start"] for a in "xyz"]))
    assert_allclose(places[1] - places[0], [4.5, 4, 3], rtol=1e-5)
    assert (header.dmin, header.dmax) == (VOLUME[1:4, 2:, 3:].min(), VOLUME[1:4, 2:, 3:].max())


@pytest.mark.parametrize(
    ("kind", "size", "counts"),
    [
        (b"FEI1", 768, (0, 0)),
        (b"SERI", 8, (8, 3)),
        (b"", 8, (8, 3)),
        (b"", 128, (0, 32)),
        (b"", 128, (128, 32)),
    ],
)
def test_the_records_of_a_tilt_series_follow_a_crop(gpufilt, kind, size, counts):
    records = [struct.pack("<ii", size, section).ljust(size, b"\0") for section in range(5)]
    save("a.st", extended=b"".join(records), exttyp=kind, patches=[(128, struct.pack("<hh", *counts))])
    assert gpufilt("convert a.st -d out --json").lines[0]["axes"] == "TYX"
    assert valid("out/a.st")[3] == b"".join(records)
    gpufilt("convert a.st -o b.st --crop t=1:3")
    assert valid("b.st")[3] == b"".join(records[1:3])


def test_an_old_big_endian_file_becomes_valid(gpufilt):
    save("a.rec", VOLUME.astype(">i2"), patches=[(208, bytes(8))], nversion=0, nlabl=7)
    gpufilt("convert a.rec -o b.rec")
    assert_array_equal(valid("b.rec")[0], VOLUME)
    assert read("b.rec")[1].voxel_size == {"Z": 3e-4, "Y": 2e-4, "X": 1.5e-4}


@pytest.mark.parametrize(
    ("fields", "flags", "value"),
    [({}, None, -56), ({"dmin": 0, "dmax": 200}, None, 200), ({}, 0, 200), ({}, 1, -56)],
)
def test_bytes_are_signed_unless_the_header_says_otherwise(gpufilt, fields, flags, value):
    patches = [] if flags is None else [(152, b"IMOD" + struct.pack("<i", flags))]
    save("a.mrc", np.full((2, 3, 4), -56, "i1"), patches=patches, **fields)
    gpufilt("convert a.mrc -o b.mrc")
    assert read("a.mrc")[0].max() == read("b.mrc")[0].max() == valid("b.mrc")[0].max() == value


@pytest.mark.parametrize(("version", "flags", "first"), [(0, 0, -30), (0, 4, 30), (20140, 0, 30)])
def test_an_old_imod_origin_has_the_other_sign(gpufilt, version, flags, first):
    save("a.mrc", origin=(30, 0, 0), nversion=version, patches=[(152, b"IMOD" + struct.pack("<i", flags))])
    gpufilt("convert a.mrc -o b.mrc --crop x=2:")
    assert read("a.mrc")[1].metadata.origin["X"].value == first
    assert read("b.mrc")[1].metadata.origin["X"].value == valid("b.mrc")[1].origin.x == first + 3


@pytest.mark.parametrize("cell", [0, -7, np.nan])
def test_a_size_that_is_not_positive_is_unknown(gpufilt, cell):
    assert read(save("a.mrc", cella=(cell,) * 3))[1].voxel_size == {}
    gpufilt("convert a.mrc -o b.mrc")
    assert valid("b.mrc")[2] == (0, 0, 0)


@pytest.mark.parametrize(
    ("offset", "number", "cause"),
    [(8, 2**31 - 1, "cut short"), (92, 2**31 - 1, "cut short"), (0, -7, "impossible"), (12, 101, "4-bit")],
)
def test_an_impossible_header_is_refused(offset, number, cause):
    with pytest.raises(InputError, match=cause):
        read(save("a.mrc", patches=[(offset, struct.pack("<i", number))]))


def test_the_history_shrinks_to_the_labels_that_are_free(gpufilt):
    save("a.mrc", nlabl=9, label=[b"taken"] * 9 + [b""])
    gpufilt("convert a.mrc -o b.mrc --dtype int16")
    assert gpufilt("info --history b.mrc").stdout == "convert --dtype int16\n"
    save("full.mrc", nlabl=10, label=[b"taken"] * 10)
    assert "no room" in gpufilt("convert full.mrc -o c.mrc").stderr
    assert valid("c.mrc")[1].label.tolist() == [b"taken".ljust(80)] * 10
