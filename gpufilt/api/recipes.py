"""Whole recipes, on arrays and on files."""

import inspect
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gpufilt.api.arrays import filter_array
from gpufilt.api.functions import ARRAY_KEYWORDS, SHARED_KEYWORDS, check_call, remembered
from gpufilt.api.messages import as_keywords, in_keywords, warn
from gpufilt.engine.batches.batch import Batch
from gpufilt.engine.options import JobOptions
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.settings import recorded_options
from gpufilt.errors import OptionError
from gpufilt.filters.shared.base import Filter
from gpufilt.filters.shared.options import Context, Words
from gpufilt.recipes.steps import Step

_FILE_OPTIONS = [each for each in JobOptions.options if each.keyword not in ("output", "json", "quiet")]


def run(image: Any, recipe: str | Iterable[str], **keywords: Any) -> Any:
    """Filter an array by a recipe: its text, or a list of its lines.

    The result is what the steps give one by one, but on a GPU nothing returns to the host between them.

    >>> run([[1, 90, 3, 4]], ["median --size 1x3", "rescale --range 0:4 --dtype float32"])
    array([[0.25, 0.75, 1.  , 1.  ]], dtype=float32)
    """
    check_call(run, 2, *keywords)
    with in_keywords():
        return filter_array(_filters(_text(recipe)), image, {}, **keywords)


def run_file(
    input: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    recipe: str | Iterable[str],
    output: str | os.PathLike[str] | None = None,
    **keywords: Any,
) -> dict[str, Any] | list[dict[str, Any]]:
    """Filter a file by a recipe, as the command does, and return what `--json` would print.

    It streams, and keeps the metadata. The keywords are the command's options for a job, such as
    `crop="z=:100"` or `memory="256M"`. A failure raises a `GpufiltError`, and leaves no output.

    `input` may be a list: the parts of one image with `join`, or a batch with `out_dir`. With `out_dir` the
    result is a list too, with an entry for every image, and a failure is raised once all have had their turn.
    """
    given = inspect.signature(run_file).bind(input, recipe, output, **keywords).arguments
    del given["input"], given["recipe"]
    given = {key: os.fspath(each) if isinstance(each, os.PathLike) else each for key, each in given.items()}
    names = [os.fspath(each) for each in ([input] if isinstance(input, str | os.PathLike) else input)]
    with in_keywords():
        if not names:
            raise OptionError("no input is named", "Check what the list was made from")
        options = JobOptions(**given)
        batch = Batch(names, _steps(_text(recipe), recorded_options(options)), options)
        results, errors = [], []
        with batch.runner(warn) as runner, closing(batch.run(runner, _Logging())) as reports:
            for report in reports:
                results.append(_fields(report))
                if report.error:
                    errors.append(report.error)
        if errors:
            warn(*(error.cause for error in errors[1:]))
            raise errors[0]
        return results if options.out_dir else results[0]


def _fields(report: Report) -> dict[str, Any]:
    fields = report.fields()
    return fields | {key: [as_keywords(each, ()) for each in fields[key]] for key in ("warnings", "notes")}


class _Logging(Listener):
    def warned(self, report: Report, warning: str) -> None:
        warn(warning)


def _text(recipe: str | Iterable[str]) -> str:
    try:
        return recipe if isinstance(recipe, str) else "\n".join(line.rstrip("\r\n") for line in recipe)
    except (TypeError, AttributeError):
        raise OptionError("a recipe is its text, or a list of its lines", "Read a file first") from None


def _steps(text: str, given: Words | None = None) -> list[Step]:
    from gpufilt.recipes.text import read_recipe  # loads Typer, which the filters' own functions do without

    return read_recipe(text, "the recipe", JobOptions.options, Context(Path(), warn), given)


def _filters(text: str) -> tuple[Filter, ...]:
    return remembered(text, lambda: tuple(step.filter for step in _steps(text)))


def _declare(function: Any, keywords: Iterable[inspect.Parameter]) -> None:
    """Spell out what its `**keywords` are."""
    signature = inspect.signature(function)
    function.__signature__ = signature.replace(
        parameters=[*list(signature.parameters.values())[:-1], *keywords]
    )


_declare(run, ARRAY_KEYWORDS)
_declare(run_file, (inspect.signature(JobOptions).parameters[each.keyword] for each in _FILE_OPTIONS))
run.__doc__ = f"{inspect.getdoc(run)}\n\n{SHARED_KEYWORDS}"
