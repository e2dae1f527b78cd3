"""What an output records of how it was made: a recipe, with all else as comments.

    # gpufilt 0.3.0: --crop z=2:9                 a run, with those options of its job that voxels depend on
    # sha256 9f2c... of the weights in psf.tif    a file that the next step names
    convolve --mask psf.tif
    # asked: rescale --range 1%:99%               the next step as it was typed, if it measured
    rescale --range 83:1393

No name of an input, an output or a folder is among it.
"""

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import NamedTuple

from gpufilt.errors import OptionError
from gpufilt.filters.shared.files import files_in
from gpufilt.filters.shared.options import Option, Words
from gpufilt.filters.shared.weights import WeightsFile
from gpufilt.formats import Metadata, printable
from gpufilt.messages import Message
from gpufilt.recipes import headings
from gpufilt.recipes.steps import Step, recorded_name

_ASKED = "# asked: "
_DIGEST = re.compile(r"# (?:sha256|fingerprint) ([0-9a-f]+) of (?:the weights in )?(.*)")
_ORIGIN = re.compile(r"^# input ([0-9a-f]+) ([0-9a-f]+)$", re.MULTILINE)
_RESUMABLE = "# resumable job "
_OLD_FILE_FLAGS = ("--mask", "--footprint", "--psf")  # after which versions up to 0.2 wrote a full path
# What ends a line, steers a terminal or is no text. Other odd characters stay, so that a name still replays.
_UNSAFE = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Origin(NamedTuple):
    """Digests by which an output that is named after its input tells that input from another of that name."""

    place: str
    content: str

    @classmethod
    def of(cls, output: Metadata) -> "Origin | None":
        last_run = output.history.rpartition("\n# gpufilt ")[2]
        return cls(*found.groups()) if (found := _ORIGIN.search(last_run)) else None

    @property
    def line(self) -> str:
        return f"# input {self.place} {self.content}"

    def is_other_than(self, other: "Origin") -> bool:
        """An input that has moved is still the same one, and so is one that was changed in its place."""
        return self.place != other.place and self.content != other.content


@dataclass
class RecordedRun:
    heading: str  # empty for lines that stand before any
    lines: list[str] = field(default_factory=list)


class History:
    """Lines that an image or a recipe holds. `job_options` are those that a heading may have."""

    def __init__(self, lines: Iterable[str], job_options: tuple[Option, ...]) -> None:
        self.lines = [_one_line(line) for line in lines if line and not _ORIGIN.match(line)]
        self._job_options = job_options

    @classmethod
    def of(cls, metadata: Metadata, job_options: tuple[Option, ...]) -> "History":
        """Version 0.1.0 recorded only its commands, and passes on a history without adding to it.

        So the commands that the history does not know come after it.
        """
        history = cls(metadata.history.split("\n"), job_options)
        logged = [headings.with_command(*run) for run in metadata.commands]
        later = list(itertools.takewhile(lambda heading: heading not in history.lines, reversed(logged)))
        for heading in reversed(later):
            history.lines += [heading, *map(_one_line, headings.steps_in(heading, job_options))]
        return history

    @property
    def runs(self) -> list[RecordedRun]:
        runs: list[RecordedRun] = []
        for line in self.lines:
            if headings.is_heading(line):
                runs.append(RecordedRun(line))
            elif runs:
                runs[-1].lines.append(line)
            else:
                runs.append(RecordedRun("", [line]))
        return runs

    def job_of(self, run: RecordedRun) -> Words:
        """Those options of its job that voxels depend on."""
        return headings.job_in(run.heading, self._job_options)

    def last_job(self) -> Words:
        return self.job_of(self.runs[-1]) if self.lines else {}

    def passed_on(self) -> Iterator[str]:
        """The lines for a new output, without the names and paths that older versions recorded."""
        for run in self.runs:
            lines = [line for line in run.lines if not line.startswith(_RESUMABLE)]
            if headings.has_command(run.heading):
                yield headings.heading(self.job_of(run), headings.version_in(run.heading))
                yield from filter(None, map(_without_folders, lines))
            else:
                yield from filter(None, [run.heading, *lines])

    def ends_otherwise(self, steps: Sequence[Step], job: Words) -> bool:
        """Whether its last run is known, and had other steps, other files, or another crop or voxel size."""
        if not (runs := self.runs):
            return False
        if runs[-1].heading and self.last_job() != job:
            return True
        records = list(_records(runs[-1].lines))
        return bool(records) and (len(records) != len(steps) or not all(map(_is_record_of, records, steps)))

    def replay_warnings(self, given: Words | None = None) -> list[str]:
        """What a recipe cannot say: the options of each run's job. `given` are those of the replay."""
        jobs = [self.job_of(run) for run in self.runs if run.heading]
        if len(jobs) == 1:
            if jobs[0].items() <= (given or {}).items():
                return []
            return [Message("To get the same voxels, run this recipe with {job}", job=_mentioned(jobs[0]))]
        template = "Run {number} of {runs} had {job}. For the same voxels, replay it alone, with that"
        return [
            Message(template, number=number, runs=len(jobs), job=_mentioned(job))
            for number, job in enumerate(jobs, 1)
            if job
        ]

    def changed_files(self, steps: Sequence[Step]) -> Iterator[str]:
        """Warnings for the steps that were read from these lines. A name that was edited has no digest.

        Raises OptionError where one file would stand in for two that differed only in their folders.
        """
        recorded: dict[str, str] = {}
        for record, step in zip(_records(self.lines), steps, strict=False):
            for (digest, name), file in zip(_digests(record), step.filter.files, strict=False):
                if name != _one_line(file.base_name):
                    continue
                if recorded.setdefault(file.path, digest) != digest:
                    raise OptionError(
                        f"the recipe was recorded with two different files that were both called {name}",
                        "Write each one's folder before its name in the recipe",
                    )
                if digest != file.digest:
                    yield f"{file.path} differs from the file that this recipe was recorded with"


def step_lines(step: Step, measured: Mapping[str, str]) -> Iterator[str]:
    """What a history says of one step. `measured` has, by keyword, the words for what it found."""
    for file in step.filter.files:
        if isinstance(file, WeightsFile):
            yield _one_line(f"# sha256 {file.digest} of the weights in {file.base_name}")
        else:
            yield _one_line(f"# fingerprint {file.digest} of {file.base_name}")
    if measured:
        yield _one_line(_ASKED + step.written.line())
    changes = {each: (measured[each.keyword],) for each in step.filter.options if each.keyword in measured}
    yield _one_line(step.written.line(changes))


def _records(lines: Iterable[str]) -> Iterator[list[str]]:
    """Each step's line, after its comments."""
    record = []
    for line in filter(str.strip, lines):
        record.append(line)
        if not line.lstrip(" \t\ufeff\xa0").startswith("#"):
            yield record
            record = []


def _digests(record: list[str]) -> list[tuple[str, str]]:
    """Each with its file's name."""
    return [(match[1], match[2]) for line in record if (match := _DIGEST.fullmatch(line))]


def _is_record_of(record: list[str], step: Step) -> bool:
    """A file goes by its digest or, where none was recorded, by its name without the folder."""
    digests = [digest for digest, _ in _digests(record)]
    if digests and digests != [file.digest for file in step.filter.files]:
        return False
    file_flags = {each.flag for each in step.filter.options if files_in(getattr(step.filter, each.keyword))}

    def comparable(line: str) -> Iterator[str]:
        for before, word in itertools.pairwise(["", *shlex.split(line)]):
            if before not in file_flags:
                yield word
            elif not digests:
                yield PureWindowsPath(word).name

    now = list(comparable(_one_line(step.written.line())))
    lines = [record[-1], *(line.removeprefix(_ASKED) for line in record if line.startswith(_ASKED))]
    with contextlib.suppress(ValueError):  # from a history that someone has spoilt
        return any(list(comparable(line)) == now for line in lines)
    return False


def _without_folders(line: str) -> str:
    """A line of an older version. Empty if it is spoilt, since it may then hide a path."""
    step = line.removeprefix(_ASKED)
    if step.startswith("#"):
        return line
    try:
        words = shlex.split(step)
    except ValueError:
        return ""
    for place, (before, word) in enumerate(itertools.pairwise(words), 1):
        if before in _OLD_FILE_FLAGS and re.search(r"[/\\]", word):
            words[place] = recorded_name(PureWindowsPath(word).name)  # which takes either slash
    return line.removesuffix(step) + shlex.join(words)


def _mentioned(job: Words) -> Message:
    template = " ".join(f"{{{each.flag}:{{{each.keyword}}}}}" for each in job)
    return Message(template, **{each.keyword: shlex.quote(words[0]) for each, words in job.items()})


def _one_line(text: str) -> str:
    return _UNSAFE.sub(lambda match: printable(match[0]), text)
