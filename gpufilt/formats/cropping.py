"""The description of a part of an image."""

from dataclasses import replace

from gpufilt.formats.axes import squeezed
from gpufilt.formats.image import ImageInfo
from gpufilt.stencils.regions import Region, shape_of


def cropped(info: ImageInfo, region: Region) -> ImageInfo:
    """Axes that are left one voxel long are dropped, but for Y and X."""
    axes, shape = squeezed(info.axes, shape_of(region))
    return replace(
        info, axes=axes, shape=shape, metadata=replace(info.metadata, stored_axes=axes, stored_shape=shape)
    )
