import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpufilt.formats.shared import bulk


@pytest.mark.parametrize("populates", [True, False])
def test_threads_fill_a_shared_file_in_any_order(tmp_path, monkeypatch, populates):
    monkeypatch.setattr(bulk, "_LEAST_MAPPED_FILE", 0)
    monkeypatch.setattr(bulk, "_PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(bulk, "_WINDOW_BYTES", 2 << 20)
    if not populates:  # as on a kernel that lacks the call
        monkeypatch.setattr(bulk, "_POPULATE_WRITE", 9999)
    content = np.random.default_rng(0).integers(0, 2**16, 6_000_001, np.uint16)
    runs = list(itertools.pairwise([0, 7, 1_500_001, 3_000_000, 3_000_100, len(content)]))[::-1]
    with bulk.BulkFile(tmp_path / "out") as file, ThreadPoolExecutor(3) as pool:
        file.write(b"start")
        file.share(5, content.nbytes, 4)
        list(pool.map(lambda run: file.write_at(5 + 2 * run[0], content[run[0] : run[1]]), runs))
    assert (tmp_path / "out").read_bytes() == b"start" + content.tobytes()
