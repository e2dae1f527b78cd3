"""What an output records of how it was made: a recipe, with all else as comments."""

import contextlib
import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gpufilt.engine.measuring import Measurements
from gpufilt.engine.options import JobOptions
from gpufilt.errors import GpufiltError
from gpufilt.filters.options import Context
from gpufilt.filters.steps import Step, read_chain
from gpufilt.formats import Metadata, printable
from gpufilt.version import VERSION

_RUN = "# gpufilt "
_ASKED = "# asked: "
_DIGEST = "# sha256 "


def recorded(metadata: Metadata) -> list[str]:
    """The lines of an image's history. Version 0.1.0 kept only its commands, whose steps are found again."""
    if metadata.history:
        return [printable(line) for line in metadata.history.splitlines()]
    lines = []
    for version, command in metadata.commands:
        lines.append(printable(f"{_RUN}{version}: {command}"))
        with contextlib.suppress(GpufiltError, ValueError):  # the comment says all that is known
            _, name, *words = shlex.split(command)
            steps = read_chain(name, words, JobOptions.options, Context(Path(), lambda warning: None)).steps
            lines += [printable(step.line()) for step in steps]
    return lines


def extended(metadata: Metadata, command: str, steps: Sequence[Step], measured: Measurements) -> str:
    """The input's history, and then this run."""
    run = [f"{_RUN}{VERSION}: {command}"]
    for number, step in enumerate(steps):
        run += _lines(step, measured.words(number))
    return "\n".join([*recorded(metadata), *map(printable, run)])


def records_other_steps(metadata: Metadata, steps: Sequence[Step]) -> bool:
    """Whether its last run is known, and was asked for other steps than these, or had other weights."""
    lines = recorded(metadata)
    last = max((place for place, line in enumerate(lines) if line.startswith(_RUN)), default=None)
    if last is None:
        return False
    then, now = (
        "\n".join(lines[last + 1 :]),
        "\n".join(printable(line) for step in steps for line in _lines(step, {})),
    )
    then = re.sub(rf"(?m)^{_ASKED}(.*)\n.*", r"\1", then)
    return _comparable(then, _DIGEST in then) != _comparable(now, _DIGEST in then)


def _comparable(text: str, with_digests: bool) -> list[list[str]]:
    """Files go by their names, so that a folder may move."""
    digests = re.findall(rf"(?m)^{_DIGEST}(\w+)", text) * with_digests
    steps = (line for line in text.splitlines() if not line.startswith("#"))
    return [digests, *([re.split(r"[/\\]", word)[-1].strip("'") for word in line.split()] for line in steps)]


def _lines(step: Step, measured: Mapping[str, str]) -> Iterator[str]:
    for file in step.filter.files:
        digest = hashlib.sha256(
            repr(file.weights.shape).encode() + np.ascontiguousarray(file.weights).tobytes()
        )
        yield f"{_DIGEST}{digest.hexdigest()} of the weights in {file.path.name}"
    if measured:
        yield _ASKED + step.written.line()
    yield step.written.line(
        {each: measured[each.keyword] for each in step.filter.options if each.keyword in measured}
    )
