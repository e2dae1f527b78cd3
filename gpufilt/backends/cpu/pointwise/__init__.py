"""Pointwise stages: arithmetic on the voxels that several images have at one place."""
