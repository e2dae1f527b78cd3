"""What a filter's command does once its words are understood."""

import glob
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from gpufilt.cli import streams
from gpufilt.cli.display import Display, PlainDisplay
from gpufilt.cli.others import Run
from gpufilt.cli.signals import Interrupted
from gpufilt.engine.batches.batch import Batch
from gpufilt.engine.batches.processes import WorkerProcesses
from gpufilt.engine.memory import keep_freed_memory
from gpufilt.engine.options import JobOptions
from gpufilt.engine.settings import recorded_options
from gpufilt.filters.shared.options import Context
from gpufilt.formats.shared.names import is_pattern
from gpufilt.recipes.steps import Step
from gpufilt.recipes.text import read_recipe, recipe_text


def recipe_steps(options: Run, warn: Callable[[str], None]) -> list[Step]:
    path, given = Path(options.recipe), recorded_options(options)
    return read_recipe(recipe_text(path), str(path), JobOptions.options, Context(path.parent, warn), given)


def filter_inputs(
    typed: list[str], steps: list[Step], options: JobOptions, processes: WorkerProcesses | None
) -> bool:
    """Whether every input was filtered or skipped. Raises only for a wrong command line."""
    names = _expanded(typed) if sys.platform == "win32" and options.out_dir and not options.join else typed
    batch = Batch(names, steps, options)
    if options.memory is None:  # a budget has no room for it
        keep_freed_memory()
    try:
        with (
            batch.runner(lambda text: streams.alert("note", text)) as runner,
            _display(len(batch.names), steps, options) as display,
            closing(batch.run(runner, display, processes)) as reports,
        ):
            return "failed" not in {report.status for report in reports}
    except Interrupted:
        if options.resume:
            streams.alert("note", "any finished blocks are kept, and the same command goes on with the job")
        raise


def _expanded(names: list[str]) -> list[str]:
    """As a POSIX shell would have passed them. Windows' shells expand nothing, and quotes do not arrive."""
    return [each for name in names for each in (is_pattern(name) and sorted(glob.glob(name))) or [name]]  # noqa: PTH207


def _display(inputs: int, steps: list[Step], options: JobOptions) -> Display:
    if options.quiet:
        return Display(inputs, options.json)
    if not streams.stderr_is_terminal():
        return PlainDisplay(inputs, options.json, steps)
    from gpufilt.cli.terminal import TerminalDisplay

    return TerminalDisplay(inputs, options.json, steps)
