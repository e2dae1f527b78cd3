"""Runs blocks on a Dask cluster: runner.py is the near end, and worker.py the far one."""
