"""Minima and maxima: unrolled in the march where they are small, and else in sweeps over global memory."""
