import numpy as np
import pytest

from gpufilt.backends.cuda.windows.layers import Layers, quickest_layers


@pytest.mark.parametrize("seed", range(4))
def test_layers_span_the_depth_and_none_is_empty(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        depth, tiles, slots, halo = (int(2 ** rng.uniform(0, most)) for most in (17, 17, 12, 7))
        deepest, step = int(rng.choice([16, 128, 4096])), int(rng.choice([1, 2, 8]))
        layers = quickest_layers(depth, tiles, slots, deepest, halo, step)
        tapered = sum(layers.depth >> halvings for halvings in range(1, layers.taper + 1))
        assert 0 < depth - tapered - (layers.deep_count(depth) - 1) * layers.depth <= layers.depth
        assert layers.depth % (step << layers.taper) == 0
        assert layers.depth < deepest + (step << layers.taper)
        assert layers.uncut < tiles and (depth <= deepest or not layers.uncut)


def test_tiles_that_fill_the_gpu_stay_whole_and_the_rest_are_spread_over_it():
    layers = quickest_layers(600, tiles=210, slots=100, deepest=4096, halo=20, step=2)
    assert layers == Layers(60, taper=0, uncut=200)
    assert layers.blocks(600, 210) == 300


def test_few_tiles_are_cut_until_they_fill_the_gpu():
    layers = quickest_layers(2000, tiles=4, slots=100, deepest=4096, halo=5, step=1)
    assert layers.uncut == 0 and layers.blocks(2000, 4) >= 100
