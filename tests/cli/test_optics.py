"""PSFs from the optics, typed or stated by a file."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from scipy import integrate, special

import gpufilt as library
from gpufilt.core.extents import WindowAxes
from gpufilt.core.named_masks import named_mask
from gpufilt.errors import GpufiltError
from tests.cli.support import files_here, save_noise

OIL = "1.4,520nm,1.515"
CORPUS = Path(os.environ.get("GPUFILT_CORPUS", "absent")) / "volumes"


def psf(name, **spacing):
    return named_mask(name)(WindowAxes("".join(spacing), spacing)).factors[0]


def width_at_half(line, step):
    falling = line[len(line) // 2 :] / line.max()
    below = int(np.argmax(falling < 0.5))
    return 2 * step * np.interp(0.5, falling[[below, below - 1]], [below, below - 1])


@pytest.mark.parametrize(
    ("aperture", "wavelength", "index"), [(1.4, 0.52, 1.515), (0.3, 0.6, 1), (1, 0.45, 1)]
)
def test_the_widths_are_the_textbooks(aperture, wavelength, index):
    across = 0.514 * wavelength / aperture
    along = 0.886 * wavelength / (index - np.sqrt(index**2 - aperture**2))
    step = {"Z": along / 12, "Y": across / 2, "X": across / 12}
    wide, confocal = (
        psf(f"{kind}:{aperture},{wavelength}um,{index}", **step) for kind in ("widefield", "confocal")
    )
    for weights, narrowing in (wide, 1), (confocal, 0.72):
        z, y, x = (side // 2 for side in weights.shape)
        assert weights.sum() == pytest.approx(1)
        assert width_at_half(weights[z, y], step["X"]) == pytest.approx(narrowing * across, rel=0.01)
        if aperture < index:  # where the pupil fills the hemisphere, that formula no longer holds
            assert width_at_half(weights[:, y, x], step["Z"]) == pytest.approx(narrowing * along, rel=0.05)


def test_convolve_shows_the_diffraction_integral():
    def intensity(z, r, k=2 * np.pi / 0.52):
        def ray(p):
            return special.j0(k * 1.4 * r * p) * np.exp(1j * k * z * np.sqrt(1.515**2 - (1.4 * p) ** 2)) * p

        return abs(integrate.quad(ray, 0, 1, complex_func=True, limit=200)[0]) ** 2

    point = np.pad(np.ones((1, 1, 1)), [(7, 7), (20, 20), (27, 27)])
    for kind, power in ("widefield", 1), ("confocal", 2):
        shown = library.convolve(point, f"{kind}:{OIL}", voxel_size="0.3x0.13x0.1um")
        for z, y, x in [(0, 0, 1), (1, 0, 0), (-2, 3, -1), (5, -8, 11)] + [(7, 20, 27)] * (power == 1):
            expected = (intensity(0.3 * z, np.hypot(0.13 * y, 0.1 * x)) / intensity(0, 0)) ** power
            assert shown[7 + z, 20 + y, 27 + x] / shown.max() == pytest.approx(expected, rel=2e-3, abs=1e-9)


def test_a_plane_gets_the_airy_pattern_and_fine_voxels_a_shorter_psf():
    (plane,) = psf(f"widefield:{OIL}", Y=0.05, X=0.05)
    phase = 2 * np.pi / 0.52 * 1.4 * 0.05 * np.arange(1, len(plane) // 2 + 1)
    airy = (2 * special.j1(phase) / phase) ** 2
    assert_allclose(plane[len(plane) // 2, len(plane) // 2 + 1 :] / plane.max(), airy, atol=1e-4)
    assert 1e6 < psf(f"widefield:{OIL}", Z=0.02, Y=0.02, X=0.02).size <= 2**21


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("widefield:1.4,520nm,1.33", 2, "above the refractive index"),
        ("confocal:0,520nm,1.5", 2, "impossible"),
        ("confocal:-1,520nm,1.5", 2, "impossible"),
        ("widefield:0.5,0nm,1", 2, "impossible"),
        ("widefield:0.5,520nm,0.9", 2, "impossible"),
        ("widefield:nan,520nm,1.5", 2, "impossible"),
        ("widefield:1.4,520,1.515", 2, "with its unit"),
        ("widefield:1.4,520nm", 2, "with its unit"),
        (f"widefield:{OIL} --along T", 2, "lies in space"),
        (f"widefield:{OIL}", 1, "needs the voxel size"),
        (f"widefield:{OIL} --voxel-size 0.1x0.1um", 1, "unknown along Z"),
        ("widefield:1.4,520um,1.515 --voxel-size 0.1um", 1, "the limit is"),
        (
            "widefield --voxel-size 0.1um",
            1,
            "numerical aperture, the emission wavelength or the refractive",
        ),
    ],
)
def test_bad_optics_are_refused_with_their_cause(gpufilt, words, status, cause):
    save_noise("in.npy")
    assert cause in gpufilt(f"deconvolve in.npy --psf {words} -o out.npy", status=status).stderr
    assert files_here() == ["in.npy"]


def test_an_array_states_no_optics():
    with pytest.raises(GpufiltError, match=f"psf='confocal:{OIL}'"):
        library.deconvolve(np.ones((5, 5)), "confocal", voxel_size="0.1um")


GREEN, RED = 'EmissionWavelength="520"', 'EmissionWavelength="0.61" EmissionWavelengthUnit="µm"'


def save_ome(channels=(GREEN, RED), lens='LensNA="1.2"', settings='RefractiveIndex="1.33"'):
    image = np.random.default_rng(0).integers(100, 999, (len(channels), 3, 16, 16), np.uint16)
    listed = "".join(f'<Channel ID="Channel:0:{n}" {each}/>' for n, each in enumerate(channels))
    xml = f"""<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
    <Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="0.3"/>
    <Objective ID="Objective:1" {lens}/>
    </Instrument><Image ID="Image:0"><ObjectiveSettings ID="Objective:1" {settings}/>
    <Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="16" SizeY="16" SizeZ="3" SizeT="1"
    SizeC="{len(channels)}" PhysicalSizeX="0.2" PhysicalSizeY="0.2" PhysicalSizeZ="0.5">{listed}<TiffData/>
    </Pixels></Image></OME>"""
    tifffile.imwrite("in.ome.tif", image, description=xml.encode(), metadata=None, photometric="minisblack")
    return image


def optics_of(gpufilt, name):
    return [tuple(each.values()) for each in gpufilt(f"info {name} --json").lines[0]["optics"] or ()]


def test_each_channel_takes_its_own_optics_and_an_ome_tiff_keeps_them(gpufilt):
    image = save_ome()
    assert "NA 1.2, emission 610 nm, index 1.33" in gpufilt("info in.ome.tif").stdout
    done = gpufilt("deconvolve in.ome.tif --psf widefield --iterations 3 --json -o out.ome.tif")
    for channel, name in enumerate(["widefield:1.2,520nm,1.33", "widefield:1.2,610nm,1.33"]):
        expected = library.deconvolve(image[channel], name, iterations=3, voxel_size="0.5x0.2x0.2um")
        assert_allclose(tifffile.imread("out.ome.tif")[channel], expected, rtol=1e-4)
        assert name in done.lines[0]["notes"][channel]
    assert optics_of(gpufilt, "out.ome.tif") == [(1.2, 520, 1.33), (1.2, 610, 1.33)]


def test_optics_follow_their_channels(gpufilt):
    save_ome()
    gpufilt("convert in.ome.tif --crop c=1 -o red.ome.tif")
    gpufilt("convert red.ome.tif in.ome.tif --join C -o joined.ome.tif")
    assert [emission for _, emission, _ in optics_of(gpufilt, "joined.ome.tif")] == [610, 520, 610]
    line = "bin in.ome.tif --2d --crop c=1 --then deconvolve --psf confocal --iterations 1 --json -o o.tif"
    assert "confocal:1.2,610nm,1.33" in gpufilt(line).lines[0]["notes"][0]
    gpufilt("project in.ome.tif --along C -o mixed.ome.tif")
    assert not optics_of(gpufilt, "mixed.ome.tif")


def test_a_refusal_says_which_optics_are_missing_or_impossible(gpufilt):
    line = "deconvolve in.ome.tif --psf widefield --iterations 1 -o out.tif"
    save_ome((GREEN, ""))
    refusal = gpufilt(line, status=1).stderr
    assert "the emission wavelength of channel 1" in refusal and "widefield:1.2,WAVELENGTH,1.33" in refusal
    gpufilt(f"{line} --channel 0")
    save_ome(settings="")
    assert "state the refractive index of" in gpufilt(line, status=1).stderr
    save_ome(lens='LensNA="1.4" Immersion="Air"', settings="")
    assert "impossible: NA 1.4, emission 520 nm, index 1" in gpufilt(line, status=1).stderr


@pytest.mark.skipif(not CORPUS.exists(), reason="needs GPUFILT_CORPUS")
@pytest.mark.parametrize(
    ("name", "stated"),
    [
        ("czi/CellDivision_T3_Z6_CH1_X300_Y200_DCV_ZSTD.czi", (1.2, 568, 1.33)),
        ("czi/xyz__multiple_images.czi --series 0", (1.4, 578.618, 1.518)),
        ("nd2/example-zstack.nd2", (0.75, 512, 1)),
    ],
)
def test_a_real_stack_is_deconvolved_from_its_metadata_alone(gpufilt, name, stated):
    gpufilt(f"convert {CORPUS / name} -o before.npy")
    gpufilt(f"deconvolve {CORPUS / name} --psf widefield --iterations 5 --accelerate -o after.ome.tif")
    assert optics_of(gpufilt, CORPUS / name) == optics_of(gpufilt, "after.ome.tif") == [stated]
    before, after = np.load("before.npy"), tifffile.imread("after.ome.tif")
    assert after.std() > before.std() and after.mean() == pytest.approx(before.mean(), rel=0.01)
