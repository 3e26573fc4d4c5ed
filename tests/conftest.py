import os

import pytest

from labkit.course.nb05_reproducing.paper import cached_protocol
from tests.support.helpers import BRIEF_STEPS, set_training_steps
from tests.support.statements import seeded

# No progress bars, and a streaming panel finishes before it is returned.
os.environ["LABKIT_UNATTENDED"] = "1"


@pytest.fixture
def brief_fitting(monkeypatch):
    """Make `evaluate` train its networks for fewer steps."""
    set_training_steps(monkeypatch, BRIEF_STEPS)


@pytest.fixture(params=[0, 10_000, 20_000])
def seeds(request):
    """Run the test with the seeds that the notebooks show, and with two other sets."""
    with seeded(request.param):
        yield request.param


@pytest.fixture(scope="session")
def protocol():
    return cached_protocol(0.0)
