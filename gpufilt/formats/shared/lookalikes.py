"""A file that differs from the one before only in its voxels is not parsed again.

Slices, parts and a batch's inputs often do, and parsing a small one takes longer than filtering it.
"""

from dataclasses import replace
from typing import NamedTuple

from gpufilt.formats.shared.image import ImageInfo, ReadOptions
from gpufilt.formats.shared.stored import StoredFile
from gpufilt.formats.shared.voxels import RawVoxels, StoredImage

_MOST_PARTS, _MOST_BYTES = 16, 1 << 20  # that are compared


class _Model(NamedTuple):
    file: StoredFile
    options: ReadOptions
    info: ImageInfo
    voxels: RawVoxels
    parts: list[range]  # of the file, that are not voxels
    content: list[bytes]  # of those


def remember(file: StoredFile, image: StoredImage, options: ReadOptions) -> None:
    """For a format whose reader looks at no other file, and at no voxel."""
    info, voxels = image
    names_file = any(file.path.name in text for text in (*info.notes, *info.warnings))
    if not isinstance(voxels, RawVoxels) or info.files != (file.path,) or len(info.series) > 1 or names_file:
        return
    parts = voxels.other_bytes()
    if len(parts) <= _MOST_PARTS and sum(map(len, parts)) <= _MOST_BYTES:
        options.last_read.model = _Model(file, options, info, voxels, parts, _content(file, parts))


def read_like_last(file: StoredFile, options: ReadOptions) -> StoredImage | None:
    """None unless it is like the one that was remembered."""
    model: _Model | None = options.last_read.model
    if not model or (model.file.size, model.file.path.suffix) != (file.size, file.path.suffix):
        return None
    if model.options != options or model.content != _content(file, model.parts):
        return None
    return StoredImage(
        replace(model.info, name=str(file.path), files=(file.path,)), model.voxels.in_file(file)
    )


def _content(file: StoredFile, parts: list[range]) -> list[bytes]:
    content = []
    with file.open() as handle:
        for part in parts:
            if part.start:
                handle.seek(part.start)
            content.append(file.read_next(handle, len(part)))
    return content
