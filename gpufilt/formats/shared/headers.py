"""Lets the images of one file share one reading of its headers.

Listing a plate's 5,000 fields again for each of them would take time that grows with their square.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

Parsed = TypeVar("Parsed")
_MOST_KEPT = 32  # files, each of which may stay open


class Headers:
    """By default nothing is kept."""

    @contextmanager
    def of(self, file: Path | str, parse: Callable[[ExitStack], Parsed]) -> Iterator[Parsed]:
        """What `parse` makes of the file, for whichever series. It leaves what it opens on the stack."""
        with ExitStack() as closing:
            yield parse(closing)

    def parsed(self, file: Path | str, parse: Callable[[], Parsed]) -> Parsed:
        """Likewise, where nothing stays open."""
        with self.of(file, lambda closing: parse()) as parsed:
            return parsed

    def kind_of(self, folder: Path, recognise: Callable[[Path], Parsed]) -> Parsed:
        """What a folder is, which may take a look at all its files."""
        return recognise(folder)

    def close(self) -> None:
        """No other series will be read."""


class LastRead:
    """Holds what `lookalikes.py` remembers of the file before, for a batch or for an input's files."""

    raw_model: Any = None
    compressed_model: Any = None

    def __reduce__(self) -> tuple[type["LastRead"], tuple[()]]:
        return LastRead, ()


class KeptHeaders(Headers):
    """Keeps those of one input, or of its first parts, until it is closed."""

    def __init__(self, names: Sequence[str]) -> None:
        self._wanted = set(map(Path, names[:_MOST_KEPT]))
        self._closing = ExitStack()
        self._kept: dict[Path, Any] = {}
        self._kinds: dict[Path, Any] = {}

    @contextmanager
    def of(self, file: Path | str, parse: Callable[[ExitStack], Parsed]) -> Iterator[Parsed]:
        if (path := Path(file)) not in self._wanted:  # such as one of a folder's slices
            with super().of(file, parse) as parsed:
                yield parsed
            return
        if path not in self._kept:
            self._kept[path] = parse(self._closing)
        yield self._kept[path]

    def kind_of(self, folder: Path, recognise: Callable[[Path], Parsed]) -> Parsed:
        if folder not in self._kinds:
            self._kinds[folder] = recognise(folder)
        return self._kinds[folder]

    def close(self) -> None:
        self._wanted.clear()
        self._kept.clear()
        self._closing.close()

    def __reduce__(self) -> tuple[type[Headers], tuple[()]]:
        return Headers, ()  # a cluster's worker opens the file for itself
