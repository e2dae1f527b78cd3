"""Draws a preview: the sections before and after, and their difference, on one contrast."""

import math
import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpufilt.engine.preview.sections import Sections

COLUMNS = ("before", "after", "after - before")
GAP, LINE, BAR = 16, 22, 10  # pixels
NARROWEST_COLUMN = 300
BACKGROUND, INK, FAINT_INK = (36, 38, 43), (238, 238, 238), (165, 170, 180)
NOT_FINITE = (255, 0, 255)
# Blue and orange stay apart for readers who confuse red and green.
DIVERGING = np.array([(190, 230, 255), (30, 130, 255), (0, 0, 0), (255, 120, 20), (255, 235, 180)])


def draw_preview(sections: Sections, title: str) -> Image.Image:
    rows = [(_xy_caption(sections), sections.xy)]
    if sections.info.size("Z") > 1:
        unknown = "" if "Z" in sections.info.voxel_size else ", Z spacing unknown"
        rows.append((f"XZ at y = {sections.middle_y}{unknown}", sections.xz))
    low, high = _contrast(np.concatenate([section.ravel() for _, section in rows]))
    reach = high / 2 - low / 2

    column = max(sections.xy.shape[2], NARROWEST_COLUMN)
    lefts = [GAP + index * (column + GAP) for index in range(len(COLUMNS))]
    width = lefts[-1] + column + GAP
    # The built-in font has ASCII only.
    heading = textwrap.wrap(title.encode("ascii", "backslashreplace").decode(), width // 9, max_lines=3)
    top = GAP + LINE * len(heading) + GAP // 2
    height = top + LINE + sum(section.shape[1] + LINE + GAP // 2 for _, section in rows) + BAR + LINE + GAP
    picture = Image.new("RGB", (width, height), BACKGROUND)

    for index, line in enumerate(heading):
        _write(picture, (GAP, GAP + index * LINE), line, size=15, colour=FAINT_INK)
    for left, name in zip(lefts, COLUMNS, strict=True):
        _write(picture, (left, top - 4), name, size=19, colour=INK)
    top += LINE
    for caption, (before, after) in rows:
        with np.errstate(all="ignore"):
            panels = _grey(before, low, high), _grey(after, low, high), _signed(_change(before, after), reach)
        for left, panel in zip(lefts, panels, strict=True):
            picture.paste(panel, (left, top))
        top += len(before)
        _write(picture, (GAP, top + 3), caption)
        if sections.pixels_per_micrometre:
            _draw_scale_bar(picture, (lefts[1], top + 3), column, sections.pixels_per_micrometre)
        top += LINE + GAP // 2

    ramp = np.broadcast_to(np.linspace(0, 1, column)[:, None], (BAR, column, 1))
    greys, changes = _grey(ramp, 0, 1), _signed(2 * ramp - 1, 1)
    for left, bar, ends in zip(
        lefts, (greys, greys, changes), [(low, high)] * 2 + [(-reach, reach)], strict=True
    ):
        picture.paste(bar, (left, top))
        _write(picture, (left, top + BAR + 3), f"{ends[0]:.5g}")
        _write(picture, (left + column, top + BAR + 3), f"{ends[1]:.5g}", anchor="ra")
    if not all(np.isfinite(section).all() for _, section in rows):
        place = lefts[0] + column // 2, top + BAR + 3
        _write(picture, place, "NaN or infinite", colour=NOT_FINITE, anchor="ma")
    return picture


def _xy_caption(sections: Sections) -> str:
    places = [
        f"{axis.lower()} = {sections.middle_z if axis == 'Z' else 0}"
        for axis in sections.info.leading_axes.replace("S", "")
    ]
    return f"XY at {', '.join(places)}" if places else "XY"


def _contrast(values: np.ndarray) -> tuple[float, float]:
    """The values shown as black and white. A few hot pixels must not leave all the rest black."""
    finite = values[np.isfinite(values)]
    for outliers in (0.002, 0) if finite.size else ():
        low, high = np.quantile(finite, (outliers, 1 - outliers), method="nearest")
        if low < high:
            return float(low), float(high)
    flat = float(finite[0]) if finite.size else 0.0
    return flat - max(1, abs(flat)), flat + max(1, abs(flat))


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Of the colour that changed most."""
    change = after - before
    return np.take_along_axis(change, np.abs(change).argmax(axis=-1, keepdims=True), axis=-1)


def _grey(values: np.ndarray, low: float, high: float) -> Image.Image:
    levels = 255 * (values - low) / (high - low)
    return _panel(np.broadcast_to(levels, (*values.shape[:2], 3)), values)


def _signed(values: np.ndarray, reach: float) -> Image.Image:
    stops = np.linspace(-reach, reach, len(DIVERGING))
    return _panel(np.dstack([np.interp(values, stops, primary) for primary in DIVERGING.T]), values)


def _panel(levels: np.ndarray, values: np.ndarray) -> Image.Image:
    shown = np.where(np.isfinite(values).all(axis=-1, keepdims=True), np.nan_to_num(levels), NOT_FINITE)
    return Image.fromarray(shown.clip(0, 255).round().astype(np.uint8))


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
