"""Masks and footprints in files."""
