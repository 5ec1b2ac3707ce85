"""One process of a node, and how it keeps in step with the others. A node with one worker is just this process."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from leveret.broker.cluster.node import Node
from leveret.broker.management.context import Context
from leveret.broker.server.settings import Settings
from leveret.broker.server.workers import folders
from leveret.broker.server.workers.board import Board, Slot, Stage
from leveret.raft.names import worker_index, worker_name
from leveret.raft.storage.directory import STORE_FOLDER
from leveret.raft.storage.files import make_folder

logger = logging.getLogger(__name__)

FATAL_STATUS: Final = 1  # A worker that exits so takes the node with it.
RESTART_STATUS: Final = 70
TICK_SECONDS: Final = 0.2
POLL_SECONDS: Final = 0.02
CLOSING_SECONDS: Final = 3.0


class NeedsSupervisorError(Exception):
    """The cluster knows more workers of this node. Their folders are there now, so the next start runs them."""


class Worker:
    def __init__(
        self, settings: Settings, index: int, count: int, board: Board, sockets: Sequence[socket.socket] = ()
    ) -> None:
        """`count` is the number that the node is to have. It may have more, which are then handing over."""
        self.name = worker_name(settings.name, index)
        self.folder = folders.folder_of(settings.data_dir, index)
        self.index = index
        self.count = count
        self.board = board
        self.slot: Slot = board.slots[index]
        self.sockets = sockets
        self.is_first = index == 0
        self.is_supervised = bool(sockets)
        self.takes_clients = index < count
        self._settings = settings

    def tick_for_ever(self) -> None:
        self.slot.ticks += 1
        if self.is_supervised:
            asyncio.get_running_loop().call_later(TICK_SECONDS, self.tick_for_ever)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await asyncio.sleep(POLL_SECONDS)

    async def keep_in_step(self, management: Context, address: str) -> None:
        node = management.node
        if self.is_first:
            self.board.address, self.board.is_prepared = address.encode(), True
            management.node_pid, management.worker_hindrance = os.getppid(), self._hindrance
            management.further_counters.has_missed_their_start = bool(self.board.is_open)
        while True:
            if self.slot.is_behind:
                self.slot.is_behind = management.readiness.replicas_behind()
            if self.is_first and node.is_described and not node.removed.done():
                self._make_folders(node)
                for slot in self.board.used[1:]:
                    if (directory_id := slot.directory_id) in node.catalog.removed_directories:
                        slot.removed_id = directory_id
            await asyncio.sleep(TICK_SECONDS if self.board.is_open else POLL_SECONDS)

    # As the first

    def _hindrance(self) -> str | None:
        """Why the node is not whole, though this worker is."""
        for index, slot in enumerate(self.board.used[: self.count]):
            if index and (slot.stage != Stage.JOINED or slot.is_behind):
                doing = "catching up with its peers" if slot.stage == Stage.JOINED else "starting"
                return f"worker {index} of node {self._settings.name} is {doing}"
        return None

    def _make_folders(self, node: Node) -> bool:
        """For each worker that is wanted, or that the cluster counts on. Says whether there is any."""
        if not (self.folder / STORE_FOLDER).is_dir():
            return False  # The directory was moved, and a new one would be in the way of putting it back.
        own = node.catalog.nodes.get(self.name)
        wanted = range(self.count) if own and not own.leaving else ()
        indexes = {*wanted, *map(worker_index, node.catalog.workers_of(self.name))} - {0}
        if indexes and not self.is_supervised:  # Or the next start would take the folders for the number wanted.
            folders.keep_count(self._settings.data_dir, self.count)
        for index in indexes:
            if self.board.slots[index].stage == Stage.ABSENT:
                make_folder(folders.folder_of(self._settings.data_dir, index))
        return bool(indexes)

    async def await_the_others(self, node: Node) -> None:
        """Or the first queues and clients would all go to this one."""
        if not self.is_supervised:
            if self._make_folders(node):
                raise NeedsSupervisorError
        elif not node.is_described:
            logger.warning("Running one worker of %d until the cluster is at feature level 2", self.count)
        else:
            slots, own = self.board.slots[1 : self.count], node.catalog.nodes[self.name]
            await self.until(lambda: own.leaving or all(slot.stage >= Stage.JOINED for slot in slots))

    # Stopping

    async def await_closing(self) -> None:
        """The last publishes of the other workers' clients may need the queues here."""
        self.slot.stage = Stage.CLOSED
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS if self.board.is_stopping else 0):
                await self.until(lambda: all(slot.stage != Stage.JOINED for slot in self.board.used))
