"""Large masks and deconvolution, by cuFFT. What runs next depends on the voxels, so both wait for the GPU."""
