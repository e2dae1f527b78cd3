"""An image in several files is filtered once, however many of them are among a batch's inputs."""

import os
from pathlib import Path
from typing import NamedTuple

from gpufilt.engine.report import Report
from gpufilt.errors import InputError
from gpufilt.formats import ImageInfo, Url

_FORMATS = ("tif", "ome.tif", "imagej", "nhdr")  # a file that HDF5 links to is an image of its own


class _Earlier(NamedTuple):
    """What became of an image of an earlier input."""

    name: str
    output: Path | Url | None
    has_failed: bool


class FileSets:
    """Files go by their real paths."""

    def __init__(self) -> None:
        self._members: dict[str, _Earlier] = {}
        self._unopened: dict[str, _Earlier] = {}  # inputs that may have been members

    def record(self, report: Report) -> None:
        earlier = _Earlier(report.input, report.output, report.status == "failed")
        if not report.info:
            self._unopened.setdefault(os.path.realpath(report.input), earlier)
        elif _is_set(report.info):
            for path in report.info.identity:
                self._members.setdefault(str(path), earlier)

    def skips(self, report: Report) -> bool:
        """Whether it is part of an earlier input's image. That is asked before it is opened, and after."""
        if report.info and _is_set(report.info):
            paths = sorted(map(str, report.info.identity))
            known = [each.get(path) for each in (self._members, self._unopened) for path in paths]
        elif not report.info and self._members:
            known = [self._members.get(os.path.realpath(report.input))]
        else:
            return False
        if not (earlier := next((each for each in known if each and each.name != report.input), None)):
            return False
        report.output = earlier.output
        if earlier.has_failed:
            raise InputError(f"{report.input} is part of the same image as {earlier.name}, which failed")
        report.skip("it is part of the same image as an earlier input")
        return True


def _is_set(info: ImageInfo) -> bool:
    return len(info.files) > 1 and info.format in _FORMATS and Path(info.name).is_file()
