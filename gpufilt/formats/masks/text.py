"""Masks as text: one row a line and a blank line between planes, as editors and spreadsheets save them."""

import itertools
import math
import re
from contextlib import suppress

import numpy as np

from gpufilt.errors import InputError, LimitError
from gpufilt.formats.files.stored import StoredFile
from gpufilt.formats.image import shape_text
from gpufilt.formats.masks.lines import BAD_CELL, NUMBER, Line, Plane, line_error, split_planes

_LONGEST_AXIS = 2049
_MOST_WEIGHTS = 1 << 24  # more than any dense mask may have, since a separable one may be larger
_LARGEST_FILE = 128 << 20  # bytes: the largest plane, with every digit of its weights

_WEIGHT = re.compile(rf"({NUMBER})(?:/({NUMBER}))?")
# What programs and people leave where a weight should be.
_NO_WEIGHT = re.compile(rf"(?i:n/?a|nan|[+-]?inf|null|none|true|false|err:\d+)|[-?.lO]|{BAD_CELL}")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def check_mask_size(file: StoredFile, shape: tuple[int, ...]) -> None:
    if max(shape) > _LONGEST_AXIS or math.prod(shape) > _MOST_WEIGHTS:
        raise LimitError(
            f"{file.path} is a mask of {shape_text(shape)}, "
            f"over the limit of {_LONGEST_AXIS:,} on an axis and {_MOST_WEIGHTS:,} weights in a file",
            "Crop it",
        )


def read_text_mask(file: StoredFile) -> np.ndarray:
    planes = split_planes(file, _text(file))
    titles = [title for plane in planes for title in plane.titles]
    planes = [plane for plane in planes if plane.rows]
    if not planes:
        raise InputError(f"{file.path} holds no weights", "Write one row of numbers a line")
    rows = [row for plane in planes for row in plane.rows]
    first_width = len(_cells(rows[0].text.lstrip(",;"), _separator(rows[:1])))
    if first_width > 2 * _LONGEST_AXIS or len(rows) > _LONGEST_AXIS + 1:  # before looking through every row
        check_mask_size(file, (len(planes), len(planes[0].rows), first_width))
    separator = _separator(rows)
    margin = _first_filled_column(rows, separator)
    planes = [_without_labels(file, plane, separator, margin) for plane in planes]
    rows = [row for plane in planes for row in plane.rows]

    def cells_of(row: Line) -> list[str]:
        return _cells(row.text, separator)[margin:]

    height, width = len(planes[0].rows), len(cells_of(rows[0]))
    check_mask_size(file, (len(planes), max(len(plane.rows) for plane in planes), width))
    for title in titles:
        _check_title(file, title, width)
    for plane in planes:
        _check_plane(file, plane, height, width)
    _check_commas(file, rows, separator)
    weights = np.empty((len(rows), width))
    for index, row in enumerate(rows):
        values = _weights(file, row, cells_of(row))
        if len(values) != width:
            problem = f"this row has {len(values)} weights, but line {rows[0].number} has {width}"
            raise line_error(file, row, problem, "Make every row equally long")
        weights[index] = values
    return weights.reshape(len(planes), -1, width) if len(planes) > 1 else weights


def _text(file: StoredFile) -> str:
    if file.size > _LARGEST_FILE:
        raise LimitError(
            f"{file.path} is a mask of {file.size:,} bytes of text", "Crop it, or save it as .npy"
        )
    content = file.read_all()
    # Only the numbers count, so a title in some other 8-bit encoding does no harm.
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "replace")
    if "\0" in text:
        raise InputError(
            f"{file.path} is not a .npy, TIFF or UTF-8 text file", "Save the mask as one of those"
        )
    return text


def _without_labels(file: StoredFile, plane: Plane, separator: str | None, margin: int) -> Plane:
    """A table from R, Fiji or pandas without its column names and row numbers."""
    first, rows = plane.rows[0], plane.rows
    width = len(_cells(rows[-1].text, separator)) - margin
    names = _words(first)
    if rows[1:] and len(names) == width - 1 > 1 and first.text[0] in " \t,;" and _are_numbered(names):
        header, rows = first, rows[1:]  # its columns are named by bare numbers
    elif plane.titles:
        header = plane.titles[-1]
    elif (
        separator == ","
        and len(rows) - 1 == width > 2
        and width % 2
        and names == list(map(str, range(width)))
    ):
        raise line_error(
            file, first, "this row may be weights or column numbers", "Delete it, or write its 0 as 0.0"
        )
    else:
        return plane

    names = _words(header)
    table = [_cells(row.text, separator)[: margin + 1] for row in rows]
    labels = [cells[-1] for cells in table]
    are_counted = labels[0] in ("0", "1") and all(map(str.isdigit, labels)) and _are_numbered(labels)
    lacks_corner = len(names) == width - 1
    if header is first:
        has_labels = are_counted
    elif lacks_corner:
        has_empty_corner = _empty_cells(header) > _empty_cells(first)
        has_labels = len(names) > 1 and (_are_numbered(names) or (are_counted and has_empty_corner))
    else:  # the first column may have a name such as "row"
        has_labels = (
            are_counted
            and width > 2
            and _are_numbered(names[1 - width :])
            and not _are_numbered(names[-width:])
        )
    if has_labels:
        label = re.compile(r"^([\s,;]*)[^\s,;]+ *[\t,; ]")
        return Plane(rows=[row._replace(text=label.sub(r"\1", row.text)) for row in rows])
    if header is not first and lacks_corner and are_counted and len(rows) > 2:
        raise line_error(
            file,
            header,
            "under this line, the first column may be weights or row numbers",
            "Delete the row numbers, or start this line with #",
        )
    return plane


def _words(line: Line) -> list[str]:
    return re.findall(r"[^\s,;]+", line.text)


def _empty_cells(line: Line) -> int:
    """How many a line starts with."""
    return len(line.text.replace(" ", "")) - len(line.text.replace(" ", "").lstrip("\t,;"))


def _are_numbered(names: list[str]) -> bool:
    """Whether they count up by one, as V1 V2 V3 or 0 1 2."""
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d{1,9})", name))]
    starts = {(match[1], int(match[2]) - index) for index, match in enumerate(matches)}
    return len(matches) == len(names) and len(starts) == 1


def _check_plane(file: StoredFile, plane: Plane, height: int, width: int) -> None:
    if len(plane.rows) != height:
        problem = f"the plane that starts here has {len(plane.rows)} rows, but the first has {height}"
        raise line_error(
            file, plane.rows[0], problem, "A blank line parts planes, which must be equally large"
        )
    cuts = sorted({0, *plane.comments, height})
    if height > width > 2 and all(stop - start == width for start, stop in itertools.pairwise(cuts)):
        raise line_error(
            file,
            plane.comments[width],
            "this comment may or may not start a new plane",
            "Put a blank line between planes, or move the comment",
        )


def _check_title(file: StoredFile, title: Line, width: int) -> None:
    """A row with a slip in it must not pass for a title and be dropped."""
    for words in (_words(title), re.findall(r"[^\s;]+", title.text)):
        numbers = [bool(_WEIGHT.fullmatch(word)) for word in words]
        weightlike = sum(numbers) + sum(bool(_NO_WEIGHT.fullmatch(word)) for word in words)
        is_in_cells = not re.search(r"\w,? +\w", title.text)
        is_row = len(words) == width and (2 * weightlike >= width or (is_in_cells and any(numbers)))
        if is_row or (len(words) > width > 1 and all(numbers[-width:])):
            raise _not_a_weight(file, title, words[numbers.index(False) if False in numbers else 0])


def _separator(rows: list[Line]) -> str | None:
    """What parts the weights; None is any white space. Unless it is the comma, a comma is a decimal mark."""
    if any(";" in row.text.rstrip("; \t") for row in rows):
        return ";"
    has_commas = any("," in row.text for row in rows)
    if has_commas and not any(re.search(r"[^\s,;]\s+[^\s,;]", row.text) for row in rows):
        return ","
    # Equally many tabs on each line are a spreadsheet's, where two in a row leave a cell empty.
    if len({row.text.count("\t") for row in rows}) == 1 and "\t" in rows[0].text:
        filled = {tuple(bool(cell.strip()) for cell in row.text.split("\t")) for row in rows}
        if len(filled) > 1:
            return "\t"
    return None


def _cells(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.removesuffix(",") for cell in text.rstrip(",; \t").split()]
    return [cell.strip() for cell in (text if separator == "\t" else text.rstrip(",; \t")).split(separator)]


def _first_filled_column(rows: list[Line], separator: str | None) -> int:
    """The first column that is not empty throughout: a spreadsheet's table may start anywhere."""
    if separator is None:
        return 0
    margins = (row.text[: len(row.text) - len(row.text.lstrip(separator + " "))] for row in rows)
    return min(margin.count(separator) for margin in margins)


def _check_commas(file: StoredFile, rows: list[Line], separator: str | None) -> None:
    """Refuse commas that may be decimal marks as well as something else."""
    rows_with_commas = (row for row in rows if "," in row.text)
    if separator == ",":  # one column of decimals looks like two columns
        pairs = [re.fullmatch(r"\s*[+-]?(\d+),(\d+)\s*", row.text) for row in rows_with_commas]
        halves = [pair.groups() for pair in pairs if pair]
        is_ambiguous = len(halves) == len(pairs) and any(
            (whole == "0" and len(part) > 1) or re.match(r"0\d", part) for whole, part in halves
        )
        is_ambiguous = is_ambiguous or _may_be_spaced_decimals(rows)
    else:
        cells = [cell for row in rows_with_commas for cell in _cells(row.text, separator) if "," in cell]
        may_be_thousands = separator != ";" and all(map(_THOUSANDS.fullmatch, cells))
        is_ambiguous = bool(cells) and (may_be_thousands or any("." in row.text for row in rows))
    if is_ambiguous:
        raise line_error(
            file,
            next(row for row in rows if re.search(r"\d,\d", row.text) or row is rows[-1]),
            "a comma is ambiguous: it may or may not be a decimal mark",
            "Write decimals with a point, no thousands separators, and spaces between weights",
        )


def _may_be_spaced_decimals(rows: list[Line]) -> bool:
    """Whether the rows also make a mask if only a comma with a space parts weights: 0,25, 0,5, 0,25."""
    if any("." in row.text for row in rows) or not re.search(r",\s+\S", rows[0].text.rstrip(", \t")):
        return False
    table = [re.split(r",\s+", row.text.strip(", \t")) for row in rows]
    decimals = [cell for cells in table for cell in cells if "," in cell]
    return len(set(map(len, table))) == 1 and bool(decimals) and all(map(_WEIGHT.fullmatch, decimals))


def _weights(file: StoredFile, row: Line, cells: list[str]) -> list[float]:
    with suppress(ValueError):
        values = [float(cell.replace(",", ".")) for cell in cells]
        if math.isfinite(sum(values)) and "_" not in row.text:
            return values
    return [_weight(file, row, cell) for cell in cells]  # fractions, or the cell at fault


def _weight(file: StoredFile, row: Line, cell: str) -> float:
    if match := _WEIGHT.fullmatch(cell.replace(",", ".")):
        divisor = float(match[2] or 1)
        if divisor and math.isfinite(value := float(match[1]) / divisor):
            return value
    raise _not_a_weight(file, row, cell)


def _not_a_weight(file: StoredFile, line: Line, cell: str) -> InputError:
    problem = f"{cell[:40]!r} is not a finite number" if cell else "a weight is missing"
    return line_error(
        file, line, problem, "Write weights such as 1, -0.25, 1e-3 or 1/9, and start comments with #"
    )
