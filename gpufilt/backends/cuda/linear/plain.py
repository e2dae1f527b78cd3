"""The global-memory kernels: one thread for each output voxel, reading its window straight from the image."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.primitives import advance, fma
from gpufilt.backends.cuda.kernels.stacks import own_voxel, volume_finder
from gpufilt.backends.cuda.kernels.voxels import pointer_to, read, report, storer
from gpufilt.backends.cuda.linear.specs import Chains, LinearSpec, PlainConvolve, PlainSmooth, SharedLengths
from gpufilt.backends.cuda.linear.sums import loader
from gpufilt.backends.cuda.windows.specs import KernelInput, KernelOutput


def row_closes_chain(chains: Chains) -> Any:
    """A device function: whether the mask's row `dy` of plane `dz` is the last of its group."""
    depth, height, _ = chains.window
    group_depth, group_height, _ = chains.group

    @device_function
    def closes(dz: int, dy: int) -> bool:
        last_row = (dy + 1) % group_height == 0 or dy == height - 1
        return last_row and ((dz + 1) % group_depth == 0 or dz == depth - 1)

    return closes


def build_convolve(spec: PlainConvolve) -> Callable[..., None]:
    if spec.chains.is_pairwise:
        return _build_pairwise(spec)
    if spec.chains.shared:
        return _build_shared_chains(spec, spec.chains.shared)
    term, store = loader(spec.ends), storer(spec.ends)
    depth, height, width = spec.chains.window
    closes_chain, longest = row_closes_chain(spec.chains), spec.chains.group[2]
    work, total_type = np.dtype(spec.ends.work).type, np.dtype(spec.chains.total).type
    centred = spec.chains.centre is not None
    centre_z, centre_y, centre_x = spec.chains.centre or (0, 0, 0)
    has_zeros, empty_total = spec.chains.has_zeros, spec.chains.empty_total
    own_volume = volume_finder(spec)

    def convolve(sources: KernelInput, targets: KernelOutput, weights: Any) -> None:
        source, target, block = own_volume(sources, targets)
        x, y, z = own_voxel(block)
        if x >= target.width or y >= target.height or z >= target.depth:
            return
        centre = term(read(source, z + centre_z, y + centre_y, x + centre_x)) if centred else work(0)
        # Short chains added to a total: one long float32 sum would drift.
        total, chain = empty_total, work(0)
        for dz in range(depth):
            for dy in range(height):
                for dx in range(width):
                    weight = weights[(dz * height + dy) * width + dx]
                    if not has_zeros or weight != 0:  # a NaN under a zero weight must not spread
                        chain = fma(weight, work(term(read(source, z + dz, y + dy, x + dx)) - centre), chain)
                    if (dx == width - 1 or (dx + 1) % longest == 0) and closes_chain(dz, dy):
                        total, chain = total_type(total + chain), work(0)
        result = work(work(total) + centre) if centred else work(total)
        clipped, replaced = store(target, z, y, x, result, centre)
        report(target.counts, clipped, replaced)

    return convolve


def _line_reader(spec: PlainConvolve) -> Any:
    """A device function: the term at a tap of the line, which starts at that place."""
    term = loader(spec.ends)
    along_z, along_y, along_x = (int(side > 1) for side in spec.chains.window)

    @device_function
    def term_at(source: KernelInput, place: Any, tap: int) -> Any:
        z, y, x = place
        return term(read(source, z + tap * along_z, y + tap * along_y, x + tap * along_x))

    return term_at


def _build_pairwise(spec: PlainConvolve) -> Callable[..., None]:
    """A thread counts its terms in binary: a sum waits in the place of its length until it has a partner."""
    term_at, store, own_volume = _line_reader(spec), storer(spec.ends), volume_finder(spec)
    work, length = np.dtype(spec.ends.work).type, max(spec.chains.window)
    places = length.bit_length()

    def convolve(sources: KernelInput, targets: KernelOutput, weights: Any) -> None:
        source, target, block = own_volume(sources, targets)
        x, y, z = own_voxel(block)
        if x >= target.width or y >= target.height or z >= target.depth:
            return
        waiting = cuda.local.array(places, work)
        for tap in range(length):
            carried, place = fma(weights[0], term_at(source, (z, y, x), tap), work(0)), 0
            while tap >> place & 1:
                carried, place = work(waiting[place] + carried), place + 1
            waiting[place] = carried
        total = work(-0.0)  # to which adding changes nothing
        for place in range(places):
            if length >> place & 1:
                total = work(waiting[place] + total)
        clipped, replaced = store(target, z, y, x, total, work(0))
        report(target.counts, clipped, replaced)

    return convolve


def _build_shared_chains(spec: PlainConvolve, shared: SharedLengths) -> Callable[..., None]:
    """Each thread computes all of its own."""
    term_at, store, own_volume = _line_reader(spec), storer(spec.ends), volume_finder(spec)
    work = np.dtype(spec.ends.work).type
    step, basis, factors, head, tail = shared
    _, at_factors, at_head, at_tail, _ = shared.offsets
    tail_start = max(spec.chains.window) - tail

    @device_function
    def extended(chain: Any, weights: Any, count: int, source: KernelInput, place: Any, first: int) -> Any:
        for tap in range(first, first + count):
            chain = fma(weights[tap - first], term_at(source, place, tap), chain)
        return chain

    def convolve(sources: KernelInput, targets: KernelOutput, weights: Any) -> None:
        source, target, block = own_volume(sources, targets)
        x, y, z = own_voxel(block)
        if x >= target.width or y >= target.height or z >= target.depth:
            return
        middle = work(0)
        for number in range(factors):
            chain = extended(work(0), weights, basis, source, (z, y, x), number * step)
            middle = fma(weights[at_factors + number], chain, middle)
        ends = extended(work(0), advance(weights, at_head), head, source, (z, y, x), 0)
        ends = extended(ends, advance(weights, at_tail), tail, source, (z, y, x), tail_start)
        clipped, replaced = store(target, z, y, x, work(middle + ends), work(0))
        report(target.counts, clipped, replaced)

    return convolve


def build_smooth(spec: PlainSmooth) -> Callable[..., None]:
    term, store = loader(spec.ends), storer(spec.ends)
    work = np.dtype(spec.ends.work).type
    depth = spec.window[0]
    own_volume = volume_finder(spec)

    def smooth(sources: KernelInput, targets: KernelOutput, weights: Any) -> None:
        """`weights` holds three each for X, Y and Z."""
        source, target, block = own_volume(sources, targets)
        x, y, z = own_voxel(block)
        if x >= target.width or y >= target.height or z >= target.depth:
            return
        total = work(0)
        for dz in range(depth):
            plane = work(0)
            for dy in range(3):
                row = work(0)
                for dx in range(3):
                    row = fma(weights[dx], term(read(source, z + dz, y + dy, x + dx)), row)
                plane = fma(weights[3 + dy], row, plane)
            total = fma(weights[6 + dz], plane, total) if depth > 1 else plane
        own = term(read(source, z + depth // 2, y + 1, x + 1))
        clipped, replaced = store(target, z, y, x, total, own)
        report(target.counts, clipped, replaced)

    return smooth


def build_lookup(spec: LinearSpec) -> Callable[..., None]:
    own_volume = volume_finder(spec)

    def look_up(sources: KernelInput, targets: KernelOutput, table: Any) -> None:
        source, target, block = own_volume(sources, targets)
        x, y, z = own_voxel(block)
        if x < target.width and y < target.height and z < target.depth:
            pointer_to(target, z, y, x)[0] = table[read(source, z, y, x)]

    return look_up
