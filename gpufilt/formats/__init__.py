"""Where voxels come from and go to: a source and a sink for each file format.

    destinations = locate_outputs(names, write_options)       # from the names alone, for the whole batch
    with open_source(name, read_options) as source:           # headers only; refuses damaged files
        output = plan_output(source.info, destination, write_options, dtype=..., keeps_scale=...)
        with output.open(output.chunk_shapes[0]) as sink:     # appears whole on a clean exit, or not at all
            source.read(region, voxels)
            sink.acknowledge(sink.write(region, voxels))
            ...                                               # and likewise each of sink.lower_levels
            sink.finish(keeps_scale)

Importing this package loads NumPy only: tifffile, imagecodecs and imageio wait for a file that needs them.
"""

from gpufilt.formats.destinations import (
    Destination,
    input_fingerprint,
    locate_outputs,
    path_or_url,
    refuse_writing_to_inputs,
)
from gpufilt.formats.hdf5.dxchange import own_flat_and_dark
from gpufilt.formats.inputs import Source, batch_warning, open_source
from gpufilt.formats.masks.read import mask_voxel_size, read_mask
from gpufilt.formats.outputs import plan_output
from gpufilt.formats.registry import attachment_of, install_hint
from gpufilt.formats.shared.atomic import atomic_file, scratch_folder, writing
from gpufilt.formats.shared.axes import has_stated_axes
from gpufilt.formats.shared.headers import Headers, KeptHeaders
from gpufilt.formats.shared.image import (
    ImageInfo,
    Metadata,
    ReadOptions,
    SeriesInfo,
    SeveralImagesError,
    WriteOptions,
)
from gpufilt.formats.shared.reshaping import cropped, projected, rescaled
from gpufilt.formats.shared.sink import OutputPlan, Sink, printable
from gpufilt.formats.shared.stored import decoded
from gpufilt.formats.shared.urls import Url, is_url

__all__ = [
    "Destination",
    "Headers",
    "ImageInfo",
    "KeptHeaders",
    "Metadata",
    "OutputPlan",
    "ReadOptions",
    "SeriesInfo",
    "SeveralImagesError",
    "Sink",
    "Source",
    "Url",
    "WriteOptions",
    "atomic_file",
    "attachment_of",
    "batch_warning",
    "cropped",
    "decoded",
    "has_stated_axes",
    "input_fingerprint",
    "install_hint",
    "is_url",
    "locate_outputs",
    "mask_voxel_size",
    "open_source",
    "own_flat_and_dark",
    "path_or_url",
    "plan_output",
    "printable",
    "projected",
    "read_mask",
    "refuse_writing_to_inputs",
    "rescaled",
    "scratch_folder",
    "writing",
]
