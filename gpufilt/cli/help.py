"""The text of `--help`, made from the declarations of the filters and the options."""

import textwrap
from collections.abc import Iterable, Iterator

from gpufilt import filters
from gpufilt.filters.options import Option

_WIDTH, _COLUMN = 110, 32


class _Info:
    """Show how inputs are read or, with no input, which back ends work."""

    notes = ""
    examples = ("", "stack.tif slices/", "movie.tif --axes TYX --json")


def overview() -> Iterator[str]:
    yield from ("Usage: gpufilt COMMAND INPUT... [OPTIONS]", "")
    yield "Filter images and volumes of any size, on a CUDA GPU or the CPU."
    yield from _section("Commands", ((name, _summary(name)) for name in (*filters.NAMES, "info")))
    yield from _section("Options", [("--version", "Show the version."), ("-h, --help", "Show this help.")])
    yield from ("", "Examples:", "  gpufilt median stack.tif -o clean.tif")
    yield from ("  gpufilt convolve *.tif --mask gauss:1.5 -d blurred/", "  gpufilt median --help")


def command_help(name: str, options: list[Option]) -> Iterator[str]:
    yield from (f"Usage: gpufilt {name} INPUT... [OPTIONS]", "", _summary(name))
    yield "An input is a file, an OME-Zarr, or a folder or quoted pattern of slices."
    for group in dict.fromkeys(each.group for each in options):
        rows = (
            (f"{', '.join(each.flags)} {each.value}", each.described)
            for each in options
            if each.group == group
        )
        yield from _section(group or f"Options of {name}", rows)
    if notes := _declaration(name).notes:
        yield from ("", *notes.splitlines())
    yield from (
        "",
        "Examples:",
        *(f"  gpufilt {name} {each}".rstrip() for each in _declaration(name).examples),
    )


def _declaration(name: str) -> type[_Info]:
    return _Info if name == "info" else filters.filter_named(name)


def _summary(name: str) -> str:
    return (_declaration(name).__doc__ or "").partition("\n")[0]


def _section(heading: str, rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    rows = list(rows)
    column = min(_COLUMN, 4 + max(len(term) for term, _ in rows))
    yield from ("", f"{heading}:")
    for term, text in rows:
        yield from textwrap.wrap(
            f"  {term} ".ljust(column) + text, _WIDTH, subsequent_indent=" " * column, break_on_hyphens=False
        )
