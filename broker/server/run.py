"""Starts a node, and stops it in order."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, Final, NoReturn

import uvloop

from leveret.broker.auth.logins import Logins
from leveret.broker.cluster.node import Node, RemovedError
from leveret.broker.internode.futures import resolve
from leveret.broker.management.app import serving
from leveret.broker.management.context import Context
from leveret.broker.management.metrics_port import serving_metrics
from leveret.broker.protocols.frontend import Frontend
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.server.admin_reset import serve_requests
from leveret.broker.server.control import Control
from leveret.broker.server.definitions import DefinitionsError, InitialDefinitions
from leveret.broker.server.fate_file import FateFile
from leveret.broker.server.listeners import CLIENT_GRACE_SECONDS, ListenError, Ports, follow_draining
from leveret.broker.server.logs import configure_logging
from leveret.broker.server.machine import available_cores
from leveret.broker.server.oauth import OAuthError, configure_tokens
from leveret.broker.server.peering import has_peers, open_transport, own_address
from leveret.broker.server.process import is_compiled, tune_process
from leveret.broker.server.resources import ResourceWatch, memory_limit, queue_limit, store_limits
from leveret.broker.server.settings import Settings
from leveret.broker.server.tls import Tls, TlsError
from leveret.broker.server.workers import folders
from leveret.broker.server.workers.board import Stage, new_board
from leveret.broker.server.workers.supervisor import Supervisor
from leveret.broker.server.workers.worker import FATAL_STATUS, RESTART_STATUS, NeedsSupervisorError, Worker
from leveret.broker.session.session import Sessions
from leveret.raft.core.members import Members
from leveret.raft.entry import DamageError
from leveret.raft.formation import IdentityError
from leveret.raft.host import Host
from leveret.raft.levels import Levels
from leveret.raft.peers.grpc_transport import TransportError
from leveret.raft.polling import Polling
from leveret.raft.storage.directory import DataDirectory, DirectoryError
from leveret.raft.storage.file_disk import FileDisk
from leveret.raft.storage.store import Store

logger = logging.getLogger(__name__)

HAND_OVER_SECONDS: Final = 5.0
WAITING_NOTICE_SECONDS: Final = 3.0
DISK_ADVICE: Final = "make room on the disk or replace it, then start the node again"
GONE_ADVICE: Final = "if it still exists it has all that was confirmed, so put it back or give it as --data-dir"
DAMAGE_ADVICE: Final = "start the node again: it then checks its data, and has its peers refill what is damaged"


class StartError(Exception):
    """The node cannot run. The message is one line, and says what to do."""


class DisplacedError(StartError):
    """The next start can succeed."""


def serve(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT."""
    tune_process()
    if not is_compiled():
        logger.info("Running as plain Python. Leveret is faster if installed with a C compiler and Python's headers")
    with _explained(), closing(DataDirectory.open(settings.data_dir)) as directory:
        count = folders.settle_count(directory.path, settings.workers, memory_limit(settings))
        if count > 1 or folders.indexes_in(directory.path) != [0]:
            if not Supervisor(settings, count, partial(_serve_as_child, settings, directory)).run():
                sys.exit(FATAL_STATUS)
            return
        uvloop.run(_serve_alone(settings, directory))


async def _serve_alone(settings: Settings, directory: DataDirectory) -> None:
    try:
        await _serve(settings, directory, Worker(settings, 0, 1, new_board()))
    except NeedsSupervisorError:
        logger.info("Starting again, to run the further workers that the cluster knows this node to have")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])  # After threads, it cannot fork.


def _serve_as_child(settings: Settings, node_directory: DataDirectory, worker: Worker) -> None:
    configure_logging(settings, worker.index)
    try:
        with _explained():
            directory = node_directory if worker.is_first else DataDirectory.open(worker.folder)
            directory.claim()
            uvloop.run(_serve(replace(settings, data_dir=worker.folder), directory, worker))
    except StartError as error:
        logger.error("Error: %s", error)
        sys.exit(RESTART_STATUS if isinstance(error, DisplacedError) else FATAL_STATUS)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (
        DirectoryError,
        IdentityError,
        TransportError,
        RemovedError,
        DefinitionsError,
        ListenError,
        TlsError,
        OAuthError,
    ) as error:
        raise StartError(str(error)) from None


async def _serve(settings: Settings, directory: DataDirectory, worker: Worker) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(partial(_loop_failed, RESTART_STATUS if worker.is_supervised else FATAL_STATUS))
    stopping: asyncio.Future[None] = loop.create_future()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, resolve, stopping, None)
    worker.tick_for_ever()
    await worker.until(lambda: worker.is_first or worker.board.is_prepared or stopping.done())
    if stopping.done():
        return

    is_node_starting = worker.is_first and not worker.board.is_open
    definitions = InitialDefinitions(settings if is_node_starting else replace(settings, definitions=None))
    tls = Tls(settings) if settings.tls_cert else None
    tokens = configure_tokens(settings)
    async with AsyncExitStack() as stack:
        stack.callback(directory.close)
        levels = _levels(directory, settings)
        disk, store = _open_store(directory, settings, worker)
        stack.callback(_or_stop, store.close)
        transport = await open_transport(settings, store, worker)
        if transport:
            stack.push_async_callback(transport.stop)
        random = Random(secrets.randbits(128))
        fingerprint = directory.fingerprint()
        listed = [settings.name, *settings.peers]  # So a further worker is never alone, and founds no cluster.
        host = Host(worker.name, listed, store, transport, loop, time.time, random, levels, fingerprint)
        host.twins.on_found_out = _is_twin
        host.link_timeout = settings.peer_timeout
        if available_cores() >= 2 * worker.count:
            host.polling = Polling(loop, time.monotonic, time.thread_time, os.sched_yield)
        address, worker.slot.directory_id = own_address(settings, store, worker), host.formation.directory_id
        node = Node(host, address, settings.disconnected_timeout, settings.zone, worker.count)
        node.catalog_replica.queues_max = queue_limit(settings, worker.count)
        timeout_ms = None if settings.consumer_timeout is None else int(settings.consumer_timeout * 1000)
        sessions = Sessions(node, settings.max_message_size, timeout_ms)
        logins = Logins(node, settings.allow_remote_guest, tokens)
        if tokens and tokens.issuer:
            stack.callback(node.background.start(tokens.issuer.follow()).cancel)
        frontend = Frontend(sessions, logins, settings.heartbeat, not settings.tls_no_cert_login)
        stack.callback(ResourceWatch(node.alarms, disk, store, settings, loop, worker, _disk_failed).close)
        stack.callback(FateFile(directory.path, node.fates, node.alarms.reading.mem_limit // worker.count, loop).close)
        ports = Ports(settings, tls.context if tls else None, stack, worker)
        messaging = await ports.take_messaging(frontend) if worker.takes_clients else []
        management = Context(frontend, ports.describe(), settings.cluster_secrets, disk.flush_times)
        accept_http = await stack.enter_async_context(serving(management, settings.max_http_connections))
        metrics = serving_metrics(
            management, settings.max_http_connections, settings.metrics_login, settings.metrics_per_object
        )
        http = await ports.take_http(accept_http, await stack.enter_async_context(metrics)) if worker.is_first else []
        for port in http:
            await port.open()
        if tls:
            management.certificate_expiry = lambda: tls.certificate.not_valid_after_utc
            stack.callback(node.background.start(tls.follow_files()).cancel)
        control = Control(management, ports, stack, worker)
        if has_peers(settings, store):  # Scripts take `ping` to mean ready, and only waiting for peers can take long.
            await control.open()

        if worker.is_supervised:
            stack.callback(node.background.start(worker.keep_in_step(management, address)).cancel)

        if await _join(management, definitions, settings, stopping, worker):
            if worker.is_first:
                stack.callback(node.background.start(serve_requests(directory.path, node.catalog_replica)).cancel)
            if not node.roster.is_drained:
                for port in messaging:
                    await port.open()
            management.has_joined = True
            await control.open()
            management.links.start()
            node.tickers.append(node.audit.watch_nodes)
            listening = ", ".join(map(str, messaging + http)) or "no listeners"
            if worker.is_first:
                logger.info("Node %s is ready: %s, data in %s", node.name, listening, settings.data_dir)
                if settings.zone and node.catalog.level < 2:
                    logger.warning("The zone %a takes effect once the cluster is at feature level 2", settings.zone)
            draining = node.background.start(follow_draining(frontend, messaging))
            ends = [stopping, node.displaced, *[node.removed] * worker.is_first]  # Others are ended by the supervisor.
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            draining.cancel()
        if worker.is_first and node.removed.done():
            worker.board.is_stopping = True
        logger.info("Stopping, as this node was removed from the cluster" if node.removed.done() else "Stopping")
        for port in messaging:
            port.close()
        await management.links.stop()
        led = host.leaderships_to_shed()
        host.retiring = True
        await frontend.close_all("broker forced connection closure with reason 'shutdown'", CLIENT_GRACE_SECONDS)
        await worker.await_closing()
        await _hand_over(host)
        if led:
            handed_over = sum(group.leader not in (None, host.name) for group in led)
            logger.info("Handed over %d of %d leaderships", handed_over, len(led))
        if transport:
            await transport.stop()
        host.stop()
        if node.displaced.done():
            raise DisplacedError("an earlier start of this node reached the cluster after this one: start it again")


def _levels(directory: DataDirectory, settings: Settings) -> Levels:
    if directory.level > settings.max_feature_level:
        raise StartError(
            f"the data in {directory.path} is at feature level {directory.level} already, and a level cannot be "
            "lowered: raise --max-feature-level, or leave it out"
        )
    return Levels(settings.max_feature_level, directory.level, partial(_or_stop, directory.record_level))


def _or_stop(write: Callable[..., None], *arguments: object) -> None:
    try:
        write(*arguments)
    except OSError as error:
        _disk_failed(error)


def _open_store(directory: DataDirectory, settings: Settings, worker: Worker) -> tuple[FileDisk, Store]:
    def attempt() -> tuple[FileDisk, Store]:
        try:
            disk = directory.disk(asyncio.get_running_loop(), _disk_failed, worker.count)
            return disk, Store(disk, store_limits(settings, worker.count))
        except OSError as error:
            raise StartError(f"cannot use the data in {directory.path} ({error}): {DISK_ADVICE}") from None

    try:
        return attempt()
    except DamageError as damage:
        if len(settings.peers) < 2:
            raise _beyond_repair(settings, str(damage)) from None
        moved_to = directory.quarantine()
        logger.error("The data here is damaged (%s). Moved it to %s; the peers will refill this node", damage, moved_to)
        return attempt()


def _beyond_repair(settings: Settings, damage: str) -> StartError:
    return StartError(
        f"the data in {settings.data_dir} is damaged ({damage}), and there is no peer to refill it from: "
        "restore a backup, or move the directory away to start empty"
    )


async def _join(
    management: Context,
    definitions: InitialDefinitions,
    settings: Settings,
    stopping: asyncio.Future[None],
    worker: Worker,
) -> bool:
    node, formation = management.node, management.node.host.formation

    async def start() -> None:
        had_no_cluster = formation.founding is None
        try:
            await node.start(definitions.first_user)
        except RemovedError:
            if not worker.is_first:  # The first knows whether it was this worker or the whole node.
                await asyncio.shield(stopping)
                return
            raise
        notice.cancel()
        worker.slot.is_behind, worker.slot.stage = True, Stage.JOINED
        if worker.is_first and not worker.board.is_open:
            await worker.await_the_others(node)
            assert formation.founding is not None
            is_founder = Members.decode(formation.founding).is_voter(node.name, formation.directory_id)
            await definitions.apply(management, is_new_cluster=had_no_cluster and is_founder)
            worker.board.is_open = True
        await worker.until(lambda: worker.board.is_open)

    def explain() -> None:
        if node.host.rollback_guard.waiting_for or not worker.is_first:
            return  # That has been said.
        if node.queue_clients.boot:
            logger.info("Waiting for the other nodes and their workers to join")
        elif node.host.formation.founding:
            logger.info("Waiting for a majority of the cluster. If that is lost for good, see `leveret recover --help`")
        else:
            logger.info("Waiting for all the listed nodes, to form a cluster")

    joining = asyncio.create_task(start())
    notice = node.loop.call_later(WAITING_NOTICE_SECONDS, explain)
    while not (await asyncio.wait([joining, stopping], timeout=0.1, return_when=asyncio.FIRST_COMPLETED))[0]:
        # Damage can show at any point of the replay.
        store = node.host.store
        if CATALOG_GROUP in store.set_aside_groups and worker.is_first and not has_peers(settings, store):
            raise _beyond_repair(settings, "its definitions failed a check")
    notice.cancel()
    if joining.done():
        joining.result()
    joining.cancel()
    return not stopping.done()


async def _hand_over(host: Host) -> None:
    deadline = host.now() + HAND_OVER_SECONDS
    while host.shed_leaderships() and host.linked and host.now() < deadline:
        await asyncio.sleep(0.01)
    # The successors' elections may need this node's votes.
    while (
        host.linked and host.now() < deadline and any(group.replica.awaits_successor for group in host.groups.values())
    ):
        await asyncio.sleep(0.01)


def _is_twin(objection: str) -> NoReturn:
    logger.critical("Stopping, as %s", objection)
    os._exit(FATAL_STATUS)


def _disk_failed(error: BaseException) -> NoReturn:
    if isinstance(error, FileNotFoundError):
        logger.critical(
            "Stopping, as the data directory was moved, replaced or deleted under the node: %s", GONE_ADVICE
        )
    elif isinstance(error, DamageError):
        logger.critical("Stopping, as %s: %s", error, DAMAGE_ADVICE)
    else:
        logger.critical("Stopping, as the disk failed (%s): %s", error, DISK_ADVICE)
    os._exit(FATAL_STATUS)


def _loop_failed(status: int, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A fault outside one client's connection may have left replicated state half changed, so the node stops."""
    error = context.get("exception")
    if error is None or "transport" in context or "protocol" in context or "socket" in context:
        logger.warning("%s: %r", context["message"], error)
        return
    logger.critical("Stopping after an internal error: %s", context["message"], exc_info=error)
    os._exit(status)
