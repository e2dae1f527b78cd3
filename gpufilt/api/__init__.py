"""The filters as functions on arrays.

A NumPy array gives a NumPy array, a CUDA array (CuPy, PyTorch, Numba) stays on its device, and a Dask array
stays lazy. They print nothing: warnings go to the logger `gpufilt`.
"""

from gpufilt import filters
from gpufilt.api.functions import function_for
from gpufilt.api.recipes import run, run_file

__all__ = ["run", "run_file"]

globals().update({name: function_for(filters.filter_named(name)) for name in filters.NAMES})
