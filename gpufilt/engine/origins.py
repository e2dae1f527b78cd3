"""An output that is named after its input remembers which input that was, by digests and not by name."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from gpufilt import formats
from gpufilt.errors import GpufiltError
from gpufilt.formats import Destination, Metadata, ReadOptions, Url
from gpufilt.recipes.history import Origin


def origin_of(names: Sequence[str], dataset: str | None, output: Path | Url) -> Origin:
    """`names` are one input, or the parts of one.

    The place is relative to the output, so that a project may move as a whole.
    """
    ends = names[0], *names[1:][-1:]  # there may be thousands
    places = [_place(name, output) for name in ends]
    contents = [formats.input_fingerprint(name) for name in ends]
    # Short, since they only have to tell a few inputs of one name apart.
    return Origin(_digest([*places, dataset or ""])[:8], _digest([*contents, dataset or ""])[:16])


def existing_metadata(destination: Destination) -> Metadata:
    """Of the output that is there already. Empty if it cannot be read."""
    with (
        contextlib.suppress(GpufiltError),
        formats.open_source(destination.path, ReadOptions(wants_result=True)) as existing,
    ):
        return existing.info.metadata
    return Metadata()


def _place(name: str, output: Path | Url) -> str:
    if "://" in name:
        return name
    place = os.path.realpath(name)
    if isinstance(output, Url):
        return place
    with contextlib.suppress(ValueError):  # on Windows, they may lie on different drives
        place = os.path.relpath(place, os.path.realpath(output.parent))
    return place.replace(os.sep, "/")


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()
