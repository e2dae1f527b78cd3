"""An image in several files is filtered once, however many of them are among a batch's inputs."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpufilt.engine.report import Report
from gpufilt.errors import InputError
from gpufilt.formats import ImageInfo, Url, attachment_of

_FORMATS = ("tif", "ome.tif", "imagej")  # a file that HDF5 links to is an image of its own


class _Earlier(NamedTuple):
    """What became of an image of an earlier input."""

    name: str
    output: Path | Url | None
    has_failed: bool


class FileSets:
    """Files go by their real paths."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._members: dict[str, _Earlier] = {}
        self._unopened: dict[str, _Earlier] = {}  # inputs that may have been members

    def record(self, report: Report) -> None:
        if len(self._names) == 1:  # which may be thousands of parts
            return
        earlier = _Earlier(report.input, report.output, report.status == "failed")
        if not report.info:
            self._unopened.setdefault(os.path.realpath(report.input), earlier)
        elif _is_set(report.info):
            for path in report.info.identity:
                self._members.setdefault(str(path), earlier)

    def skips(self, report: Report) -> bool:
        """Whether it is part of an earlier input's image. That is asked before it is opened, and after."""
        if not (self._members or self._unopened):
            return False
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

    def skips_attachment(self, report: Report) -> bool:
        """Whether an input that is no image belongs to another, as `raw/*` brings a header with its data."""
        if owner := self._owners.get(os.path.realpath(report.input)):
            report.output = None
            report.skip(f"it belongs to {owner}")
        return bool(owner)

    @cached_property
    def _owners(self) -> dict[str, str]:
        found = ((attachment_of(Path(name)), name) for name in self._names)
        return {
            os.path.realpath(path): name
            for path, name in found
            if path and path != Path(name) and path.exists()
        }


def _is_set(info: ImageInfo) -> bool:
    return len(info.files) > 1 and info.format in _FORMATS and Path(info.name).is_file()
