"""What a node remembers of every data directory in its cluster, its own included, and tells its peers."""

from collections.abc import Iterable
from random import Random
from typing import Final

from leveret.raft.rollback.timeline import Timeline, have_forked
from leveret.raft.schema import rollback_pb2 as pb
from leveret.raft.storage.store import Store

TIMELINES_KEY: Final = "timelines"


class ForkError(Exception):
    """Two copies of one directory have each made promises. The argument is the name of its node."""


class Memory:
    def __init__(self, name: str, directory_id: int, store: Store, random: Random) -> None:
        self._directory_id = directory_id
        self._store = store
        self._random = random
        self._timelines = {directory_id: Timeline(name)} | _decode(store.get(TIMELINES_KEY) or b"")
        self._records = {directory: timeline.encode(directory) for directory, timeline in self._timelines.items()}
        self._flushed = self._records[directory_id]  # No peer may learn of a step that a power cut could take back.
        self._untold: dict[int, None] = {}
        self._is_in_run = False

    def step(self) -> pb.Timeline:
        """Moves this directory on. The result goes to `flushed` once it is."""
        own = self._timelines[self._directory_id]
        own = own.with_step() if self._is_in_run else own.with_new_run(self._random.getrandbits(64))
        self._is_in_run = True
        self._note({self._directory_id: own})
        return self._records[self._directory_id]

    def flushed(self, own: pb.Timeline) -> bytes:
        """Returns the news for the linked peers."""
        self._flushed = own
        untold, self._untold = self._untold, {}
        return self._report(untold)

    def report(self) -> bytes:
        """For a peer that has just linked."""
        return self._report(self._records)

    def learn(self, report: bytes, reporter_id: int) -> bool:
        """Says whether this directory has been further than it knew. Raises ForkError, having learnt nothing."""
        news = {}
        for directory, told in _decode(report).items():
            known = self._timelines.get(directory, Timeline(told.node))
            owners = known if directory == self._directory_id else told if directory == reporter_id else None
            if have_forked(known, told, owners):
                raise ForkError(told.node)
            if told.progress > known.progress:
                news[directory] = told
        if news:
            self._note(news)
        has_gone_back = self._directory_id in news
        if has_gone_back:  # It goes on from there, so that what its peers remember stays true.
            self._is_in_run, self._flushed = False, self._records[self._directory_id]
        return has_gone_back

    def _note(self, news: dict[int, Timeline]) -> None:
        for directory, timeline in news.items():
            self._timelines[directory] = timeline
            self._records[directory] = timeline.encode(directory)
            self._untold[directory] = None
        self._store.put(TIMELINES_KEY, pb.Timelines(timelines=self._records.values()).SerializeToString())

    def _report(self, directories: Iterable[int]) -> bytes:
        others = [self._records[directory] for directory in directories if directory != self._directory_id]
        return pb.Timelines(timelines=[self._flushed, *others]).SerializeToString()


def _decode(data: bytes) -> dict[int, Timeline]:
    return {each.directory_id: Timeline.decode(each) for each in pb.Timelines.FromString(data).timelines}
