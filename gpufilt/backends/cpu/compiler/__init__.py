"""Machine code from Python: outer loops (skeletons) by Numba, inner ones (routines) as LLVM vectors."""
