"""The memory and the cores that this process may use: the machine's, or less in a container or a service."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def available_memory(root: Path = Path("/")) -> int:
    limits = [psutil.virtual_memory().total]
    for group, is_unified in _cgroups(root, "memory"):
        with suppress(OSError, ValueError):  # The group is not visible from here, or its limit is "max".
            limits.append(int((group / ("memory.max" if is_unified else "memory.limit_in_bytes")).read_text()))
    return min(limits)


def available_cores(root: Path = Path("/")) -> float:
    limits: list[float] = [len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1]
    for group, is_unified in _cgroups(root, "cpu"):
        with suppress(OSError, ValueError):
            files = ("cpu.max",) if is_unified else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
            quota, period = (int(word) for file in files for word in (group / file).read_text().split())
            if quota > 0:
                limits.append(quota / period)
    return min(limits)


def _cgroups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Each with whether it is of the second version. The limit of any enclosing group applies too."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / each, not controllers
