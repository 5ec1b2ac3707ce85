import pytest

from tests.broker.catalog.driver import Driver


@pytest.fixture
def driver():
    return Driver()
