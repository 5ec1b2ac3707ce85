import errno

import pytest

from leveret.broker.server import run
from leveret.raft.entry import DamageError


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError(errno.EIO, "Input/output error"), run.DISK_ADVICE),
        (FileNotFoundError(), run.GONE_ADVICE),
        (DamageError("data.mdb is damaged"), run.DAMAGE_ADVICE),
    ],
)
def test_a_node_that_cannot_use_its_store_gives_the_advice_for_the_cause(monkeypatch, caplog, error, advice):
    statuses = []
    monkeypatch.setattr(run.os, "_exit", statuses.append)
    run._disk_failed(error)
    assert statuses == [1]
    assert caplog.messages[-1].endswith(advice)
