"""Weighted means from global and from shared memory. Both loop over the offsets of the box."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufilt.backends.cuda.compiler import cuda, device_function
from gpufilt.backends.cuda.kernels.primitives import advance, fma, plane_loader, register_for
from gpufilt.backends.cuda.kernels.stacks import own_voxel, volume_finder
from gpufilt.backends.cuda.kernels.tiles import cell_reader, locator, placer
from gpufilt.backends.cuda.kernels.unroll import unrolled
from gpufilt.backends.cuda.kernels.voxels import read, report, storer
from gpufilt.backends.cuda.means.schedule import LocalMarch, PlainMean, TiledMean
from gpufilt.backends.cuda.windows.specs import WEIGHT_VECTOR, KernelInput, KernelOutput
from gpufilt.core.stages import MEAN_CHAIN


def _summer(spec: PlainMean, add_offset: Any) -> Any:
    """A device function that sets the `totals`. `voxels` and `corner` are passed on to `add_offset`."""
    work, sums = np.dtype(spec.ends.work), 2 * spec.block.outputs
    count, locate = math.prod(spec.box), locator(*spec.box[1:])

    @device_function
    def sum_box(voxels: Any, corner: Any, numbers: Any, totals: Any) -> None:
        chains = cuda.local.array(sums, work)
        for i in range(sums):
            totals[i] = 0
        for first in range(0, count, MEAN_CHAIN):
            for i in range(sums):
                chains[i] = 0
            for offset in range(first, min(first + MEAN_CHAIN, count)):
                own_numbers = advance(numbers, np.int32(WEIGHT_VECTOR * offset))
                add_offset(voxels, corner, locate(offset), own_numbers, chains)
            for i in range(sums):
                totals[i] += chains[i]

    return sum_box


def build_plain(spec: PlainMean) -> Callable[..., None]:
    store, cell_type = storer(spec.ends), np.dtype(spec.ends.work)
    (depth, height, width), omit_nan, work = spec.block.patch, spec.block.omit_nan, cell_type.type
    reach_z, reach_y, reach_x = (side // 2 for side in spec.box)
    step = unrolled(spec.block.step_from_sums(), spec.ends.work, 1, 1)
    finish = unrolled(spec.block._replace(patch=(1, 1, 1)).means(), spec.ends.work, 1, 1)

    @device_function
    def pair(source: KernelInput, corner: Any, offset: Any, dz: int, dy: int, dx: int) -> tuple[Any, Any]:
        z, y, x = corner[0] + dz, corner[1] + dy, corner[2] + dx
        own = read(source, z + reach_z, y + reach_y, x + reach_x)
        return work(own), work(read(source, z + offset[0], y + offset[1], x + offset[2]))

    @device_function
    def add_offset(source: KernelInput, corner: Any, offset: Any, numbers: Any, chains: Any) -> None:
        squares, pairs = work(0), 0
        for dz in range(depth):
            plane = work(0)
            for dy in range(height):
                row = work(0)
                for dx in range(width):
                    own, partner = pair(source, corner, offset, dz, dy, dx)
                    difference = partner - own
                    if not omit_nan or difference == difference:
                        row, pairs = fma(difference, difference, row), pairs + 1
                plane += row
            squares += plane
        inputs = cuda.local.array(4, cell_type)
        inputs[0], inputs[1] = pair(source, corner, offset, depth // 2, height // 2, width // 2)
        inputs[2], inputs[3] = squares, pairs
        step(inputs, 0, numbers, chains, chains)

    sum_box = _summer(spec, add_offset)
    own_volume = volume_finder(spec)

    def weighted_mean(sources: KernelInput, targets: KernelOutput, numbers: Any) -> None:
        source, target, block = own_volume(sources, targets)
        x, y, z = own_voxel(block)
        if x >= target.width or y >= target.height or z >= target.depth:
            return
        totals, value = cuda.local.array(2, cell_type), cuda.local.array(1, cell_type)
        sum_box(source, (z, y, x), numbers, totals)
        value[0] = pair(source, (z, y, x), (0, 0, 0), depth // 2, height // 2, width // 2)[0]
        finish(value, 0, numbers, totals, value)
        clipped, flagged = store(target, z, y, x, value[0], value[0])
        report(target.counts, clipped, flagged)

    return weighted_mean


def build_tiled(spec: TiledMean) -> Callable[..., None]:
    share, cells, threads, cell_type = spec.block, spec.cells, spec.threads, np.dtype(spec.ends.work)
    planes, rows, outputs, sums = share.planes, share.rows, share.outputs, 2 * share.outputs
    row_pitch, plane_pitch = spec.held[2], spec.held[1] * spec.held[2]
    centre = sum(side // 2 * pitch for side, pitch in zip(spec.box, (plane_pitch, row_pitch, 1), strict=True))
    step, finish = (
        unrolled(each, spec.ends.work, plane_pitch, row_pitch) for each in (share.step(), share.means())
    )
    read_cell, place, store = cell_reader(spec), placer(spec), storer(spec.ends)
    locate = locator(spec.height // rows, spec.width)

    @device_function
    def add_offset(shared: Any, corner: Any, offset: Any, numbers: Any, chains: Any) -> None:
        partner = np.int32(corner + offset[0] * plane_pitch + offset[1] * row_pitch + offset[2])
        step(shared, (np.int32(corner + centre), partner), numbers, chains, chains)

    sum_box = _summer(spec, add_offset)
    own_volume = volume_finder(spec)

    def weighted_mean(sources: KernelInput, targets: KernelOutput, numbers: Any) -> None:
        source, target, block = own_volume(sources, targets)
        shared = cuda.shared.array(0, cell_type)
        for cell in range(cuda.threadIdx.x, cells, threads):
            shared[cell] = read_cell(source, target, block, cell)
        cuda.syncthreads()

        z, y, x = locate(cuda.threadIdx.x)
        plane, row, column = place(block, z * planes, y * rows, x)
        if plane >= target.depth or row >= target.height or column >= target.width:
            return
        corner = np.int32(z * planes * plane_pitch + y * rows * row_pitch + x)
        totals, means = cuda.local.array(sums, cell_type), cuda.local.array(outputs, cell_type)
        sum_box(shared, corner, numbers, totals)
        finish(shared, corner + centre, numbers, totals, means)
        clipped = 0
        for i in range(outputs):
            if plane + i // rows < target.depth and row + i % rows < target.height:
                clipped += store(target, plane + i // rows, row + i % rows, column, means[i], means[i])[0]
        report(target.counts, clipped, 0)

    return weighted_mean


def build_local(spec: LocalMarch) -> Callable[..., None]:
    (depth, height, width), cell_type = spec.window, np.dtype(spec.ends.work)
    count, carried = height * width, max(1, len(spec.step.carries))
    run, store = unrolled(spec.step, spec.ends.work, count, width), storer(spec.ends)
    offset_type = np.dtype(spec.offset_type).type
    load = plane_loader(register_for(np.dtype(spec.ends.source)), prefetches=False, shared_offsets=False)
    own_volume = volume_finder(spec)

    def local(sources: KernelInput, targets: KernelOutput, unused: Any) -> None:
        source, target, block = own_volume(sources, targets)
        x, y, layer = own_voxel(block)
        if x >= target.width or y >= target.height:
            return
        offsets = cuda.local.array(count, offset_type)
        for dy in range(height):
            row = offset_type(advance(source.y_index, y)[dy] * offset_type(source.y_stride))
            for dx in range(width):
                offsets[dy * width + dx] = row + advance(source.x_index, x)[dx] * offset_type(source.x_stride)

        cells, state = cuda.local.array(count, cell_type), cuda.local.array(carried, cell_type)
        for i in range(carried):
            state[i] = 0
        first, clipped = np.int32(layer * target.tile_depth), np.int32(0)
        for tap in range(first, min(first + target.tile_depth, target.depth) + depth - 1):
            plane = advance(source.data, source.z_index[tap] * source.z_stride)
            for i in range(count):
                cells[i] = load(plane, offsets[i])
            run(cells, 0, unused, state, cells)
            z = np.int32(tap - (depth - 1))  # whose window ends in this plane
            if z >= first:
                clipped = np.int32(clipped + store(target, z, y, x, cells[0], cells[0])[0])
        report(target.counts, clipped, 0)

    return local
