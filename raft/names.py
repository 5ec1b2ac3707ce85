"""The names of a node's workers.

Raft's members are workers. A node's first worker has the node's name, and the others add a dot and their index, which
no node's own name can hold. So a node with one worker is simply that worker.
"""

from collections.abc import Iterable
from typing import Final

SEPARATOR: Final = "."


def worker_name(node: str, index: int) -> str:
    return f"{node}{SEPARATOR}{index}" if index else node


def node_of(worker: str) -> str:
    return worker.partition(SEPARATOR)[0]


def worker_index(worker: str) -> int:
    return int(worker.partition(SEPARATOR)[2] or 0)


def is_first_worker(worker: str) -> bool:
    return SEPARATOR not in worker


def nodes_of(workers: Iterable[str]) -> list[str]:
    """Each once, in their order."""
    return list(dict.fromkeys(map(node_of, workers)))
