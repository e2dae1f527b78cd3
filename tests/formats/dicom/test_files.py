"""Which DICOM files are read, and the values in them."""

import shutil
import tracemalloc
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate

from gpufilt.errors import InputError
from gpufilt.formats import open_source
from gpufilt.formats.shared.stored import StoredFile
from tests.cli.support import files_here, finish, launch, save_noise
from tests.formats.dicom.support import MR, SECRET, VOLUME, dataset, save, save_series
from tests.formats.helpers import assert_any_region_reads, noise, read


def test_a_folder_is_ordered_by_position_and_keeps_its_place(gpufilt):
    save_series()
    Path("ct/notes.txt").write_text("not an image")
    gpufilt("convert ct -o ct.nii --crop z=1:")
    result = nibabel.load("ct.nii")
    assert result.get_data_dtype() == np.int16
    assert_array_equal(result.get_fdata().T, VOLUME[1:] - 1024.0)
    assert_allclose(result.affine[:3], [[-0.25, 0, 0, -3], [0, 0, -2, -2], [0, -0.5, 0, 5]])


def test_slices_that_share_an_identifier_are_no_copies():
    save_series()
    for path in Path("ct").iterdir():
        stored = pydicom.dcmread(path)
        stored.SOPInstanceUID = "1.2.3"
        stored.save_as(path)
    assert_array_equal(read("ct")[0] + 1024, VOLUME)


def test_slices_given_one_by_one_point_to_their_folder(gpufilt):
    save_series()
    assert gpufilt("convert ct/99 ct/98 ct/97 ct/96 -d out").stderr.count("pass their folder (ct)") == 1


def test_compressed_pixels_that_are_cut_or_too_few_are_refused_on_opening():
    made = save("a.dcm", noise((40, 40)))
    made.compress(uid.RLELossless)
    made.save_as("a.dcm")
    Path("cut.dcm").write_bytes(Path("a.dcm").read_bytes()[:-500])
    with pytest.raises(InputError, match="ends before its pixels do"):
        open_source("cut.dcm")
    made.Rows = made.Columns = 60000
    made.save_as("a.dcm")
    with pytest.raises(InputError, match="claims 7,200,000,000 bytes"):
        open_source("a.dcm")


def test_uneven_spacing_is_refused_unless_allowed():
    save_series((0, 2, 4, 8))
    with pytest.raises(InputError, match=r"after 97 is 4 mm, and the usual one 2 mm.*--allow-gaps"):
        read("ct")
    _, info = read("ct", allow_gaps=True)
    assert (info.voxel_size["Z"], len(info.warnings)) == (2000, 1)


@pytest.mark.parametrize("tags", [{"RescaleSlope": 0.5}, {"RescaleIntercept": 0.5}, {"Modality": "PT"}])
def test_any_other_rescale_gives_floats(tags):
    save_series(**tags)
    voxels, _ = read("ct")
    assert voxels.dtype == np.float32
    assert_array_equal(
        voxels, VOLUME * float(tags.get("RescaleSlope", 1)) + tags.get("RescaleIntercept", -1024)
    )


def test_series_are_listed_and_repeated_positions_are_times():
    save_series()
    save_series(volume=VOLUME + 1, first=199)
    save_series(first=299, SeriesInstanceUID="1.3")
    with pytest.raises(InputError, match="holds 2 images"):
        read("ct")
    voxels, info = read("ct", series=0)
    assert info.axes == "TZYX"
    assert_array_equal(voxels + 1024, [VOLUME, VOLUME + 1])
    Path("ct/199").unlink()
    with pytest.raises(InputError, match="unequal numbers"):
        read("ct", series=0)
    shutil.copy("ct/99", "ct/199")
    with pytest.raises(InputError, match="one image twice"):
        read("ct", series=0)


def test_the_frames_of_an_enhanced_file_have_their_own_positions_and_slopes():
    groups = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[0, -3 * index, 0])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=index + 1, RescaleIntercept=0)],
        )
        for index in range(4)
    ]
    shared = dataset(PixelMeasuresSequence=[dataset(PixelSpacing=[1, 2])])
    save(
        "a.dcm",
        VOLUME,
        PixelSpacing=None,
        PerFrameFunctionalGroupsSequence=groups,
        SharedFunctionalGroupsSequence=[shared],
    )
    voxels, info = read("a.dcm")
    assert_array_equal(voxels[::-1], VOLUME * np.arange(1, 5)[:, None, None])
    assert info.voxel_size == {"Z": 3000, "Y": 1000, "X": 2000}


def save_compressed(syntax, encode, plane):
    made = save("a.dcm", plane, RescaleIntercept=0)
    made.PixelData, made.file_meta.TransferSyntaxUID = encapsulate([bytes(encode(plane.view("u2")))]), syntax
    made["PixelData"].VR = "OB"
    made.save_as("a.dcm")


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_lossless_jpeg(syntax, encode):
    save_compressed(syntax, encode, plane := VOLUME[0].astype("int16") - 60)
    assert_array_equal(read("a.dcm")[0], plane)
    Path("a.dcm").write_bytes(Path("a.dcm").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        open_source("a.dcm")


def test_what_cannot_be_read_rightly_is_refused_by_name():
    save_compressed(uid.MPEG2MPML, np.ndarray.tobytes, VOLUME[0])
    with pytest.raises(InputError, match="MPEG2"):
        open_source("a.dcm")
    save("a.dcm", VOLUME[0], ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"])
    with pytest.raises(InputError, match="mosaic"):
        open_source("a.dcm")


def test_a_last_slice_that_is_cut_anywhere_is_refused():
    save_series()
    content = Path("ct/96").read_bytes()
    for length in range(0, len(content), 3):
        Path("ct/96").write_bytes(content[:length])
        with pytest.raises(InputError, match="96"):
            open_source("ct")


def test_nothing_about_the_patient_is_printed_or_copied():
    save_series()
    save("bad.dcm", VOLUME[0], PixelSpacing=[0.1234, 1])
    Path("bad.dcm").write_bytes(Path("bad.dcm").read_bytes().replace(b"0.1234", SECRET.encode()))
    inputs = files_here()
    printed = finish(launch("convert ct ct/99 bad.dcm -d out --json"), status=1)
    assert SECRET not in "".join(printed)
    outputs = sorted(set(files_here()) - set(inputs))
    assert outputs == ["out/99.ome.tif", *(f"out/ct/slice_z00{z}.ome.tif" for z in range(4))]
    assert not any(SECRET.encode() in Path(name).read_bytes() for name in outputs)


@pytest.mark.parametrize(
    ("stored", "extreme", "intercept", "expected"),
    [
        ("uint16", 33791, -1024, "int16"),
        ("uint16", 33792, -1024, "float32"),
        ("uint16", 32767, 0, "int16"),
        ("uint16", 65535, 0, "uint16"),
        ("int16", -31744, -1024, "int16"),
        ("int16", -32768, -1024, "float32"),
        ("int16", 32767, 1000, "float32"),
    ],
)
def test_ct_is_int16_only_where_its_values_fit(stored, extreme, intercept, expected):
    volume = VOLUME.astype(stored)
    volume[-1, -1, -1] = extreme
    save_series(volume=volume, RescaleIntercept=intercept)
    voxels, _ = read("ct")
    assert voxels.dtype == expected
    assert_array_equal(voxels, volume.astype(int) + intercept)


def test_ct_is_int16_though_neither_its_stored_values_nor_its_intercept_are():
    save_series(volume=VOLUME + 50_000, RescaleIntercept=-40_000)
    voxels, _ = read("ct")
    assert voxels.dtype == "int16"
    assert_array_equal(voxels, VOLUME + 10_000)


def test_a_real_world_mapping_is_applied_only_in_place_of_a_rescale():
    mapping = {"RealWorldValueMappingSequence": [dataset(RealWorldValueSlope=0.5, RealWorldValueIntercept=3)]}
    save("a.dcm", VOLUME[0], **MR, **mapping)
    assert_array_equal(read("a.dcm")[0], VOLUME[0] * 0.5 + 3)
    save("a.dcm", VOLUME[0], **mapping)
    assert_array_equal(read("a.dcm")[0], VOLUME[0] - 1024.0)


def test_real_world_mappings_that_are_no_single_line_are_refused():
    line, other = (dataset(RealWorldValueSlope=slope, RealWorldValueIntercept=0) for slope in (2, 3))
    table = dataset(RealWorldValueLUTData=[0.5, 4.0])
    save("a.dcm", VOLUME[0], **MR, RealWorldValueMappingSequence=[line, line])
    assert_array_equal(read("a.dcm")[0], VOLUME[0] * 2)
    for mappings, problem in ([line, other], "several real-world mappings"), ([table], "real-world LUT"):
        save("a.dcm", VOLUME[0], **MR, RealWorldValueMappingSequence=mappings)
        with pytest.raises(InputError, match=problem):
            open_source("a.dcm")


def test_a_slope_of_zero_is_refused():
    save_series(RescaleSlope=0)
    with pytest.raises(InputError, match="slope is 0"):
        open_source("ct")


@pytest.mark.parametrize(
    "names",
    [
        ["preview.jpg"],
        [f"{n}.jpg" for n in range(9)],
        ["a.png", "b.png"],
        [f"{n}.tif" for n in range(4)],
        ["out.npy"],
    ],
)
def test_previews_beside_a_scan_are_left_out(names):
    save_series()
    for name in names:
        imagecodecs.imwrite(f"ct/{name}", noise((30, 30), "uint8"))
    voxels, info = read("ct")
    assert_array_equal(voxels + 1024, VOLUME)
    assert info.notes == (f"Files in the folder that are not DICOM are left out: {len(names)}",)


def test_one_large_file_wins_over_several_previews():
    save("ct/scan.dcm", volume := noise((9, 30, 30)), **MR)
    for name in "abc":
        save_noise(f"ct/{name}.tif", (3, 5))
    assert_array_equal(read("ct")[0], volume)


def test_a_stray_file_does_not_hide_other_slices():
    save("ct/stray.dcm", VOLUME[0])
    slices = [save_noise(f"ct/{z}.tif", (30, 50)) for z in range(3)]
    voxels, info = read("ct")
    assert_array_equal(voxels, slices)
    assert "DICOM files in ct are left out" in info.warnings[0]


@pytest.mark.parametrize("sop_class", ["1.3.46.670589.11.0.0.12.2", uid.MRSpectroscopyStorage])
def test_objects_with_a_size_but_no_pixels_are_passed_over(sop_class):
    save_series()
    made = save("ct/XX_1", VOLUME[0], SOPClassUID=sop_class)
    del made.PixelData
    made.save_as("ct/XX_1", enforce_file_format=True)
    assert_array_equal(read("ct")[0] + 1024, VOLUME)


def test_a_file_of_the_images_own_private_class_needs_pixels():
    save_series(SOPClassUID="1.2.3.4")
    made = pydicom.dcmread("ct/96", stop_before_pixels=True)
    made.save_as("ct/96")
    with pytest.raises(InputError, match="96 is damaged"):
        open_source("ct")


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "M", "VFRAME"]},
        {"private": [(0x00650010, "LO", "Image Private Header"), (0x00651050, "DS", "6")]},
        {"private": [(0x00190010, "LO", "SIEMENS MR HEADER"), (0x0019100A, "US", 6)]},
    ],
)
def test_mosaics_are_refused_with_their_converter(tags):
    save("a.dcm", VOLUME[0], **tags)
    with pytest.raises(InputError, match=r"mosaic.*dcm2niix"):
        open_source("a.dcm")


def test_frames_that_the_header_does_not_count_are_not_dropped():
    made = save("a.dcm", VOLUME)
    del made.NumberOfFrames
    made.save_as("a.dcm")
    with pytest.raises(InputError, match="more frames than the 1"):
        open_source("a.dcm")


def test_single_bits_run_on_from_frame_to_frame():
    bits = noise((5, 3, 7), "uint8") % 2
    made = save("a.dcm", bits.astype("uint16"), **MR)
    made.update(
        {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": pydicom.pixels.pack_bits(bits)}
    )
    made.save_as("a.dcm")
    assert_array_equal(read("a.dcm")[0], bits)


def save_jpeg_ls(volume, fragments, has_table):
    made = save("a.dcm", volume, **MR)
    frames = [bytes(imagecodecs.jpegls_encode(plane)) for plane in volume]
    made.PixelData = encapsulate(frames, fragments, has_table)
    made["PixelData"].VR, made.file_meta.TransferSyntaxUID = "OB", uid.JPEGLSLossless
    made.save_as("a.dcm")
    return made


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("fragments", [1, 3])
def test_a_compressed_frame_is_read_without_those_before_it(fragments, has_table, monkeypatch):
    made = save_jpeg_ls(volume := noise((30, 6, 8)), fragments, has_table)
    counts, fill = [], StoredFile.fill
    monkeypatch.setattr(StoredFile, "fill", lambda *args: (counts.append(len(args[-1])), fill(*args)))
    assert_array_equal(read("a.dcm")[0], volume)
    assert len(counts) == 30 and sum(counts) < Path("a.dcm").stat().st_size
    made.NumberOfFrames = 29
    made.save_as("a.dcm")
    with pytest.raises(InputError, match="holds 30 frames"):
        open_source("a.dcm")


def test_a_deflated_file_is_never_inflated_whole():
    volume = np.tile(noise((1, 256, 256)), (100, 1, 1))
    volume[:, 0, 0] = range(100)
    save("a.dcm", volume, syntax=uid.DeflatedExplicitVRLittleEndian, **MR)
    tracemalloc.start()
    with open_source("a.dcm") as source:
        source.read((range(70, 71), range(256), range(256)), plane := np.empty((1, 256, 256), "uint16"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(plane[0], volume[70])
    assert peak < volume.nbytes / 2


def test_a_deflated_file_is_read_anywhere_and_refused_when_cut():
    save("a.dcm", volume := noise((20, 16, 24)), syntax=uid.DeflatedExplicitVRLittleEndian, **MR)
    assert_any_region_reads(open_source("a.dcm"), volume)
    Path("a.dcm").write_bytes(Path("a.dcm").read_bytes()[:-50])
    with pytest.raises(InputError, match="cut short"):
        open_source("a.dcm")
