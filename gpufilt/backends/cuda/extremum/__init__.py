"""Minima and maxima: small ones unrolled in the march, long lines by chunks, and the rest in sweeps."""
