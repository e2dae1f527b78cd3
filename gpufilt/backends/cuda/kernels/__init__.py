"""Device code that the families share.

Numba widens arithmetic silently (`int32 + int32` is int64, `uint64 + int64` is float64), so values whose
type matters are cast wherever they are made.
"""
