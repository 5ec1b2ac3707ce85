"""What all links share: connecting, backing off, stopping without loss, and a status."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Final

from leveret.broker.catalog.shovels import Uris, is_local, listed
from leveret.broker.message.errors import BrokerError
from leveret.broker.session.session import Sessions
from leveret.broker.shovel.endpoint import Endpoint, LinkError
from leveret.broker.shovel.local import LocalEndpoint
from leveret.broker.shovel.pump import Pump
from leveret.broker.shovel.remote import RemoteEndpoint

logger = logging.getLogger(__name__)

POLL_SECONDS: Final = 0.5
CLOSE_SECONDS: Final = 3.0  # For the last confirms, and again for each goodbye.
DRAIN_SECONDS: Final = 10.0
CLEAN_UP_SECONDS: Final = 20.0
RETRY_SECONDS_MIN: Final = 0.1
RETRY_SECONDS_MAX: Final = 30.0  # Unless the definition asks for more.
REFUSING: Final = "its destination refuses messages, as a full queue does"


@asynccontextmanager
async def opened(sessions: Sessions, uri: str, name: str) -> AsyncIterator[Endpoint]:
    endpoint = (
        LocalEndpoint(sessions, uri)
        if is_local(uri)
        else await RemoteEndpoint.open(uri, name, sessions.max_message_bytes)
    )
    try:
        yield endpoint
    finally:
        with suppress(TimeoutError, BrokerError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await endpoint.close()


async def _drain(source: Endpoint, destination: Endpoint, pump: Pump) -> None:
    """Forwards all that was delivered, since a quorum queue of RabbitMQ's may reorder what it is given back."""

    def is_stuck() -> bool:
        return pump.refused_at is not None or destination.is_blocked or destination.ended.done()

    with suppress(TimeoutError, LinkError, BrokerError):
        async with asyncio.timeout(DRAIN_SECONDS):
            if not is_stuck():
                await source.cancel()
            await pump.until(lambda: not pump.pending or is_stuck())


class Link(ABC):
    def __init__(self, sessions: Sessions, title: str, source: Uris, destination: Uris, retry_seconds: float) -> None:
        self.sessions = sessions
        self.node = sessions.node
        self.title = title
        self._sources, self._destinations = listed(source), listed(destination)
        self._retry_seconds = max(retry_seconds, RETRY_SECONDS_MIN)
        self._attempts = 0
        self._failures = 0  # In a row.
        self._forwarded = 0  # By earlier attempts.
        self._pump: Pump | None = None
        self.source: Endpoint | None = None
        self._destination: Endpoint | None = None
        self._status: dict[str, Any] = {}
        self._set_state("starting")

    @abstractmethod
    async def work(self, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        """Declares, consumes, and watches. Returns only if the link has done all that it is for."""

    def attempt_ended(self, pump: Pump) -> None:  # noqa: B027
        """The pump has had its last answers."""

    def blame(self, reason: str) -> bool:
        """Whether a part of its work takes the blame for a failure, so that the rest need not wait."""
        return False

    async def clean_up(self, source: Endpoint) -> None:  # noqa: B027
        """Removes what it made at its source, once its definition is gone."""

    def _set_state(self, state: str, **details: object) -> None:
        self._status = {"state": state, "timestamp": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime()), **details}

    def set_running(self) -> None:
        self._set_state("running")

    @property
    def forwarded(self) -> int:
        return self._forwarded + (self._pump.forwarded if self._pump else 0)

    def status(self) -> dict[str, Any]:
        status = self._status | {"forwarded": self.forwarded, "pending": 0, "blocked_status": "running"}
        if self._pump and self._destination:
            status["pending"] = self._pump.pending
            if self._destination.is_blocked:
                status |= {"blocked_status": "blocked", "reason": "its destination has an alarm"}
            elif self._pump.refused_at is not None:
                status |= {"blocked_status": "blocked", "reason": REFUSING}
        return status

    async def run(self) -> None:
        """Until it has done all that it is for, or is cancelled."""
        while True:
            began, forwarded = self.node.loop.time(), self.forwarded
            try:
                return await self._attempt()
            except (LinkError, BrokerError) as error:
                reason = str(error)
            except Exception:  # Another broker may send anything, and that must not stop this node.
                logger.exception("%a failed", self.title)
                reason = "an internal error: see the node's log"
            self._attempts += 1
            if self.blame(reason):
                continue
            was_steady = self._status["state"] == "running" and self.node.loop.time() - began > RETRY_SECONDS_MAX
            self._failures = 1 if was_steady or self.forwarded > forwarded else self._failures + 1
            doubled = self._retry_seconds * 2 ** min(self._failures - 1, 9)
            wait = max(self._retry_seconds, min(doubled, RETRY_SECONDS_MAX))
            self._set_state("terminated", reason=reason, failures=self._failures, retry_seconds=wait)
            logger.warning("%a tries again in %g s: %a", self.title, wait, reason)
            await asyncio.sleep(wait)

    async def _open(self, uris: list[str], stack: AsyncExitStack) -> Endpoint:
        """Takes the first that answers, beginning with another at each attempt."""
        *others, last = [uris[(self._attempts + place) % len(uris)] for place in range(len(uris))]
        for uri in others:
            with suppress(LinkError):
                return await stack.enter_async_context(opened(self.sessions, uri, self.title))
        return await stack.enter_async_context(opened(self.sessions, last, self.title))

    async def _attempt(self) -> None:
        async with AsyncExitStack() as stack:
            destination = await self._open(self._destinations, stack)
            source = await self._open(self._sources, stack)
            pump = Pump(source, destination, self.node.messenger.budget.shovels)
            self._pump, self.source, self._destination = pump, source, destination
            stack.push_async_callback(self._stop, pump)
            working = asyncio.ensure_future(self.work(source, destination, pump))
            ends: list[asyncio.Future[Any]] = [source.ended, destination.ended, working]
            try:
                while not (await asyncio.wait(ends, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                    pump.pace()
            finally:
                was_done = working.done()
                working.cancel()
                if not (was_done or source.ended.done() or destination.ended.done()):
                    await _drain(source, destination, pump)
                pump.allowance = 0
                await asyncio.gather(working, return_exceptions=True)
            if not was_done:
                raise LinkError((source if source.ended.done() else destination).ended.result())
            working.result()

    async def _stop(self, pump: Pump) -> None:
        try:
            await pump.stop(CLOSE_SECONDS)
        finally:
            self._forwarded = self.forwarded
            self._pump = self.source = self._destination = None
            self.attempt_ended(pump)

    async def discard(self) -> None:
        try:
            async with AsyncExitStack() as stack, asyncio.timeout(CLEAN_UP_SECONDS):
                await self.clean_up(await self._open(self._sources, stack))
        except Exception as error:  # As in `run`.
            logger.warning("%a may have left its queue at its source: %a", self.title, str(error))
