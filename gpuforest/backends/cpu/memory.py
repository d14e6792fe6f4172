"""Memory that this process could allocate: the machine's, within every limit that is set on it.

psutil knows the machine and the process's own limits, but not a container's.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller that /proc names, none in cgroups v2: the files with the limit and the use, and
# the part of that use which the kernel can drop.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes() -> int:
    return max(
        0, min(psutil.virtual_memory().available, *_within_rlimits(), *_within_cgroups(), 2**63)
    )


def _within_rlimits() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        for resource, use in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - getattr(process.memory_info(), use)


def _within_cgroups() -> Iterator[int]:
    for folder, (limit_file, use_file, droppable) in _cgroups(_MEMBERSHIP, _CGROUPS):
        if (limit := (folder / limit_file).read_text().strip()) != "max":
            parts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            yield int(limit) - int((folder / use_file).read_text()) + int(parts.get(droppable, 0))


@cache
def _cgroups(membership: Path, root: Path) -> list[tuple[Path, tuple[str, str, str]]]:
    """The process's group and those above it. A container sees its own as the root."""
    found = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if files := _FILES.get(controller):
            own = Path(group.lstrip("/"))
            folders = (root / controller / each for each in (own, *own.parents))
            needed = (*files[:2], "memory.stat")
            found += [(f, files) for f in folders if all((f / name).exists() for name in needed)]
    return found
