"""Checking OAuth 2 access tokens, which are signed JWTs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import jwt

from leveret.broker.auth.claims import ClaimRules
from leveret.broker.auth.keys import IssuerKeys, Keys
from leveret.broker.catalog.model import User
from leveret.broker.catalog.refusals import refused

TOKEN_BYTES_MAX: Final = 32 << 10
ALGORITHMS: Final = tuple(name for name in jwt.algorithms.get_default_algorithms() if name != "none")
# An issuer's clock may be ahead of this node's, and its tokens are used at once. Expiry is given no such leeway.
CLOCK_SKEW_SECONDS: Final = 60


@dataclass(frozen=True)
class Tokens:
    """A key is used only with the algorithms of its own type, whatever a token's header says."""

    rules: ClaimRules
    own_keys: Keys
    issuer: IssuerKeys | None = None
    default_key: str | None = None
    algorithms: Sequence[str] = ALGORITHMS
    verifies_audience: bool = True

    async def verify(self, token: str, now_ms: int) -> User:
        """Raises BrokerError, which never repeats the token: ACCESS_REFUSED, or UNAVAILABLE if it cannot tell."""
        try:
            if len(token) > TOKEN_BYTES_MAX:
                raise ValueError(f"it is longer than {TOKEN_BYTES_MAX} characters")
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in self.algorithms:
                raise ValueError("it is unsigned, or its algorithm is not allowed")
            key = await self._key(header.get("kid", self.default_key))
            claims = jwt.decode(
                token,
                key,
                self.algorithms,
                {"require": ["exp"], "verify_aud": self.verifies_audience, "verify_iat": False},
                audience=self.rules.resource_server_id,
                issuer=(self.issuer and self.issuer.issuer_names) or None,
                leeway=CLOCK_SKEW_SECONDS,
            )
            user = self.rules.user_of(claims)
            if user.grants and user.grants.expires_at_ms <= now_ms:
                raise jwt.ExpiredSignatureError
        except jwt.ExpiredSignatureError:
            raise refused("the token is refused: it has expired") from None
        except (jwt.PyJWTError, ValueError, OverflowError, RecursionError) as error:
            raise refused(f"the token is refused: {str(error)[:200]}") from None
        return user

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if (key := self._known_key(key_id)) is None and self.issuer:
            await self.issuer.refresh()
            key = self._known_key(key_id)
        if key is None:
            raise ValueError("its signing key is unknown" if key_id else "it does not say which key signed it")
        return key

    def _known_key(self, key_id: str | None) -> jwt.PyJWK | None:
        keys = (self.issuer.keys if self.issuer else {}) | self.own_keys
        return next(iter(keys.values())) if key_id is None and len(keys) == 1 else keys.get(key_id)
