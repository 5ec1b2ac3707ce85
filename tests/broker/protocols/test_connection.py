import asyncio
from unittest.mock import MagicMock, Mock

from leveret.broker.budget.budget import Budget
from leveret.broker.protocols import connection
from leveret.raft.turn import Turn


class Sink(connection.Connection):
    def feed(self, data):
        pass


def test_after_a_costly_read_a_client_is_not_read_again_until_the_turn_is_over(monkeypatch):
    async def read_twice():
        server, transport = MagicMock(), Mock(**{"get_extra_info.return_value": None, "is_closing.return_value": False})
        server.sessions.node.turn = Turn(asyncio.get_running_loop())
        server.sessions.node.messenger.budget = Budget(asyncio.get_running_loop())
        sink = Sink(server, "sink")
        sink.connection_made(transport)
        monkeypatch.setattr(connection, "monotonic", iter([0, 0.001, 1, 1.1]).__next__)
        sink.buffer_updated(1)
        assert not transport.pause_reading.called
        sink.buffer_updated(1)
        assert transport.pause_reading.called and not transport.resume_reading.called
        await asyncio.sleep(0)
        assert transport.resume_reading.called

    asyncio.run(read_twice())
