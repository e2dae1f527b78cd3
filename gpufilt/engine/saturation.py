"""Notices a result that is nearly all white, as when percentiles were meant but the % was left out."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpufilt.backends.base import Backend
from gpufilt.core.regions import Block
from gpufilt.engine.blocks import Consumer
from gpufilt.engine.report import Report
from gpufilt.filters.shared.base import Filter
from gpufilt.messages import Message

_SAMPLE = 1 << 10  # voxels of each block, so that no kernel has to count
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fall in step with no length of row
_MOST_WHITE = 0.75  # of them. Opaque alpha alone may be half


@contextmanager
def watching_saturation(last_step: Filter, report: Report) -> Iterator[list[Consumer]]:
    """Gives the consumers for the pass that makes the result, and warns once that is done."""
    blocks: list[tuple[float, int]] = []
    yield [Consumer(_count_white, blocks.append)] if last_step.saturates and not last_step.measures else []
    if blocks and (share := sum(white for white, _ in blocks) / sum(n for _, n in blocks)) > _MOST_WHITE:
        text = (
            "About {share:.0%} of the voxels are at or above the top of the range, and became white. "
            "For percentiles, write %, as in {--range:{example}}"
        )
        report.warn(Message(text, share=share, example="0.1%:99.9%"))


def _count_white(before: Block, after: Block, backend: Backend) -> tuple[float, int]:
    """About how many of the block's voxels are, and how many it has."""
    voxels = after.voxels
    sample = voxels.flat[(np.arange(_SAMPLE) * _GOLDEN_RATIO % 1 * voxels.size).astype(int)]
    white = 1 if voxels.dtype.kind == "f" else np.iinfo(voxels.dtype).max
    return float(np.mean(sample == white)) * voxels.size, voxels.size
