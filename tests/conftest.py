"""Fixtures for every test folder."""

import contextlib
import os

import pytest

from scripts.broker import PROGRAMS, Broker
from tests.support.programs import require


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of an Apache Kafka that all tests share: MUNTIN_TEST_BROKER, or one started for this run."""
    if address := os.environ.get("MUNTIN_TEST_BROKER"):
        yield address
        return
    require(*PROGRAMS)
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running.address


@pytest.fixture
def own_broker(tmp_path_factory):
    """Start a `Broker` with the given options, for a test that stops it or needs other settings."""
    require(*PROGRAMS)
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Broker(tmp_path_factory.mktemp("kafka"), **options))
