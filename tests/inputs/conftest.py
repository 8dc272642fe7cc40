import pytest

from tests.inputs.mock_registry import MockRegistry


@pytest.fixture
def registry():
    with MockRegistry() as running:
        yield running
