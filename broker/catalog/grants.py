"""What an OAuth 2 token allows, in RabbitMQ's scopes: `ACTION:VHOST/NAME[/ROUTING_KEY]`, with `*` as a wildcard."""

from collections.abc import Iterable
from typing import Final, NamedTuple
from urllib.parse import quote, unquote_plus

VHOST_VARIABLE: Final = "{vhost}"
REMEMBERED_NAMES_MAX: Final = 64  # For each token. More only cost a search each.

Wildcard = list[str]  # What stands between the stars.


class Scope(NamedTuple):
    action: str
    vhost: str
    name: str
    key: str | None  # Without one, it allows nothing on a topic exchange.


class Grants:
    """They take the place of the catalog's permissions, even where the catalog has a user of the same name."""

    def __init__(self, scopes: Iterable[str], expires_at_ms: int = 0) -> None:
        """The scopes have no prefix. Those that are no permissions are ignored."""
        parsed = {text: _parse(text) for text in scopes}
        self.scopes = [text for text, scope in parsed.items() if scope]
        self.expires_at_ms = expires_at_ms
        self._parsed = [scope for scope in parsed.values() if scope]
        self._keys: dict[tuple[str, str, str], list[Wildcard | None]] = {}

    def reaches(self, vhost: str) -> bool:
        return any(_matches(_wildcard(scope.vhost, vhost), vhost) for scope in self._parsed)

    def permits(self, vhost: str, action: str, name: str) -> bool:
        return bool(self._keys_of(vhost, action, name))

    def permits_topic(self, vhost: str, action: str, exchange: str, key: str) -> bool:
        return any(each is not None and _matches(each, key) for each in self._keys_of(vhost, action, exchange))

    def _keys_of(self, vhost: str, action: str, name: str) -> list[Wildcard | None]:
        """The routing keys of each scope that applies."""
        keys = self._keys.get((vhost, action, name))
        if keys is None:
            if len(self._keys) >= REMEMBERED_NAMES_MAX:
                self._keys.clear()
            keys = self._keys[vhost, action, name] = [
                None if scope.key is None else _wildcard(scope.key, vhost)
                for scope in self._parsed
                if scope.action == action
                and _matches(_wildcard(scope.vhost, vhost), vhost)
                and _matches(_wildcard(scope.name, vhost), name)
            ]
        return keys


def literal(text: str) -> str:
    """As part of a scope, it matches only itself."""
    return quote(text, safe="", errors="surrogatepass")


def _parse(text: str) -> Scope | None:
    action, _, rest = text.partition(":")
    patterns = rest.split("/")
    if action not in ("configure", "write", "read") or len(patterns) not in (2, 3):
        return None
    return Scope(action, patterns[0], patterns[1], patterns[2] if len(patterns) == 3 else None)


def _wildcard(pattern: str, vhost: str) -> Wildcard:
    pieces = pattern.replace(VHOST_VARIABLE, literal(vhost)).split("*")
    return [unquote_plus(piece, errors="surrogateescape") for piece in pieces]


def _matches(pieces: Wildcard, text: str) -> bool:
    if len(pieces) == 1:
        return text == pieces[0]
    at, end = len(pieces[0]), len(text) - len(pieces[-1])
    if at > end or not text.startswith(pieces[0]) or not text.endswith(pieces[-1]):
        return False
    for piece in pieces[1:-1]:
        at = text.find(piece, at, end)
        if at < 0:
            return False
        at += len(piece)
    return True
