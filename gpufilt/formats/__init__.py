"""Where voxels come from and go to: a source and a sink for each file format.

    targets = locate_outputs(names, write_options)            # from the names alone, for the whole batch
    with open_source(name, read_options) as source:           # headers only; refuses damaged files
        plan = plan_output(source.info, target, write_options, dtype=..., keeps_scale=...)
        with open_sink(plan) as sink:                         # appears whole on a clean exit, or not at all
            source.read(start, stop, buffer)
            sink.write(planes)

A Zarr output has no sink: it is written in blocks, in any order, through `zarr.store.open_store`.

Importing this package loads NumPy only: tifffile, imagecodecs and Pillow wait for a file that needs them.
"""

from gpufilt.formats.files.atomic import atomic_file
from gpufilt.formats.image import ImageInfo, Metadata, ReadOptions, SeriesInfo, SeveralImagesError
from gpufilt.formats.inputs import batch_warning, open_source
from gpufilt.formats.masks.read import read_mask
from gpufilt.formats.outputs import OutputPlan, open_sink, plan_output
from gpufilt.formats.sink import Sink
from gpufilt.formats.source import Source
from gpufilt.formats.targets import (
    COMPRESSIONS,
    FORMATS,
    Target,
    WriteOptions,
    locate_outputs,
    refuse_writing_to_inputs,
)

__all__ = [
    "COMPRESSIONS",
    "FORMATS",
    "ImageInfo",
    "Metadata",
    "OutputPlan",
    "ReadOptions",
    "SeriesInfo",
    "SeveralImagesError",
    "Sink",
    "Source",
    "Target",
    "WriteOptions",
    "atomic_file",
    "batch_warning",
    "locate_outputs",
    "open_sink",
    "open_source",
    "plan_output",
    "read_mask",
    "refuse_writing_to_inputs",
]
