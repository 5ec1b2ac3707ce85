def pytest_addoption(parser):
    parser.addoption("--seeds", default="0:100", help="the differential test's seeds, as FIRST:END or one number")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, _, end = metafunc.config.getoption("--seeds").partition(":")
        metafunc.parametrize("seed", range(int(first), int(end or int(first) + 1)))
