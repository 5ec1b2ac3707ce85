"""A stream's single active consumers: of the readers that join under one name, one reads at a time."""

from collections.abc import Iterable
from typing import Final

from leveret.broker.queues.consumers import ConsumerKey
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.schema.queue_pb2 import Join, Reply
from leveret.broker.schema.queue_state_pb2 import ReaderGroupState

MEMBERS_MAX: Final = 10_000  # Of all a stream's groups. They are part of every snapshot.


class ReaderGroup:
    """The oldest member reads. A super stream's partitions go round the members, so each that comes or goes may move
    one. Its holder is then asked to step down, and nobody reads until it has."""

    def __init__(self, name: bytes, partition: int | None, members: list[ConsumerKey], holder: int) -> None:
        self.name = name
        self.partition = partition
        self.members = members
        self.holder = members[holder]
        self.is_handing_over = False

    def review(self, is_vacant: bool) -> None:
        chosen = self.members[(self.partition or 0) % len(self.members)]
        if is_vacant:
            self.holder, self.is_handing_over = chosen, False
        elif self.holder != chosen:
            self.is_handing_over = True

    def encode(self) -> ReaderGroupState:
        return ReaderGroupState(
            name=self.name,
            partition=self.partition,
            nodes=[node for node, _ in self.members],
            consumers=[consumer for _, consumer in self.members],
            holder=self.members.index(self.holder),
            is_handing_over=self.is_handing_over,
        )


class ReaderGroups:
    def __init__(self, saved: Iterable[ReaderGroupState]) -> None:
        self.by_name: dict[bytes, ReaderGroup] = {}
        self.by_member: dict[ConsumerKey, ReaderGroup] = {}
        self.have_changed = True  # For the replica to act on and clear; not state.
        for each in saved:
            members = list(zip(each.nodes, each.consumers, strict=True))
            group = self.by_name[each.name] = ReaderGroup(each.name, _partition_of(each), members, each.holder)
            group.is_handing_over = each.is_handing_over
            self.by_member.update(dict.fromkeys(members, group))

    def role_of(self, key: ConsumerKey) -> PeerMessage.Role:
        group = self.by_member.get(key)
        if group is None:
            return PeerMessage.NO_ROLE
        if group.holder != key:
            return PeerMessage.WAITING
        return PeerMessage.STEPPING_DOWN if group.is_handing_over else PeerMessage.ACTIVE

    def join(self, node: str, request: Join) -> Reply.Refusal:
        key, group = (node, request.consumer), self.by_name.get(request.name)
        if len(self.by_member) >= MEMBERS_MAX:
            return Reply.TOO_MANY_NAMES
        if group is None:
            group = self.by_name[request.name] = ReaderGroup(request.name, _partition_of(request), [key], 0)
        elif group.partition != _partition_of(request):
            return Reply.IN_USE
        else:
            group.members.append(key)
            group.review(is_vacant=False)
        self.by_member[key], self.have_changed = group, True
        return Reply.NONE

    def step_down(self, key: ConsumerKey) -> None:
        if self.role_of(key) == PeerMessage.STEPPING_DOWN:
            self.by_member[key].review(is_vacant=True)
            self.have_changed = True

    def leave(self, keys: list[ConsumerKey]) -> None:
        left = [self.by_member.pop(key) for key in keys if key in self.by_member]
        for group in dict.fromkeys(left):
            group.members = [key for key in group.members if key in self.by_member]
            if group.members:
                group.review(is_vacant=group.holder not in self.by_member)
            else:
                del self.by_name[group.name]
            self.have_changed = True


def _partition_of(message: Join | ReaderGroupState) -> int | None:
    return message.partition if message.HasField("partition") else None
