"""Times contenders against each other, and prints the tables that docs/performance.md quotes.

A suite is a module here with `cases()`, which yields `Case`s. A case's `measure` makes its own data, so
that a case that is not selected costs nothing.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Target:
    """`contender` must be at least `ratio` times as fast as `peer`."""

    peer: str
    ratio: float
    contender: str = "gpufilt"


@dataclass
class Result:
    """Seconds by contender. With `voxels`, they are shown as rates; `voxels_of` has those that got less."""

    seconds: dict[str, float]
    voxels: int | None = None
    voxels_of: dict[str, int] = field(default_factory=dict)
    note: str = ""  # any other figure, such as peak memory
    met: bool = True  # false if a goal that is no `Target` was missed

    def speed(self, name):
        return self.voxels_of.get(name, self.voxels or 1) / self.seconds[name]


@dataclass(frozen=True)
class Case:
    table: str
    name: str
    measure: Callable[[], Result]
    targets: tuple[Target, ...] = ()


def race(
    contenders, check=None, *, wait=lambda: None, tidy=lambda: None, budget=0.5, least=3, most=25, burst=0.0
):
    """The median seconds of each callable in a dict, taking turns so that all meet the same noise.

    Each runs once untimed, and `check(name, output)` then compares its output. `wait` blocks until a
    device is idle. A contender drops out after `least` runs once it has used `budget` seconds. With `burst`,
    one timing is the mean of as many calls in a row as fill those seconds, which keeps a device busy.
    `tidy` runs before each timing.
    """
    for name, run in contenders.items():
        output = run()
        wait()
        if check:
            check(name, output)
        del output
    times = {name: [] for name in contenders}
    spent = dict.fromkeys(contenders, 0.0)
    for _ in range(most):
        for name, run in contenders.items():
            if len(times[name]) < least or spent[name] < budget:
                calls = max(1, int(burst / min(times[name], default=1)))
                tidy()
                start = time.perf_counter()
                for _ in range(calls):
                    run()
                wait()
                seconds = time.perf_counter() - start
                spent[name] += seconds
                times[name].append(seconds / calls)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def noise(shape, dtype, seed=0):
    """Uniform over an integer type's range, or over 0..1."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape, dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def summarise(case, result):
    """One case as plain data, for JSON and for `table`."""
    verdicts = []
    for target in case.targets:
        if {target.peer, target.contender} <= result.seconds.keys():
            ratio = result.speed(target.contender) / result.speed(target.peer)
            verdicts.append({**vars(target), "measured": ratio})
    return {
        "table": case.table,
        "name": case.name,
        "unit": "Gvoxel/s" if result.voxels else "s",
        "figures": {
            name: result.speed(name) / 1e9 if result.voxels else seconds
            for name, seconds in result.seconds.items()
        },
        "targets": verdicts,
        "note": result.note,
        "met": result.met and all(each["measured"] >= each["ratio"] for each in verdicts),
    }


def _figure(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _verdict(row):
    parts = [
        ("" if each["contender"] == "gpufilt" else f"{each['contender']}: ")
        + f"{_figure(each['measured'])}x {each['peer']} (goal {each['ratio']:g}x)"
        for each in row["targets"]
    ]
    return "; ".join(filter(None, [*parts, row["note"], "" if row["met"] else "**missed**"]))


def table(rows):
    """Markdown, with a column for each contender."""
    names = list(dict.fromkeys(name for row in rows for name in row["figures"]))
    lines = [[f"{rows[0]['table']} ({rows[0]['unit']})", *names, "Result"], ["---"] * (len(names) + 2)]
    for row in rows:
        figures = (_figure(row["figures"][name]) if name in row["figures"] else "" for name in names)
        lines.append([row["name"], *figures, _verdict(row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
