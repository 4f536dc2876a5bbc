"""Runs one suite against the sync or the async SDK. The Rust CLI tests start the server."""

import os

import pytest
from flavours import Sandbox

# Without these the SDK would turn to its maker's hosts.
for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"):
    assert os.environ[name].startswith("http://127.0.0.1:")


@pytest.fixture
def make():
    """Makes sandboxes that are killed after the test."""
    made = []

    def make(*arguments, **options):
        made.append(Sandbox.create(*arguments, **options))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def sandbox(make):
    return make()


def pytest_collection_modifyitems(config, items):
    """Leaves out what the older SDK has no method for, and counts the calls last."""
    from flavours import IS_NEWEST

    items[:] = [item for item in items if IS_NEWEST or not item.get_closest_marker("newest")]
    items.sort(key=lambda item: item.name == "test_every_public_method_was_called")
