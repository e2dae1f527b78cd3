"""Minima and maxima, in sweeps over a tile."""
