"""The FFT and deconvolution, on the CPU, in the simulator and on a GPU."""

import numpy as np
import pytest

from gpufilt.backends.base import IN_BLOCKS, Tuning
from gpufilt.backends.choice import open_backend
from gpufilt.backends.cuda.fft import convolution, sizes
from gpufilt.core.regions import Block
from gpufilt.core.stages import Fourier
from gpufilt.errors import InputError
from gpufilt.filters.convolve import Convolve
from gpufilt.filters.deconvolve import Deconvolve
from tests import oracle
from tests.backends.cuda.simulator import HOPPER, Simulator, needs_numba_cuda
from tests.plans import plan_of

SMALL_GPU = HOPPER._replace(multiprocessors=1)
SIMULATOR, CUDA = (
    pytest.param("simulator", marks=needs_numba_cuda),
    pytest.param("cuda", marks=pytest.mark.gpu),
)
anywhere = pytest.mark.parametrize("backend", ["cpu", SIMULATOR, CUDA])
on_hardware = pytest.mark.parametrize("backend", ["cpu", CUDA])


def run(backend, step, image, **limits):
    plan = plan_of(step, image.dtype, "TZYX"[-image.ndim :])
    opened = (
        Simulator(Tuning(), SMALL_GPU, **limits)
        if backend == "simulator"
        else open_backend(backend, Tuning())
    )
    result = np.empty(image.shape, plan.output_dtype)
    outcome = opened.filter(plan, [Block.of_whole(image)], Block.of_whole(result))
    assert outcome.methods == {0: "fft"}
    return result, outcome


def check(backend, image, mask, mode="reflect", cval=0, **options):
    """Only voxels under a weight that is not 0 widen a window's tolerance."""
    result, _ = run(backend, Convolve(mask=mask, mode=mode, cval=cval, method="fft", **options), image)
    under = oracle.windows(image, mask.shape, mode, cval, True)[..., np.flip(mask) != 0].astype(float)
    allowed = 1e-5 * abs(mask).sum() * np.fmax.reduce(abs(under), axis=-1)
    expected = oracle.convolve(image, mask, mode, cval, omit_nan="nan" in options)
    oracle.assert_close(result, expected, allowed)
    return result


def gaussian(sigma, radius):
    weights = np.exp(-(np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) ** 2) / (2 * sigma**2))
    return weights / weights.sum()


def scene(backend, dtype="float32"):
    shape = (9, 14) if backend == "simulator" else (150, 330)
    return (np.random.default_rng(0).random(shape) * 100).astype(dtype)


@anywhere
def test_each_kind_of_fft_on_ordinary_voxels(backend):
    rng = np.random.default_rng(1)
    check(
        backend, oracle.random_image(rng, (3, 5, 9), "float32"), rng.standard_normal((2, 3, 4)), "constant", 7
    )
    check(backend, scene(backend, "uint16") + 500, gaussian(1, 2), "wrap")


@anywhere
@pytest.mark.parametrize(("planes", "depth"), [(75, 6), (3, 65)])
def test_each_kind_of_fft_on_more_planes_than_a_thread_block_sums_at_once(backend, planes, depth):
    rng = np.random.default_rng(6)
    check(backend, 100 + rng.random((planes, 2, 3), np.float32), rng.random((depth, 2, 2)))


@anywhere
def test_each_kind_of_fft_on_voxels_that_would_spread(backend):
    image = scene(backend)
    image[:, 10:] = 0
    image[1, 1], image[7, 2], image[4, 5] = -3.4e38, np.nan, np.inf
    result = check(backend, image, np.array([[0.5, -0.2, 0], [0.1, 0.1, 0.1]]))
    assert not result[:, 12:].any()


@on_hardware
@pytest.mark.parametrize("mode", oracle.MODES)
@pytest.mark.parametrize("window", [(1, 1, 9), (1, 8, 1), (7, 1, 1), (1, 6, 7), (4, 13, 30)])
def test_any_window_and_border(backend, window, mode):
    rng = np.random.default_rng(2)
    check(backend, oracle.random_image(rng, (5, 11, 21), "float32"), rng.standard_normal(window), mode, 3)


@on_hardware
@pytest.mark.parametrize("depth", [2, 13, 64, 65, 96, 97])
@pytest.mark.parametrize("spot", [100, 60_000])
def test_deep_volumes_and_masks(backend, depth, spot):
    rng = np.random.default_rng(4)
    image = 100 + rng.random((150, 7, 9), np.float32)
    image[70, 3, 4] = spot
    check(backend, image, rng.random((depth, 2, 3)))


@on_hardware
@pytest.mark.parametrize(
    "mask", [gaussian(1.5, 6), gaussian(9, 6), np.pad([[1.0]], (0, 12), constant_values=1e-6)]
)
@pytest.mark.parametrize(
    ("background", "spots"), [(100, 900), (100, 3000), (100, 60_000), (0, 60_000), (1, 1e30)]
)
def test_spots_spoil_nothing_around_them(backend, mask, background, spots):
    image = np.full_like(scene(backend), background)
    image[20::57, 31::64] = image[90:100, 200:204] = spots
    result = check(backend, image, mask)
    assert result.min() >= 0


@on_hardware
@pytest.mark.parametrize("lines", [3, 4, 5])
@pytest.mark.parametrize("taps", [[1e-6, 1e-6, 1], [1, 1e-6, 1e-6], [1, 1e-6], [1e-6, 1]])
@pytest.mark.parametrize("bright", [0, -1])
def test_a_bright_voxel_under_a_mask_that_drops_along_its_first_axis(backend, lines, taps, bright):
    rng = np.random.default_rng(5)
    image = 1 + rng.random((lines, 40, 40), np.float32)
    image[bright, 5, 5] = 1e7
    check(backend, image, rng.random((len(taps), 9, 9)) * np.reshape(taps, (-1, 1, 1)), "constant")


@pytest.mark.parametrize("backend", [CUDA])
@pytest.mark.parametrize("later", [100, 0, 1e-9, np.nan])
def test_batches_after_one_that_needed_float64(backend, later, monkeypatch):
    planes = sizes.BlockShape((1, 5, 5), (1, 48, 56))
    monkeypatch.setattr(convolution, "blocks_for", lambda *shapes: (planes, (2, 1, 1)))
    image = np.full((12, 40, 50), 100, np.float32)
    image[:, 5, 7], image[5:9, 20:, :] = 60_000, later
    check(backend, image, gaussian(1, 2)[np.newaxis])


@on_hardware
def test_omitting_nan_keeps_the_tolerance_where_only_the_least_weights_are_left(backend):
    image = scene(backend)
    image[20:70, 30:90], image[100, 200], image[19, 29] = np.nan, 1e9, 1e-3
    check(backend, image, gaussian(1.5, 8), nan="omit")


def richardson_lucy(image, psf, iterations, mode, accelerate):
    psf, widths = psf / psf.sum(), [(side // 2,) * 2 if mode == "open" else (0, 0) for side in psf.shape]
    inside = tuple(slice(start, start + n) for (start, _), n in zip(widths, image.shape, strict=True))
    image, gain, excess = np.pad(image, widths), 1, 0
    if mode == "open":
        mode, support = "constant", np.zeros(image.shape)
        support[inside] = 1
        seen = oracle.convolve(support, psf, mode, correlate=True)
        gain = np.divide(1, seen, out=np.zeros(image.shape), where=seen >= 1e-4)
        detail = oracle.convolve(support, psf**2 / np.sum(psf**2), mode, correlate=True)
        excess = np.maximum(1 - seen / np.maximum(detail, 1e-4), 0)
        excess = np.clip(4 * (excess - 0.2), 0, excess)
    start = estimate = np.ones(image.shape)
    for k in range(1, iterations + 1):
        blurred = oracle.convolve(start, psf, mode)
        ratio = np.divide(image, blurred, out=np.zeros(image.shape), where=blurred > 0)
        factor = gain * oracle.convolve(ratio, psf, mode, correlate=True)
        shed = 1 - (3 / (k + 2)) ** (2 if accelerate else 1)
        previous, estimate = estimate, start * (factor + shed * excess * (1 - factor))
        momentum = (k - 1) / (k + 2) if accelerate else 0
        start = np.maximum(estimate + momentum * (estimate - previous + (estimate - start) / 4), estimate / 2)
    return estimate[inside]


def check_deconvolution(backend, shape, window, dtype, mode, iterations, accelerate=False):
    rng = np.random.default_rng(3)
    image, psf = (rng.random(shape) * 200).astype(dtype), rng.random(window)
    step = Deconvolve(psf=psf, iterations=iterations, background=20, mode=mode, accelerate=accelerate)
    expected = richardson_lucy(np.maximum(image - 20.0, 0), psf, iterations, mode, accelerate)
    np.testing.assert_allclose(run(backend, step, image)[0], expected, rtol=0, atol=2e-5 * expected.max())


@anywhere
def test_each_kind_of_deconvolution(backend):
    check_deconvolution(backend, (3, 4, 7), (2, 3, 4), "uint16", "reflect", 2)


@anywhere
@pytest.mark.parametrize(("window", "mode"), [((2, 1, 3), "mirror"), ((1, 2, 1), "open")])
def test_each_volume_of_a_stack_is_deconvolved_on_its_own(backend, window, mode, monkeypatch):
    monkeypatch.setattr("gpufilt.backends.cuda.fft.deconvolution._BATCH_VOXELS", 100)
    rng = np.random.default_rng(3)
    stack, psf = rng.random((5, 2, 2, 3), np.float32), rng.random(window)
    expected = [richardson_lucy(volume, psf, 2, mode, True) for volume in stack]
    found, _ = run(backend, Deconvolve(psf=psf, iterations=2, mode=mode, accelerate=True), stack)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@anywhere
def test_momentum_under_an_open_border(backend):
    check_deconvolution(backend, (2, 2, 5), (1, 2, 3), "uint16", "open", 3, accelerate=True)


@on_hardware
@pytest.mark.parametrize(("mode", "accelerate"), [("open", False), ("open", True), ("reflect", True)])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((4, 16, 23), (1, 5, 4)),
        ((4, 17, 23), (4, 5, 6)),
        ((2, 6, 20), (15, 1, 1)),
        ((1, 20, 30), (1, 163, 2)),
    ],
)
def test_momentum_and_the_open_border_follow_their_definitions(backend, shape, window, mode, accelerate):
    check_deconvolution(backend, shape, window, "float32", mode, 5, accelerate)


@on_hardware
@pytest.mark.parametrize("mode", oracle.MODES)
@pytest.mark.parametrize(
    ("window", "dtype"),
    [((1, 5, 4), "float32"), ((4, 5, 6), "float64"), ((15, 1, 1), "float32"), ((1, 1, 1), "float32")],
)
def test_deconvolution_follows_its_definition(backend, window, dtype, mode):
    check_deconvolution(backend, (6, 17, 23), window, dtype, mode, 5)


@on_hardware
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 20, 30), (1, 163, 2)),  # too tall to be summed directly
        ((9, 4, 6), (162, 1, 3)),
        ((1, 30, 2), (1, 4, 1)),  # too narrow
        ((1, 1, 40), (1, 1, 5)),
        ((1, 2051, 126), (1, 4, 3)),  # in slices, of which the last is too narrow
    ],
)
def test_deconvolution_at_extreme_shapes(backend, shape, window):
    check_deconvolution(backend, shape, window, "float32", "reflect", 2)


@on_hardware
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
def test_deconvolution_refuses_what_is_not_finite(backend, odd):
    image = np.ones((3, 20, 30), np.float32)
    image[2, 11:13, 17] = odd
    with pytest.raises(InputError, match="holds NaN, infinity"):
        run(backend, Deconvolve(psf=gaussian(1, 2)), image)


@needs_numba_cuda
def test_a_gpu_short_of_memory_deconvolves_in_blocks():
    image, step = scene("cpu")[:1, :100], Deconvolve(psf=[[1, 2, 1]], iterations=1)
    result, outcome = run("simulator", step, image, memory=9000)
    assert outcome.notes == (IN_BLOCKS,)
    np.testing.assert_allclose(result, run("cpu", step, image)[0], rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "is_fourier"),
    [
        ((1, 24, 25), False),
        ((1, 25, 25), True),
        ((10, 10, 10), False),
        ((11, 11, 11), True),
        ((1, 1, 1001), False),
    ],
)
def test_auto_chooses_by_the_mask_alone(shape, is_fourier):
    mask = np.random.default_rng(0).random(shape) + 1
    for dtype, nan in ("uint8", "propagate"), ("float32", "omit"), ("float64", "propagate"):
        stage = plan_of(Convolve(mask=mask, normalize=True, nan=nan), dtype).nodes[0].stage
        assert isinstance(stage, Fourier) == is_fourier


@pytest.mark.parametrize("mask", ["gauss:20", "box101"])
def test_auto_sums_separable_masks_directly(mask):
    assert not isinstance(plan_of(Convolve(mask=mask), "float32").nodes[0].stage, Fourier)
