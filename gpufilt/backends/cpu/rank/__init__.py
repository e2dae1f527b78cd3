"""Rank stages: medians, by selection networks or by sliding through ranks."""
