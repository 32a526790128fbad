import pytest

from tests.agent.places import kind, place  # noqa: F401 - fixtures
from tests.agent.world import World


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.close()
