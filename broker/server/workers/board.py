"""What a node's workers and their supervisor tell each other, in memory that they share.

Each field has one writer at a time, and fits a word or is written before a flag, so there is no lock to die with.
"""

import ctypes
import mmap
from enum import IntEnum
from typing import Final

from leveret.broker.server.settings import WORKERS_MAX

ADDRESS_BYTES_MAX: Final = 1024


class Stage(IntEnum):
    ABSENT = 0
    STARTING = 1
    JOINED = 2
    CLOSED = 3  # It is stopping, and has seen its clients off.


class Slot(ctypes.Structure):
    """One worker's. The supervisor clears it between two processes."""

    _fields_ = (
        ("stage", ctypes.c_int64),
        ("ticks", ctypes.c_int64),  # Rises while its loop runs.
        ("is_behind", ctypes.c_int64),  # Some of its replicas are still catching up.
        ("directory_id", ctypes.c_uint64),
        ("removed_id", ctypes.c_uint64),  # From the first worker: the cluster has removed the directory with this id.
        ("memory_used", ctypes.c_int64),
        ("memory_reusable", ctypes.c_int64),
        ("disk_owed", ctypes.c_int64),
        ("disk_reusable", ctypes.c_int64),
    )


class Board(ctypes.Structure):
    _fields_ = (
        ("slots", Slot * WORKERS_MAX),
        ("slots_used", ctypes.c_int64),
        ("is_prepared", ctypes.c_int64),  # The first worker has checked the directory and the ports, and set `address`.
        ("is_open", ctypes.c_int64),  # The node has begun to take clients.
        ("is_stopping", ctypes.c_int64),
        ("address", ctypes.c_char * ADDRESS_BYTES_MAX),  # Where peers find the node.
    )

    @property
    def used(self) -> list[Slot]:
        return list(self.slots[: self.slots_used])


def new_board() -> Board:
    """Processes that are forked later share it."""
    board = Board.from_buffer(mmap.mmap(-1, ctypes.sizeof(Board)))
    board.slots_used = 1
    return board
