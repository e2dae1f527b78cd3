"""What worked in the release works the same today. record.py says how the record was made."""

import json

import numpy as np
import pytest
from scipy import ndimage

import gpufilt
from tests.compatibility import inputs, observe
from tests.compatibility.calls import CALLS
from tests.compatibility.commands import COMMANDS, KEPT_OUTPUTS

RELEASED = json.loads(observe.RECORD.read_text())

REFUSED_MASK = "convolve stack.tif --mask ragged.txt -o out.tif"
CORRECTED = {
    # Slices numbered as time points were filtered as Z.
    "median times -o out.npy --json": "median times --axes TYX -o out.npy --json",
    # A factor before a mask, or a transpose after it, was dropped.
    "convolve stack.tif --mask scaled.txt -o out.tif": REFUSED_MASK,
    "convolve stack.tif --mask transposed.txt -o out.tif": REFUSED_MASK,
}
"""The only exceptions: a case that the release got wrong, and the case whose record is right for it."""


def known_part(seen, recorded):
    """`seen` without the fields that the release did not have."""
    if isinstance(seen, dict) and isinstance(recorded, dict):
        return {key: known_part(seen[key], recorded[key]) for key in recorded if key in seen}
    if isinstance(seen, list) and isinstance(recorded, list) and len(seen) == len(recorded):
        return [known_part(*pair) for pair in zip(seen, recorded, strict=True)]
    return seen


def assert_as_released(case, seen):
    recorded = RELEASED[CORRECTED.get(case, case)]
    assert known_part(seen, recorded) == recorded, f"in full: {seen}"


@pytest.fixture(scope="module")
def input_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    inputs.write_all(folder)
    return folder


@pytest.mark.parametrize("line", COMMANDS)
def test_command(line, input_files, tmp_path):
    assert_as_released(line, observe.command(line, input_files, tmp_path / "work"))


@pytest.mark.parametrize("expression", CALLS)
def test_call(expression):
    assert_as_released(expression, observe.call(expression))


@pytest.mark.parametrize("name", KEPT_OUTPUTS)
def test_released_output_opens_whole(name, tmp_path):
    assert_as_released(name, observe.reading(name, tmp_path / "work"))


def test_large_mask_keeps_its_tolerance():
    """It may go through an FFT, whose last bits are not a promise."""
    image, mask = inputs.noise((90, 100), "float32"), inputs.noise((41, 41), "float64")
    result = gpufilt.convolve(image, mask, backend="cpu")
    assert result.dtype == np.float32
    tolerance = 1e-5 * np.abs(mask).sum() * np.abs(image).max()
    np.testing.assert_allclose(result, ndimage.convolve(image.astype(float), mask), rtol=0, atol=tolerance)


def test_info_lists_the_back_ends(tmp_path):
    lines = map(json.loads, observe.run(["info", "--json"], tmp_path).stdout.splitlines())
    types = {line["backend"]: (type(line["usable"]), type(line["description"])) for line in lines}
    assert types == {"cuda": (bool, str), "cpu": (bool, str)}


def test_each_exception_corrects_something():
    assert [wrong for wrong, right in CORRECTED.items() if RELEASED[wrong] == RELEASED[right]] == []
