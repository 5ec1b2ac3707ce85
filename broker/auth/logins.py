"""Checking passwords without stalling the node."""

import asyncio
import hmac
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from leveret.broker.catalog.model import User
from leveret.broker.catalog.passwords import SALT_BYTES, hash_password, verify_password
from leveret.broker.cluster.node import Node
from leveret.broker.message.tables import to_bytes

FAILURE_SECONDS: Final = 1.0  # Every refusal takes this long, which slows guessing and hides which users exist.
GUESS_SECONDS: Final = 0.1  # Between verdicts on new passwords for one user from one address.
WAIT_SECONDS_MAX: Final = 5.0  # For such a turn. Half of a handshake's time, so the right password still gets in.
CHECKS_WAITING_MAX: Final = 256  # For scrypt, for one user from one address. More are refused unchecked.
LOOPBACK_USER: Final = "guest"

Attempt = tuple[str, bytes]  # A stored hash, and the keyed digest of a password.


@dataclass(slots=True)
class _Lane:
    """The recent attempts on one user from one address."""

    free_at: float = 0
    last_guess: Attempt | None = None  # A program that repeats an outdated password learns nothing, and delays nobody.
    waiting: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Logins:
    """A password that was right is remembered as a keyed digest, so that only the first login pays for scrypt.

    Whoever guesses in parallel need not wait for refusals. So guesses delay the verdict on the right password too, but
    only for that user from that address.
    """

    def __init__(self, node: Node, remote_guest: bool) -> None:
        self._node = node
        self._remote_guest = remote_guest
        self._key = secrets.token_bytes(32)
        self._known: dict[str, Attempt] = {}  # By user, the one that was right.
        self._lanes: OrderedDict[tuple[str, bytes], _Lane] = OrderedDict()
        self._thread = ThreadPoolExecutor(1, "passwords")

    async def hash(self, password: str) -> str:
        salt = secrets.token_bytes(SALT_BYTES)
        return await self._node.loop.run_in_executor(self._thread, hash_password, password, salt)

    async def authenticate(self, name: str, password: str, from_loopback: bool, source: str = "") -> User | None:
        """`source` is the client's address."""
        return await self._log_in(name, from_loopback, partial(self._verify, name, password, source))

    async def recognise(self, name: str, from_loopback: bool) -> User | None:
        """For a client whose certificate has that name."""

        async def look_up() -> User | None:
            return self._node.catalog.users.get(name)

        return await self._log_in(name, from_loopback, look_up)

    async def _log_in(self, name: str, from_loopback: bool, find: Callable[[], Awaitable[User | None]]) -> User | None:
        began = self._node.loop.time()
        if from_loopback or self._remote_guest or name != LOOPBACK_USER:
            if user := await find():
                return user
            if not self._node.catalog_replica.is_current:
                await self._node.catalog_replica.current()
                if user := await find():
                    return user
        await asyncio.sleep(began + FAILURE_SECONDS - self._node.loop.time())
        return None

    async def _verify(self, name: str, password: str, source: str) -> User | None:
        users, now = self._node.catalog.users, self._node.loop.time()
        user = users.get(name)
        attempt = user.password_hash if user else "", self._digest(password)
        lane = self._lane((source, self._digest(name)), now)
        turn_at = lane.free_at
        if attempt not in (self._known.get(name), lane.last_guess):
            lane.free_at, lane.last_guess = min(max(turn_at, now) + GUESS_SECONDS, now + WAIT_SECONDS_MAX), attempt
        if user is None:
            self._known.pop(name, None)
        elif not self._knows(user) and lane.waiting < CHECKS_WAITING_MAX:
            await self._check(user, password, attempt, lane)
        if turn_at > self._node.loop.time():
            await asyncio.sleep(turn_at - self._node.loop.time())
        user = users.get(name)
        return user if user and self._knows(user) and self._known[name] == attempt else None

    def _digest(self, text: str) -> bytes:
        return hmac.digest(self._key, to_bytes(text), "sha256")

    def _knows(self, user: User) -> bool:
        return user.name in self._known and self._known[user.name][0] == user.password_hash

    def _lane(self, key: tuple[str, bytes], now: float) -> _Lane:
        lanes = self._lanes
        lane = lanes.pop(key, None) or _Lane()
        while lanes and (oldest := next(iter(lanes.values()))).free_at + WAIT_SECONDS_MAX < now and not oldest.waiting:
            lanes.popitem(last=False)
        lanes[key] = lane
        return lane

    async def _check(self, user: User, password: str, attempt: Attempt, lane: _Lane) -> None:
        """Lanes take turns at the thread, so that one address's guesses hold up nobody else's login."""
        lane.waiting += 1
        try:
            async with lane.turn:
                if not self._knows(user) and await self._node.loop.run_in_executor(
                    self._thread, verify_password, password, user.password_hash, user.algorithm
                ):
                    self._known[user.name] = attempt
        finally:
            lane.waiting -= 1
