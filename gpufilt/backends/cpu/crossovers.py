"""Where one method overtakes another, and the sizes that tiles aim for.

Measured on an AMD EPYC (Zen 3, AVX2). None of them changes a voxel beyond the FFT's last bits.
"""

# Separable filters whose lines are all this short run as one routine, with nothing stored between passes.
SHORT_LINE = 5

# Runs of weights along X share their loads between neighbouring vectors once they are this many vectors long.
SHARED_LOAD_VECTORS = 1.5

# The rows that are loaded at a time for a separable filter's pass along X.
BAND_ROWS = 8

# A line along Y of this many taps goes down the plane in panels, which are this many blocks of outputs wide.
PANEL_TAPS = 64
PANEL_BLOCKS = 3

# A flat window reads the source in place where a row has this many blocks of outputs between its borders.
# Rows that lie a multiple of these bytes apart compete for the same cache sets, and are copied.
IN_PLACE_BLOCKS = 16
CROWDED_PITCH = 2048

# Each round of a long box along X adds this many of the last round's sums, for this many vectors at once.
PAIRWISE_RADIX = 4
PAIRWISE_VECTORS = 8

# A long box along Z marches if there are at least this many planes to make.
# Fewer are each summed alone, in parts of this many planes, which is a power of two.
MARCHING_BOX_PLANES = 16
PAIRWISE_PLANES = 16

# Boxes of integers slide once their sides add up to this much.
SLIDING_BOX_SIDES = 16

# Dense masks are unrolled while the routine has at most this many taps, and stays in the decoded-code cache.
UNROLLED_TAPS = 256

# With AVX2, masks up to this wide make two rows of four vectors at once, and others four rows of two.
WIDE_BLOCK_TAPS = 11

# Routines with this many taps make a third row: it spares loads, but lengthens the code.
THIRD_ROW_TAPS = 16, 64

# From runs of this many vectors on, sharing loads along X is quicker (on Zen 5, with either width of vector).
UNROLLED_VECTORS = 2.5

# Under `--nan omit`, one thread searches a block for NaN if that may spare each thread this long for a voxel.
NAN_SEARCH_NANOSECONDS = 0.5

# A vector of medians of n voxels takes a selection network this many nanoseconds times n squared: for boxes,
# whose neighbours share most of their work, and for other shapes. Floats, and omitting NaN, cost more.
NETWORK_NANOSECONDS = 0.014, 0.045
NETWORK_FLOAT_FACTOR = 1.3
NETWORK_OMIT_FACTOR = 2.5

# Sliding through ranks takes about this long for one median of that size: flat windows, and deep ones.
SLIDING_NANOSECONDS = 55, 120

# Keeping a line along Z sorted takes this long for one median, for each byte of its window.
LINE_NANOSECONDS = 0.017

# Counting the levels of a box of bytes takes this long for one median, and this much more for each plane.
COUNTING_NANOSECONDS = 3, 4

# Past these a network takes seconds to compile, or its march carries more than it saves.
NETWORK_VOXELS = 225
NETWORK_ROWS = 4096
NETWORK_MARCH = 15

# A deep network makes two rows at once up to this many voxels. A longer routine would be slow to decode.
PAIRED_ROWS_VOXELS = 50

# A tile's scratch should stay in a core's own cache, and each doubling past that slows it by a share.
CACHE_BYTES = 768 << 10
SLOWER_PER_DOUBLING = 0.08

# What each byte of the source costs more if it has not been prefetched.
COLD_NANOSECONDS = 0.05

# For a wide halo it may grow to this size, and that of all threads together to this one.
SCRATCH_BYTES = 16 << 20
SHARED_SCRATCH_BYTES = 512 << 20

# What it costs to hand work to one more thread.
THREAD_NANOSECONDS = 30_000
