"""From the claims of a verified token to a user, by RabbitMQ's rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from leveret.broker.catalog.grants import Grants, literal
from leveret.broker.catalog.model import User
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX

SCOPE_CLAIMS: Final = ("scope", "authorization.permissions.scopes")  # The second is Keycloak's.
NAME_CLAIMS: Final = ("sub", "client_id")
TAG_PREFIX: Final = "tag:"
EXPIRY_MAX: Final = 1 << 40  # In seconds. Later is as good as never.
_VARIABLE: Final = re.compile(r"\{([^{}]+)\}")

Claims = Mapping[str, Any]


@dataclass(frozen=True)
class ClaimRules:
    resource_server_id: str
    scope_prefix: str
    scope_claims: Sequence[str] = ()
    name_claims: Sequence[str] = ()
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def user_of(self, claims: Claims) -> User:
        """Raises ValueError."""
        given = [scope for path in (*SCOPE_CLAIMS, *self.scope_claims) for scope in self._scopes_at(claims, path)]
        meant = [scope for each in given for scope in self.aliases.get(each, (each,))]
        scopes = [each.removeprefix(self.scope_prefix) for each in meant if each.startswith(self.scope_prefix)]
        tags = {each.removeprefix(TAG_PREFIX) for each in scopes if each.startswith(TAG_PREFIX)}
        expires_at_ms = 1000 * min(int(claims["exp"]), EXPIRY_MAX)
        grants = Grants([_expanded(each, claims) for each in scopes], expires_at_ms)
        return User(self._name(claims), tags=tuple(sorted(tags)), grants=grants)

    def _name(self, claims: Claims) -> str:
        candidates = (*self.name_claims, *NAME_CLAIMS)
        for claim in candidates:
            if (name := claims.get(claim)) and isinstance(name, str):
                if not name.isprintable() or len(name.encode()) > SHORT_STRING_BYTES_MAX:
                    raise ValueError(f"its {claim} is not printable, or has over {SHORT_STRING_BYTES_MAX} bytes")
                return name
        raise ValueError(f"it names no user in {' or '.join(candidates)}")

    def _scopes_at(self, value: object, path: str) -> Iterator[str]:
        """Dots lead into objects, unless they are part of a claim's name, as in `https://example.com/roles`."""
        if isinstance(value, list):
            for item in value:
                yield from self._scopes_at(item, path)
        elif isinstance(value, dict) and path:
            first, _, rest = (path, "", "") if path in value else path.partition(".")
            yield from self._scopes_at(value.get(first), rest)
        elif isinstance(value, dict):  # By resource server, and with no prefix.
            yield from (self.scope_prefix + each for each in self._scopes_at(value.get(self.resource_server_id), ""))
        elif isinstance(value, str) and not path:
            yield from (each for each in value.split() if each.isprintable())


def _expanded(scope: str, claims: Claims) -> str:
    """`{vhost}` is left for each check to fill in."""

    def value(variable: re.Match[str]) -> str:
        claim = claims.get(variable[1])
        return literal(claim) if isinstance(claim, str) and variable[1] != "vhost" else variable[0]

    return _VARIABLE.sub(value, scope)
