"""NIfTI and NRRD files, made and checked by nibabel and pynrrd."""

import gzip
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpufilt.errors import InputError
from tests.formats.helpers import noise, read

VOLUME = noise((5, 6, 7), "int16")
TURNED = np.array([[0, -2, 0, 10], [1.2, 0, 2.4, -20], [-0.9, 0, 3.2, 30], [0, 0, 0, 1]])


def moved(affine, x, y, z):
    return affine @ nibabel.affines.from_matvec(np.eye(3), (x, y, z))


def save_nifti(name, data=VOLUME, kind=nibabel.Nifti1Image, affine=TURNED):
    image = kind(data.T, affine)
    image.header.set_xyzt_units("mm", "msec")
    image.to_filename(name)
    return image


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("crop", "start"), [("z=1:4,y=2:,x=3:", (3, 2, 1)), ("z=3", (0, 0, 3))])
def test_both_affines_follow_a_crop_and_the_rest_stays(gpufilt, kind, crop, start):
    image = save_nifti("a.nii.gz", kind=kind)
    image.set_qform(other := moved(TURNED, 9, 9, 9), "scanner")
    image.header["descrip"] = b"rest"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"theirs"))
    image.to_filename("a.nii.gz")
    gpufilt(f"convert a.nii.gz -d out --crop {crop}")
    result = nibabel.load("out/a.nii.gz")
    assert (type(result), result.ndim, result.header["descrip"]) == (kind, 3, b"rest")
    assert_allclose(result.get_sform(), moved(TURNED, *start), atol=1e-5)
    assert_allclose(result.get_qform(), moved(other, *start), atol=1e-5)
    assert result.dataobj[0, 0, 0] == VOLUME[start[::-1]]
    assert result.header.extensions[0].content == b"theirs"


def test_a_part_of_a_file_without_an_affine_stays_in_its_place(gpufilt):
    save_nifti("a.nii", affine=None)
    gpufilt("convert a.nii -o b.nii --crop x=3:")
    assert_allclose(nibabel.load("b.nii").affine, moved(nibabel.load("a.nii").affine, 3, 0, 0))


def test_a_spoilt_qform_is_dropped(gpufilt):
    save_nifti("a.nii")
    content = Path("a.nii").read_bytes()
    Path("a.nii").write_bytes(
        content[:252] + b"\1\0" + content[254:256] + np.float32(9).tobytes() + content[260:]
    )
    gpufilt("convert a.nii -o b.nii --crop x=3:")
    assert nibabel.load("b.nii").header["qform_code"] == 0
    assert_allclose(nibabel.load("b.nii").affine, moved(TURNED, 3, 0, 0), atol=1e-5)


def test_a_voxel_size_from_the_user_stretches_the_affine(gpufilt):
    save_nifti("a.nii")
    gpufilt("convert a.nii -o b.nii --voxel-size 8x2x3mm")
    assert_allclose(nibabel.load("b.nii").affine, TURNED * [2, 1, 2, 1], atol=1e-5)
    assert read("b.nii")[1].voxel_size == {"Z": 8000, "Y": 2000, "X": 3000}


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_slope_is_applied_once(gpufilt, name):
    image = nibabel.Nifti1Image(VOLUME.T / 7 - 3, TURNED, nibabel.Nifti1Header(endianness=">"), dtype="int16")
    image.to_filename(name)
    gpufilt(f"convert {name} -o b.nii")
    result = nibabel.load("b.nii")
    assert result.get_data_dtype() == np.float32
    assert_array_equal(result.get_fdata(), nibabel.load(name).get_fdata().astype("float32"))


def test_a_size_that_is_not_positive_or_has_no_unit_is_unknown():
    nibabel.Nifti1Image(VOLUME.T, TURNED).to_filename("unitless.nii")
    assert read("unitless.nii")[1].voxel_size == {}
    save_nifti("a.nii")
    content = Path("a.nii").read_bytes()
    Path("a.nii").write_bytes(content[:80] + np.array([-1.5, 2, 0], "f4").tobytes() + content[92:])
    assert read("a.nii")[1].voxel_size == {"Y": 2000}


def test_geometry_goes_from_nrrd_to_nifti_and_back(gpufilt):
    header = {"space": "left-posterior-superior", "space units": ["mm"] * 3, "theirs": "kept"}
    header |= {"space directions": TURNED[:3, :3].T, "space origin": TURNED[:3, 3]}
    nrrd.write("a.nrrd", VOLUME.T, header)
    expected = moved(TURNED, 3, 0, 2)
    gpufilt("convert a.nrrd -o b.nrrd --crop z=2,x=3: --compression zlib")
    data, found = nrrd.read("b.nrrd")
    assert_array_equal(data.T, VOLUME[2:3, :, 3:])
    assert_allclose([*found["space directions"], found["space origin"]], expected[:3].T)
    assert (found["space"], found["theirs"]) == (header["space"], "kept")

    gpufilt("convert b.nrrd -o c.nii")
    assert_allclose(nibabel.load("c.nii").affine, np.diag([-1, -1, 1, 1]) @ expected, atol=1e-5)
    gpufilt("convert c.nii -o d.nrrd")
    found = nrrd.read_header("d.nrrd")
    assert found["space"] == "right-anterior-superior"
    assert_allclose(found["space origin"], expected[:3, 3] * [-1, -1, 1], atol=1e-5)
    assert "directions of the axes" in gpufilt("convert d.nrrd -o e.tif").stderr


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr"])
def test_every_encoding_attached_or_not(name, encoding):
    nrrd.write(
        name, VOLUME.astype(">i2").T, {"encoding": encoding, "spacings": [1, 2, 3], "units": ["nm"] * 3}
    )
    voxels, info = read(name)
    assert_array_equal(voxels, VOLUME)
    assert info.voxel_size == {"Z": 0.003, "Y": 0.002, "X": 0.001}


def detached(fields, content=b"", encoding="utf-8"):
    lines = f"NRRD0004\ntype: short\nendian: little\ndimension: 3\nsizes: 7 6 5\n{fields}\ndata file: a.dat\n"
    Path("a.nhdr").write_bytes(lines.encode(encoding))
    if content:
        Path("a.dat").write_bytes(content)
    return "a.nhdr"


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ("encoding: raw\nline skip: 1\nbyte skip: 2", b"one\n.." + VOLUME.tobytes()),
        ("a:b:=1\na:c:=2\nencoding: raw\nbyte skip: -1", b"..." + VOLUME.tobytes()),
        ("encoding: gz\nbyte skip: -1", gzip.compress(b"..." + VOLUME.tobytes())),
        ("encoding: gz\nline skip: 1\nbyte skip: 3", b"one\n" + gzip.compress(b"..." + VOLUME.tobytes())),
    ],
    ids=range(4),
)
def test_skips(fields, content):
    assert_array_equal(read(detached(fields, content))[0], VOLUME)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_micro_sign_is_not_lost(encoding):
    fields = 'encoding: raw\nspace directions: (2,0,0) (0,2,0) (0,0,2)\nspace units: "µm" "µm" "µm"'
    assert read(detached(fields, VOLUME.tobytes(), encoding))[1].voxel_size == dict.fromkeys("ZYX", 2)


def test_a_fourth_axis_in_space_is_time(gpufilt):
    header = {"space dimension": 4, "space directions": np.diag([1, 2, 3, 4]), "kinds": ["domain"] * 4}
    nrrd.write("a.nrrd", noise((2, 3, 4, 5)), header | {"space units": ["mm", "mm", "mm", "ms"]})
    gpufilt("convert a.nrrd -o b.nrrd")
    _, info = read("b.nrrd")
    assert (info.axes, info.voxel_size["Z"], info.metadata.spacing["T"].seconds) == ("TZYX", 3000, 0.004)
    assert nrrd.read_header("b.nrrd")["kinds"].count("domain") == 3  # ITK refuses more than the space has


def test_a_detached_header_needs_its_data_and_protects_it(gpufilt):
    with pytest.raises(InputError, match=r"a\.dat, which is missing"):
        read(detached("encoding: raw"))
    with pytest.raises(InputError, match="the encoding hex"):
        read(detached("encoding: hex", b"00"))
    nrrd.write("b.nhdr", VOLUME.T, {"encoding": "raw"})
    assert "is the input" in gpufilt("convert b.nhdr -o b.raw", status=1).stderr
    gpufilt("convert b.nhdr -d out")
    assert_array_equal(read("out/b.ome.tif")[0], VOLUME)


@pytest.mark.parametrize(
    ("kinds", "axes"),
    [
        ("domain domain domain time", "TZYX"),
        ("domain domain list domain", "ZCYX"),
        ("vector domain domain domain", "ZYXS"),
    ],
)
def test_kinds_name_the_axes_and_survive(gpufilt, kinds, axes):
    nrrd.write("a.nrrd", noise((2, 3, 4, 5)), {"kinds": kinds.split()})
    assert gpufilt("convert a.nrrd -o b.nrrd --json").lines[0]["axes"] == axes
    assert nrrd.read_header("b.nrrd")["kinds"] == kinds.replace("time", "list").split()
    assert read("b.nrrd")[1].axes == axes
    assert_array_equal(nrrd.read("b.nrrd")[0], noise((2, 3, 4, 5)))


def test_keys_that_may_list_volumes_are_warned_of_when_some_are_cut_off(gpufilt):
    header = {"kinds": ["space"] * 3 + ["list"], "DWMRI_gradient_0000": "1 0 0"}
    nrrd.write("a.nrrd", np.zeros((4, 5, 6, 3), "u2"), header)
    assert "keys are copied whole" in gpufilt("convert a.nrrd -o b.nrrd --crop c=1:").stderr
    assert "keys" not in gpufilt("convert a.nrrd -o b.nrrd --crop z=1:").stderr


def test_diffusion_gradients_follow_their_volumes(gpufilt):
    header = {"kinds": ["space"] * 3 + ["list"], "modality": "DWMRI", "DWMRI_b-value": "1000"}
    header |= {f"DWMRI_gradient_{number:04}": f"{number} 0 0" for number in range(3)}
    nrrd.write("a.nrrd", np.zeros((4, 5, 6, 3), "u2"), header)
    assert "keys" not in gpufilt("convert a.nrrd -o b.nrrd --crop c=1:").stderr
    gradients = {key: text for key, text in nrrd.read_header("b.nrrd").items() if "gradient" in key}
    assert gradients == {"DWMRI_gradient_0000": "1 0 0", "DWMRI_gradient_0001": "2 0 0"}
    gpufilt("convert a.nrrd -o c.nrrd --crop c=0")
    assert "DWMRI" not in str(nrrd.read_header("c.nrrd"))


def test_letter_case_and_blanks_in_a_header_do_not_matter():
    header = (
        "NRRD0004\r\nType: Unsigned Short\r\nDimension: 3\r\nSizes: 7 6 5\r\nEndian: BIG\r\nEncoding: RAW\r\n"
        "Kinds: Domain Domain Domain\r\nSpace: lps\r\nSpace Directions: (1, 0, 0) ( 0,2,0 ) (0, 0, 3)\r\n"
        'Space Origin: (4, 5, 6)\r\nSpace Units: "mm" "mm" "mm"\r\nByteSkip: 1\r\n\r\n.'
    )
    Path("a.nrrd").write_bytes(header.encode() + VOLUME.astype(">u2").tobytes())
    voxels, info = read("a.nrrd")
    assert_array_equal(voxels, VOLUME.astype("u2"), strict=True)
    assert (info.axes, info.voxel_size) == ("ZYX", {"Z": 3000, "Y": 2000, "X": 1000})
    assert np.diag(info.metadata.placement.in_ras()).tolist() == [-1, -2, 3, 1]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("space: inside-out\nspace directions: (1,0,0) (0,1,0) (0,0,1)", "the space inside-out"),
        ("space: RAST\nspace directions: (1,0,0,0) (0,1,0,0) (0,0,1,1)", "both space and time"),
    ],
)
def test_what_cannot_be_placed_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        read(detached(f"encoding: raw\n{fields}", VOLUME.tobytes()))


def test_the_ends_of_an_axis_give_its_spacing_and_direction(gpufilt):
    fields = 'axis mins: 0 0 10\naxis maxs: 14 10 0\ncenters: cell node cell\nunits: "mm" "mm" "mm"'
    info = read(detached(f"encoding: raw\n{fields}", VOLUME.tobytes()))[1]
    assert info.voxel_size == dict.fromkeys("ZYX", 2000)
    gpufilt("convert a.nhdr -o b.nii --crop z=1:")
    assert_allclose(nibabel.load("b.nii").affine, nibabel.affines.from_matvec(np.diag([2, 2, -2]), (1, 0, 7)))


def test_time_may_be_the_fastest_axis():
    nrrd.write("a.nrrd", data := noise((2, 3, 4, 5)), {"kinds": ["time", "domain", "domain", "domain"]})
    voxels, info = read("a.nrrd")
    assert info.axes == "ZTYX"
    assert_array_equal(voxels, data.transpose(3, 0, 2, 1))


def two_sizes(qform_code, sform_code):
    """Voxels of 2 mm by pixdim and the qform, and of 3 x 1 x 1 mm by the sform."""
    image = nibabel.Nifti1Image(VOLUME.T, None)
    image.header.set_xyzt_units("mm")
    image.header.set_qform(np.diag([2, 2, 2, 1]), qform_code)
    image.header.set_sform(np.diag([1, 1, 3, 1]), sform_code)
    image.to_filename("a.nii")


@pytest.mark.parametrize(
    ("qform", "sform", "size"),
    [("unknown", "aligned", [1, 1, 3]), ("scanner", "scanner", [1, 1, 3]), ("scanner", "mni", [2, 2, 2])],
)
def test_a_nifti_has_one_voxel_size(gpufilt, qform, sform, size):
    two_sizes(qform, sform)
    (line,) = gpufilt("convert a.nii -o b.nrrd --json").lines
    assert [line["voxel_size"][axis] / 1000 for axis in "XYZ"] == size
    assert np.diag(nrrd.read_header("b.nrrd")["space directions"]).tolist() == size
    assert ("two voxel sizes" in str(line["warnings"])) == (sform != "mni")
    gpufilt("convert a.nii -o b.nii")
    result = nibabel.load("b.nii")
    assert (list(result.header.get_zooms()), np.diag(result.get_sform()).tolist()) == (size, [1, 1, 3, 1])
    assert not read("b.nii")[1].warnings


def test_a_qform_keeps_the_plane_of_sheared_slices(gpufilt):
    sheared = np.array([[0.5, 0, 0], [0, 0.4, -0.3], [0, 0, 2]])
    nrrd.write("a.nrrd", VOLUME.T, {"space": "RAS", "space directions": sheared, "space origin": [1, 2, 3]})
    assert "shear" in gpufilt("convert a.nrrd -o b.nii").stderr
    result = nibabel.load("b.nii")
    assert_allclose(result.get_sform(), nibabel.affines.from_matvec(sheared.T, (1, 2, 3)), atol=1e-6)
    assert_allclose(result.get_qform()[:, [0, 1, 3]], result.get_sform()[:, [0, 1, 3]], atol=1e-6)
    nrrd.write("a.nrrd", VOLUME.T, {"space": "RAS", "space directions": sheared[::-1]})
    gpufilt("convert a.nrrd -o c.nii")
    assert nibabel.load("c.nii").header["qform_code"] == 0  # the shear is within the plane
