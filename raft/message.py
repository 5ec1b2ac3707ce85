"""What nodes send each other. `raft.proto` says what each kind means by the fields."""

from typing import Final

from librt.strings import BytesWriter, write_u64_le
from mypy_extensions import mypyc_attr

from leveret.raft.parts import COMPACT, wide_number, wide_numbers
from leveret.raft.schema import raft_pb2 as pb

# The compact form has a byte each for COMPACT, the kind and the flag, and then numbers of eight bytes: the group and,
# unless the message only wraps its parts, the other fields in their order.
_NUMBERS_AT: Final = 3
_FIELDS: Final = 10


@mypyc_attr(acyclic=True)
class Message:
    """Not a protobuf, since building and reading one costs several times what a replica then does with it."""

    APPEND: Final = 0
    APPENDED: Final = 1
    REFUSED: Final = 2
    PRE_VOTE: Final = 3
    PRE_VOTE_GRANTED: Final = 4
    VOTE: Final = 5
    VOTE_GRANTED: Final = 6
    OUTDATED: Final = 7
    STEP_DOWN: Final = 8
    SNAPSHOT_ENTRIES: Final = 9
    SNAPSHOT_STAGED: Final = 10
    SNAPSHOT: Final = 11
    HELLO: Final = 12
    ABSENT: Final = 13
    REMOVED: Final = 14
    APPLICATION: Final = 15
    FRAGMENT: Final = 16
    FORMED: Final = 17
    PRE_VOTE_REFUSED: Final = 18
    RECEIVED: Final = 19
    TIMELINES: Final = 30
    ASK_ROSTER: Final = 31
    ROSTER: Final = 32
    ASK_FLOORS: Final = 33
    FLOORS: Final = 34

    def __init__(
        self,
        kind: int,
        group: int = 0,
        term: int = 0,
        from_replica: int = 0,
        to_replica: int = 0,
        index: int = 0,
        log_term: int = 0,
        commit: int = 0,
        hint: int = 0,
        staged: int = 0,
        staged_for: int = 0,
        flag: bool = False,
        entries: list[int] | None = None,
    ) -> None:
        self.kind = kind
        self.group = group
        self.term = term
        self.from_replica = from_replica
        self.to_replica = to_replica
        self.index = index
        self.log_term = log_term
        self.commit = commit
        self.hint = hint
        self.staged = staged
        self.staged_for = staged_for
        self.flag = flag
        self.entries = entries

    @property
    def _has_fields(self) -> bool:
        return self.kind != Message.APPLICATION and self.kind != Message.FRAGMENT

    def encode(self, level: int) -> bytes:
        """For peers that can all run that feature level."""
        if level < 2:
            return self._as_protobuf().SerializeToString()
        writer = BytesWriter()
        writer.append(COMPACT)
        writer.append(self.kind)
        writer.append(int(self.flag))
        write_u64_le(writer, self.group)
        if self._has_fields:
            write_u64_le(writer, self.term)
            write_u64_le(writer, self.from_replica)
            write_u64_le(writer, self.to_replica)
            write_u64_le(writer, self.index)
            write_u64_le(writer, self.log_term)
            write_u64_le(writer, self.commit)
            write_u64_le(writer, self.hint)
            write_u64_le(writer, self.staged)
            write_u64_le(writer, self.staged_for)
            if self.entries is not None:
                for number in self.entries:
                    write_u64_le(writer, number)
        return writer.getvalue()

    @staticmethod
    def decode(data: bytes) -> "Message":
        if not data or data[0] != COMPACT:
            return _from_protobuf(pb.Message.FromString(data))
        message = Message(data[1], _number(data, 0), flag=data[2] != 0)
        if message._has_fields:
            message.term = _number(data, 1)
            message.from_replica = _number(data, 2)
            message.to_replica = _number(data, 3)
            message.index = _number(data, 4)
            message.log_term = _number(data, 5)
            message.commit = _number(data, 6)
            message.hint = _number(data, 7)
            message.staged = _number(data, 8)
            message.staged_for = _number(data, 9)
            message.entries = wide_numbers(data, _NUMBERS_AT, _FIELDS) or None
        return message

    def _as_protobuf(self) -> pb.Message:
        return pb.Message(
            kind=self.kind,  # type: ignore[arg-type]
            group=self.group,
            term=self.term,
            from_replica=self.from_replica,
            to_replica=self.to_replica,
            index=self.index,
            log_term=self.log_term,
            commit=self.commit,
            hint=self.hint,
            staged=self.staged,
            staged_for=self.staged_for,
            flag=self.flag,
            entries=self.entries,
        )


def _number(data: bytes, place: int) -> int:
    return wide_number(data, _NUMBERS_AT, place)


def _from_protobuf(parsed: pb.Message) -> Message:
    return Message(
        parsed.kind,
        parsed.group,
        parsed.term,
        parsed.from_replica,
        parsed.to_replica,
        parsed.index,
        parsed.log_term,
        parsed.commit,
        parsed.hint,
        parsed.staged,
        parsed.staged_for,
        parsed.flag,
        parsed.entries[:] or None,
    )
