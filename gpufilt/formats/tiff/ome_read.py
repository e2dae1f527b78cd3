"""Reading OME-XML: its images, the pages and files that hold their planes, and their metadata."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Self
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import tiffcomment

from gpufilt.core.optics import Optics
from gpufilt.core.regions import Shape
from gpufilt.core.units import quantities, spacings
from gpufilt.errors import InputError
from gpufilt.formats.shared.axes import describe_series
from gpufilt.formats.shared.image import Metadata, SeriesInfo, colour_ramp
from gpufilt.formats.shared.provenance import HISTORY_KEY, logged_commands, unpacked
from gpufilt.formats.shared.stored import StoredFile, reading
from gpufilt.formats.shared.voxels import Voxels
from gpufilt.formats.tiff import is_tiff_name
from gpufilt.formats.tiff.directory import Directory, Run
from gpufilt.formats.tiff.flavours import OME_MODULO_KINDS, OME_TYPES
from gpufilt.formats.tiff.layouts import PageStack, lacks_planes, stack_of_runs, stated_count

Span = tuple[int, Directory, range]  # a TiffData element: its first plane's index, its file and its pages

_NOT_REAL = ("thumbnail", "thumbnail image", "label image", "macro image")
_KEEP_TOGETHER = "Keep all files of the set in one folder, under their original names"
_XML_START = re.compile(r"<(\?xml|!--|(\w+:)?OME\b)")
_OWN_UUID = re.compile(r"""<(?:\w+:)?OME\b[^>]*\sUUID=["']([^"']*)""")
_TIFF_DATA_KEYS = ("IFD", "FirstZ", "FirstC", "FirstT", "PlaneCount", "NumPlanes")
_WAVELENGTH_KEYS = ("ExcitationWavelength", "EmissionWavelength")
_CHANNEL_KEYS = ("Name", "Color", "Fluor", *_WAVELENGTH_KEYS, "PinholeSize", "NDFilter")
_PLANE_KEYS = ("TheZ", "TheC", "TheT", "DeltaT", "ExposureTime", "PositionX", "PositionY", "PositionZ")


class OmeSet:
    """The OME-XML that describes a file, wherever it is kept, and the files that it names."""

    def __init__(self, file: StoredFile, xml: str | bytes, own: Directory | None, closing: ExitStack) -> None:
        """`own` are the pages of the file that was opened, unless that is a companion."""
        self._opened, self._own, self._closing = file, own, closing
        self._directories = {own.path.name: own} if own else {}
        # A link to one member leads to the others.
        self._folders = (file.path.parent, file.path.resolve().parent)
        self._xml_file, self._root = file, _parse(file, xml)
        self._own_uuid = self._root.get("UUID") if own else None
        if (pointer := self._root.find("{*}BinaryOnly")) is not None:
            name = pointer.attrib["MetadataFile"]
            master = self._directory(name) if is_tiff_name(name) else None
            self._xml_file = master.file if master else self._member(name)
            xml = master.first.description if master else self._xml_file.read_all()
            self._root = _parse(self._xml_file, xml)
        self._lenses = self._root.findall("{*}Instrument/{*}Objective")
        images = self._root.findall("{*}Image")
        images = [image for image in images if image.find("{*}Pixels/{*}TiffData") is not None] or images[:1]
        self._images = [image for image in images if image.get("Name", "").lower() not in _NOT_REAL] or images
        for image in self._images:
            _check_layout(self._xml_file, image)

    @classmethod
    def of_member(cls, directory: Directory, closing: ExitStack) -> Self:
        return cls(directory.file, directory.first.description, directory, closing)

    @classmethod
    def of_companion(cls, file: StoredFile, closing: ExitStack) -> Self:
        ome = cls(file, file.read_all(), None, closing)
        if not ome._file_count:
            raise InputError(
                f"{file.path} is OME-XML that names no TIFF file", "Convert it to OME-TIFF with Bio-Formats"
            )
        return ome

    def series(self) -> list[SeriesInfo]:
        listing = []
        for index, image in enumerate(self._images):
            pixels = _pixels(image)
            axes, lengths = self._with_modulo(image, *_plane_axes(pixels))
            plane = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in "YX"} | {"S": _samples(pixels)}
            tail = "SYX" if pixels.get("Interleaved") == "false" else "YXS"
            dtype = next((name for name, own in OME_TYPES.items() if own == pixels.get("Type")), "uint8")
            shape = lengths + tuple(plane[axis] for axis in tail)
            listing.append(describe_series(index, image.get("Name", ""), axes + tail, shape, dtype))
        return listing

    def stack(self, index: int) -> PageStack:
        image = self._images[index]
        pixels = _pixels(image)
        axes, lengths = _plane_axes(pixels)
        spans = self._spans(pixels, axes, lengths)
        if _samples(pixels) == 1 and (samples := spans[0][1].page(spans[0][2].start).samplesperpixel) > 1:
            axes, lengths = _plane_axes(pixels, samples)  # old files leave SamplesPerPixel out
            spans = self._spans(pixels, axes, lengths)
        runs = self._runs(spans, math.prod(lengths))
        stack = stack_of_runs(runs, *self._with_modulo(image, axes, lengths), shows_palette=False)
        declared = int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"])
        if declared != (stack.key.imagelength, stack.key.imagewidth):
            raise self._xml_file.damaged(
                f"its OME-XML declares planes of {declared[0]}x{declared[1]}, "
                f"but its pages are {stack.key.imagelength}x{stack.key.imagewidth}"
            )
        files = dict.fromkeys([*(run.directory.file for run in runs), self._xml_file])
        stack.parts = [partial(_then_close, part, run) for part, run in zip(stack.parts, runs, strict=True)]
        return replace(stack, name=image.get("Name", ""), files=tuple(files))

    def metadata(self, index: int, tags: Metadata) -> Metadata:
        """The metadata of an image, on top of what its first page's `tags` say."""
        image = self._images[index]
        pixels = _pixels(image)
        steps = {a: (pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm")) for a in "ZYX"}
        steps["T"] = (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
        channels = tuple(_attributes(channel, _CHANNEL_KEYS) for channel in pixels.findall("{*}Channel"))
        planes = tuple(_attributes(plane, _PLANE_KEYS) for plane in pixels.findall("{*}Plane"))
        first = next((plane for plane in planes if all(plane.get(f"The{a}") == "0" for a in "ZCT")), {})
        origin = {axis: (first.get(f"Position{axis}"), first.get(f"Position{axis}Unit")) for axis in "ZYX"}
        origin["T"] = (first.get("DeltaT"), first.get("DeltaTUnit", "s"))
        if all(step.micrometres == 1 for step in tags.spacing.values()):  # Bio-Formats' placeholder
            tags = replace(tags, spacing={}, resolution=None)
        names = tuple(channel.get("Name", "") for channel in channels)
        return replace(
            tags,
            spacing={**tags.spacing, **spacings(**steps)},
            origin={axis: at for axis, at in quantities(**origin).items() if at.value or axis != "T"},
            channel_optics=_optics(self._lenses, image, channels),
            channel_names=names if any(names) else (),
            channel_luts=tags.channel_luts or _colours(channels),
            title=image.get("Name", ""),
            description=image.findtext("{*}Description", ""),
            history=self._history,
            commands=logged_commands(image.findtext("{*}Description", "")),
            ome_channels=channels,
            ome_planes=planes,
        )

    @cached_property
    def _history(self) -> str:
        return unpacked(
            self._root.findtext(f".//{{*}}CommentAnnotation[@Namespace='{HISTORY_KEY}']/{{*}}Value")
        )

    @cached_property
    def _annotations(self) -> dict[str | None, Element]:
        found = self._root.iterfind("{*}StructuredAnnotations/{*}XMLAnnotation")
        return {annotation.get("ID"): annotation for annotation in found}

    @cached_property
    def _file_count(self) -> int:
        """Of those that the XML names."""
        uuids = self._root.iterfind(".//{*}TiffData/{*}UUID")
        return len({uuid.get("FileName") or uuid.text for uuid in uuids})

    def _member(self, name: str) -> StoredFile:
        for folder in self._folders:
            if (folder / name).exists():
                return StoredFile(folder / name)
        raise InputError(
            f"{self._opened.path} is part of a multi-file OME set, but {name} is missing", _KEEP_TOGETHER
        )

    @cached_property
    def _names_by_uuid(self) -> dict[str, str]:
        names = {}
        for path in (
            path for folder in set(self._folders) for path in folder.iterdir() if is_tiff_name(path.name)
        ):
            with contextlib.suppress(InputError), reading(path):  # a neighbour need be no OME-TIFF
                names[_OWN_UUID.findall(str(tiffcomment(path)))[0]] = path.name
        return names

    def _file_name(self, uuid: Element) -> str:
        """Where the XML gives none, the member is the neighbour that has this UUID as its own."""
        text = (uuid.text or "").strip()
        return uuid.get("FileName") or self._names_by_uuid.get(text, f"the file with the UUID {text}")

    def _directory(self, name: str) -> Directory:
        if name not in self._directories:
            file = self._member(name)
            with reading(file.path):
                self._directories[name] = Directory(file, self._closing)
            self._directories[name].tiff.filehandle.close()
        return self._directories[name]

    def _spans(self, pixels: Element, axes: str, lengths: Shape) -> list[Span]:
        elements = pixels.findall("{*}TiffData") or [Element("TiffData")]
        is_lone_file = (
            self._file_count == 1 and self._own and self._xml_file is self._opened
        )  # even if renamed
        spans = []
        for element in elements:
            uuid, directory = element.find("{*}UUID"), self._own
            if uuid is not None and not is_lone_file and (uuid.text or "").strip() != self._own_uuid:
                directory = self._directory(self._file_name(uuid))
            elif uuid is None and is_tiff_name(self._xml_file.path.name):
                directory = self._directories.get(self._xml_file.path.name, directory)
            if directory is None:
                raise self._xml_file.damaged("it does not say which file holds some of the planes")
            plane = 0
            for axis, length in zip(axes, lengths, strict=True):
                plane = plane * length + int(element.get(f"First{axis}", 0))
            start = int(element.get("IFD", 0))
            default = 1 if "IFD" in element.attrib else len(directory)
            count = int(element.get("PlaneCount", element.get("NumPlanes", default))) or len(directory)
            spans.append((plane, directory, range(start, start + count)))
        return sorted(spans, key=lambda span: span[0])

    def _runs(self, spans: list[Span], declared: int) -> list[Run]:
        merged: list[tuple[Directory, range]] = []
        found = 0
        for plane, directory, pages in spans:
            pages = range(pages.start, min(pages.stop, len(directory)))[: max(0, declared - plane)]
            if plane != found or not pages:  # a plane named twice, or one after a hole
                continue
            found += len(pages)
            if merged and merged[-1][0] is directory and merged[-1][1].stop == pages.start:
                pages = range(merged.pop()[1].start, pages.stop)
            merged.append((directory, pages))
        if found < declared or not merged:
            held = sum(len(range(pages.start, min(pages.stop, len(own)))) for _, own, pages in spans)
            raise lacks_planes(self._opened.path, declared, held if held < declared else found)
        runs: list[Run] = []
        for directory, pages in merged:
            runs += directory.runs(pages)
            directory.tiff.filehandle.close()
        return runs

    def _with_modulo(self, image: Element, axes: str, lengths: Shape) -> tuple[str, Shape]:
        """Unfold the further axes that an annotation says are folded into Z, C and T."""
        referred = dict.fromkeys(reference.get("ID") for reference in image.iterfind(".//{*}AnnotationRef"))
        for annotation in (self._annotations[key] for key in referred if key in self._annotations):
            for axis in "ZCT":
                if (along := annotation.find(f".//{{*}}ModuloAlong{axis}")) is None:
                    continue
                inner = len(along.findall("{*}Label"))
                if "Start" in along.attrib:
                    extent = float(along.attrib["End"]) - float(along.attrib["Start"])
                    inner = round(extent / float(along.get("Step", 1))) + 1
                at = axes.index(axis)
                if inner < 1 or lengths[at] % inner:
                    raise self._xml_file.damaged(f"its modulo annotation does not divide the {axis} axis")
                axes = axes[: at + 1] + _modulo_letter(along) + axes[at + 1 :]
                lengths = (*lengths[:at], lengths[at] // inner, inner, *lengths[at + 1 :])
        return axes, lengths


def _parse(file: StoredFile, xml: str | bytes) -> Element:
    if isinstance(xml, str) and (start := _XML_START.search(xml)):
        xml = xml[start.start() :]  # Odemis puts an ImageJ header first
    try:
        return ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise file.damaged(f"its OME-XML cannot be parsed ({error})") from None


def _check_layout(file: StoredFile, image: Element) -> None:
    """Refuse an image whose order or counts are not as OME's schema demands."""
    if (pixels := image.find("{*}Pixels")) is None:
        raise file.damaged("its OME-XML has an image without pixels")
    order = pixels.get("DimensionOrder", "")
    if order[:2] != "XY" or sorted(order[2:]) != list("CTZ"):
        raise file.damaged(f"its description gives {order[:40]!r} for DimensionOrder")
    for axis in order:
        stated_count(file, f"Size{axis}", pixels.get(f"Size{axis}"))
    for channel in pixels.iterfind("{*}Channel"):
        stated_count(file, "SamplesPerPixel", channel.get("SamplesPerPixel", 1))
    for element in pixels.iterfind("{*}TiffData"):
        for key, value in element.items():
            if not value.isdecimal() and key in _TIFF_DATA_KEYS:  # quickly: each plane may have its own
                stated_count(file, key, value, least=0)


def _then_close(part: Callable[[], Voxels], run: Run) -> Voxels:
    """A set may have more files than a process may hold open."""
    handle = run.directory.tiff.filehandle
    handle.open()
    with reading(run.directory.path), contextlib.closing(handle):
        return part()


def _modulo_letter(along: Element) -> str:
    """Never that of an unlabelled axis, which would be taken for Z."""
    if own := re.fullmatch("axis ([A-Z])", along.get("TypeDescription", "")):
        return own[1]
    return next((letter for letter, kind in OME_MODULO_KINDS.items() if kind == along.get("Type")), "O")


def _pixels(image: Element) -> Element:
    return image.findall("{*}Pixels")[0]


def _samples(pixels: Element) -> int:
    channel = pixels.find("{*}Channel")
    return 1 if channel is None else int(channel.get("SamplesPerPixel", 1))


def _plane_axes(pixels: Element, samples: int | None = None) -> tuple[str, Shape]:
    """The axes along which there are pages, slowest first."""
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    lengths = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes}
    lengths["C"] = max(1, lengths["C"] // (samples or _samples(pixels)))
    return axes, tuple(lengths.values())


def _colours(channels: Sequence[Mapping[str, str]]) -> tuple[np.ndarray, ...]:
    """A colour is RGBA in a signed integer, and white unless stated."""
    codes = [channel.get("Color", "") for channel in channels]
    stated = {code: int(code) for code in codes if code.removeprefix("-").isdecimal()}
    colours = ((stated.get(code, -1) % 2**32).to_bytes(4)[:3] for code in codes)
    return tuple(map(colour_ramp, colours)) if stated else ()


def _optics(
    lenses: list[Element], image: Element, channels: Sequence[Mapping[str, str]]
) -> tuple[Optics, ...]:
    """The objective is the one that the image refers to, or else the only one."""
    index = None
    if (settings := image.find("{*}ObjectiveSettings")) is not None:
        lenses = [each for each in lenses if each.get("ID") == settings.get("ID")]
        index = settings.get("RefractiveIndex")
    lens = lenses[0].attrib if len(lenses) == 1 else {}

    def emission_nm(channel: Mapping[str, str]) -> float | None:
        stated = channel.get("EmissionWavelength"), channel.get("EmissionWavelengthUnit", "nm")
        length = quantities(emission=stated).get("emission")
        return 1000 * length.micrometres if length and length.micrometres else None

    aperture, medium = lens.get("LensNA"), lens.get("Immersion")
    return tuple(Optics.stated(aperture, emission_nm(each), index, medium) for each in channels or [{}])


def _attributes(element: Element, keys: tuple[str, ...]) -> dict[str, str]:
    return {key: value for key, value in element.attrib.items() if key.removesuffix("Unit") in keys}
