from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.mqtt import packets, wire
from leveret.broker.protocols.mqtt.messages import from_amqp, read_published
from leveret.broker.protocols.mqtt.reader import PacketReader
from tests.broker.protocols.mqtt.wire_client import Packets, packet
from tests.fuzzing import cut, mutated

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), max_size=6)
PROPERTIES = st.fixed_dictionaries(
    {}, optional={"ContentType": TEXT, "CorrelationData": st.binary(max_size=300), "PayloadFormatIndicator": st.just(1)}
)


class Handler:
    """Decodes all that a connection would."""

    def __init__(self, pieces, version=0):
        self.publishes, self.others = [], []
        self._reader = PacketReader(self)
        self._reader.version, self._reader.body_bytes_max = version, 1000
        try:
            for piece in pieces:
                self._reader.feed(piece)
        except BrokerError:
            self.others = None

    def published(self, runs):
        for run in runs:
            published = read_published(run.properties, run.first_byte >> 1 & 3)
            from_amqp(published.foreign)
            head = run.first_byte, packets.check_topic(run.topic), published.own
            self.publishes += [(*head, *each) for each in zip(run.packet_ids, run.bodies, strict=True)]

    def acked(self, packet_ids):
        self.others += packet_ids

    def packet_received(self, first_byte, body):
        cursor, version = wire.Cursor(body), self._reader.version
        if not version:
            self._reader.version = packets.read_version(cursor)
            self.others.append(packets.read_connect(cursor, self._reader.version).client_id)
        elif first_byte == wire.SUBSCRIBE:
            self.others += [
                packets.is_valid_filter(each) for each, _ in packets.read_subscribe(cursor, version).filters
            ]
        elif first_byte == wire.UNSUBSCRIBE:
            self.others.append(packets.read_unsubscribe(cursor, version))
        else:
            self.others.append(packets.read_reason(cursor, version, (wire.SESSION_EXPIRY,))[0])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.binary(max_size=200), st.integers(0, 2), PROPERTIES)), st.integers()
)
def test_publishes_are_read_as_paho_wrote_them_wherever_they_are_cut(sent, seed):
    data = b"".join(Packets().publish(topic, body, qos, id=300, **properties) for topic, body, qos, properties in sent)
    got = Handler(cut(data, Random(seed)), version=5).publishes
    for (topic, body, qos, properties), (first_byte, read_topic, own, id, read_body) in zip(sent, got, strict=True):
        assert (first_byte, read_topic.decode(), id, read_body) == (0x30 | qos << 1, topic, 300 * bool(qos), body)
        decoded = wire.decode_properties(own, packets.MESSAGE_PROPERTIES)
        assert decoded.strings.get(wire.CORRELATION_DATA) == properties.get("CorrelationData")
        assert len(decoded.strings) + len(decoded.numbers) == len(properties)


def traffic(version):
    make = Packets(version)
    return (
        make.connect("id", will=("w", b"bye", 1, True, {"WillDelayInterval": 5}), ReceiveMaximum=9)
        + make.subscribe({"a/+": 1, "$share/g/#": 2}, SubscriptionIdentifier=200)
        + make.publish("a/b", b"one", 1, UserProperty=[("k", "v")], ResponseTopic="r", MessageExpiryInterval=4) * 2
        + packet(0x40, b"\0\7")
        + make.unsubscribe("a/+")
        + packet(0xE0)
    )


def test_mutated_traffic_is_refused_or_read_alike_wherever_it_is_cut():
    random, refused, samples = Random(1), 0, [traffic(4), traffic(5)]
    assert all(Handler([each]).others == [b"id", True, True, 7, (1, [b"a/+"]), 0] for each in samples)
    for _ in range(4000):
        data = mutated(random.choice(samples), random)
        whole, in_pieces = Handler([data]), Handler(cut(data, random))
        assert (whole.publishes, whole.others) == (in_pieces.publishes, in_pieces.others), data
        refused += whole.others is None
    assert 400 < refused < 3900


def test_which_filters_are_valid():
    valid = [b"#", b"+", b"/", b"a/+/#", b"$share/g/#", b"$share/g//", b"$share"]
    invalid = [b"", b"a#", b"a/#/b", b"a+", b"$share/g", b"$share/g/", b"$share//a", b"$share/+/a", b"/" * 200]
    assert list(filter(packets.is_valid_filter, valid + invalid)) == valid
