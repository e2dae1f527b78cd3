"""Command lines on the files of inputs.py. Each option is used at least once.

They share types and windows, because each new pair compiles a kernel.
"""

FILTERS = [
    "median stack.tif --output out.tif --json",
    "median stack.tif --size 0.6um --2d --mode wrap -o out.npy --json",
    "median stack.tif --size 5 --footprint ball --mode mirror -o out.npy --json",
    "median stack.tif --footprint cross.txt --mode constant --cval 700 -o out.npy --json",
    "median stack.tif --threshold 9000 --outliers bright --margin keep -o out.npy --json",
    "median stack.tif --size 3x3 --dtype uint8 --margin zero -o out.npy --json",
    "median holes.npy --nan omit -o out.npy --json",
    "median stack.tif --backend cpu --variant global --tile 8 --memory 16M --threads 1 -q -o out.npy",
    "convolve stack.tif --mask gauss:0.2um --mode nearest -o out.tif --json",
    "convolve stack.tif --mask box3 --tile 2x8x32 --variant tiled --quiet -o out.npy --json",
    "convolve stack.tif --mask mask.txt --normalize -o out.npy --json",
    "convolve floats.npy --mask mask.csv --correlate -o out.npy --json",
    "convolve floats.npy --mask planes.txt -o out.npy --json",
    "convolve floats.npy --mask brackets.txt --dtype uint8 -o out.npy --json",
    "convolve floats.npy --mask mask.npy -o out.npy --json",
    "smooth26 stack.tif --iterations 3 -o out.tif --json",
    "smooth26 floats.npy --rule subtract --strength 0.25 --mode wrap -o out.npy --json",
]

INPUTS_AND_OUTPUTS = [
    "median hyper.tif -o out.ome.tif --compression zstd --json",
    "median channels.ome.tif -o out.tif --compression lzw --preview preview.png --json",
    "median two.ome.tif --series 1 -o out.npy --json",
    "median four.npy --axes TZYX --voxel-size 2x0.5x0.5um -o out.tif --json",
    "median stack.npy --axes TYX -o out --json",
    "median hyper.tif -o out/ --format npy --json",
    "median slices/z*.png -o out.tif --json",
    "median gaps --allow-gaps -o out --json",
    "median times -o out.npy --json",
    "median times --axes TYX -o out.npy --json",
    "median stack.tif -o gaps --overwrite --json",
    "median array.zarr -o out.zarr --compression none --json",
    "median stack.tif -o out.zarr --scheduler local --threads 1 --json",
]

BATCHES = [
    "median stack.tif plain.tif channels.ome.tif stack.npy rgb.tif rgba.png rgb.bmp slices -d out --json",
    "median stack.tif cut.tif missing.tif plain.tif --out-dir out --format ome.tif --json",
    "median stack.tif plain.tif -d done --skip-existing --json",
    "median stack.tif -d done --json",
]

INFO = [
    "--version",
    "median -h",
    "info stack.tif hyper.tif channels.ome.tif rgba.png slices array.zarr two.ome.tif cut.tif --json",
    "info four.npy --axes CZYX --voxel-size 500x100x100nm --json",
    "info two.ome.tif --series 0 --json",
    "info gaps --allow-gaps --json",
    "info stack.tif",
    "info",
]

REFUSALS = [
    "blur stack.tif -o out.tif",
    "median stack.tif",
    "median stack.tif plain.tif -o out.tif",
    "median stack.tif --size 0 -o out.tif",
    "median stack.tif --size 3000 -o out.tif",
    "median stack.tif --mode sideways -o out.tif",
    "median stack.tif -o out.jpg",
    "median stack.tif -o out.tif --scheduler local",
    "smooth26 stack.tif --iterations 100001 -o out.tif",
    "convolve stack.tif -o out.tif",
    "convolve stack.tif --mask laplace --normalize -o out.tif",
    "convolve stack.tif --mask ragged.txt -o out.tif",
    "convolve stack.tif --mask scaled.txt -o out.tif",
    "convolve stack.tif --mask transposed.txt -o out.tif",
    "median two.ome.tif four.npy gaps -d out --json",
    "median plain.tif --size 1um -o out.tif --json",
    "median stack.tif -o stack.tif",
    "median stack.tif -o out.png",
    "median stack.tif -o gaps",
    "median stack.tif --memory 1K -o out.tif",
]

COMMANDS = FILTERS + INPUTS_AND_OUTPUTS + BATCHES + INFO + REFUSALS

KEPT_OUTPUTS = {
    "plain.tif": "median plain.tif",
    "plain-zlib.tif": "median four.npy --axes TZYX --dtype int32 --compression zlib",
    "rgb.tif": "median rgb.tif",
    "imagej.tif": "median hyper.tif",
    "imagej-lzw.tif": "median stack.tif --compression lzw",
    "channels.ome.tif": "median channels.ome.tif --compression zstd",
    "folded.ome.tif": "median four.npy --axes RZYX",
    "grey.png": "median grey.png --voxel-size 0.5x0.5um",
    "rgba.png": "median rgba.png",
    "stack.npy": "median stack.npy",
    "slices": "median stack.tif",
    "time-slices": "median stack.npy --axes TYX --format png",
    "channels.zarr": "median channels.ome.tif",
    "folded.zarr": "median rgb.tif",
}
"""The outputs that the release left in written/, and the commands that made them."""
