"""A dynamic shovel."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, Final

from leveret.broker.catalog.shovels import Shovel, listed, without_login
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import (
    decode_properties,
    decode_route,
    encode_properties,
    encode_route,
    header_value,
    with_headers,
)
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.session.session import Sessions
from leveret.broker.shovel.buffer import ExchangeBuffer
from leveret.broker.shovel.endpoint import Endpoint
from leveret.broker.shovel.link import POLL_SECONDS, Link
from leveret.broker.shovel.local import LocalEndpoint
from leveret.broker.shovel.pump import Pump

STREAM_OFFSET: Final = "x-stream-offset"


def describe(shovel: Shovel) -> dict[str, Any]:
    """Its two ends, as its status shows them."""
    ends = {"src_uri": without_login(listed(shovel.src_uri)[0]), "dest_uri": without_login(listed(shovel.dest_uri)[0])}
    names = "src_queue", "src_exchange", "src_exchange_key", "dest_queue", "dest_exchange", "dest_exchange_key"
    return ends | {
        name: value for name in (*names, "src_protocol", "dest_protocol") if (value := getattr(shovel, name))
    }


class ShovelLink(Link):
    def __init__(self, sessions: Sessions, vhost: str, name: str, shovel: Shovel) -> None:
        title = f"Shovel {name} in vhost {vhost}"
        super().__init__(sessions, title, shovel.src_uri, shovel.dest_uri, shovel.reconnect_delay)
        self._name = name
        self._shovel = shovel
        self._total = shovel.src_delete_after if isinstance(shovel.src_delete_after, int) else None
        self._buffer = ExchangeBuffer(shovel.src_exchange, f"shovel: {self.node.view.cluster_id}:{vhost}:{name}")
        self._reader_name = (
            f"shovel {self.node.view.cluster_id} {sha256(ascii((vhost, name)).encode()).hexdigest()[:16]}"
        )
        self._arguments: Table = dict(shovel.src_consumer_args)
        self._latest: MessageBatch | None = None
        self._route: Callable[[bytes], bytes] | None = None
        self._trace: Table = {
            "shovelled-by": self.node.catalog.cluster_name,
            "shovel-type": "dynamic",
            "shovel-name": name,
            "shovel-vhost": vhost,
        } | {key.replace("_", "-"): value for key, value in describe(shovel).items() if "protocol" not in key}

    def status(self) -> dict[str, Any]:
        status = super().status()
        if self._total is None:
            return status | {"remaining": "unlimited", "remaining_unacked": "unlimited"}
        unacked = self._total - self.forwarded
        return status | {"remaining": unacked - status["pending"], "remaining_unacked": unacked}

    async def work(self, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        shovel, queue = self._shovel, self._shovel.src_queue or self._buffer.queue
        if shovel.src_exchange:
            await self._buffer.declare(source, dict(shovel.src_queue_args), [(shovel.src_exchange_key, b"")])
        elif not shovel.src_predeclared:
            await source.ensure_queue(queue, dict(shovel.src_queue_args))
        await self._aim(destination, pump)
        if shovel.src_delete_after == "queue-length" and self._total is None:
            self._total = await source.ready_count(queue)
        prefetch = shovel.src_prefetch_count
        if self._total is not None:
            pump.allowance = self._total - self.forwarded
            if not pump.allowance:
                return
            prefetch = min(prefetch, pump.allowance)
        if STREAM_OFFSET in self._arguments or (isinstance(source, LocalEndpoint) and source.is_stream(queue)):
            self._arguments.setdefault("x-stream-name", self._reader_name)  # Leveret then keeps its place.
        await source.consume(queue, shovel.src_consumer_name or "shovel", prefetch, self._arguments)
        self.set_running()
        found_empty_at = None
        while not await pump.until(lambda: self.forwarded == self._total, POLL_SECONDS):
            # Some that were counted may have expired, or gone to another consumer.
            if shovel.src_delete_after == "queue-length" and not pump.pending:
                is_empty = not await source.ready_count(queue)
                if is_empty and found_empty_at == pump.allowance:
                    return
                found_empty_at = pump.allowance if is_empty else None

    def attempt_ended(self, pump: Pump) -> None:
        """RabbitMQ would start a stream's reader where it started before."""
        offset = None
        if oldest := pump.oldest:
            offset = header_value(oldest.properties(), STREAM_OFFSET)
        elif self._latest and isinstance(last := header_value(self._latest.properties(), STREAM_OFFSET), int):
            offset = last + 1
        if offset is not None and STREAM_OFFSET in self._arguments:
            self._arguments[STREAM_OFFSET] = offset

    async def _aim(self, destination: Endpoint, pump: Pump) -> None:
        shovel = self._shovel
        exchange, key = shovel.dest_exchange, shovel.dest_exchange_key
        if shovel.dest_queue:
            exchange, key, pump.mandatory = "", shovel.dest_queue, True
            if shovel.dest_predeclared:
                await destination.ready_count(shovel.dest_queue)
            else:
                await destination.ensure_queue(shovel.dest_queue, dict(shovel.dest_queue_args))
        elif exchange:
            await destination.declare(m.ExchangeDeclare(exchange, "direct", passive=True))
        if exchange is not None or key is not None:
            self._route = rerouting(exchange, key)
        pump.transform = self._transformed

    def _transformed(self, messages: MessageBatch) -> MessageBatch:
        shovel = self._shovel
        if STREAM_OFFSET in self._arguments:
            self._latest = messages.slice(messages.count - 1, messages.count)
        if self._route:
            messages = messages.with_routes(list(map(self._route, messages.all_routes())))
        if shovel.dest_publish_properties or shovel.dest_add_forward_headers or shovel.dest_add_timestamp_header:
            messages = messages.with_properties(list(map(self._rewritten, messages.all_properties())))
        return messages

    def _rewritten(self, properties: bytes) -> bytes:
        shovel = self._shovel
        if shovel.dest_publish_properties:
            changed = replace(decode_properties(properties), **dict(shovel.dest_publish_properties))
            properties = encode_properties(changed)
        headers: Table = {}
        if shovel.dest_add_forward_headers:
            earlier = header_value(properties, "x-shovelled")
            headers["x-shovelled"] = [self._trace, *(earlier if isinstance(earlier, list) else ())]
        if shovel.dest_add_timestamp_header:
            headers["x-shovelled-timestamp"] = int(time.time())
        return with_headers(properties, headers)

    async def clean_up(self, source: Endpoint) -> None:
        await self._buffer.delete(source)

    async def discard(self) -> None:
        if self._shovel.src_exchange:
            await super().discard()


def rerouting(exchange: str | None, key: str | None) -> Callable[[bytes], bytes]:
    """Gives a message's new route. What is None stays as it was."""

    @lru_cache(maxsize=256)
    def rerouted(route: bytes) -> bytes:
        own_exchange, own_key = decode_route(route)
        return encode_route(own_exchange if exchange is None else exchange, own_key if key is None else key)

    return rerouted
