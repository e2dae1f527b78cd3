"""The layout of a mask's text: which lines are rows, titles or comments, and where a plane ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufilt.errors import InputError
from gpufilt.formats.files.stored import StoredFile

NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"
# What a spreadsheet shows for a cell that is too narrow or in error, in any language: ####, #NV, #¡REF!
BAD_CELL = r"#{3,}|#[^\sa-z\d#,;=*-][^\sa-z,;]+"

_COMMENT = re.compile(r"#(?![A-Z][A-Z/0]*[!?]|N/A|NV\b)|//|^\s*(%|```)")
_CELL = re.compile(rf"[\s\"]*({NUMBER}|{BAD_CELL})[\s\"]*")
_NAMES_A_PLANE = re.compile(
    r"\W*((\w+[ -])?(slice|plane|layer)(?![a-z])|z\s*[=:]?\s*[+-]?\d)(?!.*\brow)", re.IGNORECASE
)
_QUOTED_COMMA = re.compile(r'"[+\u2212-]?(\d+,\d+([eE][+-]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)"')
_BRACKETED_ROWS = re.compile(r"[\[{]\s*[\[{]|[\]}][ \t,]*[\[{]")
_MATLAB_ROWS = re.compile(r"\[[-+\u2212\d.,\seE/]+;")
_PUNCTUATION = str.maketrans(
    dict.fromkeys("[]{}\"'\xa0\u2009\u202f\u200b\ufeff\x1a", " ") | dict.fromkeys("\u2212\u2013", "-")
)
# A title may start with a number too: 3x3 Gaussian, 2D Sobel, 5-point Laplacian.
_ROW_START = re.compile(
    r"[\s,;(]*[+-]?(?!\d+ ?(x|×|by) ?\d|\d-?D\b|\d+[ -]?[a-z]{2})(\.?\d|(nan|inf|infinity)\b)", re.IGNORECASE
)


class Line(NamedTuple):
    number: int
    text: str
    comment: str | None = None


@dataclass
class Plane:
    titles: list[Line] = field(default_factory=list)  # the lines of words above it
    rows: list[Line] = field(default_factory=list)
    comments: dict[int, Line] = field(default_factory=dict)  # by the number of rows before each


def line_error(file: StoredFile, line: Line, problem: str, hint: str) -> InputError:
    return InputError(f"{file.path}, line {line.number}: {problem}", hint)


def split_planes(file: StoredFile, text: str) -> list[Plane]:
    """The last plane may have no rows."""
    numbered = enumerate(text.replace("\r\r\n", "\n").splitlines(), start=1)
    lines = [_without_comment(number, line) for number, line in numbered]
    bare = "\n".join(line.text for line in lines)
    if '"' in bare and _QUOTED_COMMA.search(bare):
        lines = [line._replace(text=_with_tabs(line.text)) for line in lines]
    if ("[" in bare or "{" in bare) and _BRACKETED_ROWS.search(bare):
        lines = list(_bracketed_rows(file, lines))
    elif bare.count("[") == 1 and _MATLAB_ROWS.search(bare):
        lines = [line._replace(text=row) for line in lines for row in line.text.rstrip("; ").split(";")]

    planes = [Plane()]
    for line in lines:
        plane, row = planes[-1], line._replace(text=line.text.translate(_PUNCTUATION))
        if row.text.strip(",;\t "):  # a spreadsheet's empty row has its separators
            (plane.rows if plane.rows or _ROW_START.match(row.text) else plane.titles).append(row)
        elif line.comment is not None and not _NAMES_A_PLANE.match(line.comment):
            plane.comments[len(plane.rows)] = line
        elif plane.rows:
            planes.append(Plane())
    return planes


def _without_comment(number: int, text: str) -> Line:
    mark = _COMMENT.search(text) if any(sign in text for sign in "#/%`") else None
    if mark is None:
        return Line(number, text)
    cells = [cell for cell in re.split("[\t,;]", text) if cell.strip()]
    if len(cells) > 1 and all(map(_CELL.fullmatch, cells)):  # a bad weight, not a comment
        return Line(number, text)
    return Line(number, text[: mark.start()], text[mark.end() :])


def _with_tabs(text: str) -> str:
    """A CSV row whose quotes guard commas within cells, with tabs for the commas between them."""
    if ";" in text or "\t" in text:
        return text
    return re.sub(r'("[^"]*")|,', lambda match: match[1] or "\t", text)


def _bracketed_rows(file: StoredFile, lines: list[Line]) -> Iterator[Line]:
    """Nested lists, laid out anyhow, as a line for each row and a blank one after each plane."""
    depth, opened, row, start = 0, 0, "", 0
    for line in lines:
        for piece in re.split(r"([\[\]{}])", line.text):
            if piece not in ("[", "]", "{", "}"):
                start = start if row.strip(", \t") else line.number
                row += " " + piece
                continue
            is_opening, is_filled = piece in "[{", bool(row.strip(", \t"))
            if is_filled or not is_opening:
                yield Line(start, row.lstrip(", \t") if is_opening else row)
            opened = (1 if is_filled else opened + 1) if is_opening else 0
            depth, row = depth + (1 if is_opening else -1), ""
            if opened > 3:
                raise line_error(file, line, "the brackets are four deep", "A mask is YX or ZYX")
        if depth == 0 and (row.strip(", \t") or not line.text.strip()):
            yield line._replace(text=row)
            row = ""
    if depth:
        raise line_error(file, lines[-1], "the brackets do not match", "Check that the mask is all there")
