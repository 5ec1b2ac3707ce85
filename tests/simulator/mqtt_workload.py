"""Devices that roam between nodes, over MQTT's real connections, and must get each other's messages exactly once."""

from itertools import count

from leveret.broker.auth.logins import Logins
from leveret.broker.catalog.keys import TOPIC_LOG_NAME
from leveret.broker.protocols.frontend import Frontend
from leveret.broker.protocols.mqtt.connection import MqttConnection
from leveret.broker.session.session import Sessions
from tests.broker.protocols.mqtt.wire_client import DAY, Packets, packet, parse_message, split_packets
from tests.simulator.loop import require
from tests.simulator.workload import Workload

DEVICES = 3


class Wire:
    """A socket's transport, and the device's end of it. What is on its way when the device moves is lost."""

    def __init__(self, device, process):
        self.process, self.is_open, self.is_ready = process, True, False
        self._device, self._loop = device, process.node.loop
        self._connection = MqttConnection(process.frontend, "guest", DAY)
        self._connection.connection_made(self)

    def send(self, data):
        self._loop.call_soon(self._arrive, data)

    def _arrive(self, data):
        if self.is_open:
            self._connection.feed(data)

    def write(self, data):
        self._loop.call_soon(self._device.receive, self, data)

    def close(self):
        if self.is_open:
            self.is_open = False
            self._loop.call_soon(self._connection.connection_lost, None)

    abort = close

    def is_closing(self):
        return not self.is_open

    def get_extra_info(self, name):
        return ("127.0.0.1", 1) if name == "peername" else None

    def get_write_buffer_size(self):
        return 0

    def can_write_eof(self):
        return False

    def set_write_buffer_limits(self, *_):
        pass

    pause_reading = resume_reading = set_write_buffer_limits


class Device:
    def __init__(self, workload, name):
        self.name, self.wire, self.is_subscribed = name, None, False
        self.got = set()
        self.sending = {}  # By packet id: the message, or None once only its PUBCOMP is awaited.
        self._workload, self._packets = workload, Packets()
        self._receiving = set()
        self._latest = {}
        self._ids = count(1)

    @property
    def is_connected(self):
        return bool(self.wire and self.wire.is_open and self.wire.process.alive)

    def connect(self, process):
        self.wire = Wire(self, process)
        window = self._workload.rng.choice((2, 100))
        self.wire.send(self._packets.connect(self.name, False, None, SessionExpiryInterval=DAY, ReceiveMaximum=window))

    def publish(self, message):
        id = next(self._ids)
        self.sending[id], message.sends = message, 1
        self._send(id)

    def _send(self, id, duplicate=False):
        if message := self.sending[id]:
            topic = f"{self._workload.name}/{self.name}"
            self.wire.send(self._packets.publish(topic, message.body, 2, id=id, duplicate=duplicate))
        else:
            self.wire.send(packet(0x62, id.to_bytes(2)))

    def receive(self, wire, data):
        for first, body in split_packets(data) if wire is self.wire else ():
            id = int.from_bytes(body[:2])
            if first == 0x20 and not body[1]:
                self._connected(is_resumed=body[0])
            elif first == 0x90:
                self.is_subscribed = True
            elif first >> 4 == 3:
                self._delivered(parse_message(first, body, 5))
            elif first == 0x62:
                self._receiving.discard(id)
                wire.send(packet(0x70, id.to_bytes(2)))
            elif first == 0x50 and body[2:]:  # Its session had been taken for dead.
                wire.close()
            elif first == 0x50:
                self.sending[id].confirmed, self.sending[id] = True, None
                self._workload.cluster.happened("confirm", wire.process.name)
                self._send(id)
            elif first == 0x70:
                del self.sending[id]
            if wire is not self.wire or not wire.is_open:
                return

    def _connected(self, is_resumed):
        require(is_resumed or not self.is_subscribed, "a session was lost", self.name)
        self.wire.is_ready = True
        if not self.is_subscribed:
            self.wire.send(self._packets.subscribe({f"{self._workload.name}/+": 2}))
        for id in self.sending:
            self._send(id, duplicate=True)

    def _delivered(self, delivery):
        if delivery.id not in self._receiving:
            message = self._workload.recognise(delivery.body, self.name)
            require(message not in self.got, "a message with QoS 2 came twice", self.name, message)
            self._workload.check_order(self._latest, message)
            self._receiving.add(delivery.id)
            self.got.add(message)
        self.wire.send(packet(0x50, delivery.id.to_bytes(2)))


class MqttWorkload(Workload):
    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self._devices = [Device(self, f"{name}-{n}") for n in range(DEVICES)]
        self._has_last_word = False

    async def declare(self, node):
        """The first client has the log made."""

    def clients(self, process):
        process.sessions = getattr(process, "sessions", None) or Sessions(process.node, 1 << 20, None)
        process.frontend = Frontend(process.sessions, Logins(process.node, False))
        return [self._serve(process)]

    async def _serve(self, process):
        while not self.is_over:
            await self.idle(pace=0.2)
            device = self.rng.choice(self._devices)
            if not device.is_connected or (not self.is_draining and self.rng.random() < 0.1):
                device.connect(process)
            elif device.wire.process is process and device.wire.is_ready and not self._has_last_word:
                self._publish(device)

    def _publish(self, device):
        if all(each.is_subscribed for each in self._devices):
            self._has_last_word = self.is_draining
            for _ in range(self.rng.choice((1, 1, 5))):
                device.publish(self._compose(device))

    def unfinished(self):
        if not self._has_last_word or any(device.sending for device in self._devices):
            return "a publish has no answer"
        if any(len(device.got) < len(self.messages) for device in self._devices):
            return "a device missed a message"
        machine = self.machine(TOPIC_LOG_NAME)
        return "the topic log still holds messages" if machine is None or list(machine.pinned()) else None
