"""Numba's simulated `cuda` module, with greenlets for a block's threads.

Numba's own launch starts a system thread for each, and polls them at barriers, which takes far longer than
the kernel. Here one thread runs at a time, up to its next barrier. Their order is shuffled from one barrier
to the next, so a missing barrier gives wrong voxels, and the same ones each time.
"""

import random

import numpy as np
from greenlet import getcurrent, greenlet
from numba.cuda.simulator.kernelapi import Dim3, FakeCUDAModule, FakeCUDAShared


class SimulatedCuda(FakeCUDAModule):
    threadIdx = blockIdx = None  # of the thread that is running

    def __init__(self):
        super().__init__((1, 1, 1), (1, 1, 1), 0)

    def syncthreads(self):
        getcurrent().parent.switch()

    def launch(self, kernel, grid, block, shared_bytes, arguments):
        self.gridDim, self.blockDim, self._shared = Dim3(*grid), Dim3(*block), FakeCUDAShared(shared_bytes)
        places, shuffle = [Dim3(*place) for place in np.ndindex(*block)], random.Random(0).shuffle
        for corner in np.ndindex(*grid):
            self.blockIdx = Dim3(*corner)
            threads = [(place, greenlet(lambda: kernel(*arguments))) for place in places]
            while threads:
                shuffle(threads)
                for place, thread in threads:
                    self.threadIdx = place
                    thread.switch()
                threads = [(place, thread) for place, thread in threads if not thread.dead]


cuda = SimulatedCuda()
