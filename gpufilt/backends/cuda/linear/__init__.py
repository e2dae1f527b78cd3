"""Weighted sums. `schedule.py` chooses among the kernels `plain`, `march`, `patches` and `rows`."""
