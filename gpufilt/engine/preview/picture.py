"""Lays out a preview: the sections before and after, their difference, and what the colours mean."""

import itertools
import math
import textwrap
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpufilt.engine.preview import shading
from gpufilt.engine.preview.sections import Sections

GAP, LINE, BAR = 16, 22, 10  # pixels
NARROWEST_COLUMN = 300
BACKGROUND, INK, FAINT_INK = (36, 38, 43), (238, 238, 238), (165, 170, 180)


class _Key(NamedTuple):
    """A bar that says what colours mean."""

    name: str
    colours: np.ndarray
    ends: tuple[float, float]


class _Column(NamedTuple):
    title: str
    panels: list[np.ndarray]  # colours: XY, and then XZ if there is one
    captions: list[str]
    pixels_per_micrometre: float | None  # for a scale bar
    keys: list[_Key]


def draw_preview(before: Sections, after: Sections, title: str, shares_scale: bool = True) -> Image.Image:
    """Only if before and after share their scale do they get one contrast, and on one grid a difference."""
    columns = _columns(before, after, shares_scale and len(before.layers) == len(after.layers))
    column_width = max(NARROWEST_COLUMN, *(column.panels[0].shape[1] for column in columns))
    width = GAP + len(columns) * (column_width + GAP)
    heading = textwrap.wrap(_ascii(title), width // 9, max_lines=3)
    titles_top = GAP + LINE * len(heading) + GAP // 2
    row_tops = [titles_top + LINE]
    for row in itertools.zip_longest(*(column.panels for column in columns), fillvalue=()):
        row_tops.append(row_tops[-1] + max(map(len, row)) + LINE + GAP // 2)
    keys_height = max(len(column.keys) for column in columns) * (BAR + LINE)
    picture = Image.new("RGB", (width, row_tops[-1] + keys_height + GAP), BACKGROUND)

    for index, line in enumerate(heading):
        _write(picture, (GAP, GAP + index * LINE), line, size=15)
    for left, column in zip(itertools.count(GAP, column_width + GAP), columns, strict=False):
        _write(picture, (left, titles_top - 4), column.title, size=19, colour=INK)
        for top, panel, caption in zip(row_tops, column.panels, column.captions, strict=False):
            _paste(picture, (left, top), panel)
            _write(picture, (left, top + len(panel) + 3), caption)
            if column.pixels_per_micrometre:
                corner = left + column_width, top + len(panel) + 3
                _draw_scale_bar(picture, corner, column_width // 4, column.pixels_per_micrometre)
        for top, key in zip(itertools.count(row_tops[-1], BAR + LINE), column.keys, strict=False):
            _draw_key(picture, (left, top), column_width, key)
    if not all(np.isfinite(each).all() for each in (*before.pictures, *after.pictures)):
        _write(picture, (width - GAP, titles_top), "NaN or infinite", colour=shading.NOT_FINITE, anchor="ra")
    return picture


def _columns(before: Sections, after: Sections, shares_scale: bool) -> list[_Column]:
    columns = []
    for title, own, other in ("before", before, after), ("after", after, before):
        layers = shading.layers_of(own, other if shares_scale else None)
        panels = [shading.composite(each, layers) for each in own.pictures]
        keys = [_Key(layer.name, layer.lut.T, layer.contrast) for layer in layers]
        if own.is_rgb:
            keys = [_Key("", np.sum([key.colours for key in keys], axis=0), keys[0].ends)]
        columns.append(_Column(title, panels, _captions(own), own.pixels_per_micrometre, keys))
    if shares_scale and before.info is after.info:
        changes = shading.changes(before, after)
        reaches = shading.reaches(changes, layers, after.is_rgb)
        panels = [shading.difference(change, reaches) for change in changes]
        ramp = shading.signed(np.linspace(-1, 1, 256))[0]
        keys = [_Key(key.name, ramp, (-reach, reach)) for key, reach in zip(keys, reaches, strict=False)]
        columns.append(_Column("after - before", panels, [""] * len(panels), None, keys))
    return columns


def _captions(sections: Sections) -> list[str]:
    layered = "S" if sections.is_rgb else "SC"
    fixed = [axis for axis in sections.info.leading_axes if axis not in layered]
    places = ", ".join(f"{axis.lower()} = {sections.place[axis]}" for axis in fixed)
    unknown = "" if "Z" in sections.info.voxel_size else ", Z spacing unknown"
    return [f"XY at {places}" if places else "XY", f"XZ at y = {sections.place['Y']}{unknown}"]


def _draw_key(picture: Image.Image, corner: tuple[int, int], width: int, key: _Key) -> None:
    left, top = corner
    bar = key.colours[np.linspace(0, len(key.colours) - 1, width).astype(int)]
    _paste(picture, corner, np.repeat(bar[None], BAR, axis=0))
    _write(picture, (left, top + BAR + 3), f"{key.ends[0]:.5g}")
    _write(picture, (left + width // 2, top + BAR + 3), _ascii(key.name)[:24], anchor="ma")
    _write(picture, (left + width, top + BAR + 3), f"{key.ends[1]:.5g}", anchor="ra")


def _paste(picture: Image.Image, corner: tuple[int, int], colours: np.ndarray) -> None:
    picture.paste(Image.fromarray(colours.clip(0, 255).round().astype(np.uint8)), corner)


def _ascii(text: str) -> str:
    """The built-in font has nothing else."""
    return text.encode("ascii", "backslashreplace").decode()


def _draw_scale_bar(
    picture: Image.Image, corner: tuple[int, int], most_pixels: int, pixels_per_um: float
) -> None:
    """It ends at the corner, with its length written before it."""
    longest = most_pixels / pixels_per_um
    decade = 10.0 ** math.floor(math.log10(longest))
    length = max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= longest)
    scale, unit = (1e3, "mm") if length >= 1e3 else (1, "um") if length >= 1 else (1e-3, "nm")
    right, top = corner
    left = right - round(length * pixels_per_um)
    ImageDraw.Draw(picture).rectangle((left, top + 7, right - 1, top + 10), INK)
    _write(picture, (left - 8, top), f"{length / scale:g} {unit}", anchor="ra")


def _write(
    picture: Image.Image,
    place: tuple[int, int],
    text: str,
    size: int = 14,
    colour: tuple[int, int, int] = FAINT_INK,
    anchor: str = "la",
) -> None:
    ImageDraw.Draw(picture).text(place, text, colour, ImageFont.load_default(size), anchor)
