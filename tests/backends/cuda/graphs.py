"""Plans of several nodes, and checks of them that suit the simulator and a real GPU alike."""

import numpy as np

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.core.formulas import pointwise_stage
from gpufilt.core.plans import Node, Plan
from gpufilt.core.regions import Block, shape_of
from gpufilt.core.stages import COPY
from gpufilt.core.types import FLOAT32
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from tests import oracle
from tests.backends.scenarios import Scenario, speckled
from tests.plans import plan_of


def _apply(term, op, *others):
    """Lets a formula run on NumPy arrays too."""
    if isinstance(term, np.ndarray):
        return {"sqrt": np.sqrt, "clamp": np.clip}[op](term, *others)
    return term.apply(op, *others)


# The types of the inputs, of the arithmetic and of the output, and the formula.
FORMULAS = {
    "difference": ("float32 float32", "float32", "float32", lambda a, b: a - b),
    "ratio": ("uint16 float32", "float32", "float32", lambda v, f: ((v - f) / f, f)),
    "rescale": ("int16", "float32", "uint8", lambda v: _apply((v - 3) * 0.013, "clamp", -4, 260)),
    "narrowing": ("float32", "float32", "uint16", lambda v: _apply(v * 9.5, "clamp", 0, 70000)),
    "bytes": ("uint8 int8", "float32", "int8", lambda a, b: a * 0.3 + b),
    "length": (
        "float32 float64 int64 uint32",
        "float64",
        "float64",
        lambda a, b, c, d: _apply(a * a + b * b + c * 1e-19 - d * 1e-9, "sqrt"),
    ),
}


def formula_scenario(name, shape):
    """Each input is the source in another type, and all but the last are shifted along X."""
    types, compute, target, formula = FORMULAS[name]
    types, compute = list(map(np.dtype, types.split())), np.dtype(compute)
    image = speckled(np.random.default_rng(1), shape, types[-1] if len(types) < 3 else "float64")
    nodes = []
    for place, dtype in enumerate(types[:-1], 1):
        shift = Convolve(mask=np.eye(2 * place + 1)[None, :1], dtype=dtype)
        nodes.append(Node(plan_of(shift, image.dtype).nodes[0].stage, (0,), dtype, "ZYX", is_counted=False))
    nodes.append(Node(COPY, (0,), types[-1], "ZYX", is_counted=False))
    inputs = [on_cpu(Plan("ZYX", image.dtype, (node,)), image).astype(compute) for node in nodes]
    stage = pointwise_stage(formula, len(types), compute)
    nodes.append(Node(stage, tuple(range(1, len(types) + 1)), np.dtype(target), flags="zeros"))

    def verify(result):
        with np.errstate(all="ignore"):
            expected = formula(*inputs)
        expected = expected[0] if isinstance(expected, tuple) else expected
        if result.dtype.kind != "f":
            expected = np.clip(np.rint(np.nan_to_num(expected)), np.iinfo(target).min, np.iinfo(target).max)
        np.testing.assert_array_equal(result, expected)

    return Scenario(Plan("ZYX", image.dtype, tuple(nodes)), image, verify)


def chain(dtype, mode):
    """On TZYX: a thresholded median, then the difference between it and its mean along T, Y and X."""
    dtype = np.dtype(dtype)
    median = plan_of(Median(size="2x1x3", threshold=1, mode=mode), dtype).nodes[0].stage
    mean = plan_of(Convolve(mask=np.full((2, 1, 2), 0.25), mode=mode), dtype).nodes[0].stage
    nodes = (
        Node(median, (0,), dtype, "ZYX"),
        Node(mean, (1,), FLOAT32, "TYX", step=1, is_counted=False),
        Node(pointwise_stage(lambda v, f: v - f, 2, FLOAT32), (1, 2), dtype, step=1),
    )
    return Plan("TZYX", dtype, nodes)


def on_cpu(plan, image):
    return Scenario(plan, image, None).run(open_backend("cpu", Tuning()))[0]


def check_part_of_chain(seed, shape, backend):
    rng = np.random.default_rng(seed)
    plan = chain("uint16", ("wrap", "mirror")[seed % 2])
    image = oracle.random_image(rng, shape[::-1], np.uint16).T
    region = tuple(range(*((0, n - n // 3) if rng.random() < 0.5 else (n // 3, n))) for n in shape)
    canvas = np.zeros((2, *shape_of(region), 2), np.uint16)
    outcomes = [
        each.filter(plan, [Block.of_whole(image)], Block(own[..., 0], region, shape))
        for each, own in zip((backend, open_backend("cpu", Tuning())), canvas, strict=True)
    ]
    np.testing.assert_array_equal(canvas[0], canvas[1])
    assert outcomes[0].counts == outcomes[1].counts and len(outcomes[0].counts) == 2


def check_long_rows_at_any_alignment(dtype, backend):
    """The source's halo keeps its rows apart, and shifts each against the output's."""
    image = oracle.random_image(np.random.default_rng(0), (1, 3, 600), dtype)
    shift = plan_of(Convolve(mask=np.eye(3)[None, :1], dtype=dtype), image.dtype).nodes[0]
    total = Node(pointwise_stage(lambda v, f: v + f, 2, FLOAT32), (0, 1), image.dtype)
    plan, region = Plan("ZYX", image.dtype, (shift, total)), (range(1), range(3), range(4, 4 + 547))
    outs = np.zeros((2, *shape_of(region)), dtype)
    ours, theirs = (
        each.filter(plan, [Block.of_whole(image)], Block(out, region, image.shape))
        for each, out in zip((backend, open_backend("cpu", Tuning())), outs, strict=True)
    )
    np.testing.assert_array_equal(*outs)
    assert outs.any() and ours.counts == theirs.counts


def check_copy(dtype, backend, targets=()):
    """With the ends of the type, and a float's NaN, negative zero and least value."""
    dtype = np.dtype(dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    odd = [np.nan, -0.0, -np.inf, limits.smallest_subnormal, 2.5] if dtype.kind == "f" else [limits.max - 1]
    image = np.array([[[limits.min, limits.max, *odd]]], dtype)

    def copied(target, backend):
        out, plan = np.empty(image.shape, target), Plan("ZYX", dtype, (Node(COPY, (0,), np.dtype(target)),))
        counts = backend.filter(plan, [Block.of_whole(image)], Block.of_whole(out)).counts
        return out.tobytes(), counts

    assert copied(dtype, backend)[0] == image.tobytes()
    for target in targets:
        assert copied(target, backend) == copied(target, open_backend("cpu", Tuning())), target
