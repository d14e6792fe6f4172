"""The default budget sees the limits of a container and of the process."""

import subprocess
import sys

import pytest

from gpuforest.backends import get_backend
from gpuforest.backends.cpu import memory

V2 = ("0::/pods/job", "", "memory.max", "memory.current", "inactive_file", "max")
V1 = (
    "4:memory:/pods/job",
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
    2**63,
)


@pytest.mark.parametrize("limited", ["pods/job", "pods", ""])
@pytest.mark.parametrize("version", [V1, V2], ids=["v1", "v2"])
def test_a_cgroup_or_one_above_it(version, limited, tmp_path, monkeypatch):
    line, controller, limit_file, use_file, droppable, unlimited = version
    for group in ("pods/job", "pods", ""):
        (folder := tmp_path / controller / group).mkdir(parents=True, exist_ok=True)
        (folder / limit_file).write_text(f"{9000 if group == limited else unlimited}\n")
        (folder / use_file).write_text("5000\n")
        (folder / "memory.stat").write_text(f"anon 3000\n{droppable} 1500\n")
    (tmp_path / "cgroup").write_text(f"7:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert get_backend("cpu").free_bytes() == 9000 - 5000 + 1500


LIMITED = """
import psutil, resource
from gpuforest.backends import get_backend
backend = get_backend("cpu")
resource.setrlimit(resource.RLIMIT_{}, (psutil.Process().memory_info().{} + 10**8,) * 2)
assert 5e7 < backend.free_bytes() <= 1e8
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize("limit", [("AS", "vms"), ("DATA", "data")], ids=str)
def test_the_processs_own_limits(limit):
    subprocess.run([sys.executable, "-c", LIMITED.format(*limit)], check=True)
