"""What both back ends do with the FFT. They supply only the transforms, and the loops over voxels."""
