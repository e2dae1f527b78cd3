"""Where each input's result goes, decided from names alone."""

import functools
import hashlib
import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpufilt.errors import OptionError, OutputError
from gpufilt.formats.registry import (
    REMOTE_ZARR,
    WRITTEN,
    Format,
    Slice,
    file_format,
    folder_format,
    named_format,
    split_suffix,
)
from gpufilt.formats.shared.fingerprint import fingerprint
from gpufilt.formats.shared.image import WriteOptions, ZarrOptions
from gpufilt.formats.shared.names import FILE_MANAGER_LITTER, is_pattern, pattern_folder
from gpufilt.formats.shared.urls import Url, is_url
from gpufilt.formats.slices.listing import list_slices, would_be_listed
from gpufilt.messages import Message, mention

_NEVER_WRITTEN = "An input is never written to: choose another output"


@dataclass(frozen=True)
class Destination:
    """The place of one output."""

    path: Path | Url  # only a Zarr can be on a server
    is_slices: bool  # a folder with a file for each plane
    format: Format | None  # None for slices that follow the input's format

    @property
    def is_shared(self) -> bool:
        """Whether several machines can write it side by side."""
        return self.format is not None and self.format.is_shared

    @property
    def holds_one_plane(self) -> bool:
        return not self.is_slices and self.format is WRITTEN["png"]

    @property
    def local_path(self) -> Path:
        """Beside which a job's hidden files go. For an output on a server, that is in the working folder."""
        if isinstance(self.path, Path):
            return self.path
        return Path(f"{self.path.name}.{_digest(str(self.path))}")

    @property
    def axis_order(self) -> str:
        """For `Source.in_order`."""
        return self.format.axis_order if self.format else ""

    def of_series(self, index: int, count: int) -> "Destination":
        """For one of the input's `count` images: NAME_s07.ome.tif."""
        stem = self.path.name if self.is_slices else split_suffix(self.path.name)[0]
        name = f"{stem}_s{index:0{len(str(count - 1))}}{self.path.name.removeprefix(stem)}"
        return replace(self, path=self.path.with_name(name))

    def for_stack(self, keeps_format: bool) -> "Destination":
        """For a batch's result of several planes, where this holds one: a folder of slices, or a TIFF."""
        if keeps_format:
            return Destination(self.local_path.with_suffix(""), True, self.format)
        return Destination(self.local_path.with_suffix(".tif"), False, WRITTEN["tif"])

    def is_named_after(self, input: str) -> bool:
        return split_suffix(self.path.name)[0] == split_suffix(_own_name(input))[0]

    def exists(self) -> bool:
        """Whether --skip-existing skips this output."""
        if isinstance(self.path, Url):
            return REMOTE_ZARR.load("zarr.upload:is_image", self.path, OutputError)(self.path)
        with suppress(OSError):
            if self.is_slices or self.is_shared:
                return any(member.name not in FILE_MANAGER_LITTER for member in self.path.iterdir())
            return self.path.is_file()
        return False


def locate_outputs(
    names: Sequence[str], options: WriteOptions, also_read: Sequence[Path | Url] = (), is_joined: bool = False
) -> list[Destination]:
    """One for each input, without opening any. `also_read` are other files to protect, such as a mask.

    A folder `is_joined` if it holds an image's parts, not its slices. A batch writes that as one file.

    Raises OptionError for options that contradict each other (neither or both of -o and -d, several inputs
    with -o, two inputs that would share an output) and OutputError if an output is one of the inputs.
    """
    _check_choices(options)
    format = WRITTEN.get(options.format)
    if options.output and options.out_dir:
        raise OptionError(
            Message("{-o} and {-d} cannot be combined"),
            Message("Use {-o} for one output, or {-d} for a batch"),
        )
    if options.output:
        if len(names) > 1:
            raise OptionError(
                Message("{-o} names one output, but there are {count} inputs", count=len(names)),
                Message(
                    "Use {-d:DIR} to filter each on its own, {--join:T} to put them end to end, "
                    "or their folder or a pattern in quotes to filter slices as one volume"
                ),
            )
        destinations = [(_remote if is_url(options.output) else _named)(options.output, format)]
    elif options.out_dir and is_url(options.out_dir):
        folder = Url.parse(options.out_dir)
        own = (_in_batch(name, Path(), format, is_joined) for name in names)
        destinations = [_remote(str(folder / each.path.name), each.format) for each in own]
    elif options.out_dir:
        destinations = [_in_batch(name, Path(options.out_dir), format, is_joined) for name in names]
    else:
        raise OptionError("No output is named", Message("Pass {-o:PATH}, or {-d:DIR} for a batch"))

    written = destinations[0].format if options.output else format
    if problem := compression_problem(written, options.compression):
        raise OptionError(problem, Message("Leave out {--compression}, or write TIFF"))
    if options.zarr != ZarrOptions() and (other := next((d for d in destinations if not d.is_shared), None)):
        raise OptionError(
            Message(
                "{--levels}, {--chunks}, {--shards} and {--ngff} are for a Zarr, not {path}", path=other.path
            ),
            Message("End the name in .zarr, or pass {--format:zarr}"),
        )

    owners: dict[Path | Url, str] = {}
    patterns = list(filter(is_pattern, names))
    read = [*also_read, *map(path_or_url, names)]
    inputs = _Inputs(read, (path for name in names for path in _slices_of(name)))
    urls = [each for each in read if isinstance(each, Url)]
    for name, destination in zip(names, destinations, strict=False):
        if owner := owners.get(destination.path):
            raise OptionError(
                f"{owner} and {name} would both be written to {destination.path}",
                "Rename one, or filter them into different folders",
            )
        owners[destination.path] = name
        if isinstance(destination.path, Url):
            refuse_writing_to_inputs(destination.path, urls)
            continue
        inputs.refuse_overlap(destination.path)
        for pattern in patterns:
            if would_be_listed(Path(os.path.realpath(destination.path)), pattern):
                raise _joins_input(destination.path, pattern)
    return destinations


def refuse_writing_to_inputs(path: Path | Url, inputs: Iterable[Path | Url]) -> None:
    """Raise OutputError if `path` is one of `inputs`, or a folder that holds one, under any name or link."""
    if isinstance(path, Url):
        if input := next((each for each in inputs if isinstance(each, Url) and each.overlaps(path)), None):
            raise OutputError(f"The output {path} is, holds or lies in the input {input}", _NEVER_WRITTEN)
    elif (local := [each for each in inputs if isinstance(each, Path)]) and _may_lead_somewhere(path):
        _Inputs(local).refuse_overlap(path)


def _may_lead_somewhere(path: Path) -> bool:
    """A `..` may follow a folder that is yet to be made."""
    return os.path.lexists(os.path.realpath(path) if ".." in path.parts else path)


def input_fingerprint(name: str) -> str:
    """A quick digest of what an input holds, whatever it is called and wherever it lies.

    One on a server is known by its URL.
    """
    if is_url(name):
        return _digest(str(Url.parse(name)))
    return fingerprint(_slices_of(name) if is_pattern(name) else [name])


def path_or_url(name: str) -> Path | Url:
    return Url.parse(name) if is_url(name) else Path(name)


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]


def _check_choices(options: WriteOptions) -> None:
    for option, value, choices in (
        ("--format", options.format, WRITTEN),
        ("--compression", options.compression, WRITTEN["tif"].compressions),
    ):
        if value and value not in choices:
            raise OptionError(
                Message("{flag} {value} is unknown", flag=mention(option), value=value),
                f"Choose from {', '.join(choices)}",
            )


def compression_problem(format: Format | None, compression: str) -> str | None:
    if format is None or compression in ("", "none", *format.compressions):
        return None
    return f"{format.name} files cannot have {compression} compression"


def _named(output: str, format: Format | None) -> Destination:
    path = Path(output)
    named = named_format(path)
    if not (named and named.is_shared) and (output.endswith(("/", os.sep)) or not path.suffix):
        if format and not (format.as_slice or format.is_shared):
            raise OptionError(
                f"{output} would be a folder of slices, which cannot be {format.name} files",
                Message(
                    "Name one file, such as {name}, or use {-d} for a batch",
                    name=(path.name or "out") + format.suffixes[0],
                ),
            )
        return Destination(path, not (format and format.is_shared), format)
    if not (named and named.writer):
        suffixes = ", ".join(dict.fromkeys(one.suffixes[0] for one in WRITTEN.values()))
        raise OptionError(
            f"{output} cannot be written: {path.suffix} is not an output format",
            f"End the name in one of {suffixes}, or in a slash for a folder of slices",
        )
    if format and (format.title != named.title or (format.name, named.name) == ("imagej", "ome.tif")):
        raise OptionError(
            Message("{--format:{name}} contradicts the name {output}", name=format.name, output=output),
            Message("Leave out {--format}"),
        )
    # Of two flavours of one format, "tif" leaves the choice to the other.
    return Destination(path, False, format if format and format.name != "tif" else named)


def _remote(output: str, format: Format | None) -> Destination:
    url = Url.parse(output)
    formats = {named_format(Path(url.name)), format} - {None}
    if url.scheme != "s3" or not url.key or formats != {WRITTEN["zarr"]}:
        raise OptionError(
            f"{url} is a URL, and only a Zarr inside a bucket at s3:// can be written to one",
            Message("Name one such as s3://bucket/out.zarr, or pass {--format:zarr} for a batch"),
        )
    return Destination(url, False, REMOTE_ZARR)


def _input_path(name: str) -> Path:
    return pattern_folder(name) if is_pattern(name) else Path(name)


def _own_name(name: str) -> str:
    return Path(os.path.abspath(_input_path(name))).name  # noqa: PTH100 - a link keeps its own name


def _in_batch(name: str, folder: Path, format: Format | None, is_joined: bool) -> Destination:
    path, own_name = _input_path(name), _own_name(name)
    stem, own = split_suffix(own_name)[0], file_format(path)
    is_file = os.path.isfile(path)  # noqa: PTH113 - never raises
    if is_url(name):
        own = WRITTEN["zarr"]
    elif not is_file and (as_folder := folder_format(path)) and as_folder.writer:
        own = as_folder
    elif not is_file and os.path.isdir(path):  # noqa: PTH112 - never raises
        if is_joined:
            format = format or WRITTEN["ome.tif"]
        if format and (is_joined or format.as_slice != Slice.ALWAYS):
            return Destination(folder / f"{own_name}{format.suffixes[0]}", False, format)
        return Destination(folder / own_name, True, format)
    format = format or (own and own.successor)
    return Destination(
        folder / (f"{stem}{format.suffixes[0]}" if format and format != own else own_name), False, format
    )


def _slices_of(name: str) -> list[Path]:
    with suppress(OSError):  # an input that cannot be listed fails when its turn comes
        if is_pattern(name) or (not is_url(name) and Path(name).is_dir()):
            return list_slices(name)
    return []


def _identity(path: Path) -> Hashable:
    """Equal for all names of one file; None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    # WebDAV and sshfs number every file 0, and may or may not tell capitals from small letters.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()


def _by_identity(paths: Iterable[Path]) -> dict[Hashable, Path]:
    return {identity: path for path in paths if (identity := _identity(path))}


class _Inputs:
    """The files and folders that are read, under whatever name or link."""

    def __init__(self, paths: Iterable[Path | Url], slices: Iterable[Path] = ()) -> None:
        self._named = _by_identity(path for path in paths if isinstance(path, Path))
        self._slices = slices
        self._around = functools.cache(self._folders_around)  # a batch's outputs share their folder

    @functools.cached_property
    def _paths(self) -> dict[Hashable, Path]:
        """The slices may be many, and matter only to an output that replaces something."""
        return self._named | _by_identity(self._slices)

    def refuse_overlap(self, path: Path) -> None:
        if _may_lead_somewhere(path):
            place = Path(os.path.realpath(path))
            self._refuse_replacing(path, place)
            folders = self._around(place.parent)
        elif folders := self._around(path.parent):
            place = Path(os.path.realpath(path))
        # A file added to a folder of slices or to a Zarr would change that input.
        for folder, input in folders:
            format = folder_format(folder)
            if (format and format.is_shared) or would_be_listed(place, str(folder)):
                raise _joins_input(path, input)

    def _refuse_replacing(self, path: Path, place: Path) -> None:
        if input := self._paths.get(_identity(place)):
            raise OutputError(f"The output {path} is the input {input}", _NEVER_WRITTEN)
        with suppress(OSError):  # most outputs are no folder
            for member in place.iterdir():
                if input := self._paths.get(_identity(member)):
                    raise OutputError(f"The output folder {path} holds the input {input}", _NEVER_WRITTEN)

    def _folders_around(self, folder: Path) -> list[tuple[Path, Path]]:
        """The inputs among it and the folders that hold it, each by its real path and by its given one."""
        place = Path(os.path.realpath(folder))
        return [(at, input) for at in (place, *place.parents) if (input := self._named.get(_identity(at)))]


def _joins_input(path: Path, name: Path | str) -> OutputError:
    return OutputError(f"The output {path} would become part of the input {name}", _NEVER_WRITTEN)
