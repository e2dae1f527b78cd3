"""The images and files that the cases work on. They are the same with any version of any library."""

import hashlib
import math

import imageio.v3 as iio
import numpy as np
import tifffile
import zarr


def noise(shape, dtype="uint16"):
    """Values from a hash, because NumPy's random streams may change. Floats run from -500 to 1500."""
    stream = hashlib.shake_128(repr(shape).encode()).digest(2 * math.prod(shape))
    values = np.frombuffer(stream, "<u2").reshape(shape)
    return (values / 32.7675 - 500 if np.dtype(dtype).kind == "f" else values).astype(dtype)


def with_holes(shape):
    image = noise(shape, "float32")
    image.flat[::37] = np.nan
    return image


VOLUME = (5, 12, 14)
PLANE = VOLUME[1:]
TEXTS = {
    "mask.txt": "A title\n1 2 3\n4 5 6  # a comment\n7 8 10\n",
    "mask.csv": ",0,1,2\n0,1,2,3\n1,4,5,6\n2,7,8,10\n",
    "planes.txt": "0,5;1;0\n2;3;1\n\n1/4;0;1\n-1;2;1e-1\n",
    "brackets.txt": "[1 0 -1; 2 0 -2; 1 0 -1]\n",
    "ragged.txt": "1 2 3\n4 5\n",
    "scaled.txt": "kernel = (1/16) * np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]])\n",
    "transposed.txt": "[1 0 -1; 2 0 -2]'\n",
    "cross.txt": "0 1 0\n1 1 1\n0 1 0\n",
}


def write_all(folder):
    _write_tiffs(folder)
    _write_slices(folder)
    for name, text in TEXTS.items():
        (folder / name).write_text(text)
    np.save(folder / "stack.npy", noise(VOLUME))
    np.save(folder / "four.npy", noise((2, *VOLUME)))
    np.save(folder / "floats.npy", noise(VOLUME, "float32"))
    np.save(folder / "holes.npy", with_holes(VOLUME))
    np.save(folder / "mask.npy", noise((3, 3, 3), "float64"))
    iio.imwrite(folder / "grey.png", noise(PLANE))
    iio.imwrite(folder / "rgba.png", noise((*PLANE, 4), "uint8"))
    iio.imwrite(folder / "rgb.bmp", noise((*PLANE, 3), "uint8"))
    zarr.create_array(
        folder / "array.zarr", data=noise(VOLUME), chunks=(3, 8, 8), dimension_names=list("zyx")
    )


def _write_tiffs(folder):
    imagej = {"imagej": True, "resolution": (5, 5)}
    calibration = {"spacing": 0.5, "unit": "um"}
    tifffile.imwrite(folder / "stack.tif", noise(VOLUME), metadata={"axes": "ZYX", **calibration}, **imagej)
    hyperstack = {"axes": "TZCYX", "finterval": 2.5, **calibration}
    tifffile.imwrite(folder / "hyper.tif", noise((2, 3, 2, *PLANE)), metadata=hyperstack, **imagej)
    sizes = {"PhysicalSizeZ": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.25}
    channels = {"axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes}
    tifffile.imwrite(folder / "channels.ome.tif", noise((2, *VOLUME)), metadata=channels)
    tifffile.imwrite(folder / "plain.tif", noise(VOLUME), metadata=None)
    tifffile.imwrite(folder / "rgb.tif", noise((*PLANE, 3), "uint8"), photometric="rgb")
    with tifffile.TiffWriter(folder / "two.ome.tif") as tiff:
        tiff.write(noise(PLANE), metadata={"axes": "YX", "Name": "overview"})
        tiff.write(noise(VOLUME), metadata={"axes": "ZYX", "Name": "detail"})
    whole = (folder / "stack.tif").read_bytes()
    (folder / "cut.tif").write_bytes(whole[: len(whole) // 2])


def _write_slices(folder):
    names = {
        "slices": ["z8.png", "z9.png", "z10.png"],
        "gaps": ["z1.tif", "z2.tif", "z4.tif"],
        "times": ["cell_t001.tif", "cell_t002.tif", "cell_t003.tif"],
        "done": ["stack.tif"],
    }
    for subfolder, files in names.items():
        (folder / subfolder).mkdir()
        for name, plane in zip(files, noise(VOLUME), strict=False):
            write = tifffile.imwrite if name.endswith(".tif") else iio.imwrite
            write(folder / subfolder / name, plane)
