"""Outputs that appear whole or not at all."""

import errno
import hashlib
import itertools
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpufilt.errors import OutputError
from gpufilt.formats.shared.bulk import BulkFile
from gpufilt.formats.shared.names import FILE_MANAGER_LITTER

_HINTS = {
    errno.ENOSPC: "Free some space, or write to another disk",
    errno.EDQUOT: "Free some space, or write to another disk",
    errno.EFBIG: "Write a folder of slices, or write to another disk",
    errno.ENAMETOOLONG: "Choose a shorter name",
    errno.EINVAL: "Choose a shorter name, with no character that its file system forbids",
}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's failures into an OutputError that names the output."""
    try:
        yield
    except OSError as error:
        hint = _HINTS.get(error.errno or 0, "Choose a place that you can write to")
        if sys.platform == "win32" and isinstance(error, PermissionError) and os.path.lexists(path):
            hint = "If it is open in another program, close it there. If it is read-only, choose another name"
        raise OutputError(f"{path} cannot be written: {error.strerror or error}", hint) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes `path`'s place on a clean exit. Makes parent folders; raises OutputError."""
    with writing(path), _beside(path) as (place, temporary):
        file = BulkFile(temporary, will_be_flushed=(replaces := place.exists()))
        try:
            if replaces:
                _inherit_access(temporary, place)
            yield file
            file.flush()
            if place.exists():  # a crash must not trade the earlier output for unwritten blocks
                os.fsync(file.fileno())
            file.close()
            temporary.replace(place)
        except BaseException:
            with suppress(OSError):  # on a full disk, closing fails too
                file.close()
            raise


def replaced_members(path: Path, what: str, example: str) -> list[Path]:
    """What would be lost if `what`, such as "a Zarr", took that place. Raises OutputError if it cannot."""
    if not path.exists():
        return []
    if not path.is_dir():
        raise OutputError(f"{path} is a file, and cannot be replaced by {what}", "Choose another name")
    # Not samefile and ismount: they trust file numbers, which are all 0 on WebDAV and sshfs.
    place, working = (Path(os.path.realpath(folder)) for folder in (path, os.curdir))
    if place in (working, place.parent) or place.stat().st_dev != place.parent.stat().st_dev:
        raise OutputError(
            f"{path} is the working folder or a mount point, and cannot be replaced by {what}",
            f"Name {what} inside it, such as {path / example}, or use -d for a batch",
        )
    return sorted(member for member in path.iterdir() if member.name not in FILE_MANAGER_LITTER)


@contextmanager
def atomic_folder(
    path: Path, check_replaceable: Callable[[Path], None], kept: Path | None = None
) -> Iterator[Path]:
    """A folder that takes `path`'s place on a clean exit.

    If something is there by then, `check_replaceable` raises or lets it be deleted. The folder `kept`
    serves in place of a new one, with whatever it holds, and is not removed by a failure.
    """
    with writing(path), _beside(path) as (place, temporary):
        temporary = kept or temporary
        temporary.mkdir(exist_ok=bool(kept))
        _inherit_access(temporary, place)
        yield temporary
        try:
            temporary.rename(place)  # succeeds only onto nothing, or onto an empty folder
        except OSError:
            if not place.is_dir():
                raise
            check_replaceable(place)
            _replace_folder(place, temporary)


def _replace_folder(place: Path, new: Path) -> None:
    for member in new.rglob("*"):
        if member.is_file():
            with member.open("r+b") as file:
                os.fsync(file.fileno())
        _inherit_access(member, place / member.relative_to(new))
    old = hidden_beside(place, "old")
    try:
        place.rename(old)
        new.rename(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(old, ignore_errors=True)


def _inherit_access(new: Path, old: Path) -> None:
    """Give `new` the group and mode of what it replaces, if anything, as far as the system allows."""
    if sys.platform != "win32" and old.exists() and old.is_dir() == new.is_dir():
        status = old.stat()
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
        with suppress(OSError):
            new.chmod(status.st_mode | (stat.S_IRWXU if new.is_dir() else 0))  # a folder is yet to be filled


def _check_not_in_use(place: Path) -> None:
    """Windows replaces nothing that is open or read-only. These two attempts tell, and change nothing."""
    for path in filter(Path.is_file, (place, *place.rglob("*"))):
        path.open("r+b").close()
        path.rename(path)


@contextmanager
def _beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """The place that `path` leads to and an unused name beside it, of which a failure leaves nothing."""
    place = Path(os.path.realpath(path))  # a link stays a link, to the new output
    if sys.platform == "win32":
        _check_not_in_use(place)
    temporary = hidden_beside(place, "partial")
    new_folders = _missing_folders(place)
    try:
        if new_folders:
            place.parent.mkdir(parents=True, exist_ok=True)
        yield place, temporary
    except BaseException:
        with suppress(OSError):
            if temporary.is_dir():
                shutil.rmtree(temporary)
            else:
                temporary.unlink()
        _remove_if_empty(new_folders)
        raise


@contextmanager
def scratch_folder(path: Path, is_locked: bool = False) -> Iterator[Path]:
    """A hidden folder beside an output, which is removed however the job ends.

    If the output `is_locked`, no other run can be at work there, so the folder of a killed one is replaced.
    """
    place = Path(os.path.realpath(path))
    folder = hidden_beside(place, "kept", lasting_token(place) if is_locked else None)
    new_folders = _missing_folders(place)
    try:
        with writing(path):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        yield folder
    finally:
        with suppress(OSError):  # renamed, it gets no more files from blocks that are still under way
            folder = folder.rename(hidden_beside(place, "old"))
        shutil.rmtree(folder, ignore_errors=True)
        _remove_if_empty(new_folders)


def _missing_folders(place: Path) -> list[Path]:
    return list(itertools.takewhile(lambda folder: not folder.exists(), place.parents))


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):  # an output may be in it by now
            folder.rmdir()


def lasting_token(place: Path) -> str:
    """For a hidden name that a later run with the same output finds again."""
    return hashlib.sha256(os.fsencode(place.name)).hexdigest()[:12]


def hidden_beside(place: Path, ending: str, token: str | None = None) -> Path:
    """Hidden, with no image suffix, and short enough however long the final name is."""
    return place.with_name(f".{place.name[:40]}.{token or os.urandom(6).hex()}.{ending}")
