"""Kernels for the CPU. Each family of stages has a folder, and a line in `backend.py`."""
