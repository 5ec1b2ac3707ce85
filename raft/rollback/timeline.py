"""How far a data directory has come, in a form that tells an older copy of it from one that went its own way."""

from typing import Final, NamedTuple, Self

from leveret.raft.schema import rollback_pb2 as pb

RUNS_MAX: Final = 32  # Of two timelines that are further apart than this, the longer counts as the later.


class Run(NamedTuple):
    """The part of a process's life in which it promised something."""

    token: int  # Random, so a copy that is started never continues a run.
    steps: int


class Timeline(NamedTuple):
    node: str
    length: int = 0  # In runs, of which only the last are kept.
    runs: tuple[Run, ...] = ()

    @property
    def progress(self) -> tuple[int, int]:
        return self.length, self.runs[-1].steps if self.runs else 0

    def with_new_run(self, token: int) -> "Timeline":
        return Timeline(self.node, self.length + 1, (*self.runs, Run(token, 1))[-RUNS_MAX:])

    def with_step(self) -> "Timeline":
        token, steps = self.runs[-1]
        return self._replace(runs=(*self.runs[:-1], Run(token, steps + 1)))

    def leads_to(self, later: "Timeline") -> bool:
        """Whether the later one has come through the end of this one."""
        counterpart = self._counterpart_in(later)
        return self.shares_last_run_with(later) and (counterpart is None or self.runs[-1].steps <= counterpart.steps)

    def shares_last_run_with(self, later: "Timeline") -> bool:
        counterpart = self._counterpart_in(later)
        return counterpart is None or self.runs[-1].token == counterpart.token

    def _counterpart_in(self, later: "Timeline") -> Run | None:
        place = len(later.runs) - 1 - (later.length - self.length)
        return later.runs[place] if self.runs and place >= 0 else None

    def encode(self, directory_id: int) -> pb.Timeline:
        tokens, steps = [run.token for run in self.runs], [run.steps for run in self.runs]
        return pb.Timeline(directory_id=directory_id, node=self.node, length=self.length, tokens=tokens, steps=steps)

    @classmethod
    def decode(cls, stored: pb.Timeline) -> Self:
        return cls(stored.node, stored.length, tuple(map(Run, stored.tokens, stored.steps)))


def have_forked(one: Timeline, other: Timeline, owners: Timeline | None = None) -> bool:
    """`owners` is whichever of the two comes from the directory itself, if either does.

    Its last steps may be known to nobody. A node that does know them has its own to compare, so here they don't count.
    """
    earlier, later = (one, other) if one.progress <= other.progress else (other, one)
    return not (earlier.shares_last_run_with(later) if earlier is owners else earlier.leads_to(later))
