"""The cases of `sweep.py`: each is a step in its tuned setting, and the same with one thing changed."""

import dataclasses
import functools
import importlib
import math
import random
import shlex
from pathlib import Path

import numpy as np
import tifffile

import gpufilt
from gpufilt import filters
from gpufilt.cli import commands
from gpufilt.errors import InputError, LimitError, OptionError

VOXELS = {"cuda": {"small": 1e6, "large": 2e8}, "cpu": {"small": 1e5, "large": 1.2e7}}

# Each step, the type that it is tuned on, and its cost: a large image has so many times fewer voxels.
STEPS = {
    "convolve --mask box3": ("float32", 1),
    "convolve --mask box31": ("float32", 2),
    "convolve --mask box151": ("float32", 2),
    "convolve --mask box41": ("float32", 3),
    "convolve --mask gauss:2": ("float32", 1),
    "convolve --mask gauss:9": ("float32", 3),
    "convolve --mask gauss:40 --2d": ("float32", 3),
    "convolve --mask laplace": ("float32", 1),
    "convolve --mask log:2": ("float32", 3),
    "convolve --mask {dense_7x7}": ("float32", 1),
    "convolve --mask {dense_5x5x5}": ("float32", 2),
    "convolve --mask {dense_41x41}": ("float32", 4),
    "median": ("uint16", 1),
    "median --2d --threshold 20": ("uint16", 1),
    "median --size 5": ("uint16", 4),
    "median --size 5 --footprint ball": ("uint16", 4),
    "median --size 11 --2d": ("uint16", 4),
    "median --size 31 --2d": ("uint16", 20),
    "percentile --percent 20": ("uint16", 1),
    "smooth26 --iterations 4": ("float32", 2),
    "gradient": ("float32", 2),
    "erode --size 15": ("uint16", 1),
    "dilate --size 7 --footprint ball": ("uint16", 1),
    "opening": ("uint16", 1),
    "closing --size 5": ("uint16", 1),
    "tophat --size 21 --2d --footprint ball": ("uint16", 1),
    "rollingball --radius 25": ("uint16", 2),
    "bilateral": ("uint16", 20),
    "nlmeans": ("uint16", 40),
    "denoise": ("uint16", 40),
    "deconvolve --psf gauss:1.5 --iterations 3": ("float32", 30),
    "calc --formula sqrt(v)*2": ("float32", 1),
    "flatfield --flat {flat}": ("uint16", 1),
    "threshold": ("uint16", 1),
    "project": ("uint16", 1),
    "project --by mean": ("uint16", 1),
    "bin": ("uint16", 1),
    "resample --to 1.7um": ("uint16", 1),
    "rescale --range 0.1%:99.9%": ("uint16", 1),
    "convert --dtype uint8": ("uint16", 1),
}
CHANGES = [
    *({"dtype": each} for each in ("uint8", "uint16", "int16", "int32", "float32", "float64")),
    *({"options": f"--mode {each}"} for each in ("mirror", "nearest", "wrap", "constant")),
    {"options": "--margin keep"},
    {"dtype": "float32", "options": "--nan omit"},
    {"dtype": "float32", "voxels": "with NaN"},
    {"dtype": "float32", "voxels": "with NaN", "options": "--nan omit"},
    *({"layout": each} for each in ("few planes", "narrow rows", "colours", "small volumes", "powers of 2")),
    {"tile": "8"},
]


class RefusedError(Exception):
    """Some steps have no border, no NaN rule, or no room in such a tile."""


@dataclasses.dataclass(frozen=True)
class Setting:
    step: str
    backend: str
    size: str
    seed: int
    dtype: str
    voxels: str = "numbers"
    options: str = ""
    layout: str = "volume"
    tile: str | None = None

    @property
    def width(self):
        """Of its type, in those of the tuned type. A wider one gets as many bytes, and so fewer voxels."""
        return max(1, np.dtype(self.dtype).itemsize / np.dtype(STEPS[self.step][0]).itemsize)

    @functools.cached_property
    def lengths(self):
        """By axis. The seed draws all but one, and that one makes up the voxels."""
        draw = random.Random(self.seed).randint
        cost = STEPS[self.step][1] if self.size == "large" else 1
        voxels = VOXELS[self.backend][self.size] / cost / self.width

        def near(length):
            return draw(math.ceil(0.8 * length), math.ceil(1.25 * length))

        side = voxels ** (1 / 3)
        power = 2 ** round(math.log2(1.5 * side))
        lengths = {
            "volume": {"Z": None, "Y": near(1.5 * side), "X": near(1.5 * side)},
            "few planes": {"Z": draw(3, 7), "Y": None, "X": near((voxels / 5) ** 0.5)},
            "narrow rows": {"Z": None, "Y": near((voxels / 30) ** 0.5), "X": draw(20, 40)},
            "colours": {"Z": None, "Y": near(side), "X": near(side), "S": 3},
            "small volumes": {"T": None, "Z": draw(8, 20), "Y": near(50), "X": near(50)},
            "powers of 2": {"Z": None, "Y": power, "X": power},
        }[self.layout]
        rest = max(2, round(voxels / math.prod(filter(None, lengths.values()))))
        return {axis: length or rest for axis, length in lengths.items()}

    def image(self, arrays=np):
        """Shot noise, which repeats so that it is made quickly. `arrays` is NumPy or CuPy."""
        rng = np.random.default_rng(self.seed)
        photons = rng.poisson(100, 100_003).astype(self.dtype)
        if self.voxels == "with NaN":
            photons[rng.integers(photons.size, size=100)] = np.nan
        return arrays.resize(arrays.asarray(photons), tuple(self.lengths.values()))

    def line(self, folder):
        """The step as it is typed. A name in braces is a file, which is made in that folder."""
        head, _, name = self.step.removesuffix("}").partition("{")
        if not name:
            return f"{head} {self.options}"
        sides = (self.lengths["Y"], self.lengths["X"]) if name == "flat" else name.split("_")[1].split("x")
        weights = 1 + np.random.default_rng(0).random(tuple(map(int, sides)), "float32")
        np.save(path := Path(folder, f"{name}.npy"), weights if name == "flat" else weights / weights.sum())
        return f"{head}{shlex.quote(str(path))} {self.options}"

    def call(self, folder):
        """Under CUDA, on an array that is already on the GPU."""
        image = self.image(importlib.import_module("cupy" if self.backend == "cuda" else "numpy"))
        keywords = {"axes": "".join(self.lengths), "voxel_size": "1um", "backend": self.backend}
        steps = [self.line(folder)]

        def run():
            try:
                gpufilt.run(image, steps, tile=self.tile, **keywords)
            except (OptionError, InputError, LimitError) as error:
                raise RefusedError(error.cause) from None

        return run

    def command(self, folder):
        """From TIFF to TIFF. It runs in this process, since a start-up's time would hide a slow corner."""
        source, result = Path(folder, "in.tif"), Path(folder, "out.tif")
        colours = "rgb" if "S" in self.lengths else "minisblack"
        tifffile.imwrite(source, self.image(), photometric=colours, metadata={"axes": "".join(self.lengths)})
        name, *words = shlex.split(self.line(folder))
        words += ["--voxel-size", "1um", "--backend", self.backend, "--quiet", "-o", str(result)]
        words += ["--tile", self.tile] if self.tile else []

        def run():
            if status := commands.run([name, str(source), *words]):
                raise RefusedError(f"exit status {status}")
            result.unlink()

        return run


@dataclasses.dataclass(frozen=True)
class Corner:
    tuned: Setting
    changed: Setting

    @property
    def name(self):
        new, old = dataclasses.asdict(self.changed), dataclasses.asdict(self.tuned)
        changes = [f"--tile {new[key]}" if key == "tile" else new[key] for key in new if new[key] != old[key]]
        return f"{self.tuned.step}: {', '.join(changes)}"


def corners(backend, seed):
    """All of them, in an order and with shapes that the seed draws. The CPU has no `--tile`."""
    missing = set(filters.NAMES) - {step.split()[0] for step in STEPS}
    assert not missing, f"the sweep has no step for {missing}"
    rng, found = random.Random(seed), []
    for step, (dtype, _) in STEPS.items():
        for change in CHANGES:
            size = rng.choice(["small", "large", "large"])
            tuned = Setting(step, backend, size, rng.getrandbits(32), dtype)
            changed = dataclasses.replace(tuned, **change)
            if changed != tuned and (backend == "cuda" or not changed.tile):
                found.append(Corner(tuned, changed))
    rng.shuffle(found)
    return found
