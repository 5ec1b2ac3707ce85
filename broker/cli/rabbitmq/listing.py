"""Listing, purging, deleting and closing."""

from collections.abc import Callable
from typing import Final, NamedTuple

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.output import View
from leveret.broker.cli.rabbitmq.shell import Code, Shell, VerbError, if_missing, verb


class Listing(NamedTuple):
    banner: str
    target: str  # {} stands for the vhost.
    usual: str
    others: str  # RabbitMQ's columns. One that means nothing here stays empty.
    adapt: Callable[[View], View] = lambda _: {}


def _channel_id(name: str) -> str:
    return f"<{name.replace(' ', '')}>"


LISTINGS: Final = {
    "list_queues": Listing(
        "Listing queues for vhost {} ...",
        "queues/{}",
        "name messages",
        "durable auto_delete arguments policy operator_policy effective_policy_definition pid owner_pid exclusive "
        "exclusive_consumer_pid exclusive_consumer_tag messages_ready messages_unacknowledged messages_ram "
        "messages_persistent message_bytes message_bytes_ready message_bytes_unacknowledged head_message_timestamp "
        "consumers consumer_utilisation consumer_capacity memory state type leader members online delivery_limit",
    ),
    "list_exchanges": Listing(
        "Listing exchanges for vhost {} ...",
        "exchanges/{}",
        "name type",
        "durable auto_delete internal arguments policy",
    ),
    "list_bindings": Listing(
        "Listing bindings for vhost {}...",
        "bindings/{}",
        "source_name source_kind destination_name destination_kind routing_key arguments",
        "",
        lambda view: {
            "source_name": view["source"],
            "source_kind": "exchange",
            "destination_name": view["destination"],
            "destination_kind": view["destination_type"],
        },
    ),
    "list_connections": Listing(
        "Listing connections ...",
        "connections",
        "user peer_host peer_port state",
        "pid name port host ssl ssl_protocol ssl_cipher peer_cert_subject peer_cert_issuer channels protocol "
        "auth_mechanism vhost timeout frame_max channel_max client_properties recv_oct recv_cnt send_oct send_cnt "
        "send_pend connected_at",
        lambda view: {"pid": view["name"]},
    ),
    "list_channels": Listing(
        "Listing channels ...",
        "channels",
        "pid user consumer_count messages_unacknowledged",
        "connection name number vhost transactional confirm messages_uncommitted acks_uncommitted "
        "messages_unconfirmed prefetch_count global_prefetch_count",
        lambda view: {"pid": _channel_id(view["name"]), "connection": view["connection_details"]["name"]},
    ),
    "list_consumers": Listing(
        "Listing consumers in vhost {} ...",
        "consumers/{}",
        "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
        "activity_status",
        lambda view: {"queue_name": view["queue"]["name"], "channel_pid": _channel_id(view["channel_details"]["name"])},
    ),
    "list_vhosts": Listing("Listing vhosts ...", "vhosts", "name", "description tags default_queue_type tracing"),
    "list_feature_flags": Listing("Listing feature flags ...", "feature-flags", "name state", "stability desc"),
}


@verb(*LISTINGS)
def list_queues(shell: Shell, *columns: str) -> None:
    listing = LISTINGS[shell.verb]
    chosen = " ".join(columns).replace(",", " ").split() or listing.usual.split()
    if unknown := [each for each in chosen if each not in f"{listing.usual} {listing.others}".split()]:
        raise VerbError(f"Info key(s) {','.join(unknown)} are not supported", Code.USAGE)
    if shell.verb == "list_queues":
        shell.announce(f"Timeout: {float(shell.timeout or 60)} seconds ...")
    shell.announce(listing.banner.format(shell.vhost))
    views = shell.api.get(listing.target.format(path(shell.vhost)))
    shell.table((view | listing.adapt(view) for view in views), chosen)


@verb()
def purge_queue(shell: Shell, name: str) -> None:
    shell.announce(f"Purging queue '{name}' in vhost '{shell.vhost}' ...")
    with if_missing(f"no queue '{name}' in vhost '{shell.vhost}'", Code.DATA):
        shell.api.delete(shell.path("queues", name, "contents"))


@verb()
def delete_queue(shell: Shell, name: str, *, if_empty: bool = False, if_unused: bool = False) -> None:
    conditions = " and ".join(["if queue is empty"] * if_empty + ["if queue is unused"] * if_unused)
    shell.announce(f"Deleting queue '{name}' on vhost '{shell.vhost}' {conditions}".rstrip() + " ...")
    with if_missing("No such queue was found", Code.USAGE):
        ready = shell.api.get(shell.path("queues", name)).get("messages_ready")
        shell.api.delete(shell.path("queues", name), **{"if-empty": if_empty, "if-unused": if_unused})
    shell.succeed(f"Queue was successfully deleted with {'its' if ready is None else ready} ready messages")


@verb()
def close_connection(shell: Shell, name: str, reason: str) -> None:
    shell.announce(f"Closing connection {name}, reason: {reason}...")
    _close(shell, path("connections", name), reason)


@verb()
def close_all_user_connections(shell: Shell, user: str, reason: str) -> None:
    shell.announce(f"Closing connections of user {user}, reason: {reason}...")
    _close(shell, path("connections", "username", user), reason)


@verb()
def close_all_connections(shell: Shell, reason: str, *, global_: bool = False) -> None:
    scope = f"to node {shell.node} (across all vhosts)" if global_ else f"in vhost {shell.vhost}"
    shell.announce(f"Closing all connections {scope}, reason: {reason}...")
    own = shell.api.get("overview")["node"]
    views = shell.api.get("connections" if global_ else shell.path("vhosts", "connections"))
    names = [view["name"] for view in views if view["node"] == own]
    for name in names:
        with if_missing():
            _close(shell, path("connections", name), reason)
    shell.succeed(f"Closed {len(names)} connections")


def _close(shell: Shell, target: str, reason: str) -> None:
    shell.api.request("DELETE", target, headers={"X-Reason": ascii(reason)[1:-1]})
