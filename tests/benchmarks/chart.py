"""python -m tests.benchmarks.chart FIGURES.json CHART.svg [TABLE]: a table as a picture. Needs matplotlib.

The table is "GPU", or one that goes by size, such as "GPU medians by size".
"""

import itertools
import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

MARKS = {
    "copy": ("device copy (the limit)", "|", "black"),
    "gpufilt": ("gpufilt", "o", "#0b62a4"),
    "global": ("gpufilt, --variant global", ".", "#7fb2dc"),
    "CuPy": ("CuPy", "s", "#d9730d"),
    "pyclesperanto": ("pyclesperanto", "^", "#6b8e23"),
}


def by_case(rows):
    figure, axes = plt.subplots(figsize=(9, 6.5), layout="constrained")
    for name, (label, marker, colour) in MARKS.items():
        points = [(row["figures"][name], line) for line, row in enumerate(rows) if name in row["figures"]]
        if points:
            axes.scatter(*zip(*points, strict=True), s=55, marker=marker, color=colour, label=label, zorder=2)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="Gvoxel/s, on a log scale: further right is faster")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=len(MARKS), frameon=False)
    return figure


def by_size(rows):
    """A panel for each footprint and dimension. Rows are named as in "median box 51 2D uint16"."""
    curves = {}
    for row in rows:
        name, footprint, size, ndim, dtype = row["name"].split()
        for contender, rate in row["figures"].items():
            panel = curves.setdefault(f"{name}, {ndim} {footprint}", {})
            panel.setdefault((contender, dtype), []).append((int(size), rate))
    figure, panels = plt.subplots(
        2, -(-len(curves) // 2), figsize=(9, 6.5), sharey=True, layout="constrained"
    )
    for axes, (title, panel) in zip(panels.flat, curves.items(), strict=False):
        for (contender, dtype), points in panel.items():
            label, colour = (
                ("CPU back end", "#d9730d") if contender == "CPU" else ("GPU", MARKS["gpufilt"][2])
            )
            style = "o-" if dtype == "uint16" else "s--"
            axes.loglog(*zip(*points, strict=True), style, color=colour, ms=4, label=f"{label}, {dtype}")
        sizes = [0, *(size for size, _ in points)]
        axes.set_xticks([size for before, size in itertools.pairwise(sizes) if size > 1.3 * before])
        axes.set(title=title, xlabel="The window's width", ylabel="Gvoxel/s")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(color="0.9")
    figure.legend(
        *panels.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure


def main(figures, path, table="GPU"):
    plt.rcParams["svg.fonttype"] = "none"
    draw = by_size if table.endswith("by size") else by_case
    draw(json.loads(Path(figures).read_text())[table]).savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
