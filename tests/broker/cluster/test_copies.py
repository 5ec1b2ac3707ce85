from leveret.broker.message.deaths import keys_in


def test_only_strings_that_could_be_routing_keys_count_as_copies():
    assert keys_in(["a", 7, "b" * 255, "c" * 256, "é" * 128]) == ["a", "b" * 255]
