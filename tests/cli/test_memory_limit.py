"""The memory guard sees a limit on every system."""

import psutil

from gpufilt.engine.memory import MIB, memory_allowance


def test_the_limit_is_at_most_the_machines_memory():
    assert 100 * MIB < memory_allowance() <= psutil.virtual_memory().total
