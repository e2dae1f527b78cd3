"""From a job's options to the values that formats and back ends take."""

from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu.allowance import cpu_allowance
from gpufilt.engine.memory import MIB
from gpufilt.engine.options import InputOptions, JobOptions
from gpufilt.errors import OptionError
from gpufilt.formats import ReadOptions, WriteOptions
from gpufilt.formats.axes import parse_axes
from gpufilt.stencils.extents import parse_frame_interval, parse_tile, parse_voxel_size

_BUDGET_PER_THREAD = 16 * MIB


def thread_count(asked: int | None = None, memory: int | None = None) -> int:
    """Each thread has scratch of its own, and a budget that suits a laptop must suit 128 cores too."""
    affordable = max(1, memory // _BUDGET_PER_THREAD) if memory else cpu_allowance()
    return asked or min(cpu_allowance(), affordable)


def tuning(options: JobOptions) -> Tuning:
    return Tuning(
        options.variant, None if options.tile is None else parse_tile(options.tile), options.threads
    )


def read_options(options: InputOptions, threads: int) -> ReadOptions:
    axes = None if options.axes is None else parse_axes(options.axes)
    voxel_size = None if options.voxel_size is None else parse_voxel_size(options.voxel_size)
    interval = None if options.frame_interval is None else parse_frame_interval(options.frame_interval)
    return ReadOptions(axes, options.series, options.allow_gaps, voxel_size, threads, interval)


def write_options(options: JobOptions) -> WriteOptions:
    if "" in (options.format, options.compression):
        raise OptionError("--format or --compression is empty", "Check the shell variable that it came from")
    return WriteOptions(
        options.output, options.out_dir, options.format or "", options.compression or "", options.overwrite
    )
