"""Lines that fit their terminal, or 80 columns in a file. No word is ever broken."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import TextIO

Rows = list[tuple[str, str]]
"""Labels, each with its text."""

_USUAL_WIDTH = 80


def width_of(stream: TextIO | None) -> int:
    with contextlib.suppress(KeyError, ValueError):
        return int(os.environ["COLUMNS"]) or _USUAL_WIDTH
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH  # type: ignore[union-attr]
    return _USUAL_WIDTH


def wrapped(lead: str, text: str, width: int) -> list[str]:
    """The text after `lead`, going on below its own start. A list is broken after its commas."""
    room = width - len(lead)
    if len(text) <= room:
        return [(lead + text).rstrip()]
    lines: list[str] = []
    for piece in _pieces(text, room):
        if lines and len(f"{lines[-1]} {piece}") <= room:
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    if room < len(lines[0]) <= width and lead.strip():
        lines.insert(0, "")
    # A long path gives up its indent, so as to fit.
    indented = [" " * min(len(lead), width - len(line)) + line for line in lines]
    return [(lead + lines[0]).rstrip(), *indented[1:]] if lead.strip() else indented


def _pieces(text: str, room: int) -> Iterable[str]:
    for item in re.split("(?<=[,;:]) ", text):
        yield from [item] if len(item) <= room // 2 else item.split(" ")


def label(text: str) -> str:
    """The lead of a row."""
    return f"{text:<11} "
