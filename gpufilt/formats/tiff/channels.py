"""Channels' names and optics, for which a plain or an ImageJ TIFF has no field of its own."""

import json
from contextlib import suppress
from dataclasses import replace

from gpufilt.core.optics import Optics
from gpufilt.formats.shared.image import ImageInfo, Metadata
from gpufilt.formats.shared.provenance import packed, unpacked

CHANNELS_KEY = "gpufilt_channels"


def channel_keys(info: ImageInfo, are_names_held: bool) -> dict[str, str]:
    """For the file's header. Empty if there is nothing to add."""
    names = () if are_names_held else info.metadata.channel_names
    if not (any(names) or info.optics):
        return {}
    return {CHANNELS_KEY: packed(json.dumps({"names": names, "optics": info.optics}))}


def with_channels(metadata: Metadata, value: object, count: int) -> Metadata:
    """With what that key says of so many channels. A spoilt one is no reason to refuse an image."""
    with suppress(ValueError, TypeError, LookupError):
        stated = json.loads(unpacked(value))
        names = tuple(map(str, stated["names"])) if len(stated["names"]) == count else ()
        optics = tuple(Optics.stated(*each) for each in stated["optics"])
        return replace(metadata, channel_names=metadata.channel_names or names, channel_optics=optics)
    return metadata
