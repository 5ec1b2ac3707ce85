"""Checking passwords without stalling the node."""

import asyncio
import hmac
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from broker.catalog.model import User
from broker.catalog.passwords import SALT_BYTES, hash_password, verify_password
from broker.cluster.node import Node
from broker.protocol.tables import to_bytes

FAILURE_SECONDS: Final = 1.0  # Every refusal takes this long, which slows guessing and hides which users exist.
CHECKS_WAITING_MAX: Final = 8  # For one user, so that guesses at one password cannot hold up other users' logins.
LOOPBACK_USER: Final = "guest"


class Logins:
    """A password that was right is remembered as a keyed digest, so that only the first login pays for scrypt."""

    def __init__(self, node: Node, remote_guest: bool) -> None:
        self._node = node
        self._remote_guest = remote_guest
        self._key = secrets.token_bytes(32)
        self._known: dict[str, tuple[str, bytes]] = {}  # By user: the stored hash, and the digest that matched it.
        self._checks: dict[str, dict[tuple[str, bytes], asyncio.Future[bool]]] = {}
        self._thread = ThreadPoolExecutor(1, "passwords")

    async def hash(self, password: str) -> str:
        salt = secrets.token_bytes(SALT_BYTES)
        return await self._node.loop.run_in_executor(self._thread, hash_password, password, salt)

    async def authenticate(self, name: str, password: str, from_loopback: bool) -> User | None:
        began = self._node.loop.time()
        if from_loopback or self._remote_guest or name != LOOPBACK_USER:
            if user := await self._verify(name, password):
                return user
            if not self._node.replica.is_current:
                await self._node.replica.current()
                if user := await self._verify(name, password):
                    return user
        await asyncio.sleep(began + FAILURE_SECONDS - self._node.loop.time())
        return None

    async def _verify(self, name: str, password: str) -> User | None:
        user = self._node.catalog.users.get(name)
        if user is None:
            self._known.pop(name, None)
            return None
        attempt = user.password_hash, hmac.digest(self._key, to_bytes(password), "sha256")
        if self._known.get(name) != attempt:
            if not await self._check(user, password, attempt):
                return None
            self._known[name] = attempt
        current = self._node.catalog.users.get(name)
        return current if current and current.password_hash == user.password_hash else None

    async def _check(self, user: User, password: str, attempt: tuple[str, bytes]) -> bool:
        checks = self._checks.setdefault(user.name, {})
        if attempt not in checks:
            if len(checks) >= CHECKS_WAITING_MAX:
                return False
            checks[attempt] = self._node.loop.run_in_executor(
                self._thread, verify_password, password, user.password_hash, user.algorithm
            )
            checks[attempt].add_done_callback(lambda _: checks.pop(attempt))
        return await asyncio.shield(checks[attempt])
