"""Stand-ins for files, so that blocks can be tested with no I/O and no compiler."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np

from gpufilt.core.regions import Block, whole
from gpufilt.engine.blocks import Pass
from gpufilt.engine.kept import Keeper
from gpufilt.engine.local import LocalRunner
from gpufilt.engine.opening import kind_of
from gpufilt.engine.passes import Passes
from gpufilt.engine.progress import Progress
from gpufilt.engine.report import Listener, Report
from gpufilt.engine.sources import Source
from gpufilt.engine.writing import write_output
from gpufilt.filters.shared.chains import lower
from gpufilt.formats import ImageInfo


def image_info(axes, shape, dtype="uint16", **details):
    return ImageInfo("image", "npy", axes, tuple(shape), np.dtype(dtype), (), **details)


def pass_over(source, step):
    pipeline = lower([step], kind_of(source.info))
    return Pass(pipeline, (source,), whole(pipeline.output_shape(source.shape)))


class FakeFile(Source):
    def __init__(self, image, axes, chunk_shape=None, **details):
        self.info = image_info(axes, image.shape, image.dtype, **details)
        self.image, self.shape, self.dtype = Block.of_whole(image), image.shape, image.dtype
        self.chunk_shape = chunk_shape or self.info.rows(1)

    def read(self, region, out):
        assert all(0 <= s.start < s.stop <= n for s, n in zip(region, self.info.shape, strict=True))
        out[...] = self.image.part(region).voxels


@dataclasses.dataclass
class ArrayOutput:
    """An output's plan, and its sink. Copies of it share what is written."""

    info: ImageInfo
    chunk_shape: tuple | None = None
    ordered: bool = False
    writers: int = 1
    voxels: np.ndarray | None = None
    regions: list = dataclasses.field(default_factory=list)
    commits: list = dataclasses.field(default_factory=list)
    before_writing: Callable = lambda region: None

    folder, takes_frames = None, False
    level_factors = lower_levels = ()

    def __post_init__(self):
        self.chunk_shapes = [self.chunk_shape or self.info.rows(1)]
        if self.voxels is None:
            self.voxels = np.zeros(self.info.shape, self.info.dtype)

    def memory(self, chunk_shape):
        return 0

    @contextlib.contextmanager
    def open(self, chunk_shape):
        yield self
        self.commits.append(True)

    def write(self, region, voxels, compress):
        self.before_writing(region)
        self.regions.append(region)
        Block.of_whole(self.voxels).part(region).voxels[...] = voxels

    acknowledge = finish = lambda self, argument: None


def runner_on(backend, memory=None):
    return LocalRunner(lambda: backend, 1, memory)


def stream(runner, source, step, output=None):
    """The output and the report."""
    output, report = output or ArrayOutput(source.info), Report("image")
    passes = Passes(runner, Keeper(), report, Listener(), Progress(Listener(), 0, 0))
    write_output(passes, pass_over(source, step), output)
    return output, report
