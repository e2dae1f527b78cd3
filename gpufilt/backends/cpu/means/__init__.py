"""Weighted means: the bilateral filter and non-local means."""
