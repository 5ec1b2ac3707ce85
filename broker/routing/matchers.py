"""The exchange types. Each keeps its bindings in the form that suits its way of matching."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Hashable
from itertools import accumulate
from typing import Final, Generic

from xxhash import xxh3_64_intdigest

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import decode_properties, header_value, headers_of
from leveret.broker.message.tables import FieldValue, Table, decode_table, encode_table, to_bytes, to_text
from leveret.broker.routing.trie import Destination, Targets, Trie, union

HASH_WEIGHT_MAX: Final = 10_000  # RabbitMQ's limit.
HASH_PROPERTIES: Final = ("correlation_id", "message_id", "timestamp")
MATCH_MODES: Final = ("all", "any", "all-with-x", "any-with-x")

# Not strings, so that no word of a routing key is taken for one.
_ONE_WORD: Final = 1
_ANY_WORDS: Final = 2


def _invalid(detail: str) -> BrokerError:
    return BrokerError(ErrorKind.PRECONDITION_FAILED, detail)


class Matcher(ABC, Generic[Destination]):
    """A binding's arguments arrive encoded, since only one type looks at them."""

    reads_properties = False
    tries_every_key = False  # Whether CC and BCC keys can add destinations.

    def __init__(self, arguments: Table) -> None:
        """Raises BrokerError if the exchange's arguments do not suit the type."""

    def check(self, key: str, arguments: bytes) -> None:
        """Raises BrokerError for a binding that the type cannot take."""

    @abstractmethod
    def add(self, key: str, arguments: bytes, destination: Destination) -> None: ...

    @abstractmethod
    def remove(self, key: str, arguments: bytes, destination: Destination) -> None: ...

    @abstractmethod
    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        """Gives each destination once."""


class Direct(Matcher[Destination]):
    tries_every_key = True

    def __init__(self, arguments: Table) -> None:
        self._by_key: dict[str, Targets[Destination]] = {}

    def add(self, key: str, arguments: bytes, destination: Destination) -> None:
        if key not in self._by_key:
            self._by_key[key] = Targets()
        self._by_key[key].add(destination)

    def remove(self, key: str, arguments: bytes, destination: Destination) -> None:
        self._by_key[key].remove(destination)
        if not self._by_key[key].bindings:
            del self._by_key[key]

    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        targets = self._by_key.get(key)
        return () if targets is None else targets.listed()


class Fanout(Matcher[Destination]):
    def __init__(self, arguments: Table) -> None:
        self._targets: Targets[Destination] = Targets()

    def add(self, key: str, arguments: bytes, destination: Destination) -> None:
        self._targets.add(destination)

    def remove(self, key: str, arguments: bytes, destination: Destination) -> None:
        self._targets.remove(destination)

    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        return self._targets.listed()


class Topic(Matcher[Destination]):
    """Follows all patterns at once, a word at a time. No node is visited twice for a word, so nothing backtracks."""

    tries_every_key = True

    def __init__(self, arguments: Table) -> None:
        self._root: Trie[Destination] = Trie()

    def add(self, key: str, arguments: bytes, destination: Destination) -> None:
        self._root.add(self._path(key), destination)

    def remove(self, key: str, arguments: bytes, destination: Destination) -> None:
        self._root.remove(self._path(key), destination)

    @staticmethod
    def _path(pattern: str) -> list[Hashable]:
        path: list[Hashable] = []
        for word in pattern.split(".") if pattern else ():
            if word != "#":
                path.append(_ONE_WORD if word == "*" else word)
            elif path[-1:] != [_ANY_WORDS]:  # `#.#` means `#`.
                path.append(_ANY_WORDS)
        return path

    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        nodes = [self._root]
        entered = set()  # The `#` nodes reached so far. They take any word, so they stay in `nodes` to the end.
        for word in key.split(".") if key else ():
            following = []
            for node in nodes:
                children = node.children
                if node.step == _ANY_WORDS:
                    following.append(node)
                elif _ANY_WORDS in children and (rest := children[_ANY_WORDS]) not in entered:
                    entered.add(rest)
                    nodes.append(rest)
                if word in children:
                    following.append(children[word])
                if _ONE_WORD in children:
                    following.append(children[_ONE_WORD])
            if not following:
                return ()
            nodes = following
        matched = []
        for node in nodes:
            if node.targets is not None:
                matched.append(node.targets)
            if _ANY_WORDS in node.children and (rest := node.children[_ANY_WORDS]) not in entered:
                nodes.append(rest)
        return union(matched)


def _comparable(value: FieldValue) -> str | bytes | None:
    """Equal for integers of any width and for text sent as bytes, and different for 1, 1.0 and true."""
    if isinstance(value, bytes):
        return to_text(value)
    return value if value is None or isinstance(value, str) else encode_table({"": value})


class Headers(Matcher[Destination]):
    """A binding is a path of conditions, or one path per condition if any will do. Only paths that hold are walked."""

    reads_properties = True

    def __init__(self, arguments: Table) -> None:
        self._root: Trie[Destination] = Trie()

    def check(self, key: str, arguments: bytes) -> None:
        mode = decode_table(arguments).get("x-match", "all")
        if mode not in MATCH_MODES:
            problem = "value" if isinstance(mode, str) else "type of"
            raise _invalid(f"Invalid x-match field {problem} {mode!r}; expected all, any, all-with-x, or any-with-x")

    def add(self, key: str, arguments: bytes, destination: Destination) -> None:
        for path in self._paths(arguments):
            self._root.add(path, destination)

    def remove(self, key: str, arguments: bytes, destination: Destination) -> None:
        for path in self._paths(arguments):
            self._root.remove(path, destination)

    @staticmethod
    def _paths(arguments: bytes) -> list[list[Hashable]]:
        table = decode_table(arguments)
        mode = str(table.pop("x-match", "all"))
        conditions: list[Hashable] = [
            (name, _comparable(value))
            for name, value in table.items()
            if mode.endswith("-with-x") or not name.startswith("x-")
        ]
        return [conditions] if mode.startswith("all") else [[condition] for condition in conditions]

    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        holding: dict[Hashable, None] = {}
        for name, value in headers_of(properties).items():
            holding[name, _comparable(value)] = holding[name, None] = None  # A void condition tests presence.
        matched = []
        nodes = [self._root]
        for node in nodes:
            if node.targets is not None:
                matched.append(node.targets)
            if children := node.children:
                fewer = children if len(children) < len(holding) else holding
                nodes += [children[step] for step in fewer if step in children and step in holding]
        return union(matched)


class ModulusHash(Fanout[Destination]):
    """Picks by the hash of the key among the destinations, sorted so that the order of binding plays no part."""

    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        self._listed: tuple[Destination, ...] = ()
        self._sorted: list[Destination] = []

    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        listed = self._targets.listed()
        if listed is not self._listed:
            self._listed, self._sorted = listed, sorted(listed, key=repr)
        return (self._sorted[xxh3_64_intdigest(to_bytes(key)) % len(listed)],) if listed else ()


class ConsistentHash(Matcher[Destination]):
    """Each destination has as many buckets as its weight. A new one takes keys from the others and moves no more."""

    def __init__(self, arguments: Table) -> None:
        self._header = arguments.get("hash-header")
        self._property = arguments.get("hash-property")
        if self._header is not None and self._property is not None:
            raise _invalid("hash-header and hash-property are mutually exclusive")
        if not isinstance(self._header, str | None):
            raise _invalid("hash-header must be a string")
        if self._property is not None and self._property not in HASH_PROPERTIES:
            raise _invalid(f"Unsupported property: {self._property!r}")
        self.reads_properties = self._header is not None or self._property is not None
        self._bindings: dict[tuple[str, bytes, Destination], int] = {}  # Their weights, oldest first.
        self._buckets: tuple[list[Destination], list[int]] | None = None

    def check(self, key: str, arguments: bytes) -> None:
        if not (key.isascii() and key.isdigit()):
            raise _invalid(f"The binding key must be an integer: '{key}'")
        if not 1 <= int(key) <= HASH_WEIGHT_MAX:
            raise _invalid(f"The binding key must be greater than 0 and at most {HASH_WEIGHT_MAX}")

    def add(self, key: str, arguments: bytes, destination: Destination) -> None:
        self._bindings[key, arguments, destination] = int(key)
        self._buckets = None

    def remove(self, key: str, arguments: bytes, destination: Destination) -> None:
        del self._bindings[key, arguments, destination]
        self._buckets = None

    def match(self, key: str, properties: bytes) -> tuple[Destination, ...]:
        if not self._bindings:
            return ()
        if self._buckets is None:
            weights: dict[Destination, int] = {}
            for (_, _, destination), weight in self._bindings.items():
                weights.setdefault(destination, weight)
            self._buckets = list(weights), list(accumulate(weights.values()))
        destinations, ends = self._buckets
        bucket = _jump_hash(xxh3_64_intdigest(self._hashed(key, properties)), ends[-1])
        return (destinations[bisect_right(ends, bucket)],)

    def _hashed(self, key: str, properties: bytes) -> bytes:
        if isinstance(self._header, str):
            return encode_table({"": header_value(properties, self._header)})
        if isinstance(self._property, str):
            return encode_table({"": getattr(decode_properties(properties), self._property)})
        return to_bytes(key)


def _jump_hash(key: int, buckets: int) -> int:
    """Lamping and Veach's jump consistent hash, in integers so that every machine agrees."""
    bucket = following = 0
    while following < buckets:
        bucket = following
        key = (key * 2862933555777941757 + 1) & 0xFFFF_FFFF_FFFF_FFFF
        following = ((bucket + 1) << 31) // ((key >> 33) + 1)
    return bucket
