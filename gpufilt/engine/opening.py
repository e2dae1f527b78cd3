"""Opens the files that steps name as second images, and says what kind of image a file is."""

from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from gpufilt import formats
from gpufilt.engine.report import Report
from gpufilt.engine.sources import FileSource, Source
from gpufilt.errors import InputError
from gpufilt.filters.shared.files import ImageFile
from gpufilt.filters.shared.kinds import ImageKind
from gpufilt.filters.shared.operands import OwnDataset
from gpufilt.formats import ImageInfo, ReadOptions
from gpufilt.messages import Message


def kind_of(info: ImageInfo) -> ImageKind:
    spacing = dict(info.voxel_size)
    if (interval := info.metadata.spacing.get("T")) and interval.seconds:
        spacing["T"] = interval.seconds
    return ImageKind(
        info.axes,
        info.dtype,
        tuple(spacing.items()),
        info.size("S"),
        info.alpha,
        info.value_scale,
        info.size("C"),
        info.metadata.channel_names,
        info.shape,
        info.optics,
    )


def open_second_image(file: ImageFile, image: ImageKind, first: ReadOptions | None = None) -> formats.Source:
    """For a step whose input is of that kind, in a job whose own input is read with the options `first`."""
    first = first or ReadOptions()
    download_memory = first.download_memory // 4  # since a job may have several
    options = ReadOptions(threads=first.threads, download_memory=download_memory, unlabelled_like=image.axes)
    opened = formats.open_source(file.path, options)
    if file.role and (dataset := _own_dataset(opened, file.role)):
        with opened:
            return _open_beside(opened, dataset)
    return opened


def _own_dataset(scan: formats.Source, role: str) -> str | None:
    flat, dark = formats.own_flat_and_dark(scan.info)
    return flat if role == "flat" else dark


def _open_beside(scan: formats.Source, dataset: str) -> formats.Source:
    options = replace(scan.options, dataset=dataset, series=None, join=None, parts=(), unlabelled_like="")
    return formats.open_source(scan.info.name, options)


class SecondFiles(ExitStack):
    """Those of one input's job. Each stays open until the job ends."""

    def __init__(self, first: formats.Source, report: Report) -> None:
        super().__init__()
        self._first, self._report = first, report
        self._opened: dict[Hashable, formats.Source] = {}

    def describe(self, given: Hashable, image: ImageKind) -> ImageKind | None:
        """As `Circumstances.describe`."""
        if isinstance(given, ImageFile):
            opened = open_second_image(given, image, self._first.options)
        else:
            assert isinstance(given, OwnDataset)
            if not (dataset := _own_dataset(self._first, given.role)):
                return None
            if "\nflatfield" in self._first.info.metadata.history:
                raise InputError(
                    "its history shows that it has been divided by its flats already",
                    Message("Leave this step out, or name another flat field with {--flat}"),
                )
            opened = _open_beside(self._first, dataset)
        self._opened[given] = self.enter_context(opened)
        name = opened.info.name
        self._report.warn(*(Message("{name}: {text}", name=name, text=text) for text in opened.info.warnings))
        return kind_of(opened.info)

    def source(self, given: Hashable) -> Source:
        return FileSource(self._opened[given])

    @property
    def paths(self) -> list[Path]:
        return [path for opened in self._opened.values() for path in opened.info.files]
