"""Checks, status and waiting."""

import platform
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import POLL_SECONDS
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View
from leveret.broker.cli.rabbitmq.shell import Code, Shell, VerbError, compact, verb

WAIT_SECONDS: Final = 300
CONNECT_SECONDS: Final = 5
_PURPOSES: Final = {"amqp": "AMQP 0-9-1 and AMQP 1.0", "http": "HTTP API", "http/prometheus": "Prometheus exporter"}


def _check(shell: Shell, *names: str) -> None:
    shell.api.get("health/checks/" + path(*names))


def _hindrance(shell: Shell, check: str = "is-in-service") -> str | None:
    shell.api.get("control/live")
    try:
        shell.api.get(f"health/checks/{check}")
    except Failure as failure:
        return failure.message
    return None


def _listeners(overview: View, node: str) -> list[View]:
    return [
        {
            "interface": "[::]" if each["ip_address"] == "*" else each["ip_address"],
            "port": each["port"],
            "protocol": each["protocol"],
            "purpose": _PURPOSES.get(each["protocol"], each["protocol"].upper()),
        }
        for each in overview["listeners"]
        if each["node"] == node
    ]


def _own_listeners(shell: Shell) -> list[View]:
    overview = shell.api.get("overview")
    return _listeners(overview, overview["node"])


def _line(fields: View) -> str:
    text = ", ".join(f"{name}: {value}" for name, value in fields.items())
    return text[0].upper() + text[1:]


def _alarm_lines(alarms: list[View]) -> list[str]:
    kinds = {"disk": "Free disk space", "memory": "Memory"}
    return [f"{kinds.get(each['resource'], each['resource'])} alarm on node {each['node']}" for each in alarms]


def _sections(shell: Shell, sections: dict[str, list[str]]) -> None:
    lines = [line for title, body in sections.items() for line in ("", title, "", *(body or ["(none)"]))]
    shell.print(*lines[1:])


@verb()
def ping(shell: Shell) -> None:
    shell.announce(f"Will ping {shell.node}. This only checks if the OS process is running.")
    shell.api.get("control/live")
    shell.succeed("Ping succeeded")


@verb("node_health_check")
def check_running(shell: Shell) -> None:
    shell.announce(f"Checking if RabbitMQ is running on node {shell.node} ...")
    _check(shell, "is-in-service")
    shell.succeed(f"RabbitMQ on node {shell.node} is fully booted and running")


@verb()
def is_running(shell: Shell) -> None:
    shell.announce(f"Asking node {shell.node} for its status ...")
    state = "is not running or has not fully booted yet" if _hindrance(shell) else "is fully booted and running"
    shell.succeed(f"RabbitMQ on node {shell.node} {state}")


@verb()
def is_booting(shell: Shell) -> None:
    shell.announce(f"Asking node {shell.node} for its boot status ...")
    booted = "is fully booted (check with is_running), stopped or has not started booting yet"
    shell.succeed(f"RabbitMQ on node {shell.node} {'is booting' if _hindrance(shell, 'virtual-hosts') else booted}")


@verb()
def check_port_connectivity(shell: Shell, *, address: str | None = None) -> None:
    shell.announce(f"Testing TCP connections to all active listeners on node {shell.node} ...")
    listeners = sorted(_own_listeners(shell), key=lambda each: each["port"])
    for each in listeners:
        try:
            host = address or each["interface"].replace("[::]", "localhost")
            socket.create_connection((host, each["port"]), CONNECT_SECONDS).close()
        except OSError as error:
            raise VerbError(f"Connection to port {each['port']} of node {shell.node} failed: {error}") from None
    ports = [each["port"] for each in listeners]
    shell.succeed(f"Successfully connected to ports {', '.join(map(str, ports))} on node {shell.node}", ports=ports)


@verb()
def check_port_listener(shell: Shell, port: str) -> None:
    shell.announce(f"Asking node {shell.node} if there's an active listener on port {port} ...")
    _check(shell, "port-listener", port)
    shell.succeed(f"A listener for port {port} is running on node {shell.node}.")


@verb()
def check_protocol_listener(shell: Shell, protocol: str) -> None:
    shell.announce(f"Asking node {shell.node} if there's an active listener for protocol {protocol} ...")
    _check(shell, "protocol-listener", protocol)
    shell.succeed(f"A listener for protocol {protocol} is running on node {shell.node}.")


@verb()
def listeners(shell: Shell) -> None:
    shell.announce(f"Asking node {shell.node} to report its protocol listeners ...")
    found = _own_listeners(shell)
    shell.print(*([compact({"result": "ok", "listeners": found})] if shell.formatter == "json" else map(_line, found)))


@verb()
def check_local_alarms(shell: Shell) -> None:
    shell.announce(f"Asking node {shell.node} to report any local resource alarms ...")
    _check(shell, "local-alarms")
    shell.succeed(f"Node {shell.node} reported no local alarms")


@verb()
def check_alarms(shell: Shell) -> None:
    shell.announce(f"Asking node {shell.node} to report any local resource alarms ...")
    _check(shell, "alarms")
    shell.succeed(f"Node {shell.node} reported no alarms, local or clusterwide")


@verb()
def alarms(shell: Shell) -> None:
    shell.announce(f"Asking node {shell.node} to report any known resource alarms ...")
    raised = shell.api.get("overview")["alarms"]
    none = f"Node {shell.node} reported no alarms, local or clusterwide"
    shell.succeed("; ".join(_alarm_lines(raised)) or none, alarms=raised)


@verb()
def check_virtual_hosts(shell: Shell) -> None:
    shell.announce(f"Checking if all vhosts are running on node {shell.node} ...")
    _check(shell, "virtual-hosts")
    shell.succeed(f"Node {shell.node} reported all vhosts as running")


@verb()
def check_certificate_expiration(shell: Shell, *, within: str = "4", unit: str = "weeks") -> None:
    shell.announce(f"Checking certificate expiration for all certificates on node {shell.node} ...")
    _check(shell, "certificate-expiration", within, unit)
    shell.succeed(f"No certificates are expiring within {within} {unit}.")


@verb("check_if_metadata_store_is_initialized_with_data")
def check_if_metadata_store_is_initialized(shell: Shell) -> None:
    shell.announce(f"Checking if metadata store on node {shell.node} has finished initializing ...")
    _check(shell, "metadata-store", "initialized")
    shell.succeed(f"Metadata store on node {shell.node} has completed its initialization")


@verb()
def check_if_any_deprecated_features_are_used(shell: Shell) -> None:
    shell.announce("Checking if any deprecated features are used ...")
    if used := shell.api.get("deprecated-features/used"):
        raise VerbError(f"Deprecated features are in use: {compact(used)}")
    shell.succeed("Cluster reported no deprecated features in use")


@verb()
def check_if_node_is_quorum_critical(shell: Shell) -> None:
    shell.announce(f"Checking if node {shell.node} is critical for quorum of any queues/streams ...")
    _check(shell, "node-is-quorum-critical")
    shell.succeed(f"Node {shell.node} reported no queues/streams with minimum quorum")


@verb("version")
def server_version(shell: Shell) -> None:
    if shell.verb != "version":
        shell.announce(f"Asking node {shell.node} for its RabbitMQ version...")
    version = shell.api.get("version")
    shell.succeed(version, value=version)


@verb()
def status(shell: Shell) -> None:
    shell.announce(f"Status of node {shell.node} ...")
    overview = shell.api.get("overview")
    node = shell.api.get(path("nodes", overview["node"]))
    counts, found = overview["object_totals"], _listeners(overview, node["name"])
    raised = [each for each in overview["alarms"] if each["node"] == node["name"]]
    vhosts = len(shell.api.get("vhosts", columns="name"))
    view = {
        "pid": shell.control["pid"],
        "os": platform.system(),
        "uptime": node["uptime"] // 1000,
        "is_under_maintenance": node["being_drained"],
        "product_name": "Leveret",
        "product_version": node["product_version"],
        "rabbitmq_version": overview["rabbitmq_version"],
        "data_directory": shell.control["data"],
        "alarms": raised,
        "memory": {"total": {"rss": node["mem_used"]}},
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "disk_free_limit": node["disk_free_limit"],
        "disk_free": node["disk_free"],
        "totals": {
            "connection_count": node["connections"],
            "queue_count": counts["queues"],
            "virtual_host_count": vhosts,
        },
        "listeners": [{"node": shell.node, **each} for each in found],
    }
    if shell.formatter == "json":
        shell.print(compact(view))
        return

    def size(field: str) -> str:
        return f"{node[field] / 1e9:.4f} gb"

    runtime = [
        f"OS PID: {view['pid']}",
        f"OS: {view['os']}",
        f"Uptime (seconds): {view['uptime']}",
        f"Is under maintenance?: {compact(node['being_drained'])}",
        "Product name: Leveret",
        f"Product version: {view['product_version']}",
        f"RabbitMQ version: {view['rabbitmq_version']}",
        f"Node name: {shell.node}",
    ]
    sections = {
        "Runtime": runtime,
        "Data directory": [f"Node data directory: {view['data_directory']}"],
        "Alarms": _alarm_lines(raised),
        "Memory": [f"Total memory used: {size('mem_used')}", f"Memory high watermark: {size('mem_limit')}"],
        "Free Disk Space": [
            f"Low free disk space watermark: {size('disk_free_limit')}",
            f"Free disk space: {size('disk_free')}",
        ],
        "Totals": [
            f"Connection count: {node['connections']}",
            f"Queue count: {counts['queues']}",
            f"Virtual host count: {vhosts}",
        ],
        "Listeners": list(map(_line, found)),
    }
    _sections(shell, sections)


@verb()
def cluster_status(shell: Shell) -> None:
    shell.announce(f"Cluster status of node {shell.node} ...")
    overview = shell.api.get("overview")
    nodes = {
        shell.node if each["name"] == overview["node"] else f"rabbit@{each['name']}": each
        for each in shell.api.get("nodes")
    }
    running = {name: each for name, each in nodes.items() if each["running"]}
    states = {name: f"{'' if each['being_drained'] else 'not '}under maintenance" for name, each in running.items()}
    found = {name: _listeners(overview, each["name"]) for name, each in running.items()}
    partitions = {name: each["partitions"] for name, each in running.items() if each["partitions"]}
    if shell.formatter == "json":
        view = {"cluster_name": overview["cluster_name"], "disk_nodes": [*nodes], "running_nodes": [*running]}
        more = {"maintenance_status": states, "alarms": overview["alarms"], "partitions": partitions}
        shell.print(compact(view | more | {"listeners": found}))
        return
    sections = {
        "Basics": [f"Cluster name: {overview['cluster_name']}"],
        "Disk Nodes": [*nodes],
        "Running Nodes": [*running],
        "Versions": [f"{name}: Leveret {each['product_version']}" for name, each in running.items()],
        "Maintenance status": [_line({"node": name, "status": state}) for name, state in states.items()],
        "Alarms": _alarm_lines(overview["alarms"]),
        "Network Partitions": [
            f"Node {name} cannot communicate with {', '.join(cut)}" for name, cut in partitions.items()
        ],
        "Listeners": [_line({"node": name, **each}) for name in found for each in found[name]],
    }
    _sections(shell, sections)


def _await(shell: Shell, hindrance: Callable[[], str | None]) -> None:
    deadline = time.monotonic() + (shell.timeout or WAIT_SECONDS)
    while True:
        try:
            reason = hindrance()
        except Failure as failure:
            if failure.code is not Exit.UNAVAILABLE:
                raise
            reason = failure.message
        if reason is None:
            return
        if time.monotonic() > deadline:
            raise VerbError(f"operation {shell.verb} on node {shell.node} timed out: {reason}", Code.TIMEOUT)
        time.sleep(POLL_SECONDS)
        shell.reconnect()


@verb("wait", "start_app")
def await_startup(shell: Shell, pid_file: str | None = None, *, pid: str | None = None) -> None:
    """There is one node here, so its process need not be named."""
    _await(shell, lambda: _hindrance(shell))
    if shell.verb == "wait":
        shell.announce(f"Applications 'rabbit_and_plugins' are running on node '{shell.node}'")


@verb()
def await_online_nodes(shell: Shell, count: str) -> None:
    if not count.isdecimal():
        raise VerbError("the count must be a whole number", Code.USAGE)
    shell.announce(f"Will wait for at least {count} nodes to join the cluster of {shell.node}.")

    def hindrance() -> str | None:
        running = sum(each["running"] for each in shell.api.get("nodes", figures=False))
        return f"{running} are online" if running < int(count) else None

    _await(shell, hindrance)


@verb()
def await_online_quorum_plus_one(shell: Shell) -> None:
    shell.announce("Will wait for a quorum + 1 of nodes to be online for all quorum queues and streams ...")
    _await(shell, lambda: _hindrance(shell, "node-is-quorum-critical"))


@verb("shutdown")
def stop(shell: Shell, pid_file: str | None = None) -> None:
    import psutil

    shell.announce(f"Stopping and halting node {shell.node} ...")
    shell.api.get("control/live")  # A node that was killed leaves its file, and its number may be another's now.
    process = psutil.Process(shell.control["pid"])
    process.terminate()

    def hindrance() -> str | None:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:  # A script as the first process may never reap it.
                return "it is still running"
        return None

    _await(shell, hindrance)
