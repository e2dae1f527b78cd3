"""Python calls, as the expressions that a user types. Each keyword is used at least once."""

import dask.array as da
import numpy as np

from tests.compatibility.inputs import PLANE, VOLUME, noise, with_holes

MEDIANS = [
    "median(stack)",
    "median(stack, 3)",
    "median(image=stack, size=(1, 3, 3), mode='nearest')",
    "median(stack, '3x3', mode='constant', cval=40000)",
    "median(stack, 2)",
    "median(stack, 5, footprint='ball')",
    "median(stack, footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]])",
    "median(stack, '0.3um', voxel_size=(0.5, 0.1, 0.1))",
    "median(stack, threshold=9000)",
    "median(stack, threshold=9000, outliers='dark', margin='zero')",
    "median(stack, planewise=True, margin='keep', dtype='uint8')",
    "median(stack, axes='TYX', out=np.empty_like(stack))",
    "median(stack, backend='cpu', variant='global', tile=(2, 8, 32), threads=1)",
    "median(stack[::-1, :, ::2].T)",
    "median(stack.astype('>u2'))",
    "median(noise((2, 3, 2, 12, 14)), axes='TZCYX')",
    "median(noise((12, 14, 3), 'uint8'), axes='YXS')",
    "median(plane > 30000)",
    "median(plane.tolist())",
    "median(holes)",
    "median(holes, nan='omit')",
    "median(da.from_array(stack, chunks=(3, 8, 8)), mode='wrap')",
]

CONVOLUTIONS = [
    *(f"convolve(stack, '{mask}')" for mask in ["box3", "box1x5x5", "binomial3", "gauss:1", "sobel-x"]),
    *(f"convolve(floats, '{mask}')" for mask in ["ones3", "binomial5", "gauss:0x1x1", "laplace", "sharpen"]),
    *(f"convolve(floats, 'sobel-{axis}')" for axis in "yz"),
    *(f"convolve(floats, 'binomial5', mode='{mode}')" for mode in ["reflect", "mirror", "nearest", "wrap"]),
    "convolve(floats, mask)",
    "convolve(image=floats, mask=mask, mode='constant', cval=-2.5, correlate=True)",
    "convolve(floats, [[1, 2], [3, 4]], normalize=True, margin='keep')",
    "convolve(floats, 'gauss:0.1um', voxel_size='0.5x0.1x0.1um', planewise=True)",
    "convolve(floats, 'box3', axes='CYX', dtype=np.uint8)",
    "convolve(floats, 'box3', out=np.empty(floats.shape, 'uint8'), margin='zero')",
    "convolve(floats, 'box3', backend='auto', variant='global', tile=8, threads=2)",
    "convolve(floats.astype('float16'), 'box3')",
    "convolve(floats.astype('float64'), mask)",
    "convolve(stack.astype('int32'), 'box3')",
    "convolve(holes, 'box3', nan='propagate')",
    "convolve(holes, 'box3', nan='omit')",
    "convolve(da.from_array(floats, chunks=(3, 8, 8)), mask)",
]

SMOOTHINGS = [
    "smooth26(stack)",
    "smooth26(image=floats, rule='subtract', strength=0.25, iterations=3, mode='wrap')",
    "smooth26(floats, rule='blend', mode='constant', cval=10, margin='keep', dtype='uint8')",
    "smooth26(floats, planewise=True, voxel_size='1um', out=np.empty_like(floats))",
    "smooth26(floats, axes='TYX', backend='cpu', variant='tiled', tile='1x8x32', threads=1)",
    "smooth26(holes, nan='omit')",
]

REFUSALS = [
    "median(stack, 3, 'ball')",
    "median(stack, radius=1)",
    "median(stack, 0)",
    "median(stack, 3000)",
    "median(stack, 4, footprint='ball')",
    "median(stack, '1um')",
    "median(plane, '3x3x3')",
    "median(stack, mode='sideways')",
    "median(stack, outliers='grey', threshold=1)",
    "median(stack, mode='constant', cval=-1)",
    "median(stack, axes='YX')",
    "median(stack, backend='abacus')",
    "median(stack, out=stack)",
    "median(stack, out=plane)",
    "median(stack[None])",
    "median(stack.astype(complex))",
    "convolve(stack)",
    "convolve(stack, 'blur')",
    "convolve(stack, [[1, np.nan]])",
    "convolve(stack, 'laplace', normalize=True)",
    "convolve(holes, 'laplace', nan='omit')",
    "convolve(stack, 'box3', dtype='complex64')",
    "smooth26(stack, 'blend')",
    "smooth26(stack, rule='add')",
    "smooth26(stack, iterations=100_001)",
]

CALLS = MEDIANS + CONVOLUTIONS + SMOOTHINGS + REFUSALS


def names():
    """What the calls may refer to, beside gpufilt's functions."""
    return {
        "da": da,
        "np": np,
        "noise": noise,
        "stack": noise(VOLUME),
        "plane": noise(PLANE),
        "floats": noise(VOLUME, "float32"),
        "holes": with_holes(VOLUME),
        "mask": noise((3, 3, 3), "float64"),
    }
