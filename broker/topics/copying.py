"""Turns a topic log's retained messages and lasting sessions into the sections of a backup."""

from typing import Final

from leveret.broker.queues.copying import Copier, Section, SectionBuilder
from leveret.broker.queues.stored import NEVER
from leveret.broker.topics.blocks import Block
from leveret.broker.topics.machine import TopicMachine
from leveret.broker.topics.sessions import TopicSession

STEP_ITEMS_MAX: Final = 256  # Each may have to be read from another part of the disk.


class TopicCopier(Copier):
    """A cursor is a place among the retained messages and then the sessions, and the number of a delivery."""

    def __init__(self, machine: TopicMachine, cursor: tuple[int, int]) -> None:
        super().__init__(cursor)
        self._machine = machine
        self._sessions = [session for session in machine.by_client.values() if session.expiry_seconds]

    def next_index(self) -> int:
        return self._machine.index

    def step(self) -> list[Section]:
        retained, builder = self._machine.retained, SectionBuilder()
        topics, (place, number) = builder.header.restored.topics, self.cursor
        topics.SetInParent()
        end, room = retained.count + len(self._sessions), STEP_ITEMS_MAX
        while place < end and room > 0 and not builder.is_full:
            room -= 1
            if place < retained.count:
                block, qos = retained.at(place)
                self._add(builder, self._machine.blocks[block], 0)
                topics.retained_qos += bytes([qos])
            else:
                number, room = self._add_session(builder, self._sessions[place - retained.count], number, room)
            place += not number
        self.cursor, self.is_over = (place, number), place >= end
        return [builder.seal(self.cursor)]

    def _add_session(self, builder: SectionBuilder, session: TopicSession, number: int, room: int) -> tuple[int, int]:
        """Returns the delivery to go on from, or zero if none is left, and the room that is."""
        record, mailbox = builder.header.restored.topics.sessions.add(), session.mailbox
        record.client_id, record.user, record.expiry_seconds = session.client_id, session.user, session.expiry_seconds
        if not number:
            for topic_filter, (options, identifier) in session.filters.items():
                record.filters.add(filter=topic_filter, options=options, identifier=identifier)
            record.unreleased.extend(sorted(session.unreleased))
        number, flags = max(number, mailbox.floor), bytearray()
        while number < mailbox.next and room > 0 and not builder.is_full:
            run = mailbox.run(mailbox.place_of(number))
            stop, block = run.first + run.length, self._machine.blocks[run.block]
            for each in range(number, stop):
                if each not in mailbox.settled and each not in mailbox.received:
                    self._add(builder, block, run.start + each - run.first)
                    flags.append(run.flags)
            number, room = stop, room - 1
        record.flags = bytes(flags)
        return number if number < mailbox.next else 0, room

    def _add(self, builder: SectionBuilder, block: Block, start: int) -> None:
        if block.deadline_ms < NEVER:
            builder.add_ttls([block.deadline_ms], self._machine.now_ms)
        builder.messages.extend(self._machine.blocks.read(block, start, 1))
