from tests.broker.protocols.amqp091.codec.fuzz import run_case


def test_mutated_traffic_is_accepted_or_refused_cleanly_and_reaches_every_outcome():
    outcomes = set().union(*map(run_case, range(1500)))
    assert outcomes == {
        *("method", "message", "ack", "refused"),
        *("FRAME_ERROR", "SYNTAX_ERROR", "COMMAND_INVALID", "UNEXPECTED_FRAME"),
    }
