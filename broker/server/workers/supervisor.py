"""The process that starts a node's workers, starts them again if they die or freeze, and stops them.

It has no thread and no event loop, so it can fork. A new worker thus starts at once, and runs the same release as the
others even if another has been installed since.
"""

import ctypes
import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Final

from leveret.broker.server.listeners import claim_ports
from leveret.broker.server.settings import Settings
from leveret.broker.server.workers import folders
from leveret.broker.server.workers.board import Slot, Stage, new_board
from leveret.broker.server.workers.worker import FATAL_STATUS, Worker
from leveret.raft.names import worker_name

logger = logging.getLogger(__name__)

TICK_SECONDS: Final = 0.1
START_SECONDS_MIN: Final = 1.0  # Between two starts of one worker.
FROZEN_MARGIN_SECONDS: Final = 5.0  # Beyond the time after which the cluster has given up on its clients.
STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)
_PR_SET_PDEATHSIG: Final = 1


@dataclass
class _Child:
    process: BaseProcess
    ticks_seen: int = 0
    silent_ticks: int = 0  # The supervisor's own, so that a pause of the whole machine counts against nobody.
    is_told_to_stop: bool = False


class Supervisor:
    def __init__(self, settings: Settings, count: int, serve: Callable[[Worker], None]) -> None:
        self._settings = settings
        self._count = count
        self._serve = serve
        self._board = new_board()
        self._claims = claim_ports(settings)
        self._sockets: list[socket.socket] = []
        self._children: dict[int, _Child] = {}
        self._started_at: dict[int, float] = {}
        self._frozen_seconds = max(settings.disconnected_timeout, settings.peer_timeout) + FROZEN_MARGIN_SECONDS
        self._has_failed = False

    def run(self) -> bool:
        """Until SIGTERM or SIGINT. False if a worker could not go on, and has said why."""
        for number in STOP_SIGNALS:
            signal.signal(number, self._stop)
        while self._children or not self._board.is_stopping:
            if not self._board.is_stopping:
                self._start_the_missing()
            wait([child.process.sentinel for child in self._children.values()], TICK_SECONDS)
            for index, child in list(self._children.items()):
                if child.process.is_alive():
                    self._watch(index, child)
                else:
                    self._bury(index, child)
        return not self._has_failed

    def _stop(self, *_: object) -> None:
        self._board.is_stopping = True

    def _start_the_missing(self) -> None:
        try:
            for index in folders.indexes_in(self._settings.data_dir):
                is_due = monotonic() >= self._started_at.get(index, -START_SECONDS_MIN) + START_SECONDS_MIN
                if index not in self._children and is_due:
                    self._started_at[index] = monotonic()
                    self._start(index)
        except OSError as error:
            logger.error("Cannot start a worker: %s", error)

    def _start(self, index: int) -> None:
        while len(self._sockets) <= index:
            listening = socket.socket(socket.AF_UNIX)
            listening.bind("")  # The system picks a name that needs no file.
            listening.listen()
            self._sockets.append(listening)
        self._board.slots_used = len(self._sockets)
        self._board.slots[index].stage = Stage.STARTING
        process = multiprocessing.get_context("fork").Process(target=self._work, args=(index, os.getpid()))
        process.start()
        self._children[index] = _Child(process)

    def _work(self, index: int, supervisor: int) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Killing the node kills all of it.
        if os.getppid() == supervisor:
            self._serve(Worker(self._settings, index, self._count, self._board, self._sockets))

    def _watch(self, index: int, child: _Child) -> None:
        slot = self._board.slots[index]
        child.silent_ticks = child.silent_ticks + 1 if slot.ticks == child.ticks_seen else 0
        child.ticks_seen = slot.ticks
        # Opening a store, or closing it, may take any time.
        if slot.stage == Stage.JOINED and child.silent_ticks * TICK_SECONDS > self._frozen_seconds:
            logger.error("Killing worker %s, which has been frozen for %.0f s", self._name(index), self._frozen_seconds)
            child.process.kill()
        elif _is_removed(slot):
            child.process.kill()
        elif self._board.is_stopping and slot.ticks and not child.is_told_to_stop:  # With a tick, it heeds signals.
            child.is_told_to_stop = True
            child.process.terminate()

    def _bury(self, index: int, child: _Child) -> None:
        status, was_removed = child.process.exitcode or 0, _is_removed(self._board.slots[index])
        del self._children[index]
        child.process.close()
        self._board.slots[index] = Slot()
        if was_removed:
            folders.discard(self._settings.data_dir, index)
            logger.info("Worker %s has handed over all that it held, and is gone", self._name(index))
        elif status == FATAL_STATUS:
            self._has_failed = self._board.is_stopping = True
        elif not self._board.is_stopping:
            cause = f"status {status}" if status >= 0 else f"signal {-status}"
            logger.warning("Worker %s ended with %s. Starting it again", self._name(index), cause)

    def _name(self, index: int) -> str:
        return worker_name(self._settings.name, index)


def _is_removed(slot: Slot) -> bool:
    return bool(slot.directory_id) and slot.removed_id == slot.directory_id
