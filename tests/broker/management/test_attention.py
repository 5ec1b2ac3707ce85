from tests.broker.management.client import Api, path
from tests.support import CLASSIC, STREAM


def test_attention_sums_up_only_the_queues_that_the_user_may_see(api, vhost, channel):
    api.put(path("users", vhost), {"password": "tea", "tags": "management"})
    own = Api(api.node, vhost, "tea")
    for length in range(7):
        channel.queue_declare(f"q{length}", durable=True, arguments=CLASSIC)
        for _ in range(length):
            channel.basic_publish("", f"q{length}", b"")
    channel.queue_declare("stream", durable=True, arguments=STREAM)
    channel.basic_publish("", "stream", b"")
    calm = {
        "lost": {"count": 0, "queues": []},
        "node_count": 3,
        "unreachable_nodes": [],
        "messages_ready": 0,
        "longest": [],
        "concerns": {},
    }
    assert own.get("/api/attention") == calm

    api.put(path("permissions", vhost, vhost), {"configure": "", "write": "", "read": ""})
    attention, longest = own.get("/api/attention"), ["q6", "q5", "q4", "q3", "q2"]
    assert attention["messages_ready"] == 21
    assert [queue["name"] for queue in attention["longest"]] == longest
    named = [{"vhost": vhost, "name": name} for name in longest]
    assert attention["concerns"]["unreplicated"] == {"count": 7, "queues": named}
    assert len(own.get("/api/queues?concern=unreplicated")) == 7
    assert own.get("/api/queues?concern=no_majority") == []
    api.delete(path("users", vhost))
