"""What the engine and the Python functions need of a back end."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufilt.core.framing import Frames, Framing
from gpufilt.core.histograms import Histogram
from gpufilt.core.plans import Counts, Plan
from gpufilt.core.regions import Block, Region, Shape
from gpufilt.core.types import Triple
from gpufilt.errors import BackendError, choose
from gpufilt.messages import mention

IN_BLOCKS = "deconvolved in blocks that overlap by four PSF radii, not in whole volumes"


@dataclass(frozen=True)
class Tuning:
    """Choices that change how fast a plan runs, and never a voxel."""

    variant: str = "tiled"
    tile: tuple[int, ...] | None = None
    threads: int | None = None  # None: as many as the process may use

    def __post_init__(self) -> None:
        choose(self.variant, ("tiled", "global"), mention("--variant"))


@dataclass
class Outcome:
    """What happened to one block. `seconds` has some of `compile`, `upload`, `kernel` and `download`."""

    counts: Counts = field(default_factory=Counts)
    seconds: dict[str, float] = field(default_factory=dict)
    variant: str | None = None
    tile: Triple | None = None
    methods: dict[int, str] = field(default_factory=dict)  # by step, where it is not `direct`
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Backend(ABC):
    """Runs plans on blocks. It keeps its kernels and buffers, so one serves a whole batch."""

    name: str
    description: str  # the hardware, for people

    is_resident = False
    """Its arrays are on its GPU already, so a pass needs no blocks."""

    concurrency = 1
    """How many threads should call `filter` at once, so that transfers and kernels overlap."""

    compressing_concurrency = 0
    """How many threads may wait in `compress`, and meanwhile need no core."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self.on_compile: Callable[[], None] = lambda: None  # called when a kernel is not in the cache
        self.on_iteration: Callable[[int], None] = lambda voxels: None  # that were deconvolved once more
        self._cancelled = threading.Event()

    @abstractmethod
    def prepare(self, plan: Plan) -> Outcome:
        """Load or compile the plan's kernels, or refuse it. `filter` does so too when it has to."""

    @abstractmethod
    def filter(self, plan: Plan, sources: Sequence[Block], out: Block) -> Outcome:
        """Fill `out`, which is not empty, from sources that hold at least what `Plan.regions` asks for.

        All have the plan's axes and types and any strides, and `out` overlaps no source. Several threads may
        call it.
        """

    @abstractmethod
    def count(self, histogram: Histogram, voxels: Any) -> np.ndarray:
        """The int64 counts of an array with any axes and strides. Several threads may call it."""

    def prepare_to_compress(self, dtype: np.dtype) -> None:
        """Load what `compress` needs, which it does too when it has to."""
        return

    def compress(
        self, voxels: np.ndarray, chunks: Sequence[Region], framing: Framing
    ) -> Generator[Frames | None]:
        """A `Compress`. On a CPU, the format's own codec is as quick. Several threads may call it."""
        yield from [None] * len(chunks)

    def compressing_scratch(self, block_bytes: int) -> int:
        """The most bytes of host memory that `compress` takes."""
        return 0

    def new_array(self, shape: Shape, dtype: np.dtype) -> Any:
        """An array of the kind that `filter` takes."""
        return np.empty(shape, dtype)

    def host_buffer(self, size: int) -> np.ndarray:
        """That many bytes, as uint8, of the memory that this back end reads and writes fastest."""
        return np.empty(size, np.uint8)

    @abstractmethod
    def host_scratch(self, plan: Plan, wanted: Shape, image: Shape) -> int:
        """The most bytes of host memory that `filter` takes beside its blocks, for an `out` of that shape.

        `image` is the shape of the whole source. The planner asks dozens of times for one job, so this must
        be quick, and compile nothing.
        """

    def cancel(self) -> None:
        """Make running and later calls of `filter` end promptly, with an error."""
        self._cancelled.set()

    def iterated(self, voxels: int) -> None:
        self.check_cancelled()
        self.on_iteration(voxels)

    def check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise BackendError("the run was cancelled")
