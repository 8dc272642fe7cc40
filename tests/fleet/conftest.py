import pytest

pytest.register_assert_rewrite("tests.fleet.payments")


@pytest.fixture
def fleet(broker, tmp_path):
    from tests.fleet.payments import Payments

    with Payments(broker, tmp_path) as payments:
        yield payments
