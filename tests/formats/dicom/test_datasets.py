"""A dataset that shares elements with an earlier file's is the one that pydicom reads from the file alone."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import filereader, uid

from gpufilt.errors import InputError
from gpufilt.formats.dicom.datasets import DatasetReader
from gpufilt.formats.dicom.header import read_header
from tests.formats.dicom.support import VOLUME, dataset, save, save_series
from tests.formats.helpers import read


def ending_in_a_mark(value):
    item = dataset(CodeMeaning=value)
    return pydicom.DataElement("ProcedureCodeSequence", "SQ", [item], is_undefined_length=True)


CHOICES = {  # None is absent
    "SpecificCharacterSet": ["ISO_IR 100", "ISO_IR 144"],
    "SeriesDescription": [b"\xe4\xf6", b"\xe4\xf6\xfc\xe4", "", None],
    "ImagePositionPatient": [[1, 2, 3], [1, 2.5, 300], [3, 2, 1]],
    "ReferencedImageSequence": [[dataset(StudyID="a")], [dataset(StudyID="b"), dataset()], []],
    "PixelRepresentation": [0, 1],
    "RescaleSlope": [1, 2, None],
    "ICCProfile": [b"ab", b"cd" * 40_000, b"ef" * 40_000],
    "EchoTime": [None, 3],
    "creator": ["GEMS_ACQU_01", "SIEMENS MR HEADER"],
    "marked": ["a", "longer"],
}


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_any_difference_is_seen(syntax):
    rng, datasets, shared = np.random.default_rng(0), DatasetReader(), 0
    made, picks = save("a", VOLUME[0]), dict.fromkeys(CHOICES, 0)
    made.file_meta.TransferSyntaxUID = syntax
    for number in range(120):
        changed = rng.choice(list(CHOICES))
        picks[changed] = rng.integers(len(CHOICES[changed]))
        values = {keyword: CHOICES[keyword][pick] for keyword, pick in picks.items()}
        made.add(ending_in_a_mark(values.pop("marked")))
        made.add_new(0x00190010, "LO", values.pop("creator"))
        made.add_new(0x0019100A, "UN", b"\x01\x02")
        made.add_new("PixelPaddingValue", "SS" if values["PixelRepresentation"] else "US", 7)
        for keyword, value in values.items():
            made.pop(keyword, None)
            made.update({} if value is None else {keyword: value})
        pydicom.dcmwrite(name := str(number), made, enforce_file_format=True)
        with Path(name).open("rb") as handle:
            header = read_header(handle, datasets)
        assert list(header.dataset) == list(pydicom.dcmread(name, stop_before_pixels=True))
        assert Path(name).read_bytes()[header.pixel_element.offset :] == made.PixelData
        shared += not isinstance(header.dataset, pydicom.FileDataset)
    assert 30 < shared < 110


def test_one_header_of_a_series_is_parsed_whole(monkeypatch):
    save_series()
    monkeypatch.setattr(filereader, "read_partial", parse := Mock(wraps=filereader.read_partial))
    assert_array_equal(read("ct")[0], VOLUME.astype(int) - 1024)
    assert parse.call_count == 1


@pytest.mark.parametrize("name", ["96", "98"])
def test_a_file_that_ends_anywhere_is_refused_by_name(name):
    save_series()
    content = (path := Path("ct", name)).read_bytes()
    for length in range(140, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=rf"ct.{name} is"):
            read("ct")
