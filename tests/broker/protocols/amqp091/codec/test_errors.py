from leveret.broker.message.tables import to_text
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode


def test_the_reply_text_names_the_code():
    assert AmqpError(ReplyCode.NOT_FOUND, "no queue 'a'").reply_text == "NOT_FOUND - no queue 'a'"


def test_a_long_reply_text_is_cut_between_characters():
    assert AmqpError(ReplyCode.NOT_FOUND, "é" * 200).reply_text == "NOT_FOUND - " + "é" * 121


def test_a_reply_text_is_valid_utf8_whatever_it_quotes():
    assert AmqpError(ReplyCode.NOT_FOUND, to_text(b"a\xff")).reply_text.encode() == b"NOT_FOUND - a?"


def test_the_code_decides_the_scope():
    channel_codes = {code for code in ReplyCode if not AmqpError(code, "").closes_connection}
    assert channel_codes == {200, 311, 312, 313, 403, 404, 405, 406}
