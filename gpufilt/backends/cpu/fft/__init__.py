"""Linear stages with large dense masks, by the FFT."""
