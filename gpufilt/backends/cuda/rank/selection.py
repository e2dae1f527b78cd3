"""Finds a window's median among the places of a sorted tile, from the sets that `sorted_tile.py` builds.

A `box` here is where the plane, row and column sets of one window begin.
"""

import math
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.primitives import count_bits
from gpufilt.backends.cuda.kernels.vectors import cell_at, load_vector
from gpufilt.backends.cuda.rank.sorting import slot
from gpufilt.backends.cuda.rank.specs import SortedTile

Box = tuple[Any, Any, Any]


def selector(spec: SortedTile) -> Any:
    """A device function that gives the median's place. Places from `first_nan_place` on hold NaN.

    `ranks` is `Rank.ranks`.
    """
    at, pitch = spec.layout, spec.pitch
    plane_sets, row_sets, column_sets = at.plane_sets, at.row_sets, at.column_sets
    box_count, count = np.int32(math.prod(spec.window)), np.int32(spec.count)
    box_place, omit_nan = _box_ranker(spec), spec.ends.omit_nan
    # Numba takes as long over a branch that is never taken as over any other, so those are left out here.
    count_before = device_function(lambda words, halves, corner, place, of_box: of_box)
    walk = device_function(lambda words, halves, box, corner, place, steps: place)
    count_numbers = device_function(lambda words, halves, box, corner, first_nan_place: (box_count, count))
    if not spec.is_box:
        count_before, walk = _counter(spec), _walker(spec)
    if spec.ends.floats:
        count_numbers = _number_counter(spec, count_before)

    @device_function
    def select(
        words: Any, halves: Any, ranks: Any, z: int, y: int, x: int, corner: int, first_nan_place: int
    ) -> Any:
        box = (
            np.int32(plane_sets + z * pitch),
            np.int32(row_sets + y * pitch),
            np.int32(column_sets + x * pitch),
        )
        in_box, in_footprint = count_numbers(words, halves, box, corner, first_nan_place)
        if in_footprint < count and not omit_nan:
            return first_nan_place
        box_rank, rank = ranks[in_box], ranks[in_footprint]
        place = box_place(words, box, box_rank)
        before = count_before(words, halves, corner, place, box_rank)
        return walk(words, halves, box, corner, place, np.int32(rank - before))

    return select


def _number_counter(spec: SortedTile, count_before: Any) -> Any:
    """A device function: how many voxels of a box are not NaN, and how many of its footprint."""
    box_word, box_count, count, cells = _word_reader(spec), math.prod(spec.window), spec.count, spec.cells

    @device_function
    def count_numbers(
        words: Any, halves: Any, box: Box, corner: int, first_nan_place: Any
    ) -> tuple[Any, Any]:
        in_box, place = np.int32(box_count), first_nan_place
        while place < cells:
            nans = np.uint32(box_word(words, box, place >> 5) >> np.uint32(place & 31))
            in_box, place = np.int32(in_box - count_bits(nans)), np.int32((place | 31) + 1)
        if in_box == box_count:
            return in_box, np.int32(count)
        return in_box, count_before(words, halves, corner, first_nan_place, in_box)

    return count_numbers


def _word_reader(spec: SortedTile) -> Any:
    flat = spec.held[0] == 1

    @device_function
    def box_word(words: Any, box: Box, word: int) -> Any:
        members = words[cell_at(box[1], word)] & words[cell_at(box[2], word)]
        return np.uint32(members if flat else members & words[cell_at(box[0], word)])

    return box_word


def _box_ranker(spec: SortedTile) -> Any:
    """A device function: the place of a box's member, given how many come before it."""
    flat = spec.held[0] == 1

    @device_function
    def box_place(words: Any, box: Box, to_skip: Any) -> Any:
        members = cuda.local.array(4, np.uint32)
        word, found = np.int32(-4), np.int32(0)
        while found <= to_skip:
            word, to_skip, found = np.int32(word + 4), np.int32(to_skip - found), np.int32(0)
            rows, columns = load_vector(words, box[1], word), load_vector(words, box[2], word)
            planes = rows if flat else load_vector(words, box[0], word)
            for i in range(4):
                members[i] = planes[i] & rows[i] & columns[i]
                found = np.int32(found + count_bits(members[i]))
        place, bits = np.int32(32 * word), members[0]
        for i in range(1, 4):
            if count_bits(bits) <= to_skip:
                place, to_skip, bits = np.int32(place + 32), np.int32(to_skip - count_bits(bits)), members[i]
        for step in range(5):
            half = 16 >> step
            found = count_bits(bits & (1 << half) - 1)
            if found <= to_skip:
                place, to_skip, bits = (
                    np.int32(place + half),
                    np.int32(to_skip - found),
                    np.uint32(bits >> half),
                )
        return place

    return box_place


def _counter(spec: SortedTile) -> Any:
    """A device function: a footprint's members before a place, given the number of its box's."""
    at, listed, lists_others = spec.layout, spec.listed, spec.listed < spec.count
    first, places, spare = at.listed, 2 * at.places, spec.listed % 4

    @device_function
    def count_before(words: Any, halves: Any, corner: int, place: int, of_box: int) -> Any:
        start, found, word = np.int32(places + corner), np.int32(0), np.int32(first)
        while word < first + listed - spare:
            offsets = load_vector(words, 0, word)
            for i in range(4):
                found = np.int32(found + (np.int32(halves[cell_at(start, offsets[i])]) < place))
            word = np.int32(word + 4)
        for i in range(spare):
            found = np.int32(found + (np.int32(halves[cell_at(start, words[cell_at(word, i)])]) < place))
        return np.int32(of_box - found) if lists_others else found

    return count_before


def _walker(spec: SortedTile) -> Any:
    """A device function: the place of a footprint's member, counted from 0 at a place on, or -1 before it."""
    at, packed, last_place = spec.layout, spec.packed, 2**spec.position_bits - 1
    box_word, cells_by_place, membership = _word_reader(spec), 2 * at.cells, at.membership

    @device_function
    def walk(words: Any, halves: Any, box: Box, corner: int, place: Any, steps: int) -> Any:
        # A walk down sees each word mirrored, so threads that go either way run the same instructions.
        down = steps < 0
        mirror, stride = np.int32(31 if down else 0), np.int32(-1 if down else 1)
        left, word = np.int32(-steps if down else steps + 1), np.int32(place >> 5)
        members, later = box_word(words, box, word), np.uint32(np.uint32(0xFFFFFFFF) << np.uint32(place & 31))
        members = np.uint32(cuda.brev(np.uint32(members & ~later)) if down else members & later)
        while left > 0:
            if members == 0:
                word = np.int32(word + stride)
                members = box_word(words, box, word)
                members = np.uint32(cuda.brev(members) if down else members)
            if members != 0:
                place = np.int32(32 * word + (np.int32(cuda.ffs(members)) - 1 ^ mirror))
                members = np.uint32(members & members - np.uint32(1))
                cell = (
                    words[slot(place)] & last_place if packed else halves[np.uint32(cells_by_place + place)]
                )
                offset = np.int32(np.int32(cell) - corner)
                inside = words[np.uint32(membership + (offset >> 5))] >> np.uint32(offset & 31)
                left = np.int32(left - (np.int32(inside) & 1))
        return place

    return walk
