"""Voxels to keys and back, and values to the output's type."""

import numpy as np

from gpufilt.backends.cpu.compiler.code import Value
from gpufilt.backends.cpu.compiler.task import key_type, last_number, nan_payloads


def to_key(voxel: Value) -> Value:
    """An integer that sorts as the voxel does, with NaN last. No bit is lost."""
    key = key_type(voxel.dtype)
    if voxel.dtype.kind == "f":
        # Negative NaNs sort first, until they wrap round to the far end.
        voxel = _flip_negatives(voxel.view(f"i{key.itemsize}")) - nan_payloads(voxel.dtype)
    return _with_sign_of(voxel, key)


def from_key(key: Value, voxel: np.dtype) -> Value:
    if voxel.kind != "f":
        return _with_sign_of(key, voxel)
    ordered = _with_sign_of(key, np.dtype(f"i{voxel.itemsize}"))
    return _flip_negatives(ordered + nan_payloads(voxel)).view(voxel)


def negated_key(key: Value, voxel: np.dtype) -> Value:
    """The key of a float's negative. That of a NaN wraps round, and stays last."""
    return key.like(last_number(voxel) + int(np.iinfo(key.dtype).min)) - key


def _flip_negatives(bits: Value) -> Value:
    return bits ^ ((bits >> 8 * bits.dtype.itemsize - 1) & np.iinfo(bits.dtype).max)


def _with_sign_of(value: Value, dtype: np.dtype) -> Value:
    """Move integers between the signed and the unsigned range, keeping their order."""
    if value.dtype.kind == dtype.kind:
        return value
    return (value ^ -(1 << 8 * dtype.itemsize - 1)).view(dtype)


def plain_nan(value: Value) -> Value:
    """Any NaN as `np.nan`: its sign and payload would otherwise depend on the processor."""
    if value.dtype.kind != "f":
        return value
    bits = f"i{value.dtype.itemsize}"
    nan = int(np.array(np.nan, value.dtype).view(bits))
    return value.view(bits).unless(value.differs(value), nan).view(value.dtype)


def stored_as(value: Value, dtype: np.dtype) -> tuple[Value, Value | None]:
    """The value in that type, and which lanes were clipped if any can be."""
    if dtype.kind != "f":
        return (_rounded if value.dtype.kind == "f" else _saturated)(value, dtype)
    result = value.astype(dtype)
    if value.dtype.kind != "f" or dtype.itemsize >= value.dtype.itemsize:
        return result, None
    overflowed = result.intrinsic("fabs").equals(np.inf) & (value.intrinsic("fabs") < np.inf)
    largest = result.like(float(np.finfo(dtype).max)).intrinsic("copysign", result)
    return result.unless(overflowed, largest), overflowed


def _saturated(value: Value, dtype: np.dtype) -> tuple[Value, Value | None]:
    old, new = np.iinfo(value.dtype), np.iinfo(dtype)
    held = value.max(new.min) if new.min > old.min else value
    held = held.min(new.max) if new.max < old.max else held
    return held.astype(dtype), None if held is value else held.differs(value)


def _rounded(value: Value, dtype: np.dtype) -> tuple[Value, Value]:
    limits = np.iinfo(dtype)
    highest = value.dtype.type(limits.max)
    if int(highest) > limits.max:
        highest = np.nextafter(highest, value.dtype.type(0))
    whole = value.intrinsic("rint")
    number = whole.where(whole.equals(whole), 0) if limits.min else whole
    held = number.max(limits.min).min(float(highest))
    result = held.astype(dtype)
    if int(highest) < limits.max:
        result = result.unless(whole > float(highest), limits.max)
    return result, held.differs(whole)
