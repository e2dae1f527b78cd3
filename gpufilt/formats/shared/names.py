"""What names say: patterns and numbers."""

import os
import re
from pathlib import Path

from gpufilt.formats.shared.urls import is_url

FILE_MANAGER_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
NUMBERS = re.compile("([0-9]+)")


def is_pattern(name: str) -> bool:
    return ("*" in name or "?" in name or "[" in name) and not os.path.lexists(name) and not is_url(name)


def pattern_folder(pattern: str) -> Path:
    """The deepest folder of a pattern that has no wildcard."""
    return next(folder for folder in Path(pattern).parents if not is_pattern(str(folder)))


def split_numbers(text: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The words of a name, in lower case, and the numbers between them."""
    parts = NUMBERS.split(text.lower())
    return tuple(parts[::2]), tuple(map(int, parts[1::2]))
