import numpy as np
import pytest

from gpufilt.core.regions import Block, tiles, whole
from gpufilt.engine.preview.picture import draw_preview
from gpufilt.engine.preview.sections import LONGEST_SIDE, Sections
from gpufilt.engine.preview.shading import NOT_FINITE
from tests import oracle
from tests.engine.fakes import image_info


def sections_of(before, after, axes="ZYX", block=None):
    info = image_info(axes, before.shape, before.dtype)
    both = [Sections(info, whole(before.shape), {}) for _ in range(2)]
    for take, accept in both[0].consumer(of_source=True), both[1].consumer():
        for region in tiles(whole(before.shape), block or before.shape):
            accept(take(Block.of_whole(before), Block.of_whole(after).part(region), None))
    return both


@pytest.mark.parametrize(
    ("axes", "shape", "first_volume"),
    [
        ("ZYX", (16, 4, 8), lambda image: image[..., None]),
        ("TZCYX", (2, 16, 3, 4, 8), lambda image: image[0].transpose(0, 2, 3, 1)),
        ("ZYXS", (16, 4, 8, 3), lambda image: image),
        ("ZSYX", (16, 3, 4, 8), lambda image: image.transpose(0, 2, 3, 1)),
    ],
)
def test_sections_are_gathered_from_small_blocks(axes, shape, first_volume):
    image = oracle.random_image(np.random.default_rng(1), shape, "uint16")
    result = ~image
    sections = sections_of(image, result, axes, (3,) * len(axes))
    zoom = LONGEST_SIDE // 16
    for side, volume in enumerate(map(first_volume, (image, result))):
        np.testing.assert_array_equal(sections[side].pictures[0][::zoom, ::zoom], volume[8])
        np.testing.assert_array_equal(sections[side].pictures[1][::zoom, ::zoom], volume[:, 2])


def test_sections_have_true_aspect_and_bounded_size():
    info = image_info("ZYX", (5000, 50000, 100000), voxel_size={"Z": 0.5, "Y": 0.1, "X": 0.1})
    sections = Sections(info, whole(info.shape), {})
    assert sections.pictures[0].shape[:2] == (256, 512)
    assert sections.pictures[1].shape[:2] == (128, 512)


@pytest.mark.parametrize(("shape", "spacing"), [((128, 128), 0.323), ((32, 32), 4 * 0.323)])
def test_a_projection_is_drawn_as_large_as_the_plane_of_its_deep_stack(shape, spacing):
    stack = image_info("ZYX", (11, 128, 128), voxel_size={"Z": 6, "Y": 0.323, "X": 0.323})
    plane = image_info("YX", shape, voxel_size={"Y": spacing, "X": spacing})
    before = Sections(stack, whole(stack.shape), {})
    after = Sections(plane, whole(shape), {}, beside=before)
    assert before.pictures[0].shape == after.pictures[0].shape == (256, 256, 1)


def test_before_and_after_share_one_contrast():
    before = np.full((4, 8, 8), 100, np.uint8)
    before[:, :, 4:] = 200
    picture = np.asarray(draw_preview(*sections_of(before, before // 2), "halved"))
    levels = picture[300][(picture[300] == picture[300, :, :1]).all(axis=-1), 0]
    # 50 is black and 200 white; 100 is the dark half before, and the bright half after.
    assert dict(zip(*np.unique(levels, return_counts=True), strict=True)) == {0: 256, 85: 512, 255: 256}


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # an earlier test's, collected late
@pytest.mark.parametrize("value", [0, 7, 1e30, np.nan, np.inf])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 900), (900, 2, 2)])
def test_flat_and_non_finite_images_are_drawn(value, shape):
    image = np.full(shape, value, np.float32)
    picture = np.asarray(draw_preview(*sections_of(image, image), "naïve\n[bold]"))
    assert (picture == NOT_FINITE).all(axis=-1).any() == (not np.isfinite(value))


def test_after_has_its_own_contrast_where_the_scale_is_not_kept():
    before = np.arange(256, dtype=np.float32).reshape(4, 8, 8)
    picture = np.asarray(draw_preview(*sections_of(before, before / 1024), "scaled", shares_scale=False))
    np.testing.assert_array_equal(picture[100:500, 16:528], picture[100:500, 544:1056])
