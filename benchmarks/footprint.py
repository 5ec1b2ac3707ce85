"""What running nodes take."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Final

from leveret.testing.cluster import Cluster, Node

MIB: Final = 1 << 20


def heap_mib(pid: int) -> int:
    """Anonymous memory. Mapped files are page cache, which the kernel can drop."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) // 1024


def disk_mib(node: Node) -> int:
    return sum(path.stat().st_size for path in node.data_dir.rglob("*") if path.is_file()) // MIB


def footprint(cluster: Cluster) -> tuple[int, int]:
    """The heap and the disk of the node that has the most of each."""
    running = [node for node in cluster.nodes if node.is_running]
    return max(sum(heap_mib(each.pid) for each in node.processes) for node in running), max(map(disk_mib, running))


async def watched(cluster: Cluster, work: Awaitable[object]) -> list[tuple[int, int]]:
    """The footprint, each second until the work is done."""
    task, samples = asyncio.ensure_future(work), []
    while not task.done():
        await asyncio.wait([task], timeout=1)
        samples.append(footprint(cluster))
    task.result()
    return samples


async def seconds_until(condition: Callable[[], bool], patience: float = 600) -> float:
    loop = asyncio.get_running_loop()
    began = loop.time()
    while not condition():
        if loop.time() - began > patience:
            raise TimeoutError
        await asyncio.sleep(0.05)
    return round(loop.time() - began, 2)
