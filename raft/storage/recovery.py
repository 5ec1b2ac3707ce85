"""Reading what the table says about the store as a whole. None of it grows with the stored entries."""

from dataclasses import dataclass, field

from leveret.raft.entry import DamageError
from leveret.raft.storage import records
from leveret.raft.storage.disk import Disk, Reader, Record
from leveret.raft.storage.journal import SALT_BYTES
from leveret.raft.storage.records import Header, Inventory, Root


@dataclass
class Contents:
    root: Root
    inventory: Inventory = field(default_factory=Inventory)
    values: dict[str, bytes] = field(default_factory=dict)
    logs: list[tuple[int, int, Header, bytes]] = field(default_factory=list)  # Slot, group, header, vote.
    damaged: list[tuple[int, int]] = field(default_factory=list)  # Slot, group.


def read_table(disk: Disk) -> Contents:
    with disk.reader() as reader:
        if reader.next_key(b"\0") is not None:
            return _read(reader)
    # The journal is made only after the first commit, so it tells an emptied table from a new one.
    if disk.has_journal():
        raise DamageError("the database is empty, although the journal shows that it was in use")
    root = Root(disk.random_bytes(SALT_BYTES), sequence=0, next_slot=1, clean=True, keys_digest=0, values_digest=0)
    disk.commit([], [root_record(root)], lambda: None)
    disk.wait()
    return Contents(root)


def root_record(root: Root) -> Record:
    return records.record(records.ROOT_KEY, records.ROOT.pack(*root))


def _read(reader: Reader) -> Contents:
    root = Root(*records.ROOT.unpack(records.checked(records.ROOT_KEY, reader.get(records.ROOT_KEY))))
    contents = Contents(root)
    values, headers = (
        {key: reader.get(key) or b"" for key in records.keys_from(reader, prefix, prefix)}
        for prefix in (records.VALUE_PREFIX, records.HEADER_PREFIX)
    )
    for key, value in (values | headers).items():
        contents.inventory.add(key, value)
    if contents.inventory.keys_digest != root.keys_digest:
        raise DamageError("a log or a node value is missing from the database")

    for key, value in values.items():
        payload = bytes(records.checked(key, value))
        contents.values[key.removeprefix(records.VALUE_PREFIX).decode()] = payload
    for key, value in headers.items():
        _, slot, group = records.HEADER_KEY.unpack(key)
        try:
            payload = bytes(records.checked(key, value))
        except DamageError:
            contents.damaged.append((slot, group))
        else:
            header = Header(*records.HEADER.unpack_from(payload))
            contents.logs.append((slot, group, header, payload[records.HEADER.size :]))
    if not contents.damaged and contents.inventory.values_digest != root.values_digest:
        raise DamageError("a log or a node value in the database has reverted to an earlier state")
    return contents
