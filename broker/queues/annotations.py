"""What consumers have added to messages that they gave back. A message's entry never changes, so it is kept here."""

from collections.abc import Sequence

from leveret.broker.message.amqp10.annotating import annotated, merged
from leveret.broker.message.batch import MessageBatch
from leveret.broker.queues.run import Run
from leveret.broker.schema.queue_state_pb2 import Annotated, QueueState

ANNOTATED_BYTES_MAX = 8 << 20  # For one queue. Beyond it the oldest are forgotten, and their messages stay.
ENTRY_BYTES = 200


class Annotations:
    """Those of a message that is purged, or has to wait for its target, may stay until the queue is empty."""

    __slots__ = ("by_place", "size")

    def __init__(self, state: QueueState) -> None:
        self.by_place: dict[tuple[int, int], bytes] = {
            (saved.index, saved.offset): saved.annotations for saved in state.annotated
        }
        self.size = sum([len(annotations) + ENTRY_BYTES for annotations in self.by_place.values()])

    def add(self, run: Run, annotations: bytes) -> None:
        for offset in run.offsets:
            earlier = self._pop((run.index, offset))
            kept = self.by_place[run.index, offset] = merged(earlier, annotations) if earlier else annotations
            self.size += len(kept) + ENTRY_BYTES
            while self.size > ANNOTATED_BYTES_MAX:
                self._pop(next(iter(self.by_place)))

    def forget(self, runs: list[Run]) -> None:
        if self.by_place:
            for run in runs:
                for offset in run.offsets:
                    self._pop((run.index, offset))

    def clear(self) -> None:
        self.by_place, self.size = {}, 0

    def _pop(self, place: tuple[int, int]) -> bytes:
        annotations = self.by_place.pop(place, b"")
        if annotations:
            self.size -= len(annotations) + ENTRY_BYTES
        return annotations

    def apply(self, index: int, offsets: Sequence[int], messages: MessageBatch) -> None:
        """Makes those messages as their readers are to have them."""
        if self.by_place:
            for place, offset in enumerate(offsets):
                if annotations := self.by_place.get((index, offset)):
                    properties, body = annotated(messages.properties(place), messages.body(place), annotations)
                    messages.replace(place, properties, body)

    def save(self, state: QueueState) -> None:
        for (index, offset), annotations in self.by_place.items():
            state.annotated.append(Annotated(index=index, offset=offset, annotations=annotations))
