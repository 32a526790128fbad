from contextlib import ExitStack, closing

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.sites")
pytest_plugins = ["tests.browser", "tests.servers", "tests.engine_servers"]

from tests.sites import SiteDriver  # noqa: E402

# A busy machine is slow at any moment, which must fail no test.
hypothesis.settings.register_profile(
    "zspa", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("zspa")


@pytest.fixture
def make_site(tmp_path):
    """Makes a folder for each machine in a test, by name."""
    with ExitStack() as sites:
        yield lambda name: sites.enter_context(closing(SiteDriver(tmp_path / name)))


@pytest.fixture
def site(make_site):
    return make_site("site")


@pytest.fixture
def forked_commands(monkeypatch):
    from tests.forked import run_forked

    monkeypatch.setattr(SiteDriver, "execute", staticmethod(run_forked))
