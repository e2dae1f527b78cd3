"""Folders and patterns that hold a file for each plane."""
