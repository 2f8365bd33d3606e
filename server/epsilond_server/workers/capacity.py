"""How many cores and how much memory this process has, inside a container or not."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MOST_WORKERS = 8
_SERVER_BYTES = 256 * 2**20
_BUSY_WORKER_BYTES = 512 * 2**20


def default_worker_count(root: Path = Path("/")) -> int:
    """One for each usable core, as far as the memory limit goes, and at least one."""
    busy = (memory_limit(root) - _SERVER_BYTES) // _BUSY_WORKER_BYTES
    return max(1, min(_MOST_WORKERS, usable_cores(root), busy))


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in _control_groups(root):
        # Each pair is the file of version 2, then that of version 1.
        quota = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def memory_limit(root: Path = Path("/")) -> int:
    """In bytes: the container's, or else the machine's."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _control_groups(root):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's groups and of those above them, whose limits bind too."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / level


def _numbers(path: Path) -> list[int]:
    """No limit is spelt "max" or "-1", and gives no number."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
