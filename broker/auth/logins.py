"""Checking passwords and tokens without stalling the node."""

import asyncio
import hmac
import logging
import re
import secrets
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv6Address, IPv6Network
from typing import Final, Protocol

from leveret.broker.catalog.model import User
from leveret.broker.catalog.passwords import SALT_BYTES, hash_password, verify_password
from leveret.broker.catalog.refusals import refused
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes

logger = logging.getLogger(__name__)

FAILURE_SECONDS: Final = 1.0  # Every refusal takes this long, which slows guessing and hides which users exist.
GUESS_SECONDS: Final = 0.1  # Between verdicts on new passwords for one user from one address.
GUESSES_WAITING_MAX: Final = 50  # They take half of a handshake's time. More are turned away with no verdict.
REFUSALS_REMEMBERED: Final = 8  # For one user from one address.
IPV6_NETWORK_BITS: Final = 64  # A host may take any address of its network.
LOOPBACK_USER: Final = "guest"
LOOPBACK_ADVICE: Final = (  # It must fit in AMQP's reply text.
    f"{LOOPBACK_USER} may log in only on the node's own machine: use another user, or set "
    "LEVERET_ALLOW_REMOTE_GUEST=true, or loopback_users.guest = false in rabbitmq.conf"
)
_JWT: Final = re.compile(r"e[wy][\w-]{8,}\.[\w-]+\.[\w-]*", re.ASCII)  # It begins with a brace, in Base64.

Attempt = tuple[str, bytes]  # A stored hash, and the keyed digest of a password.


class TokenVerifier(Protocol):
    async def verify(self, token: str, now_ms: int) -> User: ...


@dataclass(slots=True)
class _Lane:
    """The recent attempts on one user from one address."""

    free_at: float = 0
    waiting: dict[Attempt, asyncio.Task[bool]] = field(default_factory=dict)
    # A program that repeats an outdated password learns nothing, and delays nobody.
    refused: deque[Attempt] = field(default_factory=lambda: deque(maxlen=REFUSALS_REMEMBERED))
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Logins:
    """A password that was right is remembered as a keyed digest, so that only the first login pays for scrypt.

    All who give the same password at once share one verdict. Different passwords for one user from one address take
    turns, and the right one too: if it went ahead, a guesser would need only to see which of its guesses did.
    """

    def __init__(self, node: Node, remote_guest: bool, tokens: TokenVerifier | None = None) -> None:
        self._node = node
        self._tokens = tokens
        self._remote_guest = remote_guest
        self._key = secrets.token_bytes(32)
        self._known: dict[str, Attempt] = {}  # By user, the one that was right.
        self._lanes: OrderedDict[tuple[str, bytes], _Lane] = OrderedDict()
        self._checks: dict[Attempt, asyncio.Future[bool]] = {}
        self._thread = ThreadPoolExecutor(1, "passwords")

    async def hash(self, password: str) -> str:
        salt = secrets.token_bytes(SALT_BYTES)
        return await self._node.loop.run_in_executor(self._thread, hash_password, password, salt)

    async def authenticate(self, name: str, password: str, from_loopback: bool, source: str = "") -> User | None:
        """`source` is the client's address. With a token for a password, the name counts for nothing.

        Raises BrokerError if too many guesses from there are waiting, or a token's issuer is out of reach.
        """
        if not self.is_token(password):
            return await self._log_in(name, from_loopback, partial(self._verify, name, password, source))
        try:
            return await self.bearer_of(password, source)
        except BrokerError as error:
            if error.kind is ErrorKind.ACCESS_REFUSED:
                return None
            raise

    def is_token(self, password: str) -> bool:
        return self._tokens is not None and _JWT.fullmatch(password.strip()) is not None

    async def bearer_of(self, token: str, source: str) -> User:
        """Raises BrokerError, with the reason."""
        if self._tokens is None:
            raise refused("this node accepts no tokens, as --oauth-resource-server-id is not set")
        try:
            return await self._tokens.verify(token.strip(), self._node.host.wall_time_ms())
        except BrokerError as error:
            if error.kind is ErrorKind.ACCESS_REFUSED:
                logger.warning("Login from %s: %a", source, error.detail)
                await asyncio.sleep(FAILURE_SECONDS)
            raise

    async def recognise(self, name: str, from_loopback: bool) -> User | None:
        """For a client whose certificate has that name."""

        async def look_up() -> User | None:
            return self._node.catalog.users.get(name)

        return await self._log_in(name, from_loopback, look_up)

    def is_too_far(self, name: str, from_loopback: bool) -> bool:
        return name == LOOPBACK_USER and not (from_loopback or self._remote_guest)

    async def _log_in(self, name: str, from_loopback: bool, find: Callable[[], Awaitable[User | None]]) -> User | None:
        began = self._node.loop.time()
        if not self.is_too_far(name, from_loopback):
            if user := await find():
                return user
            if not self._node.catalog_replica.is_current:
                await self._node.catalog_replica.current()
                if user := await find():
                    return user
        await asyncio.sleep(began + FAILURE_SECONDS - self._node.loop.time())
        return None

    async def _verify(self, name: str, password: str, source: str) -> User | None:
        loop, users = self._node.loop, self._node.catalog.users
        user = users.get(name)
        attempt = user.password_hash if user else "", self._digest(password)
        lane = self._lane((_network_of(source), self._digest(name)))
        if attempt in lane.refused:
            return None
        if not lane.waiting and lane.free_at <= loop.time() and self._known.get(name) == attempt:
            return user
        if attempt not in lane.waiting:
            if len(lane.waiting) >= GUESSES_WAITING_MAX:
                await asyncio.sleep(FAILURE_SECONDS)
                detail = "too many different passwords are being tried for this user from this address: try again"
                raise BrokerError(ErrorKind.UNAVAILABLE, detail)
            lane.waiting[attempt] = loop.create_task(self._decide(lane, user, password, attempt))
        is_right = await asyncio.shield(lane.waiting[attempt])
        user = users.get(name)
        return user if is_right and user and user.password_hash == attempt[0] else None

    def _digest(self, text: str) -> bytes:
        return hmac.digest(self._key, to_bytes(text), "sha256")

    def _lane(self, key: tuple[str, bytes]) -> _Lane:
        lanes, long_ago = self._lanes, self._node.loop.time() - GUESSES_WAITING_MAX * GUESS_SECONDS
        lane = lanes.pop(key, None) or _Lane()
        while lanes and (oldest := next(iter(lanes.values()))).free_at < long_ago and not oldest.waiting:
            lanes.popitem(last=False)
        lanes[key] = lane
        return lane

    async def _decide(self, lane: _Lane, user: User | None, password: str, attempt: Attempt) -> bool:
        """A lane has one check at the thread at most, so one address's guesses hold up nobody else's login."""
        loop = self._node.loop
        try:
            async with lane.turn:
                await asyncio.sleep(lane.free_at - loop.time())
                began = loop.time()
                if user and await self._is_right(user, password, attempt):
                    return True
                lane.free_at = began + GUESS_SECONDS
                lane.refused.append(attempt)
                return False
        finally:
            del lane.waiting[attempt]

    async def _is_right(self, user: User, password: str, attempt: Attempt) -> bool:
        known = self._known.get(user.name)
        if known and known[0] == user.password_hash:
            return known == attempt
        if attempt not in self._checks:
            self._checks[attempt] = self._node.loop.run_in_executor(
                self._thread, verify_password, password, user.password_hash, user.algorithm
            )
        try:
            is_right = await self._checks[attempt]
        finally:
            self._checks.pop(attempt, None)
        if is_right:
            self._known[user.name] = attempt
        return is_right


def _network_of(source: str) -> str:
    if ":" not in source:
        return source
    address = IPv6Address(source.partition("%")[0])
    return str(address.ipv4_mapped or IPv6Network((address, IPV6_NETWORK_BITS), strict=False))
