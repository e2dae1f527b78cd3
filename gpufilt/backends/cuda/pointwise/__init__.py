"""Arithmetic on the voxels of several images, at the speed of memory."""
