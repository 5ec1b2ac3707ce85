"""Real transports on loopback, with real TLS."""

import asyncio
import functools
import random
import signal
import socket
import sys
from collections import deque
from contextlib import ExitStack, asynccontextmanager

import pytest
import uvloop

from leveret.raft.peers import grpc_complaints, grpc_transport, tls
from leveret.raft.peers.grpc_runtime import MESSAGE_BYTES_MAX
from leveret.raft.peers.grpc_transport import GrpcTransport, TransportError
from leveret.testing.cluster import Port

SECRET = "twenty characters or more"
issue_identity = functools.cache(tls.issue_identity)
reservations = ExitStack()


class Handler:
    def __init__(self, peer, greeting, link):
        self.peer, self.greeting, self.link = peer, greeting, link
        self.outbox = deque()
        self.frames, self.heartbeats = [], []
        self.closed = False

    def send(self, *frames):
        self.outbox.extend(frames)
        self.link.wake()

    def close(self):
        self.link.close()
        self.closed = True

    def take_frame(self):
        assert not self.closed
        return self.outbox.popleft() if self.outbox else None

    def frame_received(self, frame):
        assert not self.closed
        self.frames.append(frame)

    def heartbeat_received(self, heartbeat):
        assert not self.closed
        self.heartbeats.append(heartbeat)

    def link_closed(self):
        assert not self.closed
        self.closed = True


class Node:
    def __init__(self, name, address=None, secret=SECRET, previous=None):
        self.name = name
        self.address = address or free_address()
        self.transport = GrpcTransport(name, self.address, self.address, secret, previous_secret=previous)
        self.says = f"I am {name}".encode()
        self.objects = None
        self.judged = 0
        self.handlers = []

    def knows(self, other):
        self.transport.add_peer(other.name, other.address)

    def greeting(self):
        return self.says

    def objection(self, peer, greeting):
        self.judged += 1
        return self.objects

    def link_opened(self, peer, greeting, link):
        assert all(handler.closed for handler in self.handlers if handler.peer == peer)
        self.handlers.append(Handler(peer, greeting, link))
        return self.handlers[-1]

    async def linked(self):
        await until(lambda: self.handlers and not self.handlers[-1].closed)
        return self.handlers[-1]


class Network:
    def __init__(self):
        self.nodes = []
        self.bugs = []

    async def start(self, name, address=None, secret=SECRET, previous=None):
        node = Node(name, address, secret, previous)
        self.nodes.append(node)
        await node.transport.bind()
        node.transport.start(node)
        return node

    async def pair(self):
        a, b = await self.start("a"), await self.start("b")
        a.knows(b)
        b.knows(a)
        return a, b


def free_address():
    """No other test is given it until this one has ended."""
    port = Port()
    reservations.callback(port.release)
    return str(port)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(tls, "issue_identity", issue_identity)
    monkeypatch.setattr(grpc_transport, "RETRY_INTERVAL", 0.03)
    with reservations:
        yield Network()


def on_loop(test):
    async def run(network, **arguments):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: network.bugs.append(context))
        try:
            await test(network, **arguments)
        finally:
            for node in network.nodes:
                await node.transport.stop()
        assert not network.bugs

    return functools.wraps(test)(lambda **arguments: uvloop.run(run(**arguments)))


either_end = pytest.mark.parametrize("order", [1, -1], ids=["dialler", "dialled"])


@on_loop
async def test_pieces_arrive_whole_and_in_order_both_ways(network, caplog):
    a, b = await network.pair()
    ends = await a.linked(), await b.linked()
    assert [(end.peer, end.greeting) for end in ends] == [("b", b"I am b"), ("a", b"I am a")]
    frames = [random.Random(size).randbytes(size) for size in (*range(1, 100), MESSAGE_BYTES_MAX, 1 << 20, 1)]
    for end in ends:
        end.send(*frames)
    await until(lambda: all(len(end.frames) == len(frames) for end in ends))
    assert ends[0].frames == ends[1].frames == frames
    assert not caplog.messages


@either_end
@on_loop
async def test_beats_overtake_a_backlog_of_pieces(network, order):
    sender, receiver = [await node.linked() for node in await network.pair()][::order]
    sender.take_frame = lambda: None if receiver.heartbeats else bytes(1 << 20)
    sender.link.wake()
    await until(lambda: receiver.frames)
    sender.link.send_heartbeat(b"old")
    sender.link.send_heartbeat(b"new")
    await until(lambda: receiver.heartbeats)
    assert receiver.heartbeats == [b"new"]


@either_end
@on_loop
async def test_a_closed_link_ends_at_both_sides_and_reopens_with_a_fresh_greeting(network, order, caplog):
    closer, other = (await network.pair())[::order]
    for turn in range(5):
        near, far = await closer.linked(), await other.linked()
        assert far.greeting == closer.says
        closer.says = b"turn %d" % turn
        near.frame_received = lambda _, near=near: near.close()
        near.send(*[bytes(100_000)] * 20)
        far.send(*[bytes(100_000)] * 20)
        await until(lambda far=far: far.closed)
    assert not caplog.messages


@on_loop
async def test_no_link_opens_on_a_greeting_that_changed_during_the_handshake(network):
    a, b = await network.start("a"), await network.start("b")
    b.objection = lambda *_: setattr(a, "says", b"changed")
    a.knows(b)
    (await a.linked()).send(b"piece")
    await until(lambda: b.handlers[-1].frames)
    assert b.handlers[-1].greeting == b"changed"


@either_end
@on_loop
async def test_a_node_that_only_one_side_knows_is_linked_once_it_starts(network, order):
    first_name, second_name = "ab"[::order]
    first, address = await network.start(first_name), free_address()
    first.transport.add_peer(second_name, address.replace("127.0.0.1", "localhost"))
    second = await network.start(second_name, address)
    assert (await first.linked()).peer == second_name
    assert (await second.linked()).peer == first_name


@on_loop
async def test_a_knock_does_not_override_a_configured_address(network):
    a, b = await network.start("a"), await network.start("b")
    a.transport.add_peer("b", free_address())
    b.knows(a)
    await until(lambda: a.judged >= 4)
    assert not a.handlers
    a.knows(b)
    await a.linked()


@on_loop
async def test_a_node_learnt_from_a_knock_is_not_dialled_for_ever(network, monkeypatch):
    monkeypatch.setattr(grpc_transport, "KNOCK_LASTS", 0.2)
    idle_tasks = len(asyncio.all_tasks())
    a = await network.start("a")
    serving_tasks = len(asyncio.all_tasks())
    b = await network.start("b")
    b.knows(a)
    await a.linked()
    await b.transport.stop()
    await until(lambda: len(asyncio.all_tasks()) == serving_tasks)
    await a.transport.stop()
    await until(lambda: len(asyncio.all_tasks()) == idle_tasks)


@either_end
@on_loop
async def test_removing_a_peer_ends_its_link(network, order):
    remover, other = (await network.pair())[::order]
    near, far = await remover.linked(), await other.linked()
    remover.transport.remove_peer(other.name)
    await until(lambda: near.closed and far.closed)


@on_loop
async def test_a_newer_link_first_closes_the_old(network):
    _, b = await network.pair()
    old = await b.linked()
    (await network.start("a")).knows(b)
    await until(lambda: len(b.handlers) > 1)
    assert old.closed


@either_end
@on_loop
async def test_an_objection_refuses_the_link_and_is_logged_once_by_each_node(network, order, caplog):
    objector, other = (await network.pair())[::order]
    objector.objects = "it is of another cluster"
    await until(lambda: objector.judged >= 6 and len(caplog.messages) >= 2)
    assert not objector.handlers and not other.handlers
    assert sorted(caplog.messages) == [
        f"Node {objector.name} refuses a link: it is of another cluster",
        f"Refusing a link with node {other.name}: it is of another cluster",
    ]
    objector.objects = None
    await other.linked()


@on_loop
async def test_a_wrong_secret_is_told_apart_from_an_absent_node(network, caplog, capfd, monkeypatch):
    a, b = await network.start("a"), await network.start("b", secret=SECRET + "!")
    a.knows(b)
    b.knows(a)
    await until(lambda: len(caplog.messages) == 2)
    assert all("same cluster secret" in line for line in caplog.messages)
    monkeypatch.setattr(grpc_complaints, "UNREACHABLE_AFTER_S", 0.1)
    a.transport.add_peer("c", free_address())
    await until(lambda: len(caplog.messages) >= 3)
    assert caplog.messages[2].startswith("Cannot reach node c")
    assert a.judged == b.judged == 0
    assert capfd.readouterr().err == ""


@on_loop
async def test_a_node_with_two_secrets_links_with_those_that_have_either(network, caplog):
    new = SECRET + " anew"
    both = await network.start("m", secret=new, previous=SECRET)
    others = {"a": (SECRET,), "b": (new,), "w": (new, SECRET), "x": (SECRET,), "y": (new,), "z": (SECRET + "!",)}
    for name, secrets in others.items():
        other = await network.start(name, None, *secrets)
        other.knows(both)
        both.knows(other)
    await until(lambda: {handler.peer for handler in both.handlers} == set("abwxy"))
    await until(lambda: any(line.startswith("Node z at") and "secret" in line for line in caplog.messages))


@pytest.mark.parametrize("expected", ["a", "z"])
@on_loop
async def test_an_address_that_answers_under_another_name_is_refused(network, expected, caplog):
    caller, found = await network.start("b"), await network.start("c")
    caller.transport.add_peer(expected, found.address)
    await until(lambda: caplog.messages)
    assert caplog.messages[0].startswith(f"Expected node {expected} at {found.address}, but found node c.")
    assert not caller.handlers and not found.handlers


@pytest.mark.parametrize("claimed", ["a", "z"])
@on_loop
async def test_a_caller_must_be_the_node_that_its_certificate_names(network, claimed, caplog, monkeypatch):
    callee = await network.start("b")
    monkeypatch.setattr(grpc_complaints, "UNREACHABLE_AFTER_S", 0.1)
    monkeypatch.setattr(tls, "issue_identity", lambda _, *secrets: issue_identity("c", *secrets))
    (await network.start(claimed)).knows(callee)
    await until(lambda: caplog.messages)
    assert callee.judged == 0 and not callee.handlers


@either_end
@pytest.mark.parametrize("callback", ["take_frame", "frame_received", "heartbeat_received", "link_closed"])
@on_loop
async def test_a_bug_in_a_handler_reaches_the_loop(network, order, callback):
    near, far = [await node.linked() for node in await network.pair()][::order]

    def fail(*_):
        near.close()
        raise KeyError(callback)

    setattr(near, callback, fail)
    near.link.wake()
    far.send(b"piece")
    far.link.send_heartbeat(b"beat")
    if callback == "link_closed":
        far.close()
    await until(lambda: network.bugs)
    assert network.bugs.pop()["exception"].args == (callback,)


@either_end
@pytest.mark.parametrize("callback", ["greeting", "objection", "link_opened"])
@on_loop
async def test_a_bug_in_the_listener_reaches_the_loop(network, order, callback):
    node, _ = (await network.pair())[::order]

    def fail(*_):
        delattr(node, callback)
        raise KeyError(callback)

    setattr(node, callback, fail)
    await until(lambda: network.bugs)
    assert network.bugs.pop()["exception"].args == (callback,)


@either_end
@on_loop
async def test_the_last_pieces_leave_before_a_stop(network, order, monkeypatch):
    monkeypatch.setattr(grpc_transport, "LEAVE_TIMEOUT_S", 30)
    leaver, other = (await network.pair())[::order]
    near, far = await leaver.linked(), await other.linked()
    frames = [bytes(1 << 20), b"stepping down"]
    near.send(*frames)
    await leaver.transport.stop()
    assert far.closed and far.frames == frames


@on_loop
async def test_a_start_that_comes_after_the_stop_does_nothing(network):
    late, other = Node("a"), await network.start("b")
    late.knows(other)
    await late.transport.bind()
    await late.transport.stop()
    tasks = asyncio.all_tasks()
    late.transport.start(late)
    assert asyncio.all_tasks() == tasks


NODE_PROGRAM = """
import asyncio, runpy, sys, uvloop

async def main(path, name, address):
    node = runpy.run_path(path)["Node"](name, address)
    await node.transport.bind()
    node.transport.start(node)
    await asyncio.to_thread(sys.stdin.read)

uvloop.run(main(*sys.argv[1:]))
"""


@asynccontextmanager
async def node_process(name, address):
    command = sys.executable, "-c", NODE_PROGRAM, __file__, name, address
    process = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)
    try:
        yield process
    finally:
        process.kill()
        await process.wait()


@either_end
@on_loop
async def test_a_frozen_node_is_linked_again_and_a_killed_one_is_noticed(network, order):
    name, peer = "ab"[::order]
    node, address = await network.start(name), free_address()
    node.transport.add_peer(peer, address)
    async with node_process(peer, address) as process:
        first = await node.linked()
        process.send_signal(signal.SIGSTOP)
        first.send(*[bytes(1 << 20)] * 50)
        await until(lambda: len(first.outbox) < 50)
        first.close()
        process.send_signal(signal.SIGCONT)
        second = await node.linked()
    await until(lambda: second.closed)


@pytest.mark.parametrize(
    ("address", "secret", "advice"),
    [
        ("127.0.0.1:{taken}", SECRET, "port is in use"),
        ("localhost:{taken}", SECRET, "port is in use"),
        # An address reserved for examples. Binding it fails locally, and sends nothing.
        ("192.0.2.1:{taken}", SECRET, "does not belong to this machine"),
        ("127.0.0.1", SECRET, "HOST:PORT"),
        ("127.0.0.1:70000", SECRET, "HOST:PORT"),
        ("127.0.0.1:0", "x" * 19, "at least 20 characters"),
    ],
)
@on_loop
async def test_bind_says_what_is_wrong(network, address, secret, advice):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TransportError, match=advice):
        await network.start("a", address.format(taken=taken.getsockname()[1]), secret)


@on_loop
async def test_a_name_that_does_not_resolve_is_reported_and_tried_until_it_does(network, caplog, monkeypatch):
    a, b = await network.start("a"), await network.start("b")
    hosts, look_up = {}, socket.getaddrinfo

    def look_up_in_hosts(host, *more, **options):
        if host not in hosts:
            raise socket.gaierror
        return [found for address in hosts[host] for found in look_up(address, *more, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up_in_hosts)
    monkeypatch.setattr(grpc_complaints, "UNREACHABLE_AFTER_S", 0)
    a.transport.add_peer("b", b.address.replace("127.0.0.1", "b.example"))
    await until(lambda: "Its host name does not resolve" in caplog.text)
    hosts["b.example"] = "::1", "127.0.0.1"  # It listens on the second alone.
    await a.linked()
