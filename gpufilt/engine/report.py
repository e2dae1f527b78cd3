"""What the engine tells its caller: events while it works, and a report on each input."""

import contextlib
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpufilt.backends.base import Outcome
from gpufilt.errors import GpufiltError
from gpufilt.filters.pipeline import Pipeline
from gpufilt.formats.image import ImageInfo
from gpufilt.stencils.plans import Counts
from gpufilt.stencils.types import Triple

STAGES = ("read", "compile", "upload", "kernel", "download", "write", "total")


@dataclass
class Report:
    """Filled in as a job goes, so that a failed one still says what was known."""

    input: str
    output: Path | None = None
    status: Literal["ok", "skipped", "failed"] = "ok"
    error: GpufiltError | None = None
    trace: str | None = None  # of a failure that nobody foresaw
    info: ImageInfo | None = None
    pipeline: Pipeline | None = None
    backend: str | None = None
    hardware: str | None = None
    variant: str | None = None
    tile: Triple | None = None
    counts: Counts = field(default_factory=Counts)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def add(self, *outcomes: Outcome) -> None:
        for outcome in outcomes:
            self.counts.update(outcome.counts)
            self.variant = outcome.variant or self.variant
            self.tile = outcome.tile or self.tile
            self.warn(*outcome.warnings)
            for stage, seconds in outcome.seconds.items():
                self.seconds[stage] += seconds

    def total(self, what: str) -> int:
        return sum(count for (_, counted), count in self.counts.items() if counted == what)

    def warn_of_counts(self) -> None:
        for (step, what), count in self.counts.items():
            if self.pipeline and what == "clipped":
                self.warn(
                    f"{count:,} of the voxels did not fit {self.pipeline.steps[step].dtype} and were clipped"
                )

    def skip(self, reason: str) -> None:
        self.status = "skipped"
        self.notes.append(reason)

    def fail(self, error: Exception) -> None:
        """Record any failure as a cause that names the input, and a way out."""
        hint: str | None
        if isinstance(error, GpufiltError):
            cause, hint = error.cause, error.hint
        elif isinstance(error, MemoryError):
            cause, hint = "the machine ran out of memory", "Use a smaller --memory, or fewer --threads"
        else:
            cause, hint = f"{type(error).__name__}: {error}", None
            if not isinstance(error, OSError):
                hint = "This is a fault in gpufilt"
                self.trace = "".join(traceback.format_exception(error))
        named = cause.startswith((self.input, str(Path(self.input)))) or f"'{self.input}'" in cause
        self.status = "failed"
        self.error = GpufiltError(cause if named else f"{self.input}: {cause}", hint)

    def input_fields(self) -> dict[str, Any]:
        """The JSON fields that describe the input."""
        info = self.info
        return {
            "input": self.input,
            "status": self.status,
            "error": self.error and str(self.error),
            "axes": info and info.axes,
            "shape": info and list(info.shape),
            "dtype": info and info.dtype.name,
            "input_dtype": info and info.dtype.name,
            "voxel_size": (info and dict(info.voxel_size)) or None,
            "warnings": self.warnings,
        }

    def fields(self) -> dict[str, Any]:
        """The line of `--json`."""
        pipeline = self.pipeline
        return {
            "input": self.input,
            "output": str(self.output),
            **self.input_fields(),
            "dtype": pipeline and pipeline.output_dtype.name,
            "window": pipeline and [pipeline.steps[0].window.get(axis, 1) for axis in "ZYX"],
            "backend": self.backend,
            "variant": self.variant,
            "tile": self.tile and list(self.tile),
            "clipped": self.total("clipped"),
            "replaced": self.total("replaced"),
            "seconds": {stage: round(spent, 6) for stage, spent in self.seconds.items()},
        }


class Listener:
    """Hears how a batch goes. `compiling` may be called from any thread."""

    def started(self, name: str) -> None:
        """Work on an input has begun."""

    def planned(self, report: Report) -> None:
        """The work is about to begin, and the report has the warnings that are known by now."""

    def undisturbed(self) -> contextlib.AbstractContextManager[None]:
        """Within it temporary files exist, so an interruption should come only from `advanced`."""
        return contextlib.nullcontext()

    def compiling(self) -> None:
        """A kernel is not in the cache."""

    def advanced(self, done: int, total: int) -> None:
        """So many of the input's blocks are done. Called several times a second."""

    def finished(self, report: Report) -> None:
        """An input is done, skipped or has failed."""
