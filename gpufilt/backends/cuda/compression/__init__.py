"""Compressing the chunks of an output, with nvCOMP."""
