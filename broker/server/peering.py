"""Whether a node listens for peers, and where."""

import logging

from leveret.broker.cluster.roster import remembered_addresses
from leveret.broker.server.settings import ALL_ADDRESSES, Settings
from leveret.raft.peers.grpc_transport import GrpcTransport, TransportError
from leveret.raft.storage.store import Store

logger = logging.getLogger(__name__)


def own_address(settings: Settings, store: Store) -> str:
    """Where the peers are to find this node. Empty if it has never been told."""
    return str(settings.peers.get(settings.name) or remembered_addresses(store).get(settings.name, ""))


def has_peers(settings: Settings, store: Store) -> bool:
    return bool((settings.peers.keys() | remembered_addresses(store).keys()) - {settings.name})


async def open_transport(settings: Settings, store: Store) -> GrpcTransport | None:
    """A lone node with a secret and an address listens too, so that others can join it."""
    address, others = own_address(settings, store), sorted(remembered_addresses(store).keys() - {settings.name})
    if not (address and settings.cluster_secret):
        if others:
            raise TransportError(
                f"the data in {settings.data_dir} belongs to a cluster with {', '.join(others)}: set "
                "LEVERET_CLUSTER_SECRET, or use `leveret recover` if those nodes are gone for good"
            )
        return None
    listen = str(settings.peer_listen or address).replace(ALL_ADDRESSES, "0.0.0.0")  # gRPC takes that for IPv6 too.
    transport = GrpcTransport(
        settings.name, listen, address, settings.cluster_secret, settings.peer_timeout, settings.previous_cluster_secret
    )
    if settings.previous_cluster_secret:
        logger.warning("The previous cluster secret still lets a node in. Remove it once all nodes have the new one")
    await transport.bind()
    for name, peer_address in settings.peers.items():
        transport.add_peer(name, str(peer_address))
    return transport
