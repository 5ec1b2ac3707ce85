"""Seeded damage to a client's bytes."""

TELLING_BYTES = b"\0\1\2\n\r:\\/#+\x7f\x80\xff"


def mutated(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at, source = random.randrange(len(data)), random.randrange(len(data))
        choices = [random.randbytes(1), bytes([random.choice(TELLING_BYTES)]), b"", data[source : source + 6]]
        data[at : at + random.choice((0, 1, 1, 1, 4))] = random.choice(choices)
    return bytes(data)


def cut(data, random):
    ends = sorted(random.randint(0, len(data)) for _ in range(random.randint(1, 8)))
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]
