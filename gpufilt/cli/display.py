"""What a batch shows while it runs and when it ends, quietly or in plain lines."""

import json
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Self

from gpufilt.cli import layout, signals, streams, wording
from gpufilt.cli.layout import Rows
from gpufilt.engine.report import STAGES, Listener, Report
from gpufilt.recipes.steps import Step

LOG_SECONDS = 10  # between two lines of progress in a log


class Display(Listener):
    """What even `-q` shows: warnings, errors and the JSON lines."""

    def __init__(self, inputs: int, as_json: bool) -> None:
        self.inputs = inputs
        self._as_json = as_json
        self._errors: set[str] = set()
        self.series = 0  # how many images the present input holds, if each has its turn

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def started(self, name: str) -> None:
        signals.check()
        self.series = 0

    def found_series(self, count: int) -> None:
        self.series = count

    def title(self, report: Report) -> str:
        return f"{report.input}, series {report.series}" if self.series else report.input

    def warned(self, report: Report, warning: str) -> None:
        is_clear = not self.series and (self.inputs == 1 or report.input in warning)
        self.alert("warning", warning if is_clear else f"{self.title(report)}: {warning}")

    def undisturbed(self) -> AbstractContextManager[None]:
        return signals.deferred()

    def waiting(self) -> None:
        signals.check()

    def advanced(self, share: float, activity: str) -> None:
        signals.check()
        self.show_progress(share, activity)

    def finished(self, report: Report) -> None:
        if report.error:
            signals.check()
        if report.trace:
            streams.tell(*report.trace.splitlines())
        # An unusable back end fails every input in the same words.
        if report.error and str(report.error) not in self._errors:
            self._errors.add(str(report.error))
            self.alert(
                "error", f"series {report.series}: {report.error}" if self.series else str(report.error)
            )
        if self._as_json:
            self.answer(json.dumps(report.fields()))
        if self.series:
            signals.check()  # as before each input

    def show_progress(self, share: float, activity: str) -> None:
        pass

    def alert(self, kind: str, message: str) -> None:
        streams.alert(kind, message)

    def answer(self, line: str) -> None:
        streams.answer(line)


class PlainDisplay(Display):
    """Adds progress, reports and times, in lines that suit a log."""

    def __init__(self, inputs: int, as_json: bool, steps: Sequence[Step]) -> None:
        super().__init__(inputs, as_json)
        self.name = ""  # of the input that is being worked on
        self.number = 0  # likewise, from 1
        self.series_done = 0
        self._steps = steps
        self._statuses: Counter[str] = Counter()
        self._seconds = dict.fromkeys(STAGES, 0.0)
        self._last_filtered: Report | None = None
        self._last_steps: list[str] = []
        self._failed: list[str] = []
        self._began = time.monotonic()
        self._last_logged = 0.0
        self._has_compiled = False

    def started(self, name: str) -> None:
        super().started(name)
        self.name = name
        self.number += 1
        self.series_done = 0
        self._last_logged = time.monotonic()

    def compiling(self) -> None:
        if not self._has_compiled:
            self._has_compiled = True
            self.say("", "compiling a kernel, which later runs will find in the cache")

    def share_of_input(self, share: float) -> float:
        """From the share of its present image."""
        return (self.series_done + share) / self.series if self.series else share

    def show_progress(self, share: float, activity: str) -> None:
        if time.monotonic() - self._last_logged >= LOG_SECONDS:
            self._last_logged = time.monotonic()
            self.say("", f"{self.name}: {self.share_of_input(share):.0%}, {activity}")

    def finished(self, report: Report) -> None:
        self._statuses[report.status] += 1
        for stage, spent in report.seconds.items():
            self._seconds[stage] += spent
        self.series_done += 1
        place = f"[{self.number}/{self.inputs}] " if self.inputs > 1 or self.series else ""
        if report.status == "skipped":
            output = f" ({report.output})" if report.output else ""
            self.say(place, f"{self.title(report)} skipped: {report.notes[-1]}{output}")
        elif report.status == "ok":
            self._last_filtered = report
            if place:
                self._show_in_batch(place, report)
            else:
                self.show_rows(wording.report_rows(report, self._steps))
        else:
            self._failed.append(self.title(report))
        super().finished(report)

    def _show_in_batch(self, place: str, report: Report) -> None:
        """The steps are shown again only where they came out differently, as when they measure."""
        self.say(place, wording.report_line(self.title(report), report))
        steps = wording.step_lines(report, self._steps)
        for line in [*(steps if steps != self._last_steps else ()), *report.notes]:
            self.say(" " * len(place), line)
        self._last_steps = steps

    def __exit__(self, *exception: object) -> None:
        if self.inputs > 1 or self.series:
            self.show_rows(wording.summary_rows(self._statuses, self._failed, self._last_filtered))
        if self._last_filtered:  # small images overlap, so their times add up to more than has passed
            self._seconds["total"] = min(self._seconds["total"], time.monotonic() - self._began)
            self.show_times(wording.timing_rows(self._seconds))

    def say(self, lead: str, text: str, style: str = "") -> None:
        """The text, wrapped beside its lead. On a terminal the lead has that style."""
        streams.tell(*self.wrapped(lead, text))

    def wrapped(self, lead: str, text: str) -> list[str]:
        return layout.wrapped(lead, streams.printable(text), layout.width_of(sys.stderr))

    def show_rows(self, rows: Rows) -> None:
        for label, text in rows:
            self.say(layout.label(label), text, "cyan")

    def show_times(self, rows: Rows) -> None:
        streams.tell("", *(f"{layout.label(name)}{text:>7}" for name, text in [("stage", "seconds"), *rows]))
