"""The texts that gpufilt leaves in a header which has room for them, each as one line."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from gpufilt.core.optics import Optics
from gpufilt.formats.shared.image import ImageInfo, WriteOptions
from gpufilt.formats.shared.provenance import HISTORY_KEY, packed, unpacked
from gpufilt.formats.shared.sink import printable

KEYS = HISTORY_KEY, "gpufilt_channels", "gpufilt_optics"


def notes_of(info: ImageInfo, options: WriteOptions) -> dict[str, str]:
    names = "\n".join(map(printable, info.metadata.channel_names))
    texts = options.history, names, json.dumps(info.optics) if info.optics else ""
    return {key: packed(text) for key, text in zip(KEYS, texts, strict=True) if text}


def with_notes(info: ImageInfo, notes: Mapping[str, str]) -> ImageInfo:
    """Names no longer apply once another program has changed the number of channels."""
    history, joined, stated = (unpacked(notes.get(key)) for key in KEYS)
    names = tuple(joined.split("\n")) if joined and joined.count("\n") + 1 == info.size("C") else ()
    metadata = replace(info.metadata, history=history, channel_names=names)
    with suppress(ValueError, TypeError):  # a spoilt note is no reason to refuse an image
        metadata = replace(
            metadata, channel_optics=tuple(Optics.stated(*each) for each in json.loads(stated))
        )
    return replace(info, metadata=metadata)
