"""Rank stages: by selection networks, by sliding through ranks, or by keeping lines sorted."""
