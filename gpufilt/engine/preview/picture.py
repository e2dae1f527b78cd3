"""Lays out a preview: the sections before and after, their difference, and what the colours mean."""

import math
import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpufilt.engine.preview import shading
from gpufilt.engine.preview.sections import Sections

COLUMNS = ("before", "after", "after - before")
GAP, LINE, BAR = 16, 22, 10  # pixels
NARROWEST_COLUMN = 300
BACKGROUND, INK, FAINT_INK = (36, 38, 43), (238, 238, 238), (165, 170, 180)


def draw_preview(sections: Sections, title: str, shares_scale: bool = True) -> Image.Image:
    """Only if before and after share their scale do they get one contrast, and a difference."""
    rows = [(_xy_caption(sections), sections.xy)]
    if sections.has_xz:
        unknown = "" if "Z" in sections.info.voxel_size else ", Z spacing unknown"
        rows.append((f"XZ at y = {sections.place['Y']}{unknown}", sections.xz))
    layers = shading.layers_of(sections, shares_scale)
    keys = [layers] if sections.is_rgb else [[layer] for layer in layers]

    column = max(sections.xy.shape[2], NARROWEST_COLUMN)
    lefts = [GAP + index * (column + GAP) for index in range(2 + shares_scale)]
    width = lefts[-1] + column + GAP
    heading = textwrap.wrap(_ascii(title), width // 9, max_lines=3)
    top = GAP + LINE * len(heading) + GAP // 2
    height = top + LINE + sum(section.shape[1] + LINE + GAP // 2 for _, section in rows)
    picture = Image.new("RGB", (width, height + len(keys) * (BAR + LINE) + GAP), BACKGROUND)

    for index, line in enumerate(heading):
        _write(picture, (GAP, GAP + index * LINE), line, size=15, colour=FAINT_INK)
    for left, name in zip(lefts, COLUMNS, strict=False):
        _write(picture, (left, top - 4), name, size=19, colour=INK)
    top += LINE
    for caption, (before, after) in rows:
        panels = shading.composite(before, layers, 0), shading.composite(after, layers, 1)
        for left, panel in zip(lefts, (*panels, shading.difference(before, after, layers)), strict=False):
            _paste(picture, (left, top), panel)
        top += len(before)
        _write(picture, (GAP, top + 3), caption)
        if sections.pixels_per_micrometre:
            _draw_scale_bar(picture, (lefts[1], top + 3), column, sections.pixels_per_micrometre)
        top += LINE + GAP // 2
    if not all(np.isfinite(section).all() for _, section in rows):
        _write(
            picture, (width - GAP, top - LINE - 5), "NaN or infinite", colour=shading.NOT_FINITE, anchor="ra"
        )
    for index, key in enumerate(keys):
        _draw_key(picture, lefts, top + index * (BAR + LINE), column, key)
    return picture


def _draw_key(
    picture: Image.Image, lefts: list[int], top: int, column: int, layers: list[shading.Layer]
) -> None:
    """A bar under each column, for layers that share their contrast."""
    levels = np.linspace(0, 1, column)[None, :]
    ramp = sum(layer.lut.T[(255 * levels).astype(int)].astype(int) for layer in layers)
    (name, _, ranges), reach = layers[0], layers[0].reach
    bars = ramp, ramp, shading.signed(2 * levels - 1)
    for left, bar, (low, high) in zip(lefts, bars, (*ranges, (-reach, reach)), strict=False):
        _paste(picture, (left, top), np.repeat(bar, BAR, axis=0))
        _write(picture, (left, top + BAR + 3), f"{low:.5g}")
        _write(picture, (left + column // 2, top + BAR + 3), _ascii(name)[:24], anchor="ma")
        _write(picture, (left + column, top + BAR + 3), f"{high:.5g}", anchor="ra")


def _xy_caption(sections: Sections) -> str:
    fixed = sections.info.leading_axes.replace("S", "").replace("C" * (not sections.is_rgb), "")
    places = ", ".join(f"{axis.lower()} = {sections.place[axis]}" for axis in fixed)
    return f"XY at {places}" if places else "XY"


def _paste(picture: Image.Image, corner: tuple[int, int], colours: np.ndarray) -> None:
    picture.paste(Image.fromarray(colours.clip(0, 255).round().astype(np.uint8)), corner)


def _ascii(text: str) -> str:
    """The built-in font has nothing else."""
    return text.encode("ascii", "backslashreplace").decode()


def _draw_scale_bar(picture: Image.Image, corner: tuple[int, int], column: int, pixels_per_um: float) -> None:
    longest = column / 3 / pixels_per_um
    decade = 10.0 ** math.floor(math.log10(longest))
    length = max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= longest)
    scale, unit = (1e3, "mm") if length >= 1e3 else (1, "um") if length >= 1 else (1e-3, "nm")
    left, top = corner
    right = left + round(length * pixels_per_um)
    ImageDraw.Draw(picture).rectangle((left, top + 7, right - 1, top + 10), INK)
    _write(picture, (right + 8, top), f"{length / scale:g} {unit}")


def _write(
    picture: Image.Image,
    place: tuple[int, int],
    text: str,
    size: int = 14,
    colour: tuple[int, int, int] = FAINT_INK,
    anchor: str = "la",
) -> None:
    ImageDraw.Draw(picture).text(place, text, colour, ImageFont.load_default(size), anchor)
