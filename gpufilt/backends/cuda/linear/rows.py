"""The tiled kernel for large masks, which loops over the mask row by row.

A thread makes a run of neighbouring outputs, so each voxel that it takes from shared memory feeds many
multiply-adds. The threads of a warp take different rows, which lie in different banks.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.primitives import advance, in_any_lane, settled, split
from gpufilt.backends.cuda.kernels.stacks import volume_finder
from gpufilt.backends.cuda.kernels.unroll import unrolled
from gpufilt.backends.cuda.kernels.vectors import cell_at, skipping
from gpufilt.backends.cuda.kernels.voxels import loader, read, report
from gpufilt.backends.cuda.linear.plain import row_closes_chain
from gpufilt.backends.cuda.linear.row_tiles import tile_loader, tile_storer
from gpufilt.backends.cuda.linear.specs import Rows, SharedLengths
from gpufilt.backends.cuda.windows.specs import KernelInput, KernelOutput
from gpufilt.core.graph import Graph, Program
from gpufilt.core.pairwise import sums_along_x


def build(spec: Rows) -> Callable[..., None]:
    (mask_depth, mask_height, _), pitch = spec.window, spec.pitch
    height, width, run, band, state_size = spec.height, spec.width, spec.run, spec.band, 2 * spec.run
    work, total_type = np.dtype(spec.ends.work).type, np.dtype(spec.chains.total).type
    centred, empty_total = spec.chains.centre is not None, spec.chains.empty_total
    centre_z, centre_y, centre_x = spec.chains.centre or (0, 0, 0)
    term, load_tile, store_tile = loader(spec.ends), tile_loader(spec), tile_storer(spec)
    add_band = _shared_sum_adder(spec, spec.chains.shared) if spec.chains.shared else _band_adder(spec)
    cell_type, own_volume = np.dtype(work), volume_finder(spec)

    def convolve(sources: KernelInput, targets: KernelOutput, weights: Any) -> None:
        source, target, block = own_volume(sources, targets)
        shared = cuda.shared.array(0, cell_type)
        top, left, front = cuda.blockIdx.y * height, block * width, cuda.blockIdx.z * target.tile_depth
        group, row = split(cuda.threadIdx.x, height)
        y, x = top + row, left + group * run
        corner = settled(np.int32(row * pitch + group * run))  # the cell under the run's first weight
        chains = cuda.local.array(state_size, work)  # then the run's centre voxels
        totals = cuda.local.array(run, total_type)
        clipped = 0
        for z in range(front, min(front + target.tile_depth, target.depth)):
            for i in range(run):
                chains[i], totals[i], chains[run + i] = 0, empty_total, 0
                if centred and y < target.height and x + i < target.width:
                    chains[run + i] = term(read(source, z + centre_z, y + centre_y, x + i + centre_x))
            for dz in range(mask_depth):
                for first_row in range(0, mask_height, band):
                    cuda.syncthreads()
                    load_tile(source, target, shared, z + dz, top + first_row, left)
                    cuda.syncthreads()
                    add_band(shared, corner, weights, dz, first_row, target.width - x, chains, totals)
            for i in range(run):
                chains[i] = work(work(totals[i]) + chains[run + i]) if centred else work(totals[i])
            clipped += store_tile(target, shared, z, top, left, chains)
        report(target.counts, clipped, 0)

    return convolve


def _segment_adders(spec: Rows, length: int, piece: int, step: int = 1) -> tuple[int, Any, Any]:
    """A long row is whole segments and then a last one. Where that starts, and a device function for each."""
    last_start = max(0, length - 1) // piece * piece
    programs = (_row_segment(spec, n, step) for n in (piece if last_start else 0, length - last_start))
    add_segment, add_last_segment = (unrolled(each, spec.ends.work, 0, spec.pitch) for each in programs)
    return last_start, add_segment, add_last_segment


def _weight_skipper(spec: Rows) -> Any:
    """A device function that gives the weights from a later one on."""
    weight_bytes = spec.cell_bytes
    if spec.has_inline_weights:
        return device_function(lambda weights, count: skipping(weights, count * weight_bytes))
    return advance


def _band_adder(spec: Rows) -> Any:
    """A device function that adds a band of the mask's rows. The image has `left` outputs from the run on."""
    mask_height, run, band, pitch = spec.window[1], spec.run, spec.band, spec.pitch
    segment, chain, weight_pitch = spec.piece, spec.chains.group[2], spec.weight_pitch
    last_start, add_segment, add_last_segment = _segment_adders(spec, spec.window[2], segment)
    closes_chain, skip = row_closes_chain(spec.chains), _weight_skipper(spec)

    @device_function
    def close(chains: Any, totals: Any) -> None:
        for i in range(run):
            totals[i] += chains[i]
            chains[i] = 0

    @device_function
    def add_band(
        shared: Any, corner: int, weights: Any, dz: int, first_row: int, left: int, chains: Any, totals: Any
    ) -> None:
        if mask_height > 1 or in_any_lane(left > 0):  # the second test would slow a loop over many rows
            for dy in range(first_row, min(first_row + band, mask_height)):
                start = np.int32(corner + (dy - first_row) * pitch)
                first_weight, dx = (dz * mask_height + dy) * weight_pitch, np.int32(0)
                while dx < last_start:
                    chain_end = np.int32(dx + chain)
                    while dx < min(chain_end, np.int32(last_start)):
                        add_segment(shared, start + dx, skip(weights, first_weight + dx), chains, chains)
                        dx = np.int32(dx + segment)
                    if dx == chain_end:
                        close(chains, totals)
                add_last_segment(
                    shared, start + last_start, skip(weights, first_weight + last_start), chains, chains
                )
                if closes_chain(dz, dy):
                    close(chains, totals)

    return add_band


def _part_adder(spec: Rows, offset: int, length: int, step: int = 1) -> Any:
    """A device function that extends a run's chains by a part of the weights, on cells a `step` apart."""
    piece, skip = spec.piece, _weight_skipper(spec)
    last_start, add_segment, add_last_segment = _segment_adders(spec, length, piece, step)

    @device_function
    def add_part(shared: Any, corner: int, weights: Any, chains: Any) -> None:
        first = np.int32(0)
        while first < last_start:
            add_segment(shared, corner + first * step, skip(weights, offset + first), chains, chains)
            first = np.int32(first + piece)
        add_last_segment(
            shared, corner + last_start * step, skip(weights, offset + last_start), chains, chains
        )

    return add_part


def _chain_adders(spec: Rows, lengths: SharedLengths) -> tuple[Any, Any, Any]:
    """For `SharedChains`: device functions that sum a run's ends, its bases, and then its whole windows."""
    run, steps, tail_start = spec.run, (1, lengths.step, 1, 1), spec.window[2] - lengths.tail
    add_basis, add_factors, add_head, add_tail = (
        _part_adder(spec, *part) for part in zip(lengths.offsets, lengths[1:], steps, strict=False)
    )

    @device_function
    def sum_ends(shared: Any, corner: int, weights: Any, ends: Any) -> None:
        add_head(shared, corner, weights, ends)
        add_tail(shared, corner + tail_start, weights, ends)

    @device_function
    def sum_windows(shared: Any, corner: int, weights: Any, ends: Any, totals: Any) -> None:
        add_factors(shared, corner, weights, totals)
        for i in range(run):
            totals[i] += ends[i]

    return sum_ends, add_basis, sum_windows


def _pairwise_adders(spec: Rows, lengths: SharedLengths) -> tuple[Any, Any, Any]:
    """The same for a long box."""
    weighs = np.dtype(spec.ends.work).kind == "f"  # integer weights are ones

    def adder(first: int, count: int, step: int = 1, has_rest: bool = False) -> Any:
        starts = range(first, first + spec.run if count else first)
        program = sums_along_x(starts, count, step, weighs=weighs and step == 1, has_rest=has_rest)
        return unrolled(program, spec.ends.work, 0, spec.pitch)

    def with_no_rest(add: Any) -> Any:
        return device_function(lambda shared, corner, weights, sums: add(shared, corner, weights, sums, sums))

    sum_tail, sum_basis = adder(spec.window[2] - lengths.tail, lengths.tail), adder(0, lengths.basis)
    sum_windows = adder(0, lengths.factors, lengths.step, has_rest=lengths.tail > 0)
    return with_no_rest(sum_tail), with_no_rest(sum_basis), sum_windows


def _shared_sum_adder(spec: Rows, lengths: SharedLengths) -> Any:
    """The same as `_band_adder`. The block turns each cell into the sum of the basis that starts there."""
    height, width, run, work = spec.height, spec.width, spec.run, np.dtype(spec.ends.work).type
    adders = _pairwise_adders if spec.chains.is_pairwise else _chain_adders
    sum_ends, add_basis, sum_windows = adders(spec, lengths)
    later_chains = (lengths.factors - 1) * lengths.step
    warps_agree = height % 32 == 0  # only after a vote does the assembler know that, and share the weights

    @device_function
    def add_line(
        shared: Any, corner: int, weights: Any, dz: int, first_row: int, left: int, ends: Any, totals: Any
    ) -> None:
        group, chains = split(cuda.threadIdx.x, height)[0], cuda.local.array(run, work)
        if in_any_lane(left > 0):
            sum_ends(shared, corner, weights, ends)
        start = np.int32(0)
        while start < width + later_chains:
            is_read = group * run + start < width + later_chains and start < left + later_chains
            for i in range(run):
                chains[i] = 0
            if in_any_lane(is_read) if warps_agree else is_read:
                add_basis(shared, corner + start, weights, chains)
            cuda.syncthreads()
            if is_read:
                for i in range(run):
                    shared[cell_at(corner + start, i)] = chains[i]
            start = np.int32(start + width)
        cuda.syncthreads()
        if in_any_lane(left > 0):
            sum_windows(shared, corner, weights, ends, totals)

    return add_line


def _row_segment(spec: Rows, length: int, step: int) -> Program:
    """Extends the chains of a thread's run, its first states, by `length` weights of one mask row.

    A centred pass has the run's centre voxels as further states.
    """
    graph = Graph()
    chains = [graph.leaf("state", i) for i in range(spec.run)]
    for dx, i in itertools.product(range(length), range(spec.run)):
        term = graph.leaf("cell", 0, 0, i + dx * step)
        if spec.chains.centre:
            term = graph.apply("subtract", term, graph.leaf("state", spec.run + i))
        if np.dtype(spec.ends.work).kind != "f":
            chains[i] = graph.apply("add", chains[i], term)
        else:
            op = "fma_unless_zero" if spec.chains.has_zeros else "fma"
            chains[i] = graph.apply(op, graph.leaf("weight", dx), term, chains[i])
    return graph.program([], chains)
