"""The five jobs that gpufilt was started for, on the CPU and on both CUDA variants.

The simulator interprets each thread, so it gets a corner of each input.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from gpufilt.backends.base import Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.core.regions import Block
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.median import Median
from gpufilt.filters.smooth26 import Smooth26
from tests import oracle
from tests.backends.cuda.simulator import Simulator, needs_numba_cuda
from tests.plans import plan_of


@dataclass
class Place:
    backend: str
    variant: str

    def size(self, full, simulated):
        return simulated if self.backend == "simulator" else full

    def filter(self, request, image, tile=None, out=None):
        tuning = Tuning(self.variant, tile)
        backend = Simulator(tuning) if self.backend == "simulator" else open_backend(self.backend, tuning)
        plan = plan_of(request, image.dtype, "ZYX"[-image.ndim :])
        out = np.full(image.shape, 77, plan.output_dtype) if out is None else out
        backend.filter(plan, [Block.of_whole(image)], Block.of_whole(out))
        return out


@pytest.fixture(
    params=[
        pytest.param(Place(backend, variant), id=f"{backend}-{variant}", marks=marks)
        for backend, marks in [("cpu", ()), ("simulator", needs_numba_cuda), ("cuda", pytest.mark.gpu)]
        for variant in (["tiled"] if backend == "cpu" else ["tiled", "global"])
    ]
)
def place(request):
    return request.param


def patterned_plane():
    plane = np.ones((16, 16), np.float32)
    plane[:, :3] = np.arange(1, 17)[:, None]
    plane[0::2, 3:8] = 1, 3, 1, 5, 1
    plane[1::2, 3:8] = 2, 1, 4, 1, 6
    return plane


def test_tiled_convolution(place):
    side = place.size(16, 9)
    plane = patterned_plane()[:side, :side]
    request = Convolve(mask="ones3", mode="constant")
    flat = place.filter(request, plane, tile=(8,))
    np.testing.assert_array_equal(flat, oracle.convolve(plane, np.ones((3, 3)), "constant"))
    stack = place.filter(request, np.stack([plane] * 5), tile=(8,))
    np.testing.assert_array_equal(stack, [flat * copies for copies in (2, 3, 3, 3, 2)])


@pytest.mark.parametrize("width", range(3, 10))
def test_every_tile_loads_its_whole_halo(place, width):
    tiles = range(1, 17) if (place.backend, place.variant) == ("cuda", "tiled") else [width * 5 % 16 + 1]
    stack = np.stack([patterned_plane()] * 5)[place.size(..., np.s_[:3, :2, 2:7])]
    if (place.backend, place.variant) == ("simulator", "tiled"):
        tiles = [width % 5 + 1]
    expected = oracle.convolve(stack, np.ones((width,) * 3), "constant")
    for tile in tiles:
        result = place.filter(Convolve(mask=f"ones{width}", mode="constant"), stack, tile=(tile,))
        np.testing.assert_array_equal(result, expected)


def test_26_neighbour_update(place):
    volume = np.random.default_rng(0).random(place.size((64, 64, 64), (4, 5, 6)), np.float32)
    shifts = [shift for shift in itertools.product((-1, 0, 1), repeat=3) if any(shift)]
    mean = np.mean([np.roll(volume.astype(float), shift, (0, 1, 2)) for shift in shifts], axis=0)
    result = place.filter(Smooth26(rule="subtract", mode="wrap"), volume, place.size(None, (4,)))
    np.testing.assert_allclose(result, volume - mean / 2, atol=1e-6)


def test_grid_that_does_not_divide_the_volume(place):
    shape = place.size((20, 100, 100), (5, 5, 7))
    volume = np.indices(shape).sum(axis=0).astype(np.int32)
    allocation = np.full(volume.size + 200, -1, np.int32)
    out = place.filter(
        Convolve(mask="box3"), volume, place.size(None, (4,)), allocation[100:-100].reshape(shape)
    )
    np.testing.assert_array_equal(out[1:-1, 1:-1, 1:-1], volume[1:-1, 1:-1, 1:-1])
    np.testing.assert_array_equal(out, np.rint(oracle.convolve(volume, np.full((3, 3, 3), 1 / 27))))
    assert (allocation[:100] == -1).all() and (allocation[-100:] == -1).all()


def test_median_with_a_frame_of_zeros(place):
    image = oracle.random_image(np.random.default_rng(0), place.size((256, 256), (8, 9)), np.uint8)
    result = place.filter(Median(size=3, margin="zero"), image, place.size(None, (4,)))
    np.testing.assert_array_equal(result, np.pad(oracle.median(image, (3, 3))[1:-1, 1:-1], 1))


def test_large_mask(place):
    rng = np.random.default_rng(0)
    image = oracle.random_image(rng, place.size((50, 70), (1, 3)), np.uint16)
    mask = oracle.random_image(rng, (85, 85), np.uint16)
    result = place.filter(Convolve(mask=mask), image, place.size(None, (1, 3)))
    assert result.dtype == np.float32
    oracle.assert_close(result, oracle.convolve(image, mask), oracle.tolerance(image, mask))
    if place.backend != "cpu" and place.variant == "tiled":
        assert result.tobytes() == Place(place.backend, "global").filter(Convolve(mask=mask), image).tobytes()
