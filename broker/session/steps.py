"""What a client asks on one channel takes effect in order, though some of it has to wait for the cluster."""

from asyncio import Future, ensure_future
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Final

from leveret.broker.internode.futures import resolve
from leveret.broker.message.errors import BrokerError
from leveret.broker.session.context import ChannelContext

WAITING_STEP_BYTES: Final = 4096  # What a step is taken to cost while it waits its turn.

Step = Callable[[], Awaitable[None] | None]  # Returns the rest of its work, if that has to wait.


class Steps:
    def __init__(self, channel: ChannelContext) -> None:
        self._channel = channel
        self._flow = channel.session.flow
        self._loop = channel.session.node.loop
        self._cause: object = None  # Of the step under way.
        self._rest: Future[None] | None = None
        self._is_suspended = False
        self._idle: Future[None] | None = None
        self._waiting: deque[tuple[object, Step, int]] = deque()

    @property
    def is_busy(self) -> bool:
        return self._rest is not None or self._is_suspended

    def submit(self, step: Step, cause: object = None, size: int = 0) -> None:
        """`size` is what the step keeps in memory. If it raises BrokerError, the handler hears that, with `cause`."""
        if not self._channel.is_open:
            return
        if self.is_busy:
            self._waiting.append((cause, step, size + WAITING_STEP_BYTES))
            self._flow.hold(size + WAITING_STEP_BYTES)
        else:
            self._take(cause, step)

    def suspend(self) -> None:
        """The step under way lasts until `resume`. That costs far less than a future."""
        self._is_suspended = True

    def resume(self, conclude: Callable[[], None]) -> None:
        self._is_suspended = False
        self._go_on(conclude)

    def _take(self, cause: object, step: Step) -> None:
        self._cause = cause
        try:
            if rest := step():
                self._rest = rest if isinstance(rest, Future) else ensure_future(rest, loop=self._loop)
                self._rest.add_done_callback(self._step_ended)
        except BrokerError as error:
            self._channel.handler.failed(error, cause)

    def _step_ended(self, rest: Future[None]) -> None:
        self._rest = None
        if rest.cancelled():
            self._tell_if_idle()
        else:
            self._go_on(rest.result)

    def _go_on(self, conclude: Callable[[], None]) -> None:
        try:
            try:
                conclude()
            except BrokerError as error:
                self._channel.handler.failed(error, self._cause)
            while self._waiting and not self.is_busy:
                cause, step, size = self._waiting.popleft()
                self._flow.hold(-size)
                self._take(cause, step)
            self._tell_if_idle()
        except Exception:
            self._channel.handler.crashed()

    def _tell_if_idle(self) -> None:
        if self._idle and not self.is_busy:
            resolve(self._idle, None)

    async def idle(self) -> None:
        if self.is_busy:
            self._idle = self._loop.create_future()
            await self._idle

    def drop_waiting(self) -> None:
        while self._waiting:
            self._flow.hold(-self._waiting.pop()[2])

    def cancel(self) -> None:
        if self._rest:
            self._rest.cancel()  # One more step of it could take what nobody would give back.
        self._rest, self._is_suspended = None, False
        self.drop_waiting()
        self._tell_if_idle()
