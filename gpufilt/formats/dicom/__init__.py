"""DICOM files and folders. Telling them from others needs no pydicom."""

import re
from contextlib import suppress
from pathlib import Path

SUFFIXES = (".dcm", ".dicom", ".ima")
SIGNATURE = rb".{128}DICM"


def is_dicom(path: Path) -> bool:
    """By its content too, since scanners name their files by numbers."""
    with suppress(OSError):
        if path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                return path.suffix.lower() in SUFFIXES or bool(re.match(SIGNATURE, file.read(132), re.DOTALL))
    return False
