from decimal import Decimal

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from leveret.broker.message.properties import Properties
from leveret.broker.message.tables import Timestamp, to_text

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=[*HealthCheck])

any_text = st.binary(max_size=12).map(to_text)
valid_text = st.text(max_size=8)
int64s = st.integers(-(2**63), 2**63 - 1)


def tables_of(text, *more_leaves):
    leaves = st.one_of(st.none(), st.booleans(), int64s, text, st.binary(max_size=8), *more_leaves)
    values = st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3), max_leaves=5
    )
    return st.dictionaries(text, values, max_size=4)


def properties_of(text, headers):
    octets = st.integers(0, 255)
    special = {"headers": headers, "delivery_mode": octets, "priority": octets, "timestamp": st.integers(0, 2**64 - 1)}
    return st.builds(Properties, **{name: st.none() | special.get(name, text) for name in Properties.__slots__})


decimals = st.builds(lambda n, scale: Decimal(n).scaleb(-scale), st.integers(-(2**31), 2**31 - 1), st.integers(0, 255))
tables = tables_of(any_text, st.floats(allow_nan=False), decimals, st.integers(0, 2**64 - 1).map(Timestamp))
properties = properties_of(any_text, tables)
# What pika can write and read back unchanged.
pika_tables = tables_of(valid_text)
pika_properties = properties_of(valid_text, pika_tables)
