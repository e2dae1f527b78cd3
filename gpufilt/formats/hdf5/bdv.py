"""BigDataViewer's HDF5 layout, /t00000/s00/0/cells. Each setup (channel, angle or tile) is a series."""

import re
from pathlib import Path
from xml.etree import ElementTree

import h5py

from gpufilt.core.units import spacings
from gpufilt.errors import InputError
from gpufilt.formats.hdf5.datasets import joined, read_dataset
from gpufilt.formats.hdf5.tree import attribute
from gpufilt.formats.shared.axes import describe_series
from gpufilt.formats.shared.image import ImageInfo, Metadata, SeriesInfo, pick_series
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import StoredImage

_VIEW = re.compile(r"/?t(\d{5,})/s(\d{2,})/0/cells")


def has_setups(root: h5py.File) -> bool:
    return any(f"s{setup:02}/resolutions" in root for setup in _numbered(root, "s")[:1])


def is_view(dataset: str | None) -> bool:
    """Any dataset but a view at full resolution is read as plain HDF5."""
    return dataset is None or bool(_VIEW.fullmatch(dataset))


def description(data: Path) -> Path:
    return data.with_suffix(".xml")


class Views:
    """All those of a file, or only the one at the path `dataset`."""

    def __init__(self, file: StoredFile, root: h5py.File, dataset: str | None) -> None:
        self._file, self._root, self._xml = file, root, description(file.path)
        sequence = ElementTree.Element("SequenceDescription")
        if self._xml.is_file():
            document = ElementTree.fromstring(StoredFile(self._xml).read_all())
            sequence.extend(document.iterfind("SequenceDescription/*"))
        setups = sequence.iterfind("ViewSetups/ViewSetup")
        self._described = {int(each.findtext("id", "")): each for each in setups}
        if view := _VIEW.fullmatch(dataset or ""):
            self._setups = [(int(view[2]), [int(view[1])])]
        else:
            self._setups = list(_times_of_setups(root, sequence).items())
        self._series = tuple(self._describe(index, *each) for index, each in enumerate(self._setups))

    def _describe(self, index: int, setup: int, points: list[int]) -> SeriesInfo:
        name = self._described[setup].findtext("name", "") if setup in self._described else f"s{setup:02}"
        if (cells := self._root.get(_path(points[0], setup))) is None:  # it is refused if it is picked
            return SeriesInfo(index, name, "", (), "unreadable")
        is_unsigned = cells.dtype.name == "int16" and _is_unsigned(self._root, setup)
        dtype = "uint16" if is_unsigned else cells.dtype.name
        return describe_series(index, name, "TZYX", (len(points), *cells.shape), dtype)

    def read(self, wanted: int | None) -> StoredImage:
        file, root, xml = self._file, self._root, self._xml
        setup, points = self._setups[pick_series(str(file.path), self._series, wanted)]
        as_unsigned = _is_unsigned(root, setup)
        volumes = [read_dataset(file, root, _path(time, setup), as_unsigned=as_unsigned) for time in points]
        contents = joined(file, volumes)
        described = self._described.get(setup, ElementTree.Element("ViewSetup"))
        sizes, unit = described.findtext("voxelSize/size", "").split(), described.findtext("voxelSize/unit")
        steps = {axis: (size, unit) for axis, size in zip("XYZ", sizes, strict=False)}
        info = ImageInfo(
            str(file.path),
            "bdv",
            "TZYX",
            (len(points), *volumes[0].voxels.shape),
            contents.dtype,
            contents.files,
            metadata=Metadata(spacings(**steps)),
            series=self._series,
            notes=() if xml.is_file() else (f"The voxel size is unknown without {xml.name} beside it",),
            warnings=contents.warnings,
        )
        return StoredImage(info, contents.voxels)


def _times_of_setups(root: h5py.File, sequence: ElementTree.Element) -> dict[int, list[int]]:
    """Every time point that the file or its XML names must be there, unless the XML lists it as missing."""
    points = set(_numbered(root, "t"))
    if sequence.find("Timepoints/last") is not None:
        points |= {int(sequence.findtext(f"Timepoints/{end}", "")) for end in ("first", "last")}
        points |= set(range(min(points), max(points))[: len(points)])
    missing = {
        (int(view.attrib["timepoint"]), int(view.attrib["setup"]))
        for view in sequence.iterfind("MissingViews/*")
    }
    times = {
        setup: present
        for setup in _numbered(root, "s")
        if (present := [time for time in sorted(points) if (time, setup) not in missing])
    }
    if not times:
        raise InputError(f"{root.filename} is a BigDataViewer file without a time point", "Export it again")
    return times


def _numbered(root: h5py.File, prefix: str) -> list[int]:
    return sorted(int(name[1:]) for name in root if re.fullmatch(rf"{prefix}\d\d+", str(name)))


def _path(time: int, setup: int) -> str:
    return f"/t{time:05}/s{setup:02}/0/cells"


def _is_unsigned(root: h5py.File, setup: int) -> bool:
    """Java has no unsigned types, so int16 stands for uint16 unless the setup says otherwise."""
    return attribute(root.get(f"s{setup:02}"), "dataType") != "int16"
