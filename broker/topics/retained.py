"""The last retained message of each topic."""

from bisect import bisect_left
from typing import Final

from leveret.broker.message.topics import QOS
from leveret.broker.schema.topics_pb2 import TopicsState

# In a key this takes the place of the slash. It sorts first, so the topics under any level stand together.
_SEPARATOR: Final = b"\0"
_PAST: Final = b"\1"  # After a key, it sorts after all that is under that key.
_MISS: Final = b""


class Retained:
    """The keys are sorted, so that a search skips what cannot match, and can stop and go on later."""

    def __init__(self, state: TopicsState) -> None:
        self._values = dict(zip(state.retained_keys[:], state.retained_values[:], strict=True))  # Block and QoS.
        self._keys = sorted(self._values)

    def save(self, state: TopicsState) -> None:
        state.retained_keys.extend(list(self._values))
        state.retained_values.extend(list(self._values.values()))

    @property
    def count(self) -> int:
        return len(self._keys)

    def has(self, topic: bytes) -> bool:
        return topic.replace(b"/", _SEPARATOR) in self._values

    def at(self, place: int) -> tuple[int, int]:
        """The block and the QoS of a topic, by its place among all."""
        value = self._values[self._keys[place]]
        return value >> 2, value & QOS

    def put(self, topic: bytes, block: int, qos: int) -> int:
        """Returns the block that it replaces, or zero."""
        key = topic.replace(b"/", _SEPARATOR)
        old = self._values.get(key, 0)
        if not old:
            self._keys.insert(bisect_left(self._keys, key), key)
        self._values[key] = block << 2 | qos
        return old >> 2

    def remove(self, topic: bytes) -> int:
        key = topic.replace(b"/", _SEPARATOR)
        old = self._values.pop(key, 0)
        if old:
            del self._keys[bisect_left(self._keys, key)]
        return old >> 2

    def search(self, topic_filter: bytes, cursor: bytes, steps: int) -> tuple[list[tuple[bytes, int, int]], bytes, int]:
        """Gives the topic, block and QoS of some matches, a cursor unless those were the last, and the steps left.

        An empty filter matches all topics, even those that begin with `$`.
        """
        keys, found = self._keys, list[tuple[bytes, int, int]]()
        wanted = topic_filter.split(b"/") if topic_filter else [b"#"]
        hides_system = topic_filter[:1] in (b"+", b"#")
        at = bisect_left(keys, cursor)
        while at < len(keys):
            key = keys[at]
            if steps <= 0:
                return found, key, 0
            steps -= 1
            onward = b"%" if hides_system and key.startswith(b"$") else _onward(wanted, key)
            if onward is None:
                value = self._values[key]
                found.append((key.replace(_SEPARATOR, b"/"), value >> 2, value & QOS))
            at = bisect_left(keys, onward) if onward else at + 1
        return found, b"", steps


def _onward(wanted: list[bytes], key: bytes) -> bytes | None:
    """None if the key matches. Or else where the next match may be, if that is further than the next key."""
    levels = key.split(_SEPARATOR)
    for depth, level in enumerate(wanted):
        if level == b"#":
            return None
        if depth == len(levels):
            return _MISS
        if level != b"+" and levels[depth] < level:
            return _SEPARATOR.join([*levels[:depth], level])
        if level != b"+" and levels[depth] > level:
            return _SEPARATOR.join(levels[:depth]) + _PAST if depth else b"\xff"  # No UTF-8 has that byte.
    return None if len(levels) == len(wanted) else _SEPARATOR.join(levels[: len(wanted)]) + _PAST
