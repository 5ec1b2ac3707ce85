"""What a session does with streams and super streams, within its user's permissions.

A super stream is a direct exchange whose bindings lead to streams, its partitions, and say in which order they come.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final, cast

from leveret.broker.catalog import changes
from leveret.broker.catalog.access import Action, Kind
from leveret.broker.catalog.consuming import ConsumeOptions, StreamStart
from leveret.broker.catalog.keys import STREAM
from leveret.broker.catalog.model import Queue, User, VHost
from leveret.broker.catalog.refusals import check_name, invalid, missing, resource
from leveret.broker.catalog.topology import TYPE_ARGUMENT
from leveret.broker.client.subscription import refusal_error
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import Table
from leveret.broker.routing.exchange import Binding
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.queue_pb2 import Command, Reply
from leveret.broker.session.channel import Channel

# RabbitMQ's tutorial sends it, and RabbitMQ ignores it. Refusing it would stop programs, and obeying it drop messages.
TUTORIAL_SETTING: Final = "MaxLengthBytes"
PARTITIONS_MAX: Final = 1000
ORDER_ARGUMENT: Final = "x-stream-partition-order"
_NO_PROPERTIES: Final = bytes(2)


class ExistsError(BrokerError):
    def __init__(self, subject: str) -> None:
        super().__init__(ErrorKind.PRECONDITION_FAILED, f"{subject} exists already")


class Streams:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._session = channel.context.session
        self._node = self._session.node
        self._vhost = self._session.vhost

    def permits(self, action: Action, kind: Kind, name: str) -> bool:
        return self._node.access.permits(self._session.user, self._vhost.name, action, kind, name)

    def check_any(self, kind: Kind, name: str) -> None:
        """Whoever may read or write something may know where it is."""
        if not self.permits("write", kind, name):
            self._session.check("read", kind, name)

    def known(self, name: str) -> Queue:
        """By this node's copy of the catalog, as it is."""
        stream = _stream_in(self._vhost, name)
        if stream is None:
            raise missing(resource("stream", name, self._vhost.name))
        return stream

    async def catch_up(self, names: Sequence[str]) -> None:
        """So that none of these streams is taken for missing only because this node is behind."""
        if not all(name in self._vhost.queues for name in names):
            await self._node.catalog_replica.current()

    async def find(self, name: str, action: Action) -> Queue:
        self._session.check(action, "queue", name)
        await self.catch_up([name])
        return self.known(name)

    async def ask(self, stream: Queue, command: Command) -> Reply:
        queue_client = self._node.queue_clients.of(self.known(stream.name))
        reply = await queue_client.ask(command)
        if reply.refusal:
            raise refusal_error(reply, queue_client)
        return reply

    async def resolve(self, stream: Queue, start: StreamStart) -> int:
        """The offset at which a reader would begin."""
        queue_client = self._node.queue_clients.of(self.known(stream.name))
        seek = await self._channel.consumers.seek(queue_client, ConsumeOptions(start=start))
        return (await self.ask(stream, Command(seek=seek))).position

    async def create(self, name: str, settings: Mapping[str, object]) -> None:
        _check_new_name(name)
        await self._node.catalog_replica.current()
        existed = changes.one_line(name) in self._vhost.queues
        await self._channel.declarer.declare_queue(name, stream_arguments(settings), durable=True)
        if existed:
            raise ExistsError(resource("stream", name, self._vhost.name))

    async def delete(self, name: str) -> None:
        await self.find(name, "configure")
        await self._channel.declarer.delete_queue(name)

    # Super streams

    async def create_super(
        self, name: str, partitions: Sequence[tuple[str, str]], settings: Mapping[str, object]
    ) -> None:
        await self._node.catalog_replica.current()
        change = declare_super_stream(self._node, self._session.user, self._vhost, name, partitions, settings)
        await self._node.catalog_replica.change(changes.by(self._session.actor, change))

    async def delete_super(self, name: str) -> None:
        """The exchange goes last, so that a deletion which was cut short can be repeated."""
        self._session.check("configure", "exchange", name)
        partitions = await self.partitions(name)
        for partition in partitions:
            self._session.check("configure", "queue", partition)
        for partition in partitions:
            await self._channel.declarer.delete_queue(partition)
        await self._channel.declarer.change(changes.delete_exchange(self._vhost.name, name))

    async def partitions(self, name: str) -> list[str]:
        await self._node.catalog_replica.current()
        return [binding.destination for binding in sorted(self._bindings(name), key=_rank)]

    async def route(self, name: str, key: str) -> list[str]:
        self._session.check("write", "exchange", name)
        await self._node.catalog_replica.current()
        self._vhost.exchange(name)
        return [each for each in self._vhost.router.route(name, [key], _NO_PROPERTIES) if _stream_in(self._vhost, each)]

    def place_in(self, super_stream: str, stream: Queue) -> int | None:
        """A partition's number, which decides who in a group reads it."""
        with suppress(BrokerError):
            names = [binding.destination for binding in sorted(self._bindings(super_stream), key=_rank)]
            return names.index(stream.name) if stream.name in names else None
        return None

    def _bindings(self, name: str) -> list[Binding]:
        bindings = self._vhost.exchange(name).bindings
        return [each for each in bindings if not each.to_exchange and _stream_in(self._vhost, each.destination)]


def _stream_in(vhost: VHost, name: str) -> Queue | None:
    queue = vhost.queues.get(name)
    return queue if queue and queue.type == STREAM else None


def _rank(binding: Binding) -> tuple[bool, int]:
    """Some tools give the order as text. Bindings without one come last."""
    order = _as_number(binding.arguments.get(ORDER_ARGUMENT))
    return (False, order) if isinstance(order, int) else (True, 0)


def _as_number(value: object) -> object:
    is_number = isinstance(value, str) and len(value) < 20 and value.isascii() and value.removeprefix("-").isdigit()
    return int(str(value)) if is_number else value


def _check_new_name(name: str) -> None:
    check_name("stream", changes.one_line(name))
    if changes.one_line(name).startswith("amq."):
        raise invalid(f"the name '{name}' has the reserved prefix 'amq.'")


def stream_arguments(settings: Mapping[str, object]) -> Table:
    """The settings are named as in a policy. They are then judged as any queue's arguments are."""
    arguments = {f"x-{key}": _as_number(value) for key, value in settings.items() if key != TUTORIAL_SETTING}
    return cast(Table, arguments) | {TYPE_ARGUMENT: STREAM}


def declare_super_stream(
    node: Node,
    user: User,
    vhost: VHost,
    name: str,
    partitions: Sequence[tuple[str, str]],
    settings: Mapping[str, object],
) -> Change:
    """One change, so that all of it comes to exist or nothing. Each partition has a name and a binding key."""
    if not 0 < len(partitions) <= PARTITIONS_MAX:
        raise invalid(f"a super stream has 1 to {PARTITIONS_MAX} partitions")
    names = [changes.one_line(partition) for partition, _ in partitions]
    for each in name, *names:
        _check_new_name(each)
    if len(set(names)) < len(names):
        raise invalid("two partitions have the same name")
    arguments = stream_arguments({"queue-leader-locator": "balanced", **settings})
    steps = [changes.declare_exchange(vhost.name, name, "direct", arguments={"x-super-stream": True})]
    for order, (partition, key) in enumerate(partitions):
        steps.append(changes.declare_queue(vhost.name, partition, arguments=arguments))
        steps.append(changes.bind(vhost.name, name, partition, key, {ORDER_ARGUMENT: order}))
    for step in steps:
        node.access.check_change(user, step)
    if changes.one_line(name) in vhost.router.exchanges:
        raise ExistsError(resource("exchange", name, vhost.name))
    if taken := next((each for each in names if each in vhost.queues), None):
        raise ExistsError(resource("queue", taken, vhost.name))
    return changes.import_all(steps, down=node.view.down)
