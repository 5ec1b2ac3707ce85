"""On clusters of their own."""

import ssl
from contextlib import ExitStack, closing

import pytest
import trustme

from tests.broker.protocols.stream.test_stream import SINGLE, numbered
from tests.broker.protocols.stream.wire_client import (
    OK,
    StreamClient,
    array,
    at_offset,
    frame,
    publish_frame,
    sized,
    string,
    string_map,
)


@pytest.mark.slow
def test_ids_offsets_and_groups_outlive_a_leader_and_a_restart(start_cluster):
    cluster = start_cluster(options=["--disconnected-timeout=1"], listeners=["stream"])
    with ExitStack() as stack:
        leader, follower, third = (stack.enter_context(closing(StreamClient(node))) for node in cluster.nodes)
        assert leader.log_in() == follower.log_in() == third.log_in() == leader.create("s") == OK
        assert leader.declare("s", "shop") == follower.declare("s", "shop") == third.subscribe("s") == OK
        assert leader.subscribe("s", properties=SINGLE) == follower.subscribe("s", properties=SINGLE) == OK
        leader.publish(numbered(0, 100), first_id=0)
        leader.store("s", "group", 49)
        assert leader.stored("s", "group") == 49
        cluster[0].kill()
        follower.publish(numbered(50, 150), first_id=50)
        assert third.take(150) == dict(enumerate(numbered(0, 150)))
        asked, is_active = follower.update()
        follower.answer_update(asked, at_offset(follower.stored("s", "group") + 1))
        assert is_active and min(follower.take(100)) == 50
    for node in cluster.nodes:
        node.stop()
    cluster.start()
    with closing(StreamClient(cluster[0])) as client:
        assert client.log_in() == client.subscribe("s", properties=SINGLE) == OK
        client.answer_update(client.update()[0])
        assert client.take(150) == dict(enumerate(numbered(0, 150)))
        assert (client.sequence("s", "shop"), client.stored("s", "group")) == (149, 49)


def test_tls_certificates_advertised_addresses_and_the_size_limit(start_cluster, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.configure_trust(tls)
    authority.issue_cert("client.example", common_name="guest").configure_cert(tls)
    options = [
        f"--tls-cert={tmp_path / 'node.pem'}",
        f"--tls-client-ca={tmp_path / 'ca.pem'}",
        "--max-message-size=1kb",
    ]
    options += ["--stream-advertise=balancer.example", "--stream-tls-advertise=secure.example:443"]
    node = start_cluster(1, options=options, listeners=["stream", "stream-tls"])[0]
    with closing(StreamClient(node)) as plain, closing(StreamClient(node, "stream-tls", tls)) as secure:
        assert plain.log_in() == secure.log_in(mechanism="EXTERNAL", password="") == plain.create("s") == OK
        ports = {plain: ("balancer.example", node.listeners["stream"].number), secure: ("secure.example", 443)}
        for client, (host, port) in ports.items():
            assert client.opened == string_map({"advertised_host": host, "advertised_port": str(port)})
            client.send(frame(15, bytes(4) + array([string("s")])))
            assert string(host) + port.to_bytes(4) in client.expect(0x800F)
        assert secure.declare("s") == secure.subscribe("s") == OK
        secure.send(publish_frame([(1, sized(bytes(1001))), (2, sized(bytes(1000)))]))
        assert (secure.errors(), secure.confirms(1), secure.take(1)) == ([(1, 17)], [2], {0: bytes(1000)})
