"""Whether a node listens for peers, and where."""

import logging

from leveret.broker.cluster.roster import remembered_addresses
from leveret.broker.server.settings import ALL_ADDRESSES, Settings
from leveret.broker.server.workers.worker import Worker
from leveret.raft.names import node_of
from leveret.raft.peers.grpc_transport import GrpcTransport, TransportError
from leveret.raft.peers.worker_transport import WorkerTransport
from leveret.raft.storage.store import Store

logger = logging.getLogger(__name__)


def own_address(settings: Settings, store: Store, worker: Worker) -> str:
    """Where the peers are to find this node. Empty if it has never been told."""
    if not worker.is_first:
        return str(worker.board.address.decode())
    return str(settings.peers.get(settings.name) or remembered_addresses(store).get(settings.name, ""))


def _remembered_peers(settings: Settings, store: Store) -> set[str]:
    return set(map(node_of, remembered_addresses(store))) - {settings.name}


def has_peers(settings: Settings, store: Store) -> bool:
    return len(settings.peers) > 1 or bool(_remembered_peers(settings, store))


async def open_transport(settings: Settings, store: Store, worker: Worker) -> GrpcTransport | WorkerTransport | None:
    remote = await _open_port(settings, store, worker)
    return WorkerTransport(worker.name, worker.sockets, remote) if worker.is_supervised else remote


async def _open_port(settings: Settings, store: Store, worker: Worker) -> GrpcTransport | None:
    """A lone node with a secret and an address listens too, so that others can join it."""
    address, others = own_address(settings, store, worker), sorted(_remembered_peers(settings, store))
    if not (address and settings.cluster_secret):
        if others:
            raise TransportError(
                f"the data in {settings.data_dir} belongs to a cluster with {', '.join(others)}: set "
                "LEVERET_CLUSTER_SECRET, or use `leveret recover` if those nodes are gone for good"
            )
        return None
    listen = str(settings.peer_listen or address).replace(ALL_ADDRESSES, "0.0.0.0")  # gRPC takes that for IPv6 too.
    transport = GrpcTransport(
        worker.name, listen, address, settings.cluster_secret, settings.peer_timeout, settings.previous_cluster_secret
    )
    if settings.previous_cluster_secret and worker.is_first:
        logger.warning("The previous cluster secret still lets a node in. Remove it once all nodes have the new one")
    await transport.bind(worker.is_supervised, is_open=bool(worker.board.is_prepared))
    for name, peer_address in settings.peers.items():
        if name != settings.name:
            transport.add_peer(name, str(peer_address))
    return transport
