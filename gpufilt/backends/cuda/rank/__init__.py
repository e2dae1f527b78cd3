"""Ranks. `schedule.py` chooses among the kernels `plain`, `march`, `sorted_tile` and `digits`."""
