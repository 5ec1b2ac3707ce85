"""Links that are slow, stall in one direction, and break without telling both ends."""

from collections import deque
from itertools import combinations

HANDSHAKE_SECONDS_MAX = 2.0


class Wire:
    """One direction of a connection. It keeps its order, and holds back what a partition does not let through."""

    def __init__(self, network, source, target):
        self._network = network
        self._route = source.name, target.name
        self._loop = target.loop
        self._items = deque()
        self._busy_until = 0.0

    def send(self, action, *args):
        network = self._network
        self._busy_until = max(self._busy_until, network.clock.now + network.delay(self._route))
        self._items.append((self._busy_until, action, args))
        network.clock.at(self._busy_until, self.deliver)

    def deliver(self):
        items, network = self._items, self._network
        if network.blocked.get(self._route):
            network.held[self] = None
            return
        while items and items[0][0] <= network.clock.now:
            _, action, args = items.popleft()
            self._loop.call_soon(action, *args)

    def drop_all(self):
        self._items.clear()


class End:
    """A `Link`."""

    def __init__(self, network, own, other):
        self.own = own
        self.far = None
        self.handler = None
        self.closed = False
        self.severed = False  # Nothing leaves any more, whether or not the process knows.
        self.frames, self.heartbeats = Wire(network, own, other), Wire(network, own, other)
        self._network = network
        self._pumping = False

    def wake(self):
        if not self._pumping:
            self._pumping = True
            self.own.loop.call_soon(self._pump)

    def send_heartbeat(self, heartbeat):
        if not self.severed:
            self.heartbeats.send(self.far.heartbeat_arrived, heartbeat)

    def close(self):
        self.closed = True
        if not self.severed:
            self.severed = True
            self.heartbeats.send(self.far.notice_end)

    def sever(self):
        self.severed = True
        self.frames.drop_all()
        self.heartbeats.drop_all()

    def notice_end(self):
        if not self.closed:
            self.close()
            if self.handler:
                self.handler.link_closed()

    def _pump(self):
        self._pumping = False
        while not self.closed and (frame := self.handler.take_frame()) is not None:
            self._network.note_frame(self.own.name, self.far.own.name, frame)
            if not self.severed:
                self.frames.send(self.far.frame_arrived, frame)

    def frame_arrived(self, frame):
        if self.handler and not self.closed:  # An end that was severed early ignored its greeting.
            self.handler.frame_received(frame)

    def heartbeat_arrived(self, heartbeat):
        if self.handler and not self.closed:
            self.handler.heartbeat_received(heartbeat)

    def greet(self):
        self.frames.send(self.far.greeted, self.own.listener.greeting(), True)

    def greeted(self, greeting, answers):
        own, peer = self.own, self.far.own.name
        if self.closed or self.severed:
            return
        if own.listener.objection(peer, greeting):
            self.close()
            return
        if answers:
            self.frames.send(self.far.greeted, own.listener.greeting(), False)
        if older := own.ends.get(peer):
            older.notice_end()
        own.ends[peer] = self
        self.handler = own.listener.link_opened(peer, greeting, self)


class Port:
    """A `Transport`."""

    def __init__(self, network, name, loop, known):
        self.name = name
        self.loop = loop
        self.known = set(known)
        self.listener = None
        self.ends = {}
        self._network = network

    def start(self, listener):
        self.listener = listener
        self._network.ports[self.name] = self

    def add_peer(self, name, address):
        self.known.add(name)

    def remove_peer(self, name):
        self.known.discard(name)
        if end := self.ends.get(name):
            self.loop.call_soon(end.notice_end)


class Network:
    def __init__(self, clock, rng, trace, on_frame):
        self.clock = clock
        self.ports = {}
        self.blocked = {}  # By source and target, how many faults block that direction.
        self.slowed = {}  # By source and target, the most seconds that are added.
        self.held = {}
        self.last_frame_at = 0.0
        self.latency = rng.choice((0.0005, 0.003, 0.015))
        self._dial_seconds = rng.choice((0.04, 0.15))
        self._rng = rng
        self._trace = trace
        self._on_frame = on_frame
        self._connections = {}  # By pair of names: when it was dialled, and the dialler's end.
        self._dial()

    def delay(self, route):
        return (self.latency + self.slowed.get(route, 0)) * (0.2 + self._rng.random())

    def note_frame(self, source, target, frame):
        self.last_frame_at = self.clock.now
        self._trace.absorb(frame)
        self._on_frame(source, target, frame)

    def block(self, routes):
        for route in routes:
            self.blocked[route] = self.blocked.get(route, 0) + 1

    def unblock(self, routes):
        for route in routes:
            self.blocked[route] = max(0, self.blocked.get(route, 0) - 1)
        held, self.held = self.held, {}
        for wire in held:
            wire.deliver()

    def sever(self, one, other, notice_seconds):
        """Loses what is on its way. Each end hears within that time, unless its heartbeats tell it first."""
        if connection := self._connections.get((min(one, other), max(one, other))):
            for end in (connection[1], connection[1].far):
                end.sever()
                end.own.loop.call_later(self._rng.uniform(0, notice_seconds), end.notice_end)

    def unplug(self, port, silently):
        """The sockets of a killed process are closed for it. A power cut tells no one."""
        if self.ports.get(port.name) is port:
            del self.ports[port.name]
        for end in port.ends.values():
            if silently:
                end.sever()
            end.close()

    def _dial(self):
        self.clock.after(self._dial_seconds * (0.5 + self._rng.random()), self._dial)
        for pair in combinations(sorted(self.ports), 2):
            one, other = self.ports[pair[0]], self.ports[pair[1]]
            if connection := self._connections.get(pair):
                since, end = connection
                hopeful = end.handler or self.clock.now - since < HANDSHAKE_SECONDS_MAX
                if hopeful and not end.closed and not end.far.closed and {end.own, end.far.own} == {one, other}:
                    continue
            if not self.blocked.get(pair) and not self.blocked.get(pair[::-1]):
                self._connect(pair, *self._rng.sample((one, other), 2))

    def _connect(self, pair, dialler, answerer):
        if answerer.name in dialler.known:
            if older := self._connections.get(pair):
                older[1].sever()
                older[1].far.sever()
            near, far = End(self, dialler, answerer), End(self, answerer, dialler)
            near.far, far.far = far, near
            self._connections[pair] = self.clock.now, near
            dialler.loop.call_soon(near.greet)
