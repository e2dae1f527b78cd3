"""Where each input's result goes, decided from names alone."""

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpufilt.errors import OptionError, OutputError
from gpufilt.formats.files.names import (
    is_pattern,
    kind_of,
    list_slices,
    pattern_folder,
    split_suffix,
    would_be_listed,
)
from gpufilt.formats.slices.write import FILE_MANAGER_LITTER
from gpufilt.formats.zarr import is_zarr

FORMATS = ("tif", "ome.tif", "png", "npy", "zarr")
COMPRESSIONS = ("none", "zlib", "zstd", "lzw")
# What an input becomes whose own format is not written.
SUCCESSORS = {"lsm": "ome.tif", "stk": "ome.tif", "jpeg": "png", "bmp": "png"}
_NEVER_WRITTEN = "An input is never written to: choose another output"


@dataclass(frozen=True)
class WriteOptions:
    """How the user asks for results to be written."""

    output: str | None = None  # -o, as typed: a trailing slash means a folder of slices
    out_dir: str | None = None  # -d
    format: str | None = None
    compression: str | None = None
    overwrite: bool = False
    threads: int = 1
    command: str = ""  # the command line, recorded in the output's metadata


@dataclass(frozen=True)
class Target:
    """The place of one output."""

    path: Path
    is_slices: bool  # a folder with a file for each plane
    format: str | None  # one of FORMATS; None for slices that follow the input's format

    def exists(self) -> bool:
        """Whether --skip-existing skips this output."""
        with suppress(OSError):
            if self.is_slices or self.format == "zarr":
                return any(member.name not in FILE_MANAGER_LITTER for member in self.path.iterdir())
            return self.path.is_file()
        return False


def locate_outputs(
    names: Sequence[str], options: WriteOptions, also_read: Iterable[Path] = ()
) -> list[Target]:
    """The target of each input, without opening any. `also_read` are other files to protect, such as a mask.

    Raises OptionError for options that contradict each other (neither or both of -o and -d, several inputs
    with -o, two inputs that would share an output) and OutputError if an output is one of the inputs.
    """
    _check_choices(options)
    if options.output and options.out_dir:
        raise OptionError("-o and -d cannot be combined", "Use -o for one output, or -d for a batch")
    if options.output:
        if len(names) > 1:
            raise OptionError(
                f"-o names one output, but there are {len(names)} inputs",
                "Use -d DIR to filter each on its own, or pass their folder or a pattern in quotes "
                "to filter slices as one volume",
            )
        targets = [_named_target(options.output, options.format)]
    elif options.out_dir:
        targets = [_batch_target(name, Path(options.out_dir), options.format) for name in names]
    else:
        raise OptionError("No output is named", "Pass -o PATH, or -d DIR for a batch")

    if problem := compression_problem(
        targets[0].format if options.output else options.format, options.compression
    ):
        raise OptionError(problem, "Leave out --compression, or write TIFF")

    owners: dict[Path, str] = {}
    patterns = list(filter(is_pattern, names))
    inputs = _identities([*also_read, *(path for name in names for path in _paths_read(name))])
    for name, target in zip(names, targets, strict=False):
        if owner := owners.get(target.path):
            raise OptionError(
                f"{owner} and {name} would both be written to {target.path}",
                "Rename one, or filter them into different folders",
            )
        owners[target.path] = name
        _refuse_overlap(target.path, inputs)
        for pattern in patterns:
            if would_be_listed(Path(os.path.realpath(target.path)), pattern):
                raise _joins_input(target.path, pattern)
    return targets


def refuse_writing_to_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Raise OutputError if `path` is one of `inputs`, or a folder that holds one, under any name or link."""
    if os.path.lexists(os.path.realpath(path)):
        _refuse_overlap(path, _identities(inputs))


def _check_choices(options: WriteOptions) -> None:
    for option, value, choices in (
        ("--format", options.format, FORMATS),
        ("--compression", options.compression, COMPRESSIONS),
    ):
        if value is not None and value not in choices:
            raise OptionError(f"{option} {value} is unknown", f"Choose from {', '.join(choices)}")


def compression_problem(format: str | None, compression: str | None) -> str | None:
    allowed = {"png": ("zlib",), "npy": (), "zarr": ("zlib", "zstd")}.get(format or "", COMPRESSIONS)
    if compression in (None, "none", *allowed):
        return None
    return f"{format} files cannot have {compression} compression"


def _named_target(output: str, format: str | None) -> Target:
    path = Path(output)
    kind = kind_of(path)
    if kind != "zarr" and (output.endswith(("/", os.sep)) or not path.suffix):
        return Target(path, format != "zarr", format)
    if kind not in FORMATS:
        raise OptionError(
            f"{output} cannot be written: {path.suffix} is not an output format",
            "End the name in .tif, .ome.tif, .png, .npy or .zarr, or in a slash for a folder of slices",
        )
    if format is not None and format != kind and {format, kind} != {"tif", "ome.tif"}:
        raise OptionError(f"--format {format} contradicts the name {output}", "Leave out --format")
    return Target(path, False, "ome.tif" if format == "ome.tif" else kind)


def _batch_target(name: str, folder: Path, format: str | None) -> Target:
    path = pattern_folder(name) if is_pattern(name) else Path(name)
    own_name = Path(os.path.abspath(path)).name  # noqa: PTH100 - a link keeps its own name
    stem, kind = split_suffix(own_name)
    if is_zarr(path):
        kind = "zarr"
    elif os.path.isdir(path):  # noqa: PTH112 - never raises
        if format in ("npy", "zarr"):  # these hold a volume
            return Target(folder / f"{own_name}.{format}", False, format)
        return Target(folder / own_name, True, format)
    format = format or SUCCESSORS.get(kind or "", kind)
    return Target(folder / (own_name if format == kind else f"{stem}.{format}"), False, format)


def _paths_read(name: str) -> list[Path]:
    with suppress(OSError):  # an input that cannot be listed fails when its turn comes
        if is_pattern(name):
            return list_slices(name)
        if Path(name).is_dir():
            return [Path(name), *list_slices(name)]
    return [Path(name)]


def _identity(path: Path) -> Hashable:
    """Equal for all names of one file; None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    # WebDAV and sshfs number every file 0, and may or may not tell capitals from small letters.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()


def _identities(paths: Iterable[Path]) -> dict[Hashable, Path]:
    return {identity: path for path in paths if (identity := _identity(path))}


def _refuse_overlap(path: Path, inputs: dict[Hashable, Path]) -> None:
    place = Path(os.path.realpath(path))
    if (identity := _identity(place)) in inputs:
        raise OutputError(f"The output {path} is the input {inputs[identity]}", _NEVER_WRITTEN)
    # A file added to a folder of slices or to a Zarr would change that input.
    for folder in place.parents:
        identity = _identity(folder)
        if identity in inputs and (is_zarr(folder) or would_be_listed(place, str(folder))):
            raise _joins_input(path, inputs[identity])
    with suppress(OSError):  # most outputs are no folder
        for member in place.iterdir():
            if (identity := _identity(member)) in inputs:
                raise OutputError(
                    f"The output folder {path} holds the input {inputs[identity]}", _NEVER_WRITTEN
                )


def _joins_input(path: Path, name: Path | str) -> OutputError:
    return OutputError(f"The output {path} would become part of the input {name}", _NEVER_WRITTEN)
