from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.ledger import Ledger
from tests.simulator import thresholds

NUMBERS = st.integers(0, 40)


def spread(pieces):
    return [(number, item[number - base]) for first, last, base, item in pieces for number in range(first, last + 1)]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(min_size=1, max_size=8) | st.tuples(NUMBERS, NUMBERS, st.booleans()), max_size=25))
def test_a_ledger_is_a_dictionary_from_numbers_to_elements(steps):
    for block_pieces in (1, 3, 512):
        with thresholds.applied({"leveret.broker.queues.ledger.BLOCK_PIECES_MAX": block_pieces}):
            follow(steps)


def follow(steps):
    ledger, model, given_out = Ledger(), {}, 0
    for step in steps:
        if isinstance(step, str):
            ledger.add(step, len(step))
            model.update(enumerate(step, given_out))
            given_out += len(step)
        else:
            first, last, is_put_back = step
            assert spread(ledger.since(first)) == [item for item in model.items() if item[0] >= first]
            assert ledger.holds(first) == (first in model)
            taken = ledger.take(first, last)
            assert spread(taken) == [item for item in model.items() if first <= item[0] <= last]
            if is_put_back:
                ledger.put_back(taken)
            else:
                model = {number: element for number, element in model.items() if not first <= number <= last}
        assert spread(ledger.pieces) == list(model.items())
        assert ledger.piece_count == len(ledger.pieces)
        assert (ledger.count, ledger.next, ledger.floor) == (len(model), given_out, min(model, default=given_out))
