"""What the engine tells its caller: events while it works, and a report on each input."""

import contextlib
import math
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpufilt.backends.base import Outcome
from gpufilt.core.plans import Counts
from gpufilt.core.types import Triple
from gpufilt.engine.measuring import Measurements
from gpufilt.engine.segments import ChainSummary
from gpufilt.errors import GpufiltError, OutOfMemoryError
from gpufilt.filters.shared.pipeline import StepSummary
from gpufilt.formats.shared.image import ImageInfo
from gpufilt.formats.shared.urls import Url
from gpufilt.messages import Message

STAGES = ("read", "compile", "upload", "kernel", "download", "write", "total")

_MOST_OUTLIERS = 0.01  # of a step's voxels
_FLAGGED = {
    "divided": "were divided by zero, which gives infinity or NaN",
    "baseline": "were divided by zero or by a negative baseline, which turns a rise into a fall. "
    "If the image rests below 0, add its offset first",
    "not finite": "became infinity or NaN in the formula",
    "unlit": "became 0, because the flat field is not above the dark one there",
}
"""By the name under which a step counts them, what happened to some voxels."""


@dataclass
class Report:
    """Filled in as a job goes, so that a failed one still says what was known."""

    input: str
    output: Path | Url | None = None
    series: int | None = None  # which of the input's images, if it holds several
    status: Literal["ok", "skipped", "failed"] = "ok"
    error: GpufiltError | None = None
    trace: str | None = None  # of a failure that nobody foresaw
    info: ImageInfo | None = None
    written: ImageInfo | None = None  # what the steps make of the part of it that is wanted
    chain: ChainSummary | None = None
    measured: Measurements = field(default_factory=Measurements)
    methods: dict[int, str] = field(default_factory=dict)
    backend: str | None = None
    hardware: str | None = None
    variant: str | None = None
    tile: Triple | None = None
    counts: Counts = field(default_factory=Counts)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    told: int = 0  # how many of the warnings a listener has heard

    def warn(self, *warnings: str) -> None:
        if warnings:
            self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def describe(self, chain: ChainSummary) -> None:
        """Again once its steps have measured, which may give further warnings and notes."""
        self.chain = chain
        self.warn(*chain.warnings)
        self._note(chain.notes)

    def _note(self, notes: Iterable[str]) -> None:
        self.notes += [note for note in notes if note not in self.notes]

    def tell(self, listener: "Listener") -> None:
        """Pass on the warnings that are new."""
        for warning in self.warnings[self.told :]:
            listener.warned(self, warning)
        self.told = len(self.warnings)

    def add(self, *outcomes: Outcome) -> None:
        for outcome in outcomes:
            if outcome.counts:
                self.counts.update(outcome.counts)
            self.methods |= outcome.methods
            self.variant = outcome.variant or self.variant
            self.tile = outcome.tile or self.tile
            self.warn(*outcome.warnings)
            self._note(outcome.notes)
            for stage, seconds in outcome.seconds.items():
                self.seconds[stage] += seconds

    @contextmanager
    def of_no_step(self) -> Iterator[None]:
        """For work that is none of the user's steps: only its time and its warnings are reported."""
        before = self.counts.copy(), self.methods.copy(), self.variant, self.tile
        yield
        self.counts, self.methods, self.variant, self.tile = before

    def total(self, what: str) -> int:
        return sum(count for (_, counted), count in self.counts.items() if counted == what)

    def warn_of_counts(self) -> None:
        for (number, what), count in sorted(self.counts.items()):
            if self.chain and count and (what_happened := _what_happened(what, count, self.chain, number)):
                where = f"In step {number + 1}, " if len(self.chain.steps) > 1 else ""
                text = "{where}{count:,} of the voxels {what}"
                self.warn(Message(text, where=where, count=count, what=what_happened))

    def take_over(self, other: "Report") -> None:
        """All that a copy has become in another process, but for `info`, which did not travel."""
        vars(self).update(vars(other), info=self.info)

    def skip(self, reason: str) -> None:
        self.status = "skipped"
        self.notes.append(reason)

    def fail(self, error: Exception) -> None:
        """Record any failure as a cause that names the input, and a way out."""
        hint: str | None
        if isinstance(error, GpufiltError):
            cause, hint = error.cause, error.hint
        elif isinstance(error, MemoryError):
            cause, hint = (
                "the machine ran out of memory",
                Message("Use a smaller {--memory}, or fewer {--threads}"),
            )
        else:
            cause, hint = f"{type(error).__name__}: {error}", None
            if not isinstance(error, OSError):
                hint = "This is a fault in gpufilt"
                self.trace = "".join(traceback.format_exception(error))
        named = cause.startswith((self.input, str(Path(self.input)))) or f"'{self.input}'" in cause
        self.status = "failed"
        kind = type(error) if isinstance(error, GpufiltError) else GpufiltError
        self.error = (OutOfMemoryError if isinstance(error, MemoryError) else kind)(
            cause if named else Message("{input}: {cause}", input=self.input, cause=cause), hint
        )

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
            "notes": self.notes,
        }

    def fields(self) -> dict[str, Any]:
        """The line of `--json`."""
        chain = self.chain
        return {
            "input": self.input,
            "output": self.output and str(self.output),
            "series": self.series,
            **self.input_fields(),
            "dtype": chain and chain.output_dtype.name,
            "window": chain and max((_spatial(step.window) for step in chain.steps), key=math.prod),
            "backend": self.backend,
            "variant": self.variant,
            "tile": self.tile and list(self.tile),
            "clipped": self.total("clipped"),
            "replaced": self.total("replaced"),
            "seconds": {stage: round(spent, 6) for stage, spent in self.seconds.items()},
            "output_axes": self.written and self.written.axes,
            "output_shape": self.written and list(self.written.shape),
            "output_voxel_size": (self.written and dict(self.written.voxel_size)) or None,
            "reach": chain and chain.reach,
            "steps": chain and [self._step_fields(*each) for each in enumerate(chain.steps)],
        }

    def _step_fields(self, number: int, step: StepSummary) -> dict[str, Any]:
        is_spatial = "".join(step.window) in ("ZYX", "YX")
        return {
            "filter": step.name,
            "along": "".join(step.window),
            "window": _spatial(step.window) if is_spatial else list(step.window.values()),
            "method": self.methods.get(number, "direct"),
            "clipped": self.counts[number, "clipped"],
            "replaced": self.counts[number, "replaced"],
            "measured": self.measured.values(number),
        }


def _what_happened(what: str, count: int, chain: ChainSummary, number: int) -> str | None:
    """To so many voxels in a step, if that deserves a warning."""
    step, share = chain.steps[number], count / max(1, chain.voxels[number])
    if what == "clipped" and step.saturates:
        return f"did not fit {step.dtype} and were clipped (they were NaN)"
    if what == "clipped":
        return f"did not fit {step.dtype} and were clipped. To keep them all, use rescale"
    if what == "replaced" and share > _MOST_OUTLIERS:
        advice = (
            "({share:.1%}) were replaced, too many to be outliers. A higher {--threshold} keeps more signal"
        )
        return Message(advice, share=share)
    return _FLAGGED.get(what)


def _spatial(window: Mapping[str, int]) -> list[int]:
    return [window.get(axis, 1) for axis in "ZYX"]


class Listener:
    """Hears how a batch goes. `compiling` may be called from any thread."""

    def started(self, name: str) -> None:
        """Work on an input has begun."""

    def found_series(self, count: int) -> None:
        """The input holds that many images. Each has its own passes, and its own report."""

    def warned(self, report: Report, warning: str) -> None:
        """Warnings that are known before the work come before it."""

    def undisturbed(self) -> contextlib.AbstractContextManager[None]:
        """Temporary files exist within it, so an interruption must come from `advanced` or `waiting`."""
        return contextlib.nullcontext()

    def compiling(self) -> None:
        """A kernel is not in the cache."""

    def waiting(self) -> None:
        """Called several times a second while no pass advances."""

    def advanced(self, share: float, activity: str) -> None:
        """That share of all passes over the input is done, and `activity` names the present one.

        It is called several times a second, and the share never falls.
        """

    def finished(self, report: Report) -> None:
        """An input is done, skipped or has failed."""
