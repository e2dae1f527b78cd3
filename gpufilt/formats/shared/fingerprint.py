"""A quick digest of an input's content, which tells two inputs apart without reading either whole.

Names and times play no part, so a copy has the fingerprint of its original. It is no checksum: a change in
a part that is not sampled goes unseen.
"""

import contextlib
import hashlib
import io
import os
import stat
from collections.abc import Iterator, Sequence

from gpufilt.formats.shared.names import FILE_MANAGER_LITTER

_PIECES = 32  # are read in all
_PIECE_BYTES = 8192
_MOST_READ_WHOLE = 4 << 20  # bytes, for which one read takes less time than a call for each piece
_MEMBERS = 4  # of a folder's are looked at
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall in step with no size of plane


def fingerprint(paths: Sequence[str | os.PathLike[str]]) -> str:
    """Of the files or folders that make up one input. What cannot be read counts as empty."""
    samples = _samples_of_all([os.fspath(path) for path in paths], _PIECES)
    return hashlib.sha256(b"".join(samples)).hexdigest()[:16]


def _samples_of_all(paths: list[str], pieces: int) -> Iterator[bytes]:
    """From the first, the last and a few between them."""
    yield f"{len(paths)} members".encode()
    count = min(len(paths), _MEMBERS, pieces)
    for number in range(count):
        place = number * (len(paths) - 1) // (count - 1) if count > 1 else len(paths) // 2
        with contextlib.suppress(OSError):
            yield from _samples_of(paths[place], max(1, pieces // count))


def _samples_of(path: str, pieces: int) -> Iterator[bytes]:
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(status.st_mode):
        members = [each.path for each in os.scandir(path) if each.name not in FILE_MANAGER_LITTER]
        yield from _samples_of_all(sorted(members), pieces)
    elif stat.S_ISREG(status.st_mode):  # reading a pipe would use it up
        yield f"{status.st_size} bytes".encode()
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            is_small = status.st_size <= _MOST_READ_WHOLE * pieces // _PIECES
            content = io.BytesIO(file.read(status.st_size)) if is_small else file
            for start in _piece_starts(status.st_size, pieces):
                content.seek(start)
                yield content.read(_PIECE_BYTES)


def _piece_starts(size: int, pieces: int) -> Sequence[int]:
    if size <= pieces * _PIECE_BYTES:
        return range(0, size, _PIECE_BYTES)
    last = size - _PIECE_BYTES
    return sorted(int((0.5 + number * _GOLDEN_RATIO) % 1 * last) for number in range(pieces))
