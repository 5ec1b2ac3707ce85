import random

import pytest

from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.protocols.amqp10.filters.sql import compile_sql
from leveret.broker.protocols.amqp10.filters.view import MessageView

HEADERS = {"n": 7, "price": 2.5, "name": "It's_é", "paid": True, "order status": "new", "long": "a" * 5000}
PROPERTIES = encode_properties(Properties(headers=HEADERS, user_id="Bob", timestamp=5, priority=6))


def selects(sql):
    return compile_sql(sql, lambda: 6000)(MessageView(Renderer(), b"\0\0", PROPERTIES, b""))


@pytest.mark.parametrize(
    "sql",
    [
        "paid",
        "n = 7 AND a.n = 7.0 AND application_properties.n <> 8 AND n != -7",
        "1 + n * 2 = 15 AND (1 + n) / 2 = 4 AND -n % 4 = -3 AND price >= 25E-1",
        "name = 'It''s_é' AND name > \"A\" AND [order status] IN ('old', 'new')",
        r"name LIKE 'I%\__' ESCAPE '\' AND name NOT LIKE 'I_' AND name NOT LIKE '.*'",
        "long NOT LIKE '" + "%a" * 40 + "b'",
        "h.priority = 6 AND p.user_id = 0x426F62 AND properties.creation_time < UTC()",
        "absent IS NULL AND n IS NOT NULL AND p.subject IS NULL",
        "absent = 1 OR paid",
        "NOT (absent = 1 AND FALSE)",
    ],
)
def test_true(sql):
    assert selects(sql)
    assert not selects(f"NOT ({sql})")


@pytest.mark.parametrize("sql", ["absent = 1", "absent IN (1)", "n = '7'", "paid = 1", "n / 0 = 1", "n LIKE '7'", "n"])
def test_unknown(sql):
    assert not selects(sql)
    assert not selects(f"NOT ({sql})")


@pytest.mark.parametrize(
    "sql",
    ["", "n =", "n = 'open", "n 7", "m.key = 1", "h.ttl > 0", "n IN ()", "(" * 33 + "n" + ")" * 33, "-" * 401 + "1"],
    ids=lambda sql: sql[:20],
)
def test_invalid(sql):
    with pytest.raises(BrokerError, match="invalid SQL filter"):
        selects(sql)


def test_any_words_give_a_verdict_or_a_refusal():
    words = "n price name paid absent 0 1E999 'a%' '' 0x00 TRUE NOT AND OR IS NULL IN LIKE ESCAPE ( ) , + - * / % = <"
    chance, verdicts = random.Random(1), set()
    deepest = ["-" * 390 + "1 = 1", "NOT " * 399 + "paid", "9" * 4000 + " % 7 / 1.5 * " + "9" * 50 + " > 1"]
    for sql in deepest + [" ".join(chance.choices(words.split(), k=chance.randint(1, 5))) for _ in range(5000)]:
        try:
            verdicts.add(selects(sql))
        except BrokerError:
            verdicts.add(None)
    assert verdicts == {True, False, None}
