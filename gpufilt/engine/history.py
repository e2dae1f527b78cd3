"""What an output records of how it was made: a recipe, with all else as comments."""

import contextlib
import hashlib
import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from gpufilt.engine.measuring import Measurements
from gpufilt.engine.options import JobOptions
from gpufilt.errors import GpufiltError
from gpufilt.filters.options import Context
from gpufilt.filters.steps import THEN, Step, read_chain
from gpufilt.filters.weights import WeightsFile
from gpufilt.formats import Metadata, printable
from gpufilt.version import VERSION

_RUN = "# gpufilt "
_ASKED = "# asked: "
_DIGEST = "# sha256 "
# What ends a line, steers a terminal or is no text. Other odd characters stay, so that a name still replays.
_UNSAFE = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def recorded(metadata: Metadata) -> list[str]:
    """The lines of an image's history.

    Version 0.1.0 recorded only its commands, and passes on a history without adding to it. So the commands
    that the history does not know come after it.
    """
    lines = [_one_line(line) for line in metadata.history.split("\n") if line]
    later = itertools.takewhile(lambda run: _heading(*run) not in lines, reversed(metadata.commands))
    for version, command in reversed(list(later)):
        lines += [_heading(version, command), *_steps_in(command)]
    return lines


def extended(metadata: Metadata, command: str, steps: Sequence[Step], measured: Measurements) -> str:
    """The input's history, and then this run."""
    run = (line for number, step in enumerate(steps) for line in _lines(step, measured.words(number)))
    return "\n".join([*recorded(metadata), _heading(VERSION, command), *map(_one_line, run)])


def records_other_steps(metadata: Metadata, steps: Sequence[Step]) -> bool:
    """Whether the steps of its last run are known, and they or their weights differ from these."""
    records: list[list[str]] = [[]]  # each step's comments and line
    for line in recorded(metadata):
        if line.startswith(_RUN):
            records = [[]]
        else:
            records[-1].append(line)
            records += [] if line.startswith("#") else [[]]
    records.pop()
    return bool(records) and (len(records) != len(steps) or not all(map(_is_record_of, records, steps)))


def _is_record_of(record: list[str], step: Step) -> bool:
    """A mask file goes by its weights or, where no digest was recorded, by its name without the folder."""
    digests = [line.split()[2] for line in record if line.startswith(_DIGEST)]
    if digests and digests != list(map(_digest, step.filter.files)):
        return False
    now = _one_line(step.written.line())
    options = step.filter.options
    file_flags = {
        each.flag for each in options if isinstance(getattr(step.filter, each.keyword), WeightsFile)
    }

    def words(line: str) -> Iterator[str]:
        for before, word in itertools.pairwise(["", *shlex.split(line)]):
            yield word if before not in file_flags else "" if digests else PureWindowsPath(word).name

    lines = (line.removeprefix(_ASKED) for line in record if not line.startswith(_DIGEST))
    with contextlib.suppress(ValueError):  # from a history that someone has spoilt
        return any(list(words(line)) == list(words(now)) for line in lines)
    return False


def _heading(version: str, command: str) -> str:
    return printable(f"{_RUN}{version}: {command}")


def _steps_in(command: str) -> list[str]:
    with contextlib.suppress(GpufiltError, ValueError):  # then the heading says all that is known
        _, name, *words = shlex.split(command)
        chain = read_chain(name, words, (*JobOptions.options, THEN), Context(Path(), lambda warning: None))
        return [_one_line(step.line()) for step in chain.steps]
    return []


def _lines(step: Step, measured: Mapping[str, str]) -> Iterator[str]:
    for file in step.filter.files:
        yield f"{_DIGEST}{_digest(file)} of the weights in {file.path.name}"
    if measured:
        yield _ASKED + step.written.line()
    yield step.written.line(
        {each: measured[each.keyword] for each in step.filter.options if each.keyword in measured}
    )


def _digest(file: WeightsFile) -> str:
    weights = file.weights.astype("<f8")
    return hashlib.sha256(repr(weights.shape).encode() + weights.tobytes()).hexdigest()


def _one_line(text: str) -> str:
    return _UNSAFE.sub(lambda match: printable(match[0]), text)
