"""Flat windows read wide images where they lie, and copy only their borders."""

from functools import partial

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.cpu.backend import CpuBackend
from gpufilt.backends.cpu.tiles import stage as tiled
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from tests import oracle
from tests.backends.cpu import exact
from tests.backends.cpu.trials import awkward_image, filter_part
from tests.plans import plan_of

FILTERS = {
    "dense": (partial(Convolve, mask=np.arange(20.0).reshape(4, 5) ** 2, dtype="int16"), "float32"),
    "short lines": (partial(Convolve, mask="binomial1x3x3"), "float64"),
    "outliers": (partial(Median, size="3x3", threshold=9), "uint8"),
    "marching median": (partial(Median, size="7x3"), "uint16"),
}


@pytest.mark.parametrize("name", FILTERS)
def test_it_gives_the_stages_bytes_and_counts(name, monkeypatch):
    make_request, dtype = FILTERS[name]
    rng = np.random.default_rng(0)
    for trial, mode in enumerate(oracle.MODES):
        image = awkward_image(rng, (2, 45, 1200 + 13 * trial), dtype)[:, :: (-1) ** trial]
        plan = plan_of(make_request(mode=mode, cval=7), dtype)
        expected, marks = exact.run(plan, image)
        monkeypatch.setattr(tiled, "choose_tile", lambda *_, width=(1280, 640)[trial % 2]: (2, 12, width))
        for origin, part in ((0, 0, 0), ...), ((1, 2, 1), np.s_[1:, 2:, 1:-40]):
            out = np.zeros_like(expected[part])
            outcome = filter_part(CpuBackend(Tuning()), plan, image, out, origin)
            assert out.tobytes() == expected[part].tobytes(), mode
            assert outcome.counts == plan.counts([each[part].sum() for each in pair] for pair in marks)
