"""A client that says exactly what a test wants, frame by frame, on one session."""

import socket
from collections import deque

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec import writer as w

WINDOW = 1 << 20


def data(body):
    return e.described(0x75, e.binary(body))


def body_of(message):
    return Sections(message).payload()


class WireClient:
    def __init__(self, node):
        self.socket = socket.create_connection(("127.0.0.1", node.amqp.number), timeout=30)
        self._file = self.socket.makefile("rb")
        self._passed = deque()
        self.frames_received = self.next_id = 0

    def close(self):
        self._file.close()
        self.socket.close()

    def open(self, login=b"\0guest\0guest", vhost="/", frame_max=65536, window=WINDOW, idle_timeout_ms=0):
        """Sends the whole handshake before it reads any of it."""
        limits = e.uint(frame_max), e.NOTHING, e.uint(idle_timeout_ms)
        self.socket.sendall(
            w.SASL_HEADER
            + w.frame(0, p.SASL_INIT, e.symbol("PLAIN"), e.binary(login))
            + w.AMQP_HEADER
            + w.frame(0, p.OPEN, e.string("test"), e.string(f"vhost:{vhost}"), *limits)
            + w.frame(0, p.BEGIN, e.NOTHING, e.uint(0), e.uint(window), e.uint(WINDOW))
        )
        return self

    def send(self, code, *fields, payload=b""):
        frame = w.frame(0, code, *fields)
        self.socket.sendall((len(frame) + len(payload)).to_bytes(4) + frame[4:] + payload)

    def read_bytes(self, count):
        return self._file.read(count)

    def read(self):
        """The next frame's code, fields and payload; None at the end."""
        while head := self._file.read(8):
            if head[:4] != b"AMQP" and (body := self._file.read(int.from_bytes(head[:4]) - 8)):
                end = d.value_end(body, 0, len(body))
                code, fields = d.decode(body[:end])
                self.frames_received += code == p.TRANSFER
                return code, fields + [None] * 14, body[end:]
        return None

    def expect(self, code):
        """The next frame of that kind. Others are kept for later."""
        for frame in self._passed:
            if frame[0] == code:
                self._passed.remove(frame)
                return frame[1:]
        while (frame := self.read()) and frame[0] != code:
            self._passed.append(frame)
        assert frame, f"the connection ended after {self._passed}"
        return frame[1:]

    def error(self, code):
        """The condition and the description with which a link, the session or the connection is ended."""
        return tuple(self.expect(code)[0][2 if code == p.DETACH else 0].value[:2])

    def attach(self, handle, address, is_receiver, mode=p.UNSETTLED, max_size=0):
        terminus = e.string(address) if address else e.NOTHING
        termini = e.composite(p.SOURCE, terminus), e.composite(p.TARGET, terminus)
        start = e.string(f"link-{handle}"), e.uint(handle), e.boolean(is_receiver), e.ubyte(mode), e.NOTHING
        self.send(p.ATTACH, *start, *termini, e.NOTHING, e.NOTHING, e.uint(0), e.ulong(max_size))
        return self.expect(p.ATTACH)[0]

    def flow(self, *link, window=WINDOW, drain=False, echo=False):
        """`link` is a handle, a delivery count and credit."""
        numbers = [e.uint(number) for number in (self.frames_received, window, self.next_id, WINDOW, *link)]
        self.send(p.FLOW, *numbers, *[e.NOTHING] * (8 - len(numbers)), e.boolean(drain), e.boolean(echo))

    def link_state(self, handle):
        """The delivery count and the credit in the broker's next flow for that link."""
        while (fields := self.expect(p.FLOW)[0])[4] != handle:
            pass
        return tuple(fields[5:7])

    def publish(self, handle, *messages, settled=False):
        self.socket.sendall(w.transfer_frames(0, 65536, handle, self.next_id, settled, list(messages))[0])
        self.next_id += len(messages)

    def outcomes(self, count):
        """In the order of their deliveries."""
        states = {}
        while len(states) < count:
            _, first, last, _, state, *_ = self.expect(p.DISPOSITION)[0]
            states |= dict.fromkeys(range(first, last + 1), state.descriptor)
        return [states[number] for number in sorted(states)]

    def receive(self):
        message, has_more = b"", True
        while has_more:
            fields, payload = self.expect(p.TRANSFER)
            message, has_more = message + payload, fields[5]
        return message

    def settle(self, first, last, state=w.ACCEPTED):
        self.socket.sendall(w.disposition_frame(0, True, first, last, state))
