import pytest

from leveret.broker.catalog.shovels import masked


@pytest.mark.parametrize(
    "uri",
    [
        "amqp://me:hunter2@far/%2F",
        "amqp://me:hun@ter2/x:hunter2@far",
        "me:hunter2@far",
        "amqp://me://hunter2@far",
        " AMQP://me:hunter2@far",
        "amqps://far?certfile=a&password=hunter2&verify=verify_peer",
        "amqps://far:5671?password=hunter2@hunter2",
    ],
)
def test_no_password_is_shown_even_of_a_malformed_uri(uri):
    shown = masked({"src-uri": [uri], "src-queue": "a:b@c"})
    assert "hunter2" not in shown["src-uri"][0] and shown["src-queue"] == "a:b@c"
