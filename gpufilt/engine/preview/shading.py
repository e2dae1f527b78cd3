"""From the values of sections to colours."""

from typing import NamedTuple

import numpy as np

from gpufilt.engine.preview.sections import Sections
from gpufilt.formats.shared.image import colour_ramp

NOT_FINITE = (255, 0, 255)
# Blue and orange stay apart for readers who confuse red and green.
DIVERGING = np.array([(190, 230, 255), (30, 130, 255), (0, 0, 0), (255, 120, 20), (255, 235, 180)])
_GREY = (255, 255, 255)
_PRIMARIES = (255, 0, 0), (0, 255, 0), (0, 0, 255)
_UNNAMED_CHANNELS = (0, 255, 0), (200, 0, 255), (0, 170, 255), (255, 200, 0), (255, 60, 0), _GREY


class Layer(NamedTuple):
    """How one channel or colour is shown."""

    name: str
    lut: np.ndarray  # 3 x 256
    contrast: tuple[float, float]  # the values at the ends of the LUT


def layers_of(sections: Sections, also_shown: Sections | None = None) -> list[Layer]:
    """Each channel has its own contrast, and the colours of RGB share one. It suits `also_shown` too."""
    metadata, layers = sections.info.metadata, []
    shown = [*sections.pictures, *(also_shown.pictures if also_shown else ())]
    values = np.concatenate([each.reshape(-1, len(sections.layers)) for each in shown])
    for place, number in enumerate(sections.layers):
        contrast = _contrast(values if sections.is_rgb else values[..., place])
        name, lut = "", colour_ramp(_PRIMARIES[place] if sections.is_rgb else _GREY)
        if "C" in sections.info.axes and not sections.is_rgb:
            name = "".join(metadata.channel_names[number : number + 1]) or f"channel {number}"
            lut = colour_ramp(_UNNAMED_CHANNELS[number % len(_UNNAMED_CHANNELS)])
            # Files with no colours of their own often give every channel white.
            if len({each.tobytes() for each in metadata.channel_luts}) > 1 and number < len(
                metadata.channel_luts
            ):
                lut = metadata.channel_luts[number]
        layers.append(Layer(name, lut, contrast))
    return layers


def composite(values: np.ndarray, layers: list[Layer]) -> np.ndarray:
    """The layers' colours, added up."""
    colours = np.zeros((*values.shape[:2], 3))
    for place, layer in enumerate(layers):
        low, high = layer.contrast
        with np.errstate(all="ignore"):
            levels = np.nan_to_num(255 * (values[..., place] - low) / (high - low))
        colours += layer.lut.T[levels.clip(0, 255).round().astype(int)]
    return _marked(colours, values)


def changes(before: Sections, after: Sections) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        return [new - old for old, new in zip(before.pictures, after.pictures, strict=True)]


def reaches(changes: list[np.ndarray], layers: list[Layer], is_rgb: bool) -> list[float]:
    """For each layer, the difference that gets the brightest colour. Most are small beside the contrast."""
    sizes = np.abs(np.concatenate([each.reshape(-1, len(layers)) for each in changes]))
    found = []
    for place, layer in enumerate(layers):
        own, (low, high) = sizes if is_rgb else sizes[:, place], layer.contrast
        changed = own[np.isfinite(own) & (own > 0)]
        usual = np.quantile(changed, 0.98, method="nearest") if changed.size else np.inf
        found.append(min(float(usual), high / 2 - low / 2))
    return found


def difference(change: np.ndarray, reaches: list[float]) -> np.ndarray:
    """Of the layer that changed most."""
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(change / reaches)
    return _marked(
        signed(np.take_along_axis(shares, np.abs(shares).argmax(axis=-1, keepdims=True), -1)), change
    )


def signed(shares: np.ndarray) -> np.ndarray:
    """The colours of differences from -1 to 1."""
    stops = np.linspace(-1, 1, len(DIVERGING))
    return np.dstack([np.interp(shares, stops, primary) for primary in DIVERGING.T])


def _marked(colours: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values).all(axis=-1, keepdims=True), colours, NOT_FINITE)


def _contrast(values: np.ndarray) -> tuple[float, float]:
    """The values shown as darkest and brightest. A few hot pixels must not leave all the rest black."""
    finite = values[np.isfinite(values)]
    for outliers in (0.002, 0) if finite.size else ():
        low, high = np.quantile(finite, (outliers, 1 - outliers), method="nearest")
        if low < high:
            return float(low), float(high)
    flat = float(finite[0]) if finite.size else 0.0
    return flat - max(1, abs(flat)), flat + max(1, abs(flat))
