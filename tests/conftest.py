import pytest

from labkit import defaults
from labkit.ui.panels.protocol import cached_protocol
from tests.statements import seeded


@pytest.fixture
def brief_fitting(monkeypatch):
    """A sixth of the usual steps, which is enough for the tests' small systems."""
    monkeypatch.setattr(defaults, "Q_NETWORKS", defaults.Q_NETWORKS._replace(steps=600))


@pytest.fixture(params=[0, 10_000, 20_000])
def seeds(request):
    """How far every seed is shifted: those that are shown, and two other sets."""
    with seeded(request.param):
        yield request.param


@pytest.fixture(scope="session")
def protocol():
    return cached_protocol(0.0)
