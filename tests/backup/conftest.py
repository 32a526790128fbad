import pytest


@pytest.fixture(autouse=True)
def quick_commands(forked_commands):
    """For every test in this folder."""
