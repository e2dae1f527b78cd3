"""From a job's options to the values that formats, back ends and jobs take."""

import copy
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpufilt.backends import choice
from gpufilt.backends.base import Tuning
from gpufilt.core.extents import parse_frame_interval, parse_tile, parse_voxel_size
from gpufilt.engine.crops import Crop
from gpufilt.engine.measuring import Measurements
from gpufilt.engine.memory import parse_size, thread_count
from gpufilt.engine.options import InputOptions, JobOptions
from gpufilt.engine.origins import origin_of
from gpufilt.engine.preview.request import Preview
from gpufilt.errors import OptionError
from gpufilt.filters.shared.options import Words
from gpufilt.formats import (
    Destination,
    KeptHeaders,
    Metadata,
    ReadOptions,
    WriteOptions,
    locate_outputs,
    path_or_url,
)
from gpufilt.formats.registry import written_name
from gpufilt.formats.shared.axes import parse_axes
from gpufilt.formats.shared.image import RawLayout
from gpufilt.formats.zarr.options import zarr_options
from gpufilt.messages import Message, mention
from gpufilt.recipes.headings import heading
from gpufilt.recipes.history import History, Origin, step_lines
from gpufilt.recipes.steps import Step

_RAW_TYPES = "u?int(8|16|32|64)|float(16|32|64)|[<>|=]?([ui][124]|f[248])|[<>=][ui]8"


class Settings:
    """What is asked for every input of a batch. Making one refuses all that is wrong whatever they hold."""

    def __init__(self, names: Sequence[str], steps: Sequence[Step], options: JobOptions) -> None:
        self.steps, self.filters, self.resume = steps, [step.filter for step in steps], options.resume
        self.title = " --then ".join(step.written.as_given() for step in steps)  # of a preview
        self.origin: Callable[[], Origin | None] = lambda: None  # of the one input that a copy is for
        self.options = options
        self._unmeasured_lines = functools.cache(lambda: _step_lines(steps, Measurements()))
        self.memory = None if options.memory is None else parse_size(options.memory)
        self.read = read_options(options, thread_count(options.threads, self.memory), names)
        if self.memory:
            self.read = replace(self.read, download_memory=min(self.read.download_memory, self.memory // 8))
        self.write, self.tuning = _write_options(options), _tuning(options)
        self.crop = None if options.crop is None else Crop(options.crop, "--crop")

        self.also_read = [path_or_url(file.path) for step in self.filters for file in step.files]
        if options.join:
            names = self._as_one_input(names)
        self.names = names  # of the inputs, each of which has its destination
        has_output = options.preview is None or (options.output, options.out_dir) != (None, None)
        self.destinations = (
            locate_outputs(names, self.write, self.also_read, bool(options.join)) if has_output else []
        )
        self.preview = None
        if options.preview is not None:
            output = self.destinations[0].local_path if has_output else None
            files = [each for each in self.also_read if isinstance(each, Path)]
            self.preview = Preview(options.preview, options.preview_at, names, output, files)
        other = next((each for each in self.destinations if not each.is_shared), None)
        if other and (options.scheduler is not None or options.resume):
            raise OptionError(
                Message(
                    "{flag} needs a Zarr output, whose blocks are written apart, not {path}",
                    flag=mention("--resume" if options.resume else "--scheduler"),
                    path=other.path,
                ),
                Message("End the name in .zarr, or pass {--format:zarr}"),
            )

    def _as_one_input(self, parts: Sequence[str]) -> Sequence[str]:
        """Under --join, the input and its output go by the name of the first part."""
        self.also_read += map(path_or_url, parts[1:])
        if self.options.scheduler is not None:  # whose workers have working folders of their own
            places = (part if "://" in part else str(Path(part).absolute()) for part in parts)
            self.read = replace(self.read, parts=tuple(places))
        return parts[:1]

    @property
    def backend(self) -> str:
        return self.options.backend or choice.resolve_name("auto")

    def for_input(self, name: str, destination: Destination | None) -> Self:
        """Its `read.headers` are kept for all its images, until the caller closes them."""
        own, parts = copy.copy(self), self.read.parts or [name]
        own.read = replace(self.read, headers=KeptHeaders(parts))
        # An output with a name of its own records no origin: that name may be meant to hide it.
        if destination and (self.options.out_dir or destination.is_named_after(name)):
            own.origin = functools.cache(lambda: origin_of(parts, self.options.dataset, destination.path))
        return own

    def for_series(self, index: int) -> Self:
        own = copy.copy(self)
        own.read = replace(self.read, series=index)
        own.options = replace(self.options, series=index)
        return own

    def recorded_options(self) -> Words:
        return recorded_options(self.options)

    def history(self, earlier: Metadata, measured: Measurements) -> str:
        """What an output records: the history that its input's metadata has, and then this run."""
        lines = [*History.of(earlier, JobOptions.options).passed_on(), heading(self.recorded_options())]
        if origin := self.origin():
            lines.append(origin.line)
        lines += _step_lines(self.steps, measured) if measured.found else self._unmeasured_lines()
        return "\n".join(lines)


def _step_lines(steps: Sequence[Step], measured: Measurements) -> list[str]:
    return [line for number, step in enumerate(steps) for line in step_lines(step, measured.words(number))]


def recorded_options(options: JobOptions) -> Words:
    """Those that are given and that voxels depend on, in the words of the command line."""
    values = {each: getattr(options, each.keyword) for each in JobOptions.options if each.changes_voxels}
    return {each: (_as_word(each.keyword, value),) for each, value in values.items() if value is not None}


def _as_word(keyword: str, value: Any) -> str:
    """Python callers may also give numbers, in micrometres and seconds, and NumPy's types."""
    if isinstance(value, str):
        return value
    if keyword == "input_dtype":
        return np.dtype(value).str
    unit = {"voxel_size": "um", "frame_interval": "s"}.get(keyword, "")
    return "x".join(map(str, np.ravel(value).tolist())) + unit


def _tuning(options: JobOptions) -> Tuning:
    return Tuning(
        options.variant, None if options.tile is None else parse_tile(options.tile), options.threads
    )


def read_options(options: InputOptions, threads: int, names: Sequence[str]) -> ReadOptions:
    for name in names:
        path_or_url(name)  # which refuses a URL with a password, before any report names it
    axes = None if options.axes is None else parse_axes(options.axes)
    voxel_size = None if options.voxel_size is None else parse_voxel_size(options.voxel_size)
    interval = None if options.frame_interval is None else parse_frame_interval(options.frame_interval)
    return ReadOptions(
        axes,
        options.series,
        options.allow_gaps,
        voxel_size,
        threads,
        interval,
        options.dataset,
        _raw_layout(options),
        join=options.join and options.join.upper(),
        parts=tuple(names) if options.join else (),
    )


def _raw_layout(options: InputOptions) -> RawLayout | None:
    shape, name, offset = options.shape, options.input_dtype, options.offset or 0
    if shape is None and name is None and options.offset is None:
        return None
    if shape is None or name is None:
        raise OptionError(Message("a raw file needs both {--shape} and {--input-dtype}"))
    sides = re.split("[x×,]", shape.lower()) if isinstance(shape, str) else map(str, np.ravel(shape))
    lengths = tuple(int(side) if re.fullmatch(" *[0-9]{1,18} *", side) else 0 for side in sides)
    if len(lengths) < 2 or 0 in lengths:
        raise OptionError(
            Message("{--shape} cannot be '{shape}'", shape=shape), "Write ZxYxX in voxels, as in 100x512x512"
        )
    # NumPy's float, int and u8 are 64 bits wide, which is not what the makers of raw files mean by them.
    if isinstance(name, str) and not re.fullmatch(_RAW_TYPES, name):
        raise OptionError(
            Message("{--input-dtype} cannot be '{name}'", name=name),
            "Name a type with its width, such as uint8, int16 or float32, or '>u2' for big-endian",
        )
    if not (isinstance(offset, int) and offset >= 0):
        raise OptionError(
            Message("{--offset} cannot be {offset}", offset=offset), "Give a whole number of bytes, from 0"
        )
    return RawLayout(lengths, np.dtype(name), offset)


def _write_options(options: JobOptions) -> WriteOptions:
    if "" in (options.format, options.compression):
        raise OptionError(
            Message("{--format} or {--compression} is empty"), "Check the shell variable that it came from"
        )
    return WriteOptions(
        options.output,
        options.out_dir,
        written_name(options.format or ""),
        options.compression or "",
        options.overwrite,
        zarr=zarr_options(options.levels, options.chunks, options.shards, options.ngff),
    )
