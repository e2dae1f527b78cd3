"""What the names of slices say about their order, and about slices that are missing."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from gpufilt.errors import InputError
from gpufilt.formats.shared.names import split_numbers
from gpufilt.formats.slices.listing import without_suffix
from gpufilt.messages import Message

PICK_A_PATTERN = "Pick one stack with a pattern in quotes, such as 'folder/name_z*.tif'"

# A label is a whole word just before the number. A lone letter must touch it: sample_C_001 is no channel.
_LABELS = {
    "T": r"(t|tp|tm|time|time[ _-]?point)[ _=-]*(0\.)?",
    "C": r"[cw]|(ch|chan|channel|wavelength)[ _=-]*",
    "R": r"(?<!z[ _-])(pos|position|xy|site|tile|field|fov|well)[ _=-]*",
}

Number = TypeVar("Number", int, float)


def order_slices(paths: list[Path], allow_gaps: bool) -> tuple[list[Path], tuple[str, ...]]:
    """The stack's order, and warnings, for `paths` in natural order. Refuses names that are not one run."""
    names = [without_suffix(path).lower() for path in paths]
    warnings: tuple[str, ...] = ()
    if len(paths) > 1 and (positions := _positions(names, paths)):
        positions, paths = _sorted_by(positions, paths)
        gaps = _uneven_steps(paths, positions)
    elif len({split_numbers(name)[0] for name in names}) == 1:
        gaps = _missing_numbers(paths, _only_counter(names, paths))
    elif counter := _counter_beside_hash(names):
        counter, paths = _sorted_by(counter, paths)
        gaps = _missing_numbers(paths, counter)
        warnings = (f"The slices' names differ in more than their number: {paths[0]} to {paths[-1]}",)
    else:
        _refuse_several_series(names, paths)
        return paths, (
            f"The slices are not numbered, and are taken in order of name: {paths[0]} to {paths[-1]}",
        )
    if not gaps:
        return paths, warnings
    message = f"The numbering has a gap: {gaps[0]}" + (f" ({len(gaps)} gaps in all)" if gaps[1:] else "")
    if not allow_gaps:
        raise InputError(message, Message("Restore what is missing, or pass {--allow-gaps}"))
    return paths, (*warnings, message)


def unnumbered_extras(paths: list[Path]) -> list[Path]:
    """The few pictures without a slice's number beside a numbered series, such as a scanner's preview."""
    names = [without_suffix(path).lower() for path in paths]
    words = [split_numbers(name)[0] for name in names]
    counts = Counter(words)
    usual, count = counts.most_common(1)[0]
    usual_suffix = paths[words.index(usual)].suffix.lower()
    start = before_number([name for name, own in zip(names, words, strict=True) if own == usual])
    extras = []
    for path, name, own in zip(paths, names, words, strict=True):
        rest = name[len(_common_start([name, start])) :]
        has_number = bool(re.search(r"\d", rest))
        if path.suffix.lower() == usual_suffix:
            is_extra = bool(rest) and not has_number  # scan.tif may be the slice before scan_1.tif
        else:
            is_extra = not has_number or (counts[own] == 1 and not rest[0].isdigit())  # view_3d.gif
        if own != usual and is_extra:
            extras.append(path)
    return extras if len(extras) < count else []


def labelled_axis(paths: list[Path]) -> str | None:
    """The axis other than Z that the label of the varying number names, as in img_time003_z000."""
    names = [without_suffix(path).lower() for path in paths]
    start = before_number(names)
    if len(names) == 1 or not all(re.match(r"[+-]?\d", name[len(start) :]) for name in names):
        return None
    if own := re.search(r"\bslice(_[a-z]\d{3,})*_([raphe])$", start):  # as gpufilt names slices
        return own[2].upper()
    return next(
        (axis for axis, label in _LABELS.items() if re.search(rf"(?<![^\W\d_])({label})$", start)), None
    )


def are_numbered_alike(paths: Sequence[Path]) -> bool:
    """Whether some of the names differ only in one number, which counts by one or in equal steps."""
    runs = defaultdict(set)
    for path in paths:
        words, numbers = split_numbers(without_suffix(Path(path.name)))
        for index, number in enumerate(numbers):
            runs[path.parent, words, numbers[:index], numbers[index + 1 :]].add(number)
    steps = ([high - low for low, high in itertools.pairwise(sorted(run))] for run in runs.values())
    return any(1 in own or len(set(own)) < len(own) for own in steps)


def _sorted_by(keys: list[Number], paths: list[Path]) -> tuple[list[Number], list[Path]]:
    return sorted(keys), [path for _, path in sorted(zip(keys, paths, strict=True))]


def _common_start(names: Sequence[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 - letters are meant, not folders


def before_number(names: Sequence[str]) -> str:
    """What they all start with, without any digits at its end."""
    return _common_start(names).rstrip("0123456789")


def _positions(names: list[str], paths: list[Path]) -> list[float] | None:
    """The values, if the names differ in one number that has a sign or decimals: z_-2, z_0.05."""
    start = len(re.sub(r"\d+[.,]?\d*$", "", _common_start(names)))
    end = len(re.sub(r"^\d*([.,]\d+)?", "", _common_start([name[::-1] for name in names])[::-1]))
    texts = [name[start : len(name) - end].replace(",", ".") for name in names]
    if all(map(str.isdigit, texts)) or not all(re.fullmatch(r"[+-]?\d+(\.\d+)?", text) for text in texts):
        return None
    values = list(map(float, texts))
    wholes, fractions = zip(*(text.partition(".")[::2] for text in texts), strict=True)
    if len(set(values)) < len(values):  # 1.1 and 1.10
        return None
    if len(set(fractions)) == 1 and fractions[0].strip("0"):  # s1.5 and s2.5 count in wholes
        return None if all(map(str.isdigit, wholes)) else values
    if len(set(wholes)) > 1 or "" in fractions:
        return values
    # After the same whole number, the point may only set off a counter: run2.9, run2.10.
    counter = list(map(int, fractions))
    if counter == list(range(counter[0], counter[0] + len(counter))):
        return None
    if wholes[0] == "0":
        return values
    if len(set(map(len, fractions))) == 1:
        return None
    if values != sorted(values) and _uneven_steps(paths, sorted(values)):
        raise InputError(
            f"The numbers in {paths[0]} to {paths[-1]} may be decimals or counters, with a gap either way",
            "Restore what is missing, or give all names equally many digits",
        )
    return values


def _only_counter(names: list[str], paths: list[Path]) -> list[int]:
    columns = zip(*(split_numbers(name)[1] for name in names), strict=True)
    varying = [column for column in columns if len(set(column)) > 1]
    if len(varying) > 1:
        changes = (next(i for i, number in enumerate(column) if number != column[0]) for column in varying)
        examples = ", ".join(str(paths[index]) for index in sorted({0, *changes}))
        raise InputError(f"More than one number varies in the slices' names: {examples}", PICK_A_PATTERN)
    return list(varying[0]) if varying else [0] * len(paths)


def _counter_beside_hash(names: list[str]) -> list[int] | None:
    """The number before, or else after, a part that is different in every name."""
    for step in 1, -1:
        texts = [name[::step] for name in names]
        start = len(before_number(texts))
        matches = [match for text in texts if (match := re.match(r"(\d+)(.*)", text[start:]))]
        if len({match[2] for match in matches}) == len(names):
            counter = [int(match[1][::step]) for match in matches]
            if len(set(counter)) == len(counter):
                return counter
    return None


def _refuse_several_series(names: list[str], paths: list[Path]) -> None:
    """The numbers of a name that recurs are a series, and the other names are not part of it."""
    words = [split_numbers(name)[0] for name in names]
    if len(set(words)) < len(words):
        other = next(path for path, own in zip(paths, words, strict=True) if own != words[0])
        raise InputError(f"{paths[0]} and {other} do not belong to one numbered series", PICK_A_PATTERN)


def _missing_numbers(paths: list[Path], counter: list[int]) -> list[str]:
    gaps = []
    for (before, low), (after, high) in itertools.pairwise(zip(paths, counter, strict=True)):
        if high == low:
            raise InputError(f"{before} and {after} have the same number", PICK_A_PATTERN)
        if high > low + 1:
            missing = f"slice {low + 1} is" if high == low + 2 else f"slices {low + 1} to {high - 1} are"
            gaps.append(f"{missing} missing between {before} and {after}")
    return gaps


def _uneven_steps(paths: list[Path], positions: list[float]) -> list[str]:
    steps = [high - low for low, high in itertools.pairwise(positions)]
    least = min(steps)
    return [
        f"the step from {before} to {after} is {step:g}, not {least:g}"
        for (before, after), step in zip(itertools.pairwise(paths), steps, strict=True)
        if step > 1.6 * least  # names round their positions
    ]
