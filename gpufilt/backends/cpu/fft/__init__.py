"""Large masks and deconvolution, by SciPy's FFT, which is imported only when a stage is loaded."""
