"""The passes into which `butterflies.py` splits a transform."""

import functools

import numpy as np

RADICES = 4, 2, 3, 5, 7
"""The factors that a transform's length may have."""

LAST_RADIX = 4
"""The factor that all lengths have."""


def _factors(length: int) -> list[int]:
    """The radix of each pass."""
    if length <= LAST_RADIX:
        return [length]
    radix = next(each for each in RADICES if length // LAST_RADIX % each == 0)
    return [radix, *_factors(length // radix)]


@functools.lru_cache(maxsize=64)
def frequencies(length: int) -> np.ndarray:
    """In the order in which the passes leave them."""
    if length <= LAST_RADIX:
        return np.arange(length)
    radix = _factors(length)[0]
    return np.add.outer(np.arange(radix), radix * frequencies(length // radix)).ravel()


@functools.lru_cache(maxsize=16)
def pass_table(length: int, work: np.dtype) -> np.ndarray:
    """The passes before the last, each pass's radix and length of blocks, and the roots of unity."""
    factors = _factors(length)
    passes = np.column_stack([factors, np.cumprod(factors[::-1])[::-1]])
    roots = np.exp(-2j * np.pi * np.arange(length) / length).astype(np.result_type(work, np.complex64))
    return np.concatenate(
        [np.append(len(factors) - 1, passes).astype(np.int64).view(np.uint8), roots.view(np.uint8)]
    )
