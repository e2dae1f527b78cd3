"""The routines of `columns.py` and `rows.py`: Cooley and Tukey's transform, with a line in each lane."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufilt.backends.cpu.compiler.code import Routine, Value, transposed
from gpufilt.backends.cpu.fft.passes import LAST_RADIX, RADICES


class _Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: "_Complex") -> "_Complex":
        real = self.real.fma(other.real, -(self.imag * other.imag))
        return _Complex(real, self.real.fma(other.imag, self.imag * other.real))

    def plus_multiple(self, other: "_Complex", factor: float) -> "_Complex":
        return _Complex(*(part.fma(part.like(factor), own) for own, part in zip(self, other, strict=True)))

    def minus_and_plus_i_times(self, other: "_Complex") -> tuple["_Complex", "_Complex"]:
        (a, b), (c, d) = self, other
        return _Complex(a + d, b - c), _Complex(a - d, b + c)

    def swapped(self) -> "_Complex":
        """Between two such swaps, a transform is its own inverse."""
        return _Complex(self.imag, self.real)


def _small_transform(x: list[_Complex]) -> list[_Complex]:
    if len(x) == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if len(x) == 4:
        even, odd = _small_transform(x[::2]), _small_transform(x[1::2])
        second, fourth = even[1].minus_and_plus_i_times(odd[1])
        return [even[0].plus(odd[0]), second, even[0].minus(odd[0]), fourth]
    # Of an odd length: opposite points have the same cosines, and opposite sines.
    pairs, result = range(1, len(x) // 2 + 1), x.copy()
    sums, differences = {p: x[p].plus(x[-p]) for p in pairs}, {p: x[p].minus(x[-p]) for p in pairs}
    for q in pairs:
        angle = 2 * math.pi * q / len(x)
        cosines, sines = x[0], _Complex(*(part * math.sin(angle) for part in differences[1]))
        for p in pairs:
            cosines = cosines.plus_multiple(sums[p], math.cos(p * angle))
            sines = sines.plus_multiple(differences[p], math.sin(p * angle)) if p > 1 else sines
        result[0] = result[0].plus(sums[q])
        result[q], result[-q] = cosines.minus_and_plus_i_times(sines)
    return result


class _Strip:
    """A line of complex numbers for each lane. It lies at the routine's `task`, and `table` is its own."""

    def __init__(self, code: Routine, work: np.dtype, length: Value) -> None:
        self.code, self.work, self.length = code, work, length
        self.lanes, self.point = code.vector_bytes // work.itemsize, 2 * code.vector_bytes
        self.start, self.end = code.task, code.task + length * self.point
        self._passes = code.table.item(0)
        self._roots = code.table + (self._passes * 2 + 3) * 8

    def load(self, address: Value) -> _Complex:
        return _Complex(*((address + at).load(self.work, self.lanes) for at in (0, self.point // 2)))

    def store(self, address: Value, number: _Complex) -> None:
        address.store(number.real)
        (address + self.point // 2).store(number.imag)

    def number(self, numbers: Value, index: Value) -> _Complex:
        """One of a list of complex numbers, for all lanes."""
        real = numbers + index * (2 * self.work.itemsize)
        return _Complex(real.load(self.work), (real + self.work.itemsize).load(self.work))

    @contextlib.contextmanager
    def last_passes(self, forth: bool, back: bool) -> Iterator[list[Value]]:
        """Loops over the addresses of the last pass's butterflies, which need no roots of unity.

        The other passes come before it if `forth`, and are undone after it if `back`.
        """
        code, passes = self.code, self._passes
        # After the first pass, each of its blocks is finished before the next, and fits the first cache.
        block_bytes = (self.length // code.table.item(1)).max(LAST_RADIX) * self.point
        with code.loop(self.start, self.end, block_bytes) as start:
            stop = start + block_bytes
            if forth:
                with code.loop(code.constant(0).where(start.equals(self.start), 1), passes) as number:
                    self._one_pass(number, start, self.end.where(number.equals(0), stop), is_inverse=False)
            with code.loop(start, stop, LAST_RADIX * self.point) as first:
                yield [first + q * self.point for q in range(LAST_RADIX)]
            if back:
                with code.loop(0, passes.where(stop.equals(self.end), passes - 1)) as done:
                    number = passes - 1 - done
                    self._one_pass(number, self.start.where(number.equals(0), start), stop, is_inverse=True)

    def _one_pass(self, number: Value, start: Value, stop: Value, is_inverse: bool) -> None:
        """Splits each block between those addresses into `radix` shorter ones, or joins them again."""
        code, block = self.code, self.code.table.item(number * 2 + 2)
        root_step = self.length // block
        for radix in RADICES:
            with code.when(code.table.item(number * 2 + 1).equals(radix)):
                apart = block // radix
                with code.loop(start, stop, block * self.point) as first, code.loop(0, apart) as j:
                    places = [first + (j + apart * q) * self.point for q in range(radix)]
                    x = [self.load(place).swapped() if is_inverse else self.load(place) for place in places]
                    x = x if is_inverse else _small_transform(x)
                    for q in range(1, radix):
                        x[q] = x[q].times(self.number(self._roots, j * root_step * q))
                    x = [each.swapped() for each in _small_transform(x)] if is_inverse else x
                    for place, each in zip(places, x, strict=True):
                        self.store(place, each)


def _inverse(x: list[_Complex]) -> list[_Complex]:
    return [each.swapped() for each in _small_transform([each.swapped() for each in x])]


def filter_columns(code: Routine, work: np.dtype) -> None:
    """`planes` is the spectrum, with `rows` rows that are `pitch` apart, and `width` strips of columns.

    `targets` is the mask, to be conjugated if `target_pitch` is 1.
    """
    strip, sign = _Strip(code, work, code.rows), (code.target_pitch * -2 + 1).astype(work)
    lanes, point = strip.lanes, strip.point

    def load_interleaved(address: Value) -> _Complex:
        both = address.load(work, 2 * lanes)
        return _Complex(*(both.shuffled(range(part, 2 * lanes, 2)) for part in range(2)))

    with code.loop(0, code.width) as number:
        column, mask = code.planes + number * point, code.targets + number * code.rows * point
        with code.loop(0, code.rows) as y:
            strip.store(strip.start + y * point, load_interleaved(column + y * code.pitch))
        with strip.last_passes(forth=True, back=True) as places:
            products, offset = [], places[0] - strip.start
            for q, frequency in enumerate(_small_transform(list(map(strip.load, places)))):
                factor = load_interleaved(mask + offset + q * point)
                products.append(frequency.times(factor._replace(imag=factor.imag * sign)))
                (column + (offset // point + q) * code.pitch + (2 * point - 1)).prefetch()  # the next strip
            for place, each in zip(places, _inverse(products), strict=True):
                strip.store(place, each)
        with code.loop(0, code.rows) as y:
            real, imag = strip.load(strip.start + y * point)
            picks = (lane // 2 + lane % 2 * lanes for lane in range(2 * lanes))
            (column + y * code.pitch).store(real.shuffled(picks, imag))


def transform_rows(code: Routine, work: np.dtype, is_inverse: bool) -> None:
    """`planes` has the addresses of `rows` rows of `width` complex numbers. `targets` is the twist."""
    strip, size = _Strip(code, work, code.width), code.vector_bytes
    lanes, half = strip.lanes, code.width * work.itemsize

    def read(rows: list[Value], offset: Value) -> list[Value]:
        return transposed([(row + offset).load(work, lanes) for row in rows])

    def write(rows: list[Value], offset: Value, columns: list[Value]) -> None:
        for row, vector in zip(rows, transposed(columns), strict=True):
            (row + offset).store(vector)

    def read_voxels(rows: list[Value], x: Value) -> None:
        halves = [read(rows, start + x * work.itemsize) for start in (code.constant(0), half)]
        for i, parts in enumerate(zip(*halves, strict=True)):
            twisted = _Complex(*parts).times(strip.number(code.targets, x + i))
            strip.store(strip.start + (x + i) * strip.point, twisted)

    def write_voxels(rows: list[Value], x: Value) -> None:
        twisted = (strip.load(strip.start + (x + i) * strip.point) for i in range(lanes))
        points = [
            each.swapped().times(strip.number(code.targets, x + i)).swapped()
            for i, each in enumerate(twisted)
        ]
        write(rows, x * work.itemsize, [each.real for each in points])
        write(rows, half + x * work.itemsize, [each.imag for each in points])

    def read_frequencies(rows: list[Value], x: Value) -> None:
        for offset in x * 2 * work.itemsize, x * 2 * work.itemsize + size:
            for i, column in enumerate(read(rows, offset)):
                (strip.start + offset * lanes + i * size).store(column)

    def write_frequencies(rows: list[Value], x: Value) -> None:
        for offset in x * 2 * work.itemsize, x * 2 * work.itemsize + size:
            columns = strip.start + offset * lanes
            write(rows, offset, [(columns + i * size).load(work, lanes) for i in range(lanes)])

    with code.loop(0, code.rows, lanes) as y:
        # The last row stands in for those that the last strip lacks.
        rows = [code.planes.item((y + i).min(code.rows - 1)) for i in range(lanes)]
        with code.loop(0, code.width, lanes) as x:
            (read_frequencies if is_inverse else read_voxels)(rows, x)
        with strip.last_passes(forth=not is_inverse, back=is_inverse) as places:
            points = (_inverse if is_inverse else _small_transform)(list(map(strip.load, places)))
            for place, each in zip(places, points, strict=True):
                strip.store(place, each)
        with code.loop(0, code.width, lanes) as x:
            (write_voxels if is_inverse else write_frequencies)(rows, x)
