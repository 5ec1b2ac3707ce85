"""Logins that a browser keeps as a signed cookie, which any node of the cluster accepts."""

import asyncio
import hmac
import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import User
from leveret.broker.catalog.passwords import hash_password
from leveret.broker.cluster.node import Node
from leveret.broker.management.pacing import time_limit

SESSION_SECONDS: Final = 12 * 3600  # A long shift.
ENDED_SESSIONS_MAX: Final = 10_000
ENDING_SECONDS: Final = 3.0  # How long a logout waits for a busy node to hear of it.
TOPIC: Final = "session-ended"
_KEY_SALT: Final = b"leveret sessions"


class Sessions:
    """The signature covers the user's session epoch, which a new password or a new user of the same name changes.

    A logout goes into the catalog. Nodes are also told directly, as that needs neither a majority nor a feature level.
    While the cluster's secret changes, a cookie has a signature by each secret, and either will do.
    """

    def __init__(self, node: Node, cluster_secrets: Sequence[str]) -> None:
        self._node = node
        self._secrets = cluster_secrets or [secrets.token_hex()]
        self._ended: dict[bytes, None] = {}
        node.rpc.handlers[TOPIC] = self._note_ended

    @property
    def cookie_name(self) -> str:
        """Browsers share cookies between the ports of a host, which may belong to different clusters."""
        return f"leveret-{self._node.view.cluster_id}"

    @cached_property
    def _keys(self) -> asyncio.Future[list[str]]:
        """Stretched, so that a cookie is no quick way to test guesses at the cluster's secret."""
        return self._node.loop.run_in_executor(None, lambda: [hash_password(each, _KEY_SALT) for each in self._secrets])

    async def begin(self, user: User) -> str:
        expires_at = self._node.view.wall_time_ms() // 1000 + SESSION_SECONDS
        claim = f"{user.name.encode().hex()}.{expires_at}.{secrets.token_hex(8)}"
        return f"{claim}.{'-'.join(await self._signatures(claim, user))}"

    async def user_of(self, token: str) -> User | None:
        try:
            name, expires_at, nonce, signatures = token.split(".")
            user, claim = self._node.catalog.users[bytes.fromhex(name).decode()], f"{name}.{expires_at}.{nonce}"
            given = signatures.encode().split(b"-", 1)
            is_over = int(expires_at) * 1000 < self._node.view.wall_time_ms() or claim.encode() in self._ended
            is_over |= nonce in user.ended_sessions
        except (ValueError, KeyError):
            return None
        expected = await self._signatures(claim, user)
        is_signed = any(hmac.compare_digest(own.encode(), each) for own in expected for each in given)
        return user if is_signed and not is_over else None

    async def end(self, token: str) -> None:
        """Raises BrokerError if the catalog has not recorded it yet. This node then goes on trying."""
        node, user = self._node, await self.user_of(token)
        if user is None:
            return
        _, expires_at, nonce, _ = token.split(".")
        await node.rpc.ask_all(node.catalog.nodes, TOPIC, token.encode(), ENDING_SECONDS)
        if node.catalog.level >= 2:
            change = changes.end_session(user.name, nonce, int(expires_at), node.view.wall_time_ms() // 1000)
            complaint = "the nodes within reach have ended the session, and the others will once there is a majority"
            async with time_limit(complaint, ENDING_SECONDS):
                await node.catalog_replica.submit(change)

    async def _signatures(self, claim: str, user: User) -> list[str]:
        keys, signed = await asyncio.shield(self._keys), f"{claim}.{user.password_hash}"
        if user.session_epoch:
            signed += f".{user.session_epoch}.{self._node.view.cluster_id}"
        return [hmac.digest(key.encode(), signed.encode(), "sha256").hex() for key in keys]

    def _note_ended(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        self._ended[bytes(parts[0]).rpartition(b".")[0]] = None
        if len(self._ended) > ENDED_SESSIONS_MAX:
            del self._ended[next(iter(self._ended))]
        return ()
