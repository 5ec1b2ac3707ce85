"""Networks that are slow, have only IPv6 or drop DNS queries, and nodes that pause."""

import asyncio
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pika
import pytest

from chaos.background import Background
from leveret.testing.cluster import HOST, Cluster
from tests.conftest import checked
from tests.end_to_end.orders import bodies, contents, declare, publish, wait_for_log

ROOT = Path(__file__).parents[2]


def assert_works(cluster):
    declare(cluster[0], "orders")
    publish(cluster[1], "orders", bodies(2))
    assert contents(cluster[0], "orders") == bodies(2)


async def serve_far_away(port, round_trip):
    """A server that stands for the port, at that distance. Connecting takes a round trip too."""

    async def carry(source, sink):
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while chunk := await source.read(1 << 16):
                loop.call_later(round_trip / 2, lambda chunk=chunk: sink.is_closing() or sink.write(chunk))
        await asyncio.sleep(round_trip)
        sink.close()

    async def accept(from_caller, to_caller):
        with closing(to_caller), suppress(OSError, asyncio.CancelledError):
            await asyncio.sleep(round_trip)
            from_callee, to_callee = await asyncio.open_connection(HOST, port)
            with closing(to_callee):
                await asyncio.gather(carry(from_caller, to_callee), carry(from_callee, to_caller))

    return await asyncio.start_server(accept, HOST, 0)


async def hang_up(server):
    server.close()
    carriers = asyncio.all_tasks() - {asyncio.current_task()}
    for carrier in carriers:
        carrier.cancel()
    await asyncio.gather(*carriers, return_exceptions=True)


@pytest.fixture
def far_apart(tmp_path):
    """Makes two nodes with that round trip between them, and does not start them."""

    def make(round_trip, *options):
        cluster, background = Cluster(tmp_path, 2, options=options), stack.enter_context(closing(Background()))
        for node, other in cluster.nodes, cluster.nodes[::-1]:
            server = background.run(serve_far_away(other.peer.number, round_trip))
            stack.callback(lambda server=server: background.run(hang_up(server)))
            node.peers = f"{node.name}={node.peer},{other.name}={HOST}:{server.sockets[0].getsockname()[1]}"
        return stack.push(cluster)

    with ExitStack() as stack:
        yield make


@pytest.mark.slow
def test_a_cluster_forms_across_half_the_world(far_apart):
    cluster = far_apart(0.45)
    cluster.start()
    assert_works(cluster)


@pytest.mark.slow
def test_a_network_that_is_too_slow_is_named(far_apart):
    cluster = far_apart(1.5)
    for node in cluster.nodes:
        node.start(wait=False)
    wait_for_log(cluster[0], "raise --peer-timeout")


@pytest.mark.slow
def test_a_longer_peer_timeout_outlasts_a_pause(start_cluster):
    cluster = start_cluster(2, options=["--peer-timeout", "15"])
    cluster[1].pause()
    time.sleep(8)  # Longer than gRPC's own pings would allow by default.
    cluster[1].resume()
    assert_works(cluster)
    assert not any("Lost " in node.log for node in cluster.nodes)


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.skipif(not has_ipv6(), reason="loopback has no IPv6 address")
def test_listeners_on_all_addresses_take_ipv6(tmp_path):
    cluster = Cluster(tmp_path, 2)
    for node in cluster.nodes:
        node.peers = ",".join(f"{each.name}=[::1]:{each.peer.number}" for each in cluster.nodes)
        for option, port in ("--amqp", node.amqp), ("--http", node.http), ("--peer-listen", node.peer):
            node.options += [option, f"*:{port.number}"]
    with checked(cluster):
        pika.BlockingConnection(pika.ConnectionParameters("::1", cluster[0].amqp.number)).close()
        with closing(HTTPConnection("::1", cluster[0].http.number)) as http:
            http.request("GET", "/live")
            assert http.getresponse().status == 200


def answer_within_the_cluster_domain(server):
    """As Kubernetes' DNS does when it may not ask further: pods have IPv4 only, and other queries get no answer."""
    while True:
        query, asker = server.recvfrom(512)
        end = query.index(0, 12) + 1
        name, wants_ipv4 = re.sub(rb"[\x00-\x1f]", b".", query[13:end]).lower(), query[end : end + 2] == b"\0\1"
        if name.endswith(b".cluster.local."):
            exists = bool(re.fullmatch(rb"n\d\.leveret-peers\.shop\.svc\.cluster\.local\.", name))
            record = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 5, 4, 127, 0, 0, 1) * (exists and wants_ipv4)
            header = struct.pack("!HHHHH", 0x8580 if exists else 0x8583, 1, bool(record), 0, 0)
            server.sendto(query[:2] + header + query[12 : end + 4] + record, asker)


def form_behind_strict_dns(folder):
    """Runs with a network and mounts of its own."""
    settings = folder / "resolv.conf"
    search = "shop.svc.cluster.local svc.cluster.local cluster.local corp.example"
    settings.write_text(f"nameserver {HOST}\nsearch {search}\noptions ndots:5\n")
    subprocess.run(["mount", "--bind", settings, "/etc/resolv.conf"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((HOST, 53))
    threading.Thread(target=answer_within_the_cluster_domain, args=[server], daemon=True).start()
    cluster = Cluster(folder, 2)
    for node in cluster.nodes:
        node.peers = ",".join(
            f"{each.name}={each.name}.leveret-peers.shop.svc:{each.peer.number}" for each in cluster.nodes
        )
        node.options += ["--peer-listen", str(node.peer)]
    with checked(cluster):
        assert_works(cluster)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="namespaces need root")
def test_peers_are_found_where_dns_drops_queries_outside_the_cluster(tmp_path):
    program = f"from tests.end_to_end.test_networks import *; form_behind_strict_dns(Path({str(tmp_path)!r}))"
    subprocess.run(["unshare", "--net", "--mount", sys.executable, "-c", program], cwd=ROOT, check=True)
