"""The Typer application: a command for each filter, and `run` and `info`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gpufilt import filters
from gpufilt.cli import epilogs, streams
from gpufilt.cli.others import OTHER_COMMANDS
from gpufilt.engine.options import REPORT, JobOptions
from gpufilt.errors import OptionError
from gpufilt.filters.shared.options import Context, build
from gpufilt.recipes import parser
from gpufilt.recipes.hints import check_name
from gpufilt.version import VERSION

FAILED = 1

_LISTED_FIRST = ("convolve", "median", "smooth26")
_EARLIER_STEPS = "earlier steps"  # a key of Typer's `ctx.meta`
_INPUTS = "An INPUT is a file, an OME-Zarr, or a folder or quoted pattern of slices."
_EXAMPLES = (
    "median stack.tif -o clean.tif",
    "convolve *.tif --mask gauss:1.5 -d blurred/",
    "median scan.tif --then rescale --range 0.1%:99.9% -o scan8.tif",
    "median --help",
)


class Commands(TyperGroup):
    """Makes only the commands that are named, and treats a chain as its last step.

    So help and completion follow the step that is being typed.
    """

    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_LISTED_FIRST, *filters.NAMES, *OTHER_COMMANDS]))

    def get_command(self, ctx: Any, cmd_name: str) -> parser.Command | None:
        return _command(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str, parser.Command | None, list[str]]:
        steps = parser.cut_at_then(args) if args[0] in filters.NAMES else [(args[0], args[1:])]
        if not ctx.resilient_parsing:  # as it is while a line is being completed
            check_name(args[0], list(OTHER_COMMANDS))
            for name, _ in steps[1:]:
                check_name(name)
            ctx.meta[_EARLIER_STEPS] = [
                _command(name).make_context(name, words, parent=ctx) for name, words in steps[:-1]
            ]
        name, words = steps[-1]
        return name, self.get_command(ctx, name), words

    def get_params(self, ctx: Any) -> list[Any]:
        switches = super().get_params(ctx)
        for each in switches:
            each.metavar = ""  # in place of "<bool>"
            each.default = False  # to check a default of None, Typer would load pydantic
        return switches


app = typer.Typer(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    options_metavar="",
    subcommand_metavar="COMMAND INPUT... [OPTIONS] [--then FILTER [OPTIONS]]...",
    epilog=epilogs.epilog("", _EXAMPLES),
)


def _show_version(is_asked: bool, ctx: typer.Context) -> None:
    if is_asked and not ctx.resilient_parsing:
        streams.answer(f"gpufilt {VERSION}")
        raise typer.Exit


@app.callback()
def _gpufilt(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Filter images and volumes of any size, on a CUDA GPU or the CPU."""


@functools.cache
def _command(name: str) -> parser.Command:
    if name in OTHER_COMMANDS:
        declared = OTHER_COMMANDS[name]
        options = declared.options
    else:
        declared = filters.filter_named(name)
        options = (*declared.options, parser.THEN, *JobOptions.options)
    summary = parser.without_markup(declared.__doc__.partition("\n")[0])
    return parser.make_command(
        name,
        sorted(options, key=lambda each: each.group == REPORT),
        _carry_out,
        help=f"{summary}\n\n{_INPUTS}",
        short_help=summary,
        epilog=epilogs.epilog(declared.notes, [f"{name} {each}" for each in declared.examples]),
        rich_help_panel=declared.heading,
    )


def _carry_out(ctx: Any) -> None:
    """Nothing heavy is imported until all words are understood."""
    parts = [each.command.part(each) for each in (*ctx.meta[_EARLIER_STEPS], ctx)]
    command, context = parts[0].name, Context(Path(), _warn)
    chain = parser.chain_of(parts, _warn)
    options = build(OTHER_COMMANDS.get(command, JobOptions), chain.job, context)
    from gpufilt.engine.head_start import wake_gpu

    if command == "info":
        if options.stats:
            wake_gpu(None)
        from gpufilt.cli.info import describe

        raise typer.Exit(0 if describe(chain.inputs, options) else FAILED)
    if not chain.inputs:
        raise OptionError("no input is named", f"Write gpufilt {command} INPUT -o OUTPUT")
    processes = None
    if options.scheduler is None:
        from gpufilt.engine.batches.processes import WorkerProcesses

        processes = WorkerProcesses("gpufilt.cli.worker", options, wake_gpu(options.backend))
        processes.start_for_inputs(chain.inputs)
    from gpufilt.cli.filtering import filter_inputs, recipe_steps

    steps = recipe_steps(options, _warn) if command == "run" else [each.read(context) for each in chain.steps]
    raise typer.Exit(0 if filter_inputs(chain.inputs, steps, options, processes) else FAILED)


def _warn(warning: str) -> None:
    streams.alert("warning", warning)
