"""Most queues have the same settings, and a protobuf message takes a kilobyte however little it says."""

from functools import lru_cache
from typing import Final

from leveret.broker.schema.settings_pb2 import Settings

DISTINCT_MAX: Final = 256

_parse: Final = lru_cache(DISTINCT_MAX)(Settings.FromString)


def shared(settings: Settings) -> Settings:
    """An equal message, which must never be altered. It is part of no other, which it would keep in memory."""
    return _parse(settings.SerializeToString())
