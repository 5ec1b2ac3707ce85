"""A client that hides nothing and checks nothing, so that it can send mistakes. The codec is pika's."""

import select
import socket

from pika import frame, spec

REPLY_SECONDS = 30
CAPABILITIES = {"capabilities": {"consumer_cancel_notify": True, "basic.nack": True, "publisher_confirms": True}}
UNASKED = (spec.Basic.Deliver, spec.Basic.Return, spec.Basic.Ack, spec.Basic.Nack, spec.Basic.Cancel)
WITH_CONTENT = (spec.Basic.Deliver, spec.Basic.Return, spec.Basic.GetOk)


class Wire:
    """Calls `on_method(channel, method, properties, body)` for everything that arrives."""

    def __init__(self, port, on_method):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=REPLY_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._unread = b""
        self._on_method = on_method
        self._socket.sendall(frame.ProtocolHeader().marshal())
        self._next_frame()
        tune = self.call(0, spec.Connection.StartOk(CAPABILITIES, "PLAIN", "\0guest\0guest"))
        self.send(0, spec.Connection.TuneOk(tune.channel_max, tune.frame_max, heartbeat=0))
        self.call(0, spec.Connection.Open())

    def send(self, channel, method, properties=None, body=b""):
        frames = [frame.Method(channel, method)]
        if properties:
            frames += frame.Header(channel, len(body), properties), frame.Body(channel, body)
        self._socket.sendall(b"".join(each.marshal() for each in frames))

    def call(self, channel, method):
        """Returns the reply, or the method that closed the channel or the connection instead."""
        return self.call_each({channel: method})[channel]

    def call_each(self, methods):
        """Like `call`, for several channels at once."""
        for channel, method in methods.items():
            self.send(channel, method)
        replies = {}
        while len(replies) < len(methods):
            channel, reply = self._receive()
            if channel == 0:
                return dict.fromkeys(methods, reply)
            if channel in methods and not isinstance(reply, UNASKED):
                replies[channel] = reply
        return replies

    def drain(self):
        while self._socket.fileno() >= 0 and (self._unread or select.select([self._socket], [], [], 0)[0]):
            self._receive()

    def close(self):
        self._socket.close()

    def _receive(self):
        first, properties, body = self._next_frame(), None, b""
        channel, method = first.channel_number, first.method
        if isinstance(method, WITH_CONTENT):
            header = self._next_frame()
            properties = header.properties
            while len(body) < header.body_size:
                body += self._next_frame().fragment
        elif isinstance(method, spec.Channel.Close):
            self.send(channel, spec.Channel.CloseOk())
        elif isinstance(method, spec.Connection.Close):
            self.send(0, spec.Connection.CloseOk())
        if isinstance(method, spec.Connection.Close | spec.Connection.CloseOk):
            self.close()
        self._on_method(channel, method, properties, body)
        return channel, method

    def _next_frame(self):
        while True:
            size, decoded = frame.decode_frame(self._unread)
            if decoded:
                self._unread = self._unread[size:]
                return decoded
            if not (received := self._socket.recv(1 << 16)):
                raise ConnectionError("the broker closed the socket without a word")
            self._unread += received
