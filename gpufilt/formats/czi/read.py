"""Zeiss's CZI files, through pylibCZIrw. A plane is made of subblocks: one, or the tiles of a mosaic."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw.czi import CziReader, ReaderOptions

from gpufilt.core.optics import Optics
from gpufilt.core.regions import Shape
from gpufilt.core.units import quantities, spacings
from gpufilt.errors import InputError
from gpufilt.formats.czi.segments import EXPORT, checked_subblocks, cut_short
from gpufilt.formats.shared.axes import describe_series
from gpufilt.formats.shared.image import (
    MIN_IS_BLACK,
    RGB,
    ImageInfo,
    Metadata,
    ReadOptions,
    SeriesInfo,
    colour_ramp,
    pick_series,
)
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import ChunkedVoxels, StoredImage, tile_at
from gpufilt.messages import Message

# Block, view, illumination, rotation, phase, time, channel and depth. Our I would be an unlabelled axis.
_DIMENSIONS, _AXES = "BVIRHTCZ", "BVLRHTCZYXS"
_PIXELS = {
    "Gray8": ("uint8", 1),
    "Gray16": ("uint16", 1),
    "Gray32Float": ("float32", 1),
    "Bgr24": ("uint8", 3),
    "Bgr48": ("uint16", 3),
    "Bgr96Float": ("float32", 3),
}
_BEST_RATIOS = {0: 1, 4: 1 << 15, 5: 1 << 15, 6: 1 << 15}  # by compression: none, JPEG XR, and zstd twice
_UNREAD_COMPRESSIONS = {1: "JPEG", 2: "LZW", 3: "lossless JPEG"}
_CHUNK_SIDE = 2048  # a mosaic of smaller tiles is composed in such squares


class _Reader(CziReader):
    @cached_property
    def _first_plane(self) -> dict[str, int]:
        return super()._create_default_plane_coords()

    def _create_default_plane_coords(self) -> dict[str, int]:
        """The library works this out for every read, in a time that grows with the number of scenes."""
        return self._first_plane.copy()


class _Tile(NamedTuple):
    y: int
    x: int
    height: int
    width: int
    number: int  # in its mosaic


class _Scene:
    """Those of its subblocks that have one resolution."""

    def __init__(self, number: int | None, resolution: str) -> None:
        self.number = number
        self.resolution = resolution  # "finer" or "coarser" than the file's grid of pixels, or else empty
        self.planes: dict[tuple[int, ...], list[_Tile]] = defaultdict(list)
        self.is_cut = False  # the file ends before all of it
        self.pixels: set[str] = set()
        self.compressions: set[int] = set()

    def add(self, block: Any) -> None:
        box = block.logicalRect
        self.planes[_plane_of(block)].append(_Tile(box.y, box.x, box.h, box.w, block.mIndex))
        self.pixels.add(block.pixelType.name)
        self.compressions.add(block.compressionModeRaw)

    @cached_property
    def spans(self) -> list[range]:
        """The coordinates that it takes up, along each of the dimensions and then Y and X."""
        tiles = [tile for tiles in self.planes.values() for tile in tiles]
        return [
            *(range(min(along), max(along) + 1) for along in zip(*self.planes, strict=True)),
            range(min(tile.y for tile in tiles), max(tile.y + tile.height for tile in tiles)),
            range(min(tile.x for tile in tiles), max(tile.x + tile.width for tile in tiles)),
        ]

    @property
    def pixel(self) -> tuple[str, int]:
        """Its type, and the number of its samples."""
        return _PIXELS.get(min(self.pixels), (min(self.pixels), 1))

    @property
    def shape(self) -> Shape:
        return (*map(len, self.spans), self.pixel[1])

    def describe(self, index: int, name: str) -> SeriesInfo:
        if not self.resolution:
            return describe_series(index, name, _AXES, self.shape, self.pixel[0])
        channels = sorted({plane[_DIMENSIONS.index("C")] for plane in self.planes})
        part = f"{name} channel {', '.join(map(str, channels))} with {self.resolution} pixels".lstrip()
        return SeriesInfo(index, part, "", (), "unreadable")


class _Contents(NamedTuple):
    """What a file holds, whichever of its scenes is wanted."""

    reader: CziReader
    scenes: list[_Scene]
    document: ElementTree.Element
    series: tuple[SeriesInfo, ...]
    shortfall: tuple[str, str] | None


def _contents(file: StoredFile) -> _Contents:
    cut_scenes = checked_subblocks(file)
    # A tile's mask says which of its pixels are real. The reader is closed when the voxels are dropped.
    reader = _Reader(str(file.path), reader_options=ReaderOptions(enable_mask_awareness=True))
    scenes = _scenes(file, reader)
    for scene in scenes:
        scene.is_cut = scene.number in cut_scenes
    document = ElementTree.fromstring(reader.raw_metadata.rstrip("\0"))
    names = {each.get("Index"): each.get("Name", "") for each in document.iterfind(".//S/Scenes/Scene")}
    series = tuple(
        scene.describe(index, names.get(str(scene.number), "")) for index, scene in enumerate(scenes)
    )
    return _Contents(reader, scenes, document, series, _shortfall(document, scenes))


def read_czi(file: StoredFile, options: ReadOptions) -> StoredImage:
    reader, scenes, document, series, shortfall = options.headers.parsed(file.path, lambda: _contents(file))
    index = pick_series(str(file.path), series, options.series)
    scene = scenes[index]
    if scene.is_cut:
        raise cut_short(file, "planes of this image")
    if scene.resolution:
        raise InputError(
            f"{file.path} stores {series[index].name} than it declares, "
            "as PALM and fast Airyscan files do, which cannot be read",
            EXPORT,
        )
    _check_decodable(file, scene)
    info = ImageInfo(
        str(file.path),
        "czi",
        _AXES,
        scene.shape,
        np.dtype(scene.pixel[0]),
        (file.path,),
        metadata=_metadata(document, scene),
        series=series,
        notes=("The mosaic's tiles are laid at their positions, later ones on top",)
        if any(len(tiles) > 1 for tiles in scene.planes.values())
        else (),
        warnings=_allowed(_gap(scene) or shortfall, file, options.allow_gaps),
    )
    return StoredImage(info, _voxels(file, reader, scene))


def _scenes(file: StoredFile, reader: CziReader) -> list[_Scene]:
    """Without pyramids, which are coarser copies of other planes. Those that cannot be read come last."""
    scenes: dict[tuple[int | None, str], _Scene] = {}

    def add(index: int, block: Any) -> bool:
        key = block.coordinate.to_dict().get("S"), _resolution_of(block)
        if key not in scenes:
            scenes[key] = _Scene(*key)
        scenes[key].add(block)
        return True

    reader.enumerate_subblocks(add)
    if not scenes:
        raise InputError(f"{file.path} holds no image", EXPORT)
    sharp = [scene for scene in scenes.values() if scene.resolution != "coarser"]
    # A pyramid that names no scene may be of any.
    sharp_planes = {(number, plane) for one in sharp for plane in one.planes for number in (one.number, None)}
    for scene in scenes.values():
        if scene.resolution == "coarser":
            for plane in [plane for plane in scene.planes if (scene.number, plane) in sharp_planes]:
                del scene.planes[plane]
    left = (scene for scene in scenes.values() if scene.planes)
    return sorted(left, key=lambda scene: (scene.resolution, scene.number or 0))


def _plane_of(block: Any) -> tuple[int, ...]:
    place = block.coordinate.to_dict()
    return tuple(place.get(name, 0) for name in _DIMENSIONS)


def _resolution_of(block: Any) -> str:
    stored, covered = block.physicalSize, block.logicalRect
    if stored.w > covered.w or stored.h > covered.h:
        return "finer"
    return "coarser" if stored.w < covered.w or stored.h < covered.h else ""


def _check_decodable(file: StoredFile, scene: _Scene) -> None:
    if len(scene.pixels) > 1 or not scene.pixels <= set(_PIXELS):
        raise InputError(f"{file.path} holds {' and '.join(sorted(scene.pixels))} pixels", EXPORT)
    for code in scene.compressions - set(_BEST_RATIOS):
        name = _UNREAD_COMPRESSIONS.get(code, f"number {code}")
        raise InputError(f"{file.path} has a compression that cannot be read: {name}", EXPORT)
    pixels = sum(tile.height * tile.width for tiles in scene.planes.values() for tile in tiles)
    claimed = pixels * np.dtype(scene.pixel[0]).itemsize * scene.pixel[1]
    file.require_plausible(claimed, file.size, max(_BEST_RATIOS[code] for code in scene.compressions))


def _gap(scene: _Scene) -> tuple[str, str] | None:
    """What is missing, and what --allow-gaps does. The library reads what no subblock covers as zeros."""
    expected = math.prod(scene.shape[:-3])
    if len(scene.planes) < expected:
        return f"holds only {len(scene.planes):,} of its {expected:,} planes", "fill in zeros"
    mosaics = set(map(frozenset, scene.planes.values()))
    if not all(_covers(tiles, *scene.spans[-2:]) for tiles in mosaics):
        return "is a mosaic whose tiles leave gaps", "fill in zeros"
    if any(len({tile._replace(number=0) for tile in tiles}) < len(tiles) for tiles in mosaics):
        return "is a mosaic with several tiles in the very same place", "read the top one only"
    return None


def _shortfall(document: ElementTree.Element, scenes: Collection[_Scene]) -> tuple[str, str] | None:
    """Likewise for planes missing at either end, of which only the XML knows. It counts over all scenes."""
    for axis in "TCZ":
        spans = [scene.spans[_DIMENSIONS.index(axis)] for scene in scenes]
        held = max(span.stop for span in spans) - min(span.start for span in spans)
        declared = int(document.findtext(f"Metadata/Information/Image/Size{axis}") or 0)
        if held < declared:
            return f"holds only {held:,} of the {declared:,} planes along {axis}", "read those that are there"
    return None


def _allowed(gap: tuple[str, str] | None, file: StoredFile, allow_gaps: bool) -> tuple[str, ...]:
    """The warning for a gap, if it is not refused."""
    if gap is None:
        return ()
    problem, remedy = gap
    if not allow_gaps:
        raise InputError(f"{file.path} {problem}", Message("Pass {--allow-gaps} to {remedy}", remedy=remedy))
    warning = "{path} {problem}: {--allow-gaps} will {remedy}"
    return (Message(warning, path=file.path, problem=problem, remedy=remedy),)


def _covers(tiles: frozenset[_Tile], rows: range, columns: range) -> bool:
    """A gap would begin in the first row or just below a tile, so only those rows are checked."""
    top, left, height, width, _ = np.array(sorted(tiles, key=lambda tile: tile.x)).T
    for row in {rows.start, *(top + height)} - {rows.stop}:
        crossed = (top <= row) & (row < top + height)
        reached = np.maximum.accumulate([columns.start, *(left + width)[crossed]])
        if (np.append(left[crossed], columns.stop) > reached).any():
            return False
    return True


def _voxels(file: StoredFile, reader: CziReader, scene: _Scene) -> ChunkedVoxels:
    *spans, rows, columns = scene.spans
    largest = max(
        (tile for tiles in scene.planes.values() for tile in tiles), key=lambda t: t.height * t.width
    )
    sides = (
        min(len(rows), max(largest.height, _CHUNK_SIDE)),
        min(len(columns), max(largest.width, _CHUNK_SIDE)),
    )
    chunk_shape = (*[1] * len(spans), *sides, scene.pixel[1])

    def decode(index: Shape) -> np.ndarray:
        plane = {name: span[at] for name, span, at in zip(_DIMENSIONS, spans, index, strict=False)}
        ys, xs = tile_at(index[-3:-1], sides, (len(rows), len(columns)))
        box = (columns[xs.start], rows[ys.start], len(xs), len(ys))
        with file.open():  # libCZI reads from any number of threads
            pixels = reader.read(box, plane, scene.number, pixel_type=min(scene.pixels))
        return pixels[..., ::-1].reshape(*chunk_shape[:-3], *pixels.shape)  # blue is stored first

    return ChunkedVoxels(
        scene.shape, chunk_shape, decode, 4 * math.prod(chunk_shape) * np.dtype(scene.pixel[0]).itemsize
    )


def _metadata(document: ElementTree.Element, scene: _Scene) -> Metadata:
    distances = document.iterfind("Metadata/Scaling/Items/Distance")
    metres = quantities(**{each.get("Id", ""): (each.findtext("Value"), "m") for each in distances})
    steps: dict[str, tuple[Any, str]] = {
        axis: (metres[axis].micrometres, "µm") for axis in "ZYX" if axis in metres
    }
    dimensions = "Metadata/Information/Image/Dimensions"
    steps["T"] = document.findtext(f"{dimensions}/T/Positions/Interval/Increment"), "s"
    if len(times := document.findtext(f"{dimensions}/T/Positions/List/Offsets", "").split()) > 1:
        steps["T"] = (float(times[-1]) - float(times[0])) / (len(times) - 1), "s"

    wanted, is_colour = scene.spans[_DIMENSIONS.index("C")], scene.pixel[1] == 3
    channels = document.findall(f"{dimensions}/Channels/Channel")[wanted.start : wanted.stop]
    names = tuple(channel.get("Name", "") for channel in channels)
    colours = [re.fullmatch("#(?:..)?([0-9A-Fa-f]{6})", each.findtext("Color", "")) for each in channels]
    luts = tuple(colour_ramp(bytes.fromhex(colour[1])) for colour in colours if colour and not is_colour)
    return Metadata(
        spacings(**steps),
        channel_optics=_optics(document, channels),
        channel_names=names if any(names) and len(names) == len(wanted) else (),
        channel_luts=luts if len(luts) == len(wanted) else (),
        photometric=RGB if is_colour else MIN_IS_BLACK,
    )


def _optics(document: ElementTree.Element, channels: list[ElementTree.Element]) -> tuple[Optics, ...]:
    settings = "Metadata/Information/Image/ObjectiveSettings"
    lenses = document.findall("Metadata/Information/Instrument/Objectives/Objective")
    if (used := document.find(f"{settings}/ObjectiveRef")) is not None:
        lenses = [each for each in lenses if each.get("Id") == used.get("Id")]
    lens = lenses[0] if len(lenses) == 1 else ElementTree.Element("Objective")
    index = lens.findtext("ImmersionRefractiveIndex") or document.findtext(f"{settings}/RefractiveIndex")
    aperture, medium = lens.findtext("LensNA"), lens.findtext("Immersion")
    return tuple(
        Optics.stated(aperture, each.findtext("EmissionWavelength"), index, medium) for each in channels
    )
