import os

import pytest

from gpufilt.backends.allowance import cgroup_quotas, cpu_allowance


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/job/step", {"job/step/cpu.max": "max 100000\n", "job/cpu.max": "250000 100000\n"}, [3]),
        ("0::/outside/the/container", {"cpu.max": "50000 100000\n"}, [1]),
        (
            "3:memory:/a\n2:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/a/cpu.cfs_period_us": "100000\n"},
            [4],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_quotas_of_both_cgroup_versions(tmp_path, membership, files, quotas):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path / "membership", tmp_path)) == quotas


def test_the_affinity_mask_limits_it(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {5}, raising=False)
    assert cpu_allowance() == 1
