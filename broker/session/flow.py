"""Back-pressure for one client: whether it is read from, and whether it is delivered to."""

from asyncio import Event
from collections.abc import Callable
from typing import Final

from leveret.broker.budget.budget import Budget
from leveret.raft.turn import Turn

HELD_BYTES_MAX: Final = 8 << 20  # Of a client's publishes that are not yet committed, counted for each queue.
COPIES_MAX = 100_000  # Likewise, in messages. One read may hold thousands, each for thousands of queues.


class Flow:
    """As it stands it serves a client inside the node, which always has room. One with a socket has a subclass."""

    def __init__(self, turn: Turn, budget: Budget) -> None:
        self.has_room = True
        self.is_reading = True
        self._turn = turn
        self._tasks: dict[Callable[[], None], None] = {}
        self._wanting_room: dict[Callable[[], None], None] = {}
        self._scheduled = False
        self._pool = budget.incoming
        self._held_bytes = self._copies = 0
        self._copies_answered: Event | None = None
        self._is_paused = self._is_yielding = False
        self._slowed_channels = 0

    # To the client

    @property
    def is_closing(self) -> bool:
        return False

    @property
    def is_backed_up(self) -> bool:
        """Whether the client has much yet to read."""
        return False

    async def drained(self) -> None:
        """Waits until the client has read most of what it was sent, or has gone."""

    def soon(self, task: Callable[[], None]) -> None:
        """Runs the task once, just before this turn's write."""
        self._tasks[task] = None
        if not self._scheduled:
            self._schedule()

    def when_room(self, task: Callable[[], None]) -> None:
        """Like `soon`, once there is room again."""
        self._wanting_room[task] = None

    def when_writable(self, task: Callable[[], None]) -> None:
        if self.has_room:
            self.soon(task)
        else:
            self.when_room(task)

    def room_made(self) -> None:
        self.has_room = True
        tasks, self._wanting_room = list(self._wanting_room), {}
        for task in tasks[1:] + tasks[:1]:  # The first may take all the room, so each gets to be first.
            self.soon(task)

    def _schedule(self) -> None:
        self._scheduled = True
        self._turn.output.add(self.flush)

    def flush(self) -> None:
        self._scheduled = True
        while self._tasks:
            tasks, self._tasks = self._tasks, {}
            for task in tasks:
                task()
        self._scheduled = False

    # From the client

    def hold(self, size: int) -> None:
        """Counts bytes that the client has made the node keep; a negative size lets them go."""
        self._hold(size, size)

    def hold_copies(self, copies: int, weight: int, size: int) -> None:
        """The same for messages on their way to queues. `weight` counts a body for each queue, and `size` once."""
        self._copies += copies
        self._hold(weight, size)
        if self._copies_answered and not self.has_sent_enough:
            self._copies_answered.set()
            self._copies_answered = None

    def _hold(self, weight: int, size: int) -> None:
        pool = self._pool
        self._held_bytes += weight
        pool.add(size)
        if self._held_bytes > HELD_BYTES_MAX or pool.used >= pool.limit or not self.is_reading:
            self._pace_reading()

    @property
    def has_sent_enough(self) -> bool:
        """Whether even publishes that have been read must wait for answers to earlier ones."""
        return self._copies > (COPIES_MAX if self._pool.used < self._pool.limit else COPIES_MAX // 100)

    async def answers(self) -> None:
        while self.has_sent_enough:
            self._copies_answered = self._copies_answered or Event()
            await self._copies_answered.wait()

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._pace_reading()

    def count_slowed(self, step: int) -> None:
        """While one of its channels waits for its vhost's limits, the rest of its publishes stay in the socket."""
        self._slowed_channels += step
        self._pace_reading()

    def yield_turn(self) -> None:
        """Stops reading until what was read has been acted on, and other clients have been heard."""
        self._is_yielding = True
        self._turn.output.add(self._end_yielding)
        self._pace_reading()

    def _end_yielding(self) -> None:
        self._is_yielding = False
        self._pace_reading()

    def _wants_to_read(self) -> bool:
        """A client that holds nothing is read even without a budget, so that acks and small publishes get through."""
        if self._held_bytes > HELD_BYTES_MAX or self._is_paused or self._is_yielding or self._slowed_channels:
            return False
        return not self._held_bytes or self._pool.has_room(self._pace_reading)

    def _pace_reading(self) -> None:
        self.is_reading = self._wants_to_read()
