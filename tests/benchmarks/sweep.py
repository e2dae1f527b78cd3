"""Looks for slow corners: python -m tests.benchmarks.sweep [--seed N] [--cases N] [--command]

A case is a filter with one thing changed from its tuned setting: the type, the border, the NaN rule, the
layout or the tile. Its speed is given as a share of that neighbour's: in voxels a second, or in bytes a
second where its type is the wider. First, all cores run each case once, which compiles its kernels.
"""

import argparse
import collections
import contextlib
import functools
import math
import multiprocessing
import random
import re
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from gpufilt.backends.allowance import cpu_allowance
from gpufilt.backends.choice import survey
from tests.benchmarks.corners import Corner, RefusedError, corners
from tests.benchmarks.harness import race

LEAST_SHARE = 1 / 3

# Corners that have more to do than their neighbours: a pattern of names, the share that is then due, and why.
REASONS = (
    ("^project --by mean: few planes", 1 / 5, "the sums and means take as many bytes as such an image"),
    ("dense_41x41.*with NaN, --nan omit", 1 / 6, "sums and weights each take a transform, in float64"),
    ("dense_41x41.*with NaN", 1 / 5, "the numbers and the NaNs each take a transform, in float64"),
    ("dense_41x41.*small volumes", 1 / 5, "the halo more than trebles such planes"),
    ("^(median|percentile).*with NaN, --nan omit", 1 / 5, "any rank may be wanted, so windows are sorted"),
    ("gauss:40.*(int32|float64)", 1 / 4, "the chains that neighbours share are too coarse for float64"),
    ("box151: (small volumes|few planes)", 1 / 12, "the window is several times as large as the image"),
)
REASONS_ON_A_GPU = (
    ("--tile 8$", 1 / 35, "the halo is many times as large as the tile"),
    ("log:2: few planes|gauss:40.*narrow rows", 1 / 5, "the window is wider than the image"),
    ("gauss:2: small volumes", 1 / 4, "the window is deeper than such volumes"),
    ("^smooth26.*--nan omit", 1 / 5, "an iteration takes two sums, and no two iterations share a pass"),
    ("^rescale.*float64", 1 / 4, "64-bit keys need more histograms, and each is a wait for the GPU"),
    ("^flatfield.*few planes", 1 / 10, "the flat's file is a fifth of the image, and is read on every call"),
)


class Rates(NamedTuple):
    """In Gvoxel/s."""

    corner: Corner
    changed: float
    tuned: float

    @property
    def share(self):
        return self.changed * self.corner.changed.width / self.tuned

    @property
    def reason(self):
        """Why it may be as slow as it is."""
        on_gpu = self.corner.tuned.backend == "cuda"
        for pattern, due, why in REASONS + (REASONS_ON_A_GPU if on_gpu else ()):
            if due <= self.share < LEAST_SHARE and re.search(pattern, self.corner.name):
                return why
        return ""

    @property
    def row(self):
        shape = "x".join(map(str, self.corner.changed.lengths.values()))
        figures = f"{self.changed:.3g} | {self.tuned:.3g} | {self.share:.2f}"
        return f"| {self.corner.name} | {shape} | {figures} | {self.reason} |"


@contextlib.contextmanager
def contenders(corner, through_command):
    """What runs the changed setting and the tuned one. Their files and their GPU memory go afterwards."""
    with tempfile.TemporaryDirectory() as parent, warnings.catch_warnings(action="ignore"):
        runs = {
            each: (each.command if through_command else each.call)(tempfile.mkdtemp(dir=parent))
            for each in (corner.changed, corner.tuned)
        }
        yield runs
    runs.clear()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def refusal(corner, through_command):
    """Why its step refuses the change, if it does."""
    with contenders(corner, through_command) as runs:
        try:
            for run in runs.values():
                run()
        except RefusedError as error:
            return str(error)
    return None


def measure(corner, through_command):
    with contenders(corner, through_command) as runs:
        cupy = sys.modules.get("cupy")
        wait = cupy.cuda.Device().synchronize if cupy else lambda: None
        seconds = race(runs, wait=wait, budget=0.02, burst=0.003)
    return Rates(corner, *(math.prod(each.lengths.values()) / seconds[each] / 1e9 for each in seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[2])
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    parser.add_argument("--cases", type=int, metavar="N", help="draw only so many (default: all)")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only cases whose name matches")
    parser.add_argument("--command", action="store_true", help="time the command, not the Python function")
    parser.add_argument("--backend", default=next(name for name, usable, _ in survey() if usable))
    parser.add_argument(
        "--processes", type=int, default=cpu_allowance(), help="that compile. On a GPU, each takes 1 to 4 GB"
    )
    options = parser.parse_args()

    drawn = [each for each in corners(options.backend, options.seed) if re.search(options.k, each.name)]
    drawn = drawn[: options.cases]
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        refusals = list(pool.map(functools.partial(refusal, through_command=options.command), drawn))
    results = []
    for corner in (each for each, refused in zip(drawn, refusals, strict=True) if not refused):
        results.append(measure(corner, options.command))
        print(results[-1].row, file=sys.stderr, flush=True)

    slow = [each for each in results if each.share < LEAST_SHARE]
    unexplained = sum(not each.reason for each in slow)
    print(f"Seed {options.seed}, {options.backend}: {len(slow)} of {len(results)} cases are under a third,")
    print(f"{unexplained} of them for no known reason.\n")
    print(f"| Case | Shape | Gvoxel/s | Its neighbour | Share | Reason |\n{'| --- ' * 6}|")
    print("\n".join(each.row for each in sorted(results, key=lambda each: each.share)))
    for reason, count in collections.Counter(filter(None, refusals)).most_common():
        print(f"\nRefused, {count} more: {reason}")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
