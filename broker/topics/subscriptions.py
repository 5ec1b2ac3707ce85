"""Which sessions a topic reaches."""

from bisect import insort
from collections.abc import Hashable
from typing import Final, NamedTuple

from leveret.broker.message.topics import NO_LOCAL, QOS, RETAIN_AS_PUBLISHED, SHARED_PREFIX, unshared
from leveret.broker.routing.trie import Trie
from leveret.broker.schema.topics_pb2 import SharedGroupState, TopicsState
from leveret.broker.topics.sessions import TopicSession

REMEMBERED_WEIGHT_MAX: Final = 200_000  # Of the matches that are kept, in recipients.
NOT_FOR_OWN: Final = -1


class SharedGroup:
    """The sessions that take turns at one shared subscription."""

    def __init__(self, topic_filter: bytes, id: int) -> None:
        self.filter = topic_filter
        self.id = id
        self.turn = 0
        self.members: list[TopicSession] = []  # By client id, which is the same order on every replica.


class Recipient(NamedTuple):
    """A session gets one copy, by the most generous of its subscriptions that match."""

    session: TopicSession
    options: int
    own_options: int  # For what it published itself.


class Match(NamedTuple):
    recipients: list[Recipient]
    groups: list[SharedGroup]


class Subscriptions:
    """An index of the sessions' filters, which only it changes."""

    def __init__(self, state: TopicsState, sessions: list[TopicSession]) -> None:
        self.groups: dict[bytes, SharedGroup] = {}
        self.groups_by_id: dict[int, SharedGroup] = {}
        self._root: Trie[SharedGroup | tuple[TopicSession, int]] = Trie()
        self._last_group: int = state.last_group
        self._matches: dict[bytes, Match] = {}
        self._matches_weight = 0
        for saved in state.groups:
            self._add_group(saved.filter, saved.id).turn = saved.turn
        for session in sessions:
            for topic_filter, (options, _) in session.filters.items():
                self._index(session, topic_filter, options)

    def save(self, state: TopicsState) -> None:
        state.last_group = self._last_group
        groups = self.groups.values()
        state.groups.extend([SharedGroupState(filter=each.filter, id=each.id, turn=each.turn) for each in groups])

    def add(self, session: TopicSession, topic_filter: bytes, options: int, identifier: int) -> None:
        if topic_filter not in session.filters:
            self._index(session, topic_filter, options)
        elif not topic_filter.startswith(SHARED_PREFIX):
            self.remove(session, topic_filter)
            self._index(session, topic_filter, options)
        session.filters[topic_filter] = options, identifier

    def _index(self, session: TopicSession, topic_filter: bytes, options: int) -> None:
        self._forget_matches()
        if not topic_filter.startswith(SHARED_PREFIX):
            self._root.add(_path(topic_filter), (session, options))
            return
        if topic_filter not in self.groups:
            self._last_group += 1
            self._add_group(topic_filter, self._last_group)
        insort(self.groups[topic_filter].members, session, key=_client_id)

    def _add_group(self, topic_filter: bytes, id: int) -> SharedGroup:
        group = self.groups[topic_filter] = self.groups_by_id[id] = SharedGroup(topic_filter, id)
        self._root.add(_path(topic_filter), group)
        return group

    def remove(self, session: TopicSession, topic_filter: bytes) -> None:
        self._forget_matches()
        options, _ = session.filters.pop(topic_filter)
        group = self.groups.get(topic_filter)
        if group is None:
            self._root.remove(_path(topic_filter), (session, options))
            return
        group.members.remove(session)
        if not group.members:
            self._root.remove(_path(topic_filter), group)
            del self.groups[topic_filter], self.groups_by_id[group.id]

    def _forget_matches(self) -> None:
        if self._matches_weight:
            self._matches, self._matches_weight = {}, 0

    def match(self, topic: bytes) -> Match:
        match = self._matches.get(topic)
        if match is None:
            if self._matches_weight > REMEMBERED_WEIGHT_MAX:
                self._forget_matches()
            match = self._matches[topic] = self._find(topic)
            self._matches_weight += 4 + len(topic) // 64 + len(match.recipients) + len(match.groups)
        return match

    def _find(self, topic: bytes) -> Match:
        recipients: dict[TopicSession, Recipient] = {}
        groups: list[SharedGroup] = []
        for node in self._ends(topic):
            for subscriber in node.targets.bindings if node.targets else ():
                if isinstance(subscriber, SharedGroup):
                    groups.append(subscriber)
                    continue
                session, options = subscriber
                own_options = NOT_FOR_OWN if options & NO_LOCAL else options
                if other := recipients.get(session):
                    options, own_options = _merged(options, other.options), _merged(own_options, other.own_options)
                recipients[session] = Recipient(session, options, own_options)
        return Match(list(recipients.values()), sorted(groups, key=_group_id))

    def _ends(self, topic: bytes) -> list[Trie[SharedGroup | tuple[TopicSession, int]]]:
        nodes, ends = [self._root], []
        takes_wildcards = not topic.startswith(b"$")  # At the first level.
        for level in topic.split(b"/"):
            following = []
            for node in nodes:
                children = node.children
                if level in children:
                    following.append(children[level])
                if takes_wildcards and b"+" in children:
                    following.append(children[b"+"])
                if takes_wildcards and b"#" in children:
                    ends.append(children[b"#"])
            nodes, takes_wildcards = following, True
            if not nodes:
                break
        return ends + nodes + [node.children[b"#"] for node in nodes if b"#" in node.children]


def _path(topic_filter: bytes) -> list[Hashable]:
    return list(unshared(topic_filter).split(b"/"))


def _merged(options: int, others: int) -> int:
    if NOT_FOR_OWN in (options, others):
        return max(options, others)
    return max(options & QOS, others & QOS) | ((options | others) & RETAIN_AS_PUBLISHED)


def _client_id(session: TopicSession) -> bytes:
    return session.client_id


def _group_id(group: SharedGroup) -> int:
    return group.id
