"""From a command line to its exit status. Nothing heavy is imported until its words are understood."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path

from gpufilt import filters
from gpufilt.cli import streams
from gpufilt.engine.options import InputOptions, JobOptions
from gpufilt.errors import GpufiltError, OptionError
from gpufilt.filters.options import Context, Option, build, scan
from gpufilt.version import VERSION

FAILED = 1
WRONG_COMMAND_LINE = 2

HELP = Option(False, "", "Show this help.", flags=("-h", "--help"))
_VERSION = Option(False, "", "Show the version.", flags=("--version",))


def run(arguments: Sequence[str]) -> int:
    """Carry out a command line, and return its exit status."""
    try:
        return _run(list(arguments))
    except GpufiltError as error:  # an input's own failure ends in its report, and never gets here
        streams.tell(f"error: {error}")
        return WRONG_COMMAND_LINE
    except streams.StdoutError as error:
        streams.tell(f"error: stopped, because stdout cannot be written: {error}")
    except OSError as error:
        streams.tell(f"error: {error}")
    return FAILED


def _run(arguments: list[str]) -> int:
    option, command = next(scan(arguments, lambda: (HELP, _VERSION)), (HELP, ""))
    if option is _VERSION:
        streams.answer(f"gpufilt {VERSION}")
        return 0
    if option is HELP:
        from gpufilt.cli.help import overview

        (streams.answer if arguments else streams.tell)(*overview())
        return 0 if arguments else WRONG_COMMAND_LINE
    if command not in (commands := (*filters.NAMES, "info")):
        near = difflib.get_close_matches(command, commands, 1)
        raise OptionError(
            f"there is no command '{command}'", f"Did you mean {near[0]}?" if near else "See --help"
        )

    owners = [InputOptions] if command == "info" else [filters.filter_named(command), JobOptions]
    known = [each for owner in owners for each in owner.options]
    words = list(scan(arguments[arguments.index(command) + 1 :], lambda: (*known, HELP)))
    given = {option: word for option, word in words if option}
    inputs = [word for option, word in words if not option]
    if HELP in given:
        from gpufilt.cli.help import command_help

        streams.answer(*command_help(command, known))
        return 0
    context = Context(Path(), lambda warning: streams.tell(f"warning: {warning}"))
    options = build(owners[-1], given, context)
    if command == "info":
        from gpufilt.cli.info import describe

        return 0 if describe(inputs, options) else FAILED
    if not inputs:
        raise OptionError("no input is named", f"Write gpufilt {command} INPUT -o OUTPUT")
    if options.scheduler is None and (options.backend or os.environ.get("GPUFILT_BACKEND")) != "cpu":
        from gpufilt.engine.head_start import wake_gpu

        wake_gpu()
    from gpufilt.cli.filtering import filter_inputs

    return 0 if filter_inputs(arguments, inputs, build(owners[0], given, context), options) else FAILED
